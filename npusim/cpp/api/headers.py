"""Writes the headers that follow from the table of instructions. They only declare and forward."""

from collections.abc import Iterable

from npusim.cpp.api import declarations, unsimulated
from npusim.cpp.api.declarations import ELEMENT_TYPES, MASK, Declaration, Function, lower_camel
from npusim.cpp.api.spellings import ENUMS, STRUCTS, Enum, Struct
from npusim.cpp.cube_tiling import tiling_headers
from npusim.cpp.high_level.headers import high_level_headers
from npusim.isa.dtypes import DataType
from npusim.isa.op import Tensor


def generated_headers() -> dict[str, str]:
    """Return the text of each header, by its relative path."""
    structs = [_struct(name) for name in {**declarations.structures(), **STRUCTS}]
    parts = {
        "enums": [*map(_enum, ENUMS), "namespace AscendC {", *unsimulated.enums(), "}"],
        "structures": ["namespace AscendC {", *structs, "}"],
        "instructions": ["namespace AscendC {", *map(_function, declarations.functions()), "}"],
        "unsimulated": ["namespace AscendC {", *unsimulated.declarations(), "}", *unsimulated.global_declarations()],
    }
    headers = {f"npusim/generated/{name}.h": "\n".join(["#pragma once", *lines, ""]) for name, lines in parts.items()}
    headers |= tiling_headers() | high_level_headers()
    return headers | dict.fromkeys(unsimulated.forwarding_paths(), "#include <kernel_operator.h>\n")


def _enum(spelling: Enum) -> str:
    name = declarations.enum_name(spelling)
    members = ", ".join(f"{member} = {value}" for member, value in declarations.enum_members(spelling).items())
    text = f"enum class {name} : uint8_t {{ {members} }};" if spelling.is_class else f"enum {name} {{ {members} }};"
    return (
        f"{text}\nnamespace AscendC {{ using ::{name}; }}" if spelling.is_global else f"namespace AscendC {{ {text} }}"
    )


def _operand(declaration: Declaration, value: str) -> str:
    """Return what goes over the bridge for a C++ expression."""
    if declaration.is_a(Tensor):
        return f"NPUSIM_{'GLOBAL' if declaration.is_global else 'LOCAL'}({value})"
    if declaration.is_a(DataType):
        return f"npusim::dtype<{declaration.cpp_type}>"
    if structure := declaration.structure:
        return f"NPUSIM_{structure.__name__}({value})"
    if declaration.length:
        return f'NPUSIM_MAKE("list", {", ".join(f"{value}[{i}]" for i in range(declaration.length))})'
    if declaration.cpp_type == MASK:
        return f"NPUSIM_MASK({value})"
    return f"npusim::Scalar<{declaration.cpp_type}>({value})" if declaration.cpp_type in ELEMENT_TYPES else value


def _parameter(declaration: Declaration, name: str) -> str:
    if declaration.is_a(Tensor):
        return f"const {'Global' if declaration.is_global else 'Local'}Tensor<{declaration.cpp_type}>& {name}"
    if declaration.structure:
        return f"const {declaration.cpp_type}& {name}"
    if declaration.length:
        return f"const {declaration.cpp_type} {name}[{declaration.length}]"
    return f"{declaration.cpp_type} {name}"


def _struct(name: str) -> str:
    """Return a parameter structure, and the macro that takes one over the bridge."""
    spelling = STRUCTS.get(name, Struct())
    fields = {field.name: field for field in declarations.fields(name) if not field.is_a(DataType)}
    names = {key: declarations.field_name(name, key) for key in fields}
    aliases = {key: lower_camel(alias) for alias, key in (word.split(":") for word in spelling.aliases.split())}
    lines = [f"NPUSIM_INLINE constexpr {name}() = default;"]
    for keys in spelling.constructors or (len(fields),):
        given = keys.split() if isinstance(keys, str) else list(fields)[:keys]
        lines.append(_constructor(name, {names[key]: fields[key] for key in given}))
    for key, field in fields.items():
        cpp_type = f"LocalTensor<{field.cpp_type}>" if field.is_a(Tensor) else field.cpp_type
        line = f"{cpp_type} {names[key]}{f'[{field.length}]' * bool(field.length)} = {field.default or '{}'};"
        lines.append(f"union {{ {line} {cpp_type} {aliases[key]}; }};" if key in aliases else line)
    operands = ", ".join(_operand(field, f"(p).{names.get(field.name)}") for field in declarations.fields(name))
    head = "template <typename T> " * declarations.is_template(name) + f"struct {name} {{"
    return "\n  ".join([head, *lines]) + f'\n}};\n#define NPUSIM_{name}(p) NPUSIM_MAKE("{name}", {operands})'


def _constructor(struct: str, fields: dict[str, Declaration]) -> str:
    values = {name: ", ".join(f"{name}[{i}]" for i in range(field.length)) or name for name, field in fields.items()}
    parameters = ", ".join(_parameter(field, name) for name, field in fields.items())
    initialisers = ", ".join(f"{name}{{{value}}}" for name, value in values.items())
    return f"NPUSIM_INLINE constexpr {struct}({parameters}) : {initialisers} {{}}"


def _function(function: Function) -> str:
    name, row, known, template, order = function
    operands, guards = [f'"{row.opcode}"'], ""
    for key, parameter in known.items():
        value = lower_camel(key) if key in template + order else parameter.default
        if parameter.operand:
            operands.append(_operand(parameter, value))
        else:
            guards += f'if ({value} != {parameter.default}) NPUSIM_UNSUPPORTED("{name} with another {value}"); '
    head = ", ".join(_defaulted(known[key]) if key in known else f"typename {key}" for key in template)
    signature = ", ".join(_defaulted(_as_argument(known[key], known.values())) for key in order)
    body = f"{guards}NPUSIM_CALL(void, {', '.join(operands)});"
    return f"template <{head}> " * bool(head) + f"NPUSIM_INLINE void {name}({signature}) {{\n  {body}\n}}"


def _as_argument(parameter: Declaration, others: Iterable[Declaration]) -> Declaration:
    """A scalar takes its type from a tensor, so `Muls(y, x, 2, n)` needs no cast. The references are Huawei's."""
    if not parameter.is_a(Tensor) and any(p.is_a(Tensor) and p.cpp_type == parameter.cpp_type for p in others):
        return parameter._replace(cpp_type=f"const npusim::Scalar<{parameter.cpp_type}>&")
    is_count = parameter.name == "count" and parameter.cpp_type == "int32_t"
    return parameter._replace(cpp_type="const int32_t&") if is_count else parameter


def _defaulted(parameter: Declaration) -> str:
    return _parameter(parameter, lower_camel(parameter.name)) + f" = {parameter.default}" * bool(parameter.default)
