"""Cuts one kernel out of a module, and has LLVM optimise it into a single function.

That function, the entry, takes one pointer: the launch's buffer of arguments.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from npusim.cpp import toolchain
from npusim.cpp.llvm import guards
from npusim.cpp.llvm.indirect_calls import with_direct_calls
from npusim.cpp.llvm.signatures import Signature
from npusim.cpp.llvm.tokens import NAME
from npusim.cpp.llvm.types import Types

ENTRY, ARGUMENTS = "@npusim.entry", "%arguments"
CALL_PREFIX, QUERY_PREFIX = "@_ZN6npusim4callI", "@_ZN6npusim5queryI"  # the two functions of npusim/bridge.h

FLAGS = (
    "--target=x86_64-linux-gnu", "-x", "ir", "-O2", "-S", "-emit-llvm", "-Wno-everything",
    "-fno-pic",  # or a table of pointers would become one of distances
    # The scalar unit has no vectors, and the tracer finds the periods of a loop best while it is still a loop.
    "-fno-vectorize", "-fno-slp-vectorize", "-fno-jump-tables",
    *(part for option in (
        "-unroll-runtime=false", "-unroll-allow-partial=false", "-unroll-allow-peeling=false", "-replexitval=never",
        "-disable-vector-combine", "-disable-loop-idiom-all", "-inline-threshold=10000000",
    ) for part in ("-mllvm", option)),
)  # fmt: skip

_INDIRECT_CALL_DEPTH = 3  # of calls through pointers within each other; each level takes another optimisation
_SYMBOL = re.compile(rf"@{NAME}")
_TILING_DATA = re.compile(r"@_ZN6npusim11tiling_dataILm(\d+)EEE")  # of npusim/operator/kernel.h
_ARGUMENTS_AND_TILING = re.compile(r"@_ZN6npusim20arguments_and_tilingILm(\d+)EEE")
_LINKAGE = r"(?:(?:private|internal|linkonce|linkonce_odr|weak|weak_odr|available_externally|dso_local|hidden) )*"
_COMDAT = re.compile(rf",? comdat(?:\(\${NAME}\))?(?=[ ,]|$)")


def with_tiling_data(module: str, kernel: Signature) -> tuple[str, int]:
    """Make an optimised module read an operator's tiling data after the arguments. Also return how many bytes."""
    size = max(map(int, _TILING_DATA.findall(module) + _ARGUMENTS_AND_TILING.findall(module)), default=0)
    place = f"getelementptr (i8, ptr {ARGUMENTS}, i64 {kernel.argument_bytes})"
    return _TILING_DATA.sub(place, _ARGUMENTS_AND_TILING.sub(ARGUMENTS, module)), size


def optimise(modules: Sequence[str], kernel: Signature, scratch: Path) -> str:
    """The first module has the kernel. The others may define functions that it calls."""
    own = isolate(modules[0], kernel)
    linked, missing = [], _undefined(own)
    for number, other in enumerate(modules[1:] if missing else ()):
        entities, rest = _split(other)
        if wanted := {name for name in missing if entities.get(name, "").startswith("define")}:
            types, needed = Types(other), sorted(_reachable(entities, wanted))
            kept = [_prepared(name, entities[name], types, name in wanted) for name in needed]
            text, path = "\n".join([*rest, guards.DECLARATIONS, *kept]), scratch / f"{number}.bc"
            toolchain.clang(
                [*FLAGS[:3], "-O0", "-Xclang", "-disable-llvm-passes", "-c", "-emit-llvm", "-o", str(path), "-"], text
            )
            linked += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(path)]
            missing |= _undefined(text)
    optimised = toolchain.clang([*FLAGS, *linked, "-o", "-", "-"], own)
    for _ in range(_INDIRECT_CALL_DEPTH):
        if (direct := with_direct_calls(optimised, ENTRY)) == optimised:
            break
        optimised = toolchain.clang([*FLAGS, "-o", "-", "-"], direct)
    return optimised


def _undefined(module: str) -> set[str]:
    declared = re.findall(rf"^declare [^@]*(@{NAME})", module, re.M)
    return {name for name in declared if not name.startswith((CALL_PREFIX, QUERY_PREFIX, "@npusim.", "@llvm."))}


