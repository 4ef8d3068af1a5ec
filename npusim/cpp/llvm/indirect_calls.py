"""Turns a call through a pointer into a choice among the functions that it can reach, which LLVM can then inline."""

import re

from npusim.cpp.llvm.tokens import NAME

NO_FUNCTION = "@npusim.no_function"  # called if the pointer is to none of them

_ARGUMENT = r'(?:"[^"]*"|\((?:[^()]|\([^()]*\))*\)|[^,"()])+'
_RESULT = r"void|ptr|half|bfloat|float|double|i\d+|\{[^{}]*\}|<[^<>]*>"
_PARAMETERS = rf"\(((?:{_ARGUMENT}(?:, )?)*+)\)"
_CALL = re.compile(rf"^(  (?:%{NAME} = )?(?:\w+ )?(?:call|invoke) [^@%\n]*?({_RESULT}) )(%{NAME}){_PARAMETERS}", re.M)
_DEFINITION = re.compile(rf"^define internal [^@\n]*?({_RESULT}) (@{NAME}){_PARAMETERS}", re.M)
_PASSING = re.compile(rf"^(?:{_RESULT})|byval\(.*?\)(?= |$)")


def with_direct_calls(module: str, entry: str) -> str:
    """Rewrite the calls in `entry` of an optimised module, whose other functions are those with their address taken."""
    start = module.index(f" {entry}(")
    end = module.index("\n}\n", start)
    choosers: dict[tuple[str, tuple[str, ...]], str] = {}

    def direct(call: re.Match[str]) -> str:
        before, result, pointer, arguments = call.groups()
        chooser = choosers.setdefault((result, _types(arguments)), f"@npusim.choose.{len(choosers)}")
        return f"{before}{chooser}(ptr {pointer}{', ' * bool(arguments)}{arguments})"

    body = _CALL.sub(direct, module[start:end])
    if not choosers:
        return module
    functions = [(name, (result, _types(parameters))) for result, name, parameters in _DEFINITION.findall(module)]
    added = [] if NO_FUNCTION in module else [f"declare void {NO_FUNCTION}() noreturn nounwind nomerge"]
    for signature, chooser in choosers.items():
        added.append(_chooser(chooser, *signature, [name for name, own in functions if own == signature]))
    return "\n".join([module[:start] + body + module[end:], *added])


def _types(parameters: str) -> tuple[str, ...]:
    """Return each parameter's type, with no attribute but the one that has it copied."""
    return tuple(" ".join(_PASSING.findall(text.strip())) for text in re.findall(_ARGUMENT, parameters))


def _chooser(name: str, result: str, types: tuple[str, ...], functions: list[str]) -> str:
    arguments = [f"{type_} %argument.{number}" for number, type_ in enumerate(types)]
    lines = [f"define internal {result} {name}({', '.join(['ptr %target', *arguments])}) alwaysinline {{"]
    for number, function in enumerate(functions):
        call = f"call {result} {function}({', '.join(arguments)})"
        lines += [
            f"%is.{number} = icmp eq ptr %target, {function}",
            f"br i1 %is.{number}, label %call.{number}, label %next.{number}",
            f"call.{number}:",
            f"{call}\nret void" if result == "void" else f"%result.{number} = {call}\nret {result} %result.{number}",
            f"next.{number}:",
        ]
    return "\n".join([*lines, f"call void {NO_FUNCTION}()", "unreachable", "}"])
