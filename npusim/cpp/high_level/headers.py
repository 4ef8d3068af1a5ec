"""Writes the headers of the high-level vector functions. They only declare and forward."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from npusim.cpp.api.declarations import lower_camel
from npusim.cpp.api.unsimulated import expand
from npusim.cpp.high_level import forms, host_forms
from npusim.cpp.high_level.forms import Form
from npusim.cpp.high_level.host_forms import HostForm
from npusim.cpp.high_level.tilings import STRUCTURES, cpp_fields

_RESULTS = ("most", "least")
_HOST_PATHS = (
    "{tiling,lib,adv_api}/math/{sin,cos,tanh,erf,exp,log,power,sign}_tiling.h",
    "{tiling,lib,adv_api}/{broadcast/broadcast_tiling,activation/softmax_tiling,sort/sort_tiling_intf}.h",
)


class _Parameter(NamedTuple):
    name: str
    type: str
    default: str

    @property
    def goes_to_python(self) -> bool:
        return self.name[0].islower()

    @property
    def declaration(self) -> str:
        cpp_type = self.type
        if cpp_type.startswith("<"):
            cpp_type = f"LocalTensor{cpp_type}&"
        elif cpp_type == "T":  # a tensor gives the type, so that a literal needs no cast
            cpp_type = "npusim::Scalar<T>"
        return f"{'const ' * (cpp_type[-1] in '&*')}{cpp_type} {self.name}" + f" = {self.default}" * bool(self.default)


def _parse(word: str, usual: Mapping[str, str], otherwise: str) -> _Parameter:
    typed, _, default = word.strip("[]").partition("=")
    name, _, cpp_type = typed.partition(":")
    return _Parameter(name, cpp_type or usual.get(name, otherwise), default)


def _template_parameter(word: str) -> _Parameter:
    if word[0].isupper():
        return _parse(word, {}, "typename")
    return _parse(word if ":" in word else f"{word}:bool=false", {}, "")


def _passed(passes: str) -> dict[str, str]:
    return {name: value for name, _, value in (part.partition("=") for part in passes.split("; ") if part)}


def _by_keyword(function: str, arguments: Mapping[str, str]) -> str:
    return ", ".join([f'"high_level", "{" ".join([function, *arguments])}"', *arguments.values()])


def _operand(parameter: _Parameter) -> str:
    name, struct = parameter.name, parameter.type.removesuffix("&")
    if struct in forms.TILING_FIELDS_READ:
        fields = {field: f"{name}.{lower_camel(field)}" for field in forms.TILING_FIELDS_READ[struct].split()}
        return f"NPUSIM_MAKE({_by_keyword(STRUCTURES[struct].__name__, fields)})"
    if parameter.type.startswith("<"):
        return f"NPUSIM_LOCAL({name})"
    return f"int32_t({name})" if parameter.type == "uint32_t" else name


def _overloads(form: Form) -> Iterator[str]:
    template = [_template_parameter(word) for word in form.template.split()]
    head = f"template <{', '.join(parameter.declaration for parameter in template)}> NPUSIM_INLINE {form.returns}"
    choices = [(word, "") if word.startswith("[") else (word,) for word in form.parameters.split()]
    for words in itertools.product(*choices):
        parameters = [_parse(word, forms.USUAL_TYPES, "<T>") for word in words if word]
        arguments = _passed(form.passes) | {p.name: _operand(p) for p in (*template, *parameters) if p.goes_to_python}
        for name, _, python_name in (word.partition(":") for word in form.names.split()):
            function = python_name or re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
            body = f"{form.before} return NPUSIM_CALL({form.returns}, {_by_keyword(function, arguments)});"
            yield f"{head} {name}({', '.join(parameter.declaration for parameter in parameters)}) {{\n  {body}\n}}"


def _host_function(module: str, form: HostForm, name: str, returns: str, namespace: str = "") -> str:
    """`returns` may name one of the sizes. `namespace` is that of the tiling's type."""
    parameters = [_parse(word, host_forms.USUAL_TYPES, "uint32_t") for word in form.parameters.split()]
    declarations, arguments, results = [], _passed(form.passes), [f"result(&{size})" for size in _RESULTS]
    for parameter in parameters:
        if parameter.name == "tiling":
            declarations.append(f"{namespace}::{parameter.type}& tiling")
            results = [f"result_bytes(&tiling, sizeof(AscendC::tiling::{parameter.type}))"]
        elif parameter.name in _RESULTS:
            declarations += [f"uint32_t& {parameter.name}"] * (returns not in _RESULTS)
        else:
            is_shape = parameter.type == "Shape"
            declarations.append((parameter._replace(type="npusim::host::Dims&") if is_shape else parameter).declaration)
            if parameter.goes_to_python:
                arguments[parameter.name] = f"{parameter.name}.operand()" if is_shape else parameter.name
    operands = [f'text("{" ".join([f"{module}.{form.function}", *arguments])}")', *arguments.values(), *results]
    body = f'NPUSIM_REQUEST("HighLevel", {", ".join(operands)});'
    if returns in _RESULTS:
        body, returns = f"uint32_t most, least; {body} return {returns};", "uint32_t"
    return f"inline {returns} {name}({', '.join(declarations)}) {{\n  {body}{' return true;' * (returns == 'bool')}\n}}"


def _host_functions() -> Iterator[str]:
    for form in host_forms.SIZES:
        for name in form.names.split():
            yield _host_function("scratch_sizes", form, name.replace("*", "MaxMin"), form.returns)
            for word, size in zip(("Max", "Min"), _RESULTS) if "*" in name else ():
                yield _host_function("scratch_sizes", form, name.replace("*", word), size)
    for form in host_forms.TILINGS:
        for name, namespace in itertools.product(form.names.split(), ("AscendC::tiling", "optiling")):
            yield _host_function("host_tilings", form, name, form.returns, namespace)


def _structure(name: str) -> str:
    fields = " ".join(f"FIELD({cpp_type}, {field})" for field, cpp_type in cpp_fields(name).items())
    return (
        f"#define NPUSIM_{name}_FIELDS(FIELD) {fields}\n"
        f"namespace AscendC::tiling {{ struct {name} {{ NPUSIM_{name}_FIELDS(NPUSIM_TILING_FIELD) }}; }}\n"
        f"using AscendC::tiling::{name};"
    )


def high_level_headers() -> dict[str, str]:
    """Return the text of each header, by its relative path."""
    classes = [f"NPUSIM_TILING_CLASS({name})" for name in STRUCTURES]
    parts = {
        "tilings": ["#define NPUSIM_TILING_FIELD(Type, name) Type name = 0;", *map(_structure, STRUCTURES)],
        "functions": ["namespace AscendC {", *(text for form in forms.FORMS for text in _overloads(form)), "}"],
        "host": ["namespace optiling {", *classes, "}", "namespace AscendC {", *_host_functions(), "}"],
    }
    headers = {
        f"npusim/generated/high_level_{name}.h": "\n".join(["#pragma once", *lines, ""])
        for name, lines in parts.items()
    }
    return headers | {path: "#include <tiling/tiling_api.h>\n" for pattern in _HOST_PATHS for path in expand(pattern)}
