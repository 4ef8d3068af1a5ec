"""The generated part of the C++ API: every overload reaches the row that it was made from, with its arguments."""

import inspect
import itertools
import re
from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

import npusim
from npusim import KernelError, asc, cpp
from npusim.cpp.api import bindings, declarations, unsimulated
from npusim.cpp.api.declarations import ENUM_SPELLINGS, MASK
from npusim.ir.program import Call, walk
from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory, Tensor
from npusim.isa.operands import Structure
from npusim.isa.table import OVERLOADS

INCLUDE = Path(cpp.__file__).with_name("include")
PRELUDE = """#include "kernel_operator.h"
using namespace AscendC;
using T = half; using U = half; using V = half; using W = half;
"""


class Arguments:
    """Makes an argument in C++ for each declaration, and the operand that it should become. No two are alike."""

    def __init__(self):
        self.numbers = itertools.count(1)

    def of(self, declaration):
        number, cpp_type = next(self.numbers), declaration.cpp_type
        if declaration.operand is None:
            return declaration.default, None
        first = declaration.operand.classes[0]
        if declaration.is_global:
            return f"npusim::global_at(({cpp_type}*)gm)", Memory.GM
        if first is Tensor:
            return f"LocalTensor<{cpp_type}>(TPosition::VECCALC, {32 * number}, 8)", 32 * number
        if first is DataType:
            return None, asc.float16
        if issubclass(first, Structure):
            return self.structure(first, cpp_type)
        if issubclass(first, IntEnum):
            member = list(first)[min(1, len(first) - 1)]
            return f"{declarations.enum_name(ENUM_SPELLINGS[first])}::{member.name}", member
        if cpp_type == MASK:
            return f"(const uint64_t[]){{{number}, 77}}", (number, 77)
        if declaration.length:
            items = tuple((number + i) % (2 if cpp_type == "bool" else 256) for i in range(declaration.length))
            return f"(const {cpp_type}[]){{{str(items)[1:-1]}}}", items
        if cpp_type == "bool":
            return ("false", False) if declaration.default == "true" else ("true", True)
        return f"{cpp_type}({number})", number

    def structure(self, cls, cpp_type):
        lines, expected = [], {}
        for field in declarations.fields(cls.__name__):
            if field.operand:
                text, expected[field.name] = self.of(field)
                target = f"p.{declarations.field_name(cls.__name__, field.name)}"
                if field.length:
                    lines += [f"{target}[{i}] = {item};" for i, item in enumerate(expected[field.name])]
                elif text:
                    lines.append(f"{target} = {text};")
        return f"({{ {cpp_type} p; {' '.join(lines)} p; }})", expected


def agrees(stored, expected, constants):
    if isinstance(stored, Tensor):
        return stored.memory is expected if expected is Memory.GM else stored.address == expected
    if isinstance(stored, Structure):
        return all(agrees(getattr(stored, name), value, constants) for name, value in expected.items())
    if isinstance(stored, tuple):
        return len(stored) == len(expected) and all(agrees(a, b, constants) for a, b in zip(stored, expected))
    if getattr(stored, "role", None) == "data":
        return constants[stored.place] == expected
    return stored == expected and isinstance(stored, IntEnum) == isinstance(expected, IntEnum)


def test_every_generated_overload_is_bound_to_its_row(tmp_path):
    lines, wanted = [], []
    for function in declarations.functions():
        arguments = Arguments()
        made = {name: arguments.of(parameter) for name, parameter in function.parameters.items()}
        template = ", ".join(made[key][0] if key in made else key for key in function.template)
        call = f"{function.name}<{template}>" if template else function.name
        lines.append(f"{call}({', '.join(made[key][0] for key in function.order)});")
        wanted.append((function.row, [made[parameter.name][1] for parameter in function.row.parameters]))
    path = tmp_path / "all.cpp"
    path.write_text(PRELUDE + "__global__ void all(GM_ADDR gm) {\n" + "\n".join(lines) + "\n}\n")
    with npusim.Device("910b"):
        program = cpp.load(path).all.prepare(1, (np.zeros(8, np.uint8),), {}).program
    calls = [s for s in walk(program.body) if isinstance(s, Call) and s.instruction.name != "block_end"][1:]
    assert len(calls) == len(wanted) > 200
    for call, (row, operands), line in zip(calls, wanted, lines):
        assert call.instruction is row, (line, call.operands)
        constants = [program.initial_values[register] for register in call.data]
        if row.prepare and Memory.GM in operands:  # it has moved a field into the address
            continue
        assert agrees(call.operands, operands, constants), (line, call.operands)


def test_every_public_row_has_a_spelling():
    spelled = {row for _, row in declarations.spelled_rows()}
    assert [row for name, rows in OVERLOADS.items() if name in vars(asc) for row in rows if row not in spelled] == []


def header_text():
    return "\n".join(path.read_text() for path in INCLUDE.glob("npusim/*.h"))


def test_every_function_of_asc_is_declared_under_its_cpp_names():
    functions = [name for name, value in vars(asc).items() if inspect.isfunction(value) and name[0] != "_"]
    declared = {*re.findall(r"\w+", header_text()), *(function.name for function in declarations.functions())}
    assert {name for function in functions for name in declarations.names_of(function)} <= declared


def test_every_name_in_the_headers_has_a_binding():
    translators_own = {"local_pointer", "get_sys_workspace", "set_sys_workspace", "kernel_type"}
    names = set(re.findall(r'NPUSIM_(?:(?:CALL|QUERY)\([^,]+, |MAKE\()"([\w.]+)"', header_text())) - translators_own
    assert len(names) > 50
    assert all(callable(bindings.find(name)) for name in names)


def test_what_is_not_simulated_compiles_and_fails_at_its_line(tmp_path):
    names = unsimulated.function_names()
    forms = ("(t, t, 8)", "<float>(t, {1, 2, 3})", "<float, true>(t)", "<float, half, 2, false>()", "<3>(gm)")
    cases = [f"case {i}: {name}{forms[i % len(forms)]}; break;" for i, name in enumerate(names)]
    path = tmp_path / "others.cpp"
    body = ["LocalTensor<float> t;", "switch (which) {", *cases, "}"]
    path.write_text(PRELUDE + "__global__ void others(GM_ADDR gm, int which) {\n" + "\n".join(body) + "\n}\n")
    kernel, gm = cpp.load(path).others[1], np.zeros(8, np.uint8)
    assert kernel(gm, -1).findings == []
    for which, name in enumerate(names):
        with pytest.raises(KernelError) as caught:
            kernel(gm, which)
        (finding,) = caught.value.findings
        assert finding.kind == "unsupported"
        assert finding.message.startswith(f"{name} is part of Ascend C")
        assert finding.lines[0].text == cases[which]