def isolate(module: str, kernel: Signature) -> str:
    """Return a module with only what the kernel needs, all of it to be inlined into the entry."""
    entities, rest = _split(module)
    needed = _reachable(entities, [f"@{kernel.symbol}"])
    variables = {name for name in needed if entities[name].startswith("@") and " global " in entities[name]}
    initialisers = [
        name
        for name, text in entities.items()
        if name.startswith("@__cxx_global_var_init") and not variables.isdisjoint(_SYMBOL.findall(text))
    ]
    needed |= _reachable(entities, initialisers)
    types = Types(module)
    kept = [_prepared(name, text, types) for name, text in entities.items() if name in needed]
    return "\n".join([*rest, guards.DECLARATIONS, *kept, _entry(kernel, initialisers)])


def _split(module: str) -> tuple[dict[str, str], list[str]]:
    """Return the text of each function and variable by its name, and the lines that belong to none."""
    entities, rest = {}, []
    for text in re.findall(r"^define .*\n(?:[^}\n].*\n|\n)*+\}|^[^;$\n].*", module, re.M):
        name = _SYMBOL.search(text) if text.startswith(("define", "declare", "@")) else None
        if name:
            entities[name[0]] = text
        elif text.startswith("attributes"):
            rest.append(re.sub(r" (noinline|optnone)\b", "", text).replace("{ }", "{ cold }"))
        else:
            rest.append(text)
    return entities, rest


def _reachable(entities: dict[str, str], roots: Iterable[str]) -> set[str]:
    reached, pending = set(), list(roots)
    while pending:
        name = pending.pop()
        if name in entities and name not in reached:
            reached.add(name)
            pending += _SYMBOL.findall(entities[name])
    return reached


def _prepared(name: str, text: str, types: Types, is_exported: bool = False) -> str:
    if f" {name}(" in guards.DECLARATIONS:
        return ""
    if name.startswith((CALL_PREFIX, QUERY_PREFIX)):
        # Or LLVM would merge the calls of two lines into one, and copy others to thread a jump.
        return text + (" nomerge convergent" if name.startswith(CALL_PREFIX) else " nomerge speculatable")
    if name == "@printf":  # or it would become puts
        return text + " nobuiltin"
    if text.startswith("define"):
        header, _, body = text.partition("\n")
        header = re.sub(
            rf"^define {_LINKAGE}", "define " if is_exported else "define internal ", _COMDAT.sub("", header)
        )
        body = guards.guarded(body, types, is_users="!dbg" in header)  # the API's functions have no debug information
        return re.sub(r" (#\d+)", r" alwaysinline \1", header) + "\n" + body
    if text.startswith("@") and not text.startswith((f"{name} = external", f"{name} = extern_weak")):
        value, quote, attributes = text.rpartition('"')
        text = value + quote + _COMDAT.sub("", attributes)
        return f"{name} = internal " + re.sub(rf"^{_LINKAGE}", "", text[len(name) + 3 :])
    return text


def _entry(kernel: Signature, initialisers: list[str]) -> str:
    lines, arguments = [f"call void {name}()" for name in initialisers], []
    for number, parameter in enumerate(kernel.parameters):
        lines.append(f"%place.{number} = getelementptr inbounds i8, ptr {ARGUMENTS}, i64 {parameter.offset}")
        if not parameter.by_value:
            plain_type = parameter.layout.text or parameter.type.partition(">")[0] + ">"  # a scalar, or a vector
            lines.append(f"%value.{number} = load {plain_type}, ptr %place.{number}, align 8")
        arguments.append(f"{parameter.type} %{'place' if parameter.by_value else 'value'}.{number}")
    lines += [f"call void @{kernel.symbol}({', '.join(arguments)})", "ret void"]
    buffer = f"ptr noalias readonly align 8 dereferenceable({kernel.argument_bytes + 8}) {ARGUMENTS}"
    return f"define void {ENTRY}({buffer}) null_pointer_is_valid {{\nentry:\n  " + "\n  ".join(lines) + "\n}\n"
