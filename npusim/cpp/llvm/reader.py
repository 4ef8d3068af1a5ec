"""Reads the entry of an optimised module."""

import re
from collections.abc import Callable

from npusim.cpp.gm_variables import GM_SECTION
from npusim.cpp.llvm.code import BasicBlock, Function, Global, Instruction, Operand
from npusim.cpp.llvm.metadata import Metadata
from npusim.cpp.llvm.operands import OperandReader, read_flags, scalar_names
from npusim.cpp.llvm.optimiser import ENTRY
from npusim.cpp.llvm.tokens import NAME, Tokens, Unreadable, source_name, unescape
from npusim.cpp.llvm.types import POINTER, VOID, Type, Types, integer, starts_type
from npusim.errors import Fault, KernelError, Line

MAX_INSTRUCTIONS = 2**18
MAX_GLOBAL_BYTES = 2**18

_CASTS = "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr".split()  # noqa: SIM905
_BINARY = "add sub mul udiv sdiv urem srem shl lshr ashr and or xor fadd fsub fmul fdiv".split()  # noqa: SIM905
_ENDINGS = ("br", "switch", "ret", "unreachable", "invoke", "resume", "indirectbr", "callbr")
_IGNORED = re.compile(
    r"call [^@]*@(llvm\.(lifetime|invariant|assume|dbg|experimental\.noalias|donothing|prefetch)|__cxa_atexit)"
)
_VARIABLE = re.compile(rf"^(@{NAME}) = ([\w ()]*?)(global|constant) (.*)$", re.M)
_STRING = re.compile(r'\[\d+ x i8\] (?:c("[^"]*\\00")|zeroinitializer)')
_LOCATION = re.compile(r", !dbg (!\d+)")
# A switch has a line for each case, and an invoke one for its targets.
_CONTINUATION = re.compile(r"\n {4,}|\n  (?=\])")


def read_entry(module: str, is_users: Callable[[str], bool] = bool) -> Function:
    return _Reader(module, is_users).function


class _Reader:
    def __init__(self, module: str, is_users: Callable[[str], bool]) -> None:
        self.function, self.types, self.metadata = Function(), Types(module), Metadata(module, is_users)
        self.operands = OperandReader(self.types)
        self.defined = dict(re.findall(rf"^define [^@]*(@{NAME}).*?(?:!dbg (!\d+) )?\{{$", module, re.M))
        start = module.index("\n", module.index(f" {ENTRY}("))
        lines = _CONTINUATION.sub(" ", module[start : module.index("\n}", start)]).split("\n")
        if len(lines) > MAX_INSTRUCTIONS:
            message = f"with its calls inlined, the kernel has more than {MAX_INSTRUCTIONS:,} scalar instructions"
            raise Fault("capacity", message)
        for text in lines:
            if text.startswith("  "):
                self._add(text)
            elif text:
                self.block = self.function.blocks["%" + text[: text.index(":")]] = BasicBlock()
        self._read_variables(module)
        entry = next(iter(self.function.blocks.values()))
        entry.body[:0] = self.operands.constant_expressions

    def _read_variables(self, module: str) -> None:
        for name, linkage, kind, text in _VARIABLE.findall(module):
            if "extern" in linkage:
                continue
            if kind == "constant" and (string := _STRING.match(text)):
                self.function.texts[name] = unescape(string[1] or '""').partition(b"\0")[0].decode(errors="replace")
            if f'section "{GM_SECTION}"' in text:
                self.function.gm_variables.add(name)
            try:
                self.function.globals[name] = self._variable(name, Tokens(text))
            except Unreadable as reason:
                raise Fault("unsupported", f"npusim cannot read the variable {source_name(name)}: {reason}") from None

    def _variable(self, name: str, tokens: Tokens) -> Global:
        type_ = self.types.read(tokens)
        if type_.size > MAX_GLOBAL_BYTES:
            variable = f"a variable of {type_.size:,} bytes, {source_name(name)}"
            message = f"the kernel uses {variable}; the limit is {MAX_GLOBAL_BYTES:,}"
            raise Fault("capacity", message)
        values = self.operands.value(tokens, type_)
        return Global(type_, [(offset, value) for (offset, _), value in zip(type_.scalars(), values)])

    def _add(self, text: str) -> None:
        if _IGNORED.search(text):
            return
        location = _LOCATION.search(text)
        self.line: Line | None = self.metadata.line(location[1]) if location else None
        tokens = Tokens(text.partition(", !")[0])
        result = tokens.take() if tokens.peek()[0] == "%" else ""
        tokens.accept("=")
        if tokens.peek() in ("tail", "musttail", "notail"):
            tokens.take()
        opcode = tokens.take()
        flags = read_flags(tokens)
        try:
            instructions = self._instructions(result, opcode, tokens)
        except Unreadable as reason:
            instructions = [Instruction((result,), "refused", detail=str(reason))]
            instructions += [Instruction((), "unreachable")] * (opcode in _ENDINGS)
        for instruction in instructions:
            part = self.block.phis if instruction.opcode == "phi" else self.block.body
            part.append(instruction._replace(flags=flags, line=self.line))

    def _instructions(self, result: str, opcode: str, tokens: Tokens) -> list[Instruction]:
        results, scalar = (result,), self.operands.scalar
        if opcode in _BINARY or opcode in ("icmp", "fcmp"):
            predicate = "" if opcode in _BINARY else tokens.take()
            first = scalar(tokens)
            tokens.expect(",")
            operands = first, scalar(tokens, first.type)
            return [Instruction(results, opcode, integer(1) if predicate else first.type, operands, detail=predicate)]
        if opcode in _CASTS or opcode == "fneg":
            operand = scalar(tokens)
            type_ = self.types.read(tokens) if tokens.accept("to") else operand.type
            return [Instruction(results, opcode, type_, (operand,))]
        if opcode == "getelementptr":
            return [self.operands.address(tokens)._replace(results=results)]
        if opcode in ("ret", "unreachable", "resume"):
            return [Instruction((), "ret" if opcode == "ret" else "unreachable")]
        if tokens.peek() == "atomic":
            raise Unreadable(f"an atomic {opcode}")
        if opcode not in _READERS:
            raise Unreadable(f"the LLVM instruction {opcode}")
        return _READERS[opcode](self, result, tokens)

    def _alloca(self, result: str, tokens: Tokens) -> list[Instruction]:
        type_ = self.types.read(tokens)
        if tokens.accept(",") and tokens.peek() != "align":
            raise Unreadable("an array whose length is known only at run time")
        return [Instruction((result,), "alloca", type_)]

    def _load(self, result: str, tokens: Tokens) -> list[Instruction]:
        type_ = self.types.read(tokens)
        instructions, places = self._places(tokens, type_)
        for name, (scalar, address, align) in zip(scalar_names(result, type_), places):
            instructions.append(Instruction((name,), "load", scalar, (address,), numbers=(align,)))
        return instructions

    def _store(self, _: str, tokens: Tokens) -> list[Instruction]:
        type_, values = self.operands.typed(tokens)
        instructions, places = self._places(tokens, type_)
        for value, (scalar, address, align) in zip(values, places):
            instructions.append(Instruction((), "store", scalar, (address, value), numbers=(align,)))
        return instructions

    def _places(self, tokens: Tokens, type_: Type) -> tuple[list[Instruction], list[tuple[Type, Operand, int]]]:
        """Read the address of an access. Return where each of its scalars is, and the code that works that out."""
        tokens.expect(",")
        address = self.operands.scalar(tokens)
        align = int(tokens.take()) if tokens.accept(",") and tokens.accept("align") else 1
        if not type_.is_aggregate:
            return [], [(type_, address, align)]
        _refuse_packed_bits(type_)
        code, places = [], []
        for offset, scalar in type_.scalars():
            name = f"{address.value}#at{offset}"
            code.append(Instruction((name,), "offset", POINTER, (address,), numbers=(offset,)))
            places.append((scalar, Operand(POINTER, name), 1))
        return code, places

    def _phi(self, result: str, tokens: Tokens) -> list[Instruction]:
        type_, values, labels = self.types.read(tokens), [], []
        while tokens.accept("["):
            values.append(self.operands.value(tokens, type_))
            tokens.expect(",")
            labels.append(tokens.take())
            tokens.expect("]")
            tokens.accept(",")
        return [
            Instruction((name,), "phi", operands[0].type, operands, labels=tuple(labels))
            for name, operands in zip(scalar_names(result, type_), zip(*values))
        ]

    def _select(self, result: str, tokens: Tokens) -> list[Instruction]:
        condition = self.operands.scalar(tokens)
        tokens.expect(",")
        type_, if_true = self.operands.typed(tokens)
        tokens.expect(",")
        choices = zip(scalar_names(result, type_), if_true, self.operands.typed(tokens)[1])
        return [Instruction((name,), "select", one.type, (condition, one, other)) for name, one, other in choices]

    def _freeze(self, result: str, tokens: Tokens) -> list[Instruction]:
        return _copies(result, *self.operands.typed(tokens))

    def _bitcast(self, result: str, tokens: Tokens) -> list[Instruction]:
        source, values = self.operands.typed(tokens)
        tokens.expect("to")
        target = self.types.read(tokens)
        if not source.is_aggregate and not target.is_aggregate:
            return [Instruction((result,), "bitcast", target, tuple(values))]
        _refuse_packed_bits(source, target)
        # Small structs of floats travel as vectors. Their bytes are regrouped through a stack slot.
        slot = Operand(POINTER, f"{result}#slot")
        code = [Instruction((f"{result}#slot",), "alloca", source)]
        for offset in sorted({offset for type_ in (source, target) for offset, _ in type_.scalars()}):
            code.append(Instruction((f"{slot.value}{offset}",), "offset", POINTER, (slot,), numbers=(offset,)))
        for (offset, scalar), value in zip(source.scalars(), values):
            code.append(
                Instruction((), "store", scalar, (slot._replace(value=f"{slot.value}{offset}"), value), numbers=(1,))
            )
        for (offset, scalar), name in zip(target.scalars(), scalar_names(result, target)):
            code.append(
                Instruction((name,), "load", scalar, (slot._replace(value=f"{slot.value}{offset}"),), numbers=(1,))
            )
        return code

    def _extract(self, result: str, tokens: Tokens) -> list[Instruction]:
        type_, values = self.operands.typed(tokens)
        member, part = self._member(tokens, type_)
        return _copies(result, member, values[part])

    def _insert(self, result: str, tokens: Tokens) -> list[Instruction]:
        type_, values = self.operands.typed(tokens)
        tokens.expect(",")
        _, inserted = self.operands.typed(tokens)
        values[self._member(tokens, type_)[1]] = inserted
        return _copies(result, type_, values)

    def _shuffle(self, result: str, tokens: Tokens) -> list[Instruction]:
        vectors = []
        for _ in range(3):
            vectors.append(self.operands.typed(tokens)[1])
            tokens.accept(",")
        chosen = [(vectors[0] + vectors[1])[int(index.value)] for index in vectors[2]]
        element = chosen[0].type
        return _copies(
            result, Type("array", size=len(chosen) * element.size, members=(element,), length=len(chosen)), chosen
        )

    def _member(self, tokens: Tokens, whole: Type) -> tuple[Type, slice]:
        """Read the indices of a member. Return its type, and which of the scalars of the whole it has."""
        start, member = 0, whole
        while tokens.accept(","):
            index = self.operands.scalar(tokens).value if starts_type(tokens.peek()) else int(tokens.take())
            if isinstance(index, str):
                raise Unreadable("a run-time index into a vector type")
            offset, member = member.member(int(index))
            start += offset
        first = len(list(whole.scalars(0, start)))
        return member, slice(first, first + len(list(member.scalars())))

    def _br(self, _: str, tokens: Tokens) -> list[Instruction]:
        operands = () if tokens.peek() == "label" else (self.operands.scalar(tokens),)
        return [Instruction((), "br", VOID, operands, labels=_labels(tokens))]

    def _switch(self, _: str, tokens: Tokens) -> list[Instruction]:
        value, labels, cases = self.operands.scalar(tokens), [], []
        while tokens.peek():
            word = tokens.take()
            if word == "label":
                labels.append(tokens.take())
            elif word == value.type.text:
                cases.append(int(self.operands.scalar(tokens, value.type).value))
        return [Instruction((), "switch", VOID, (value,), labels=tuple(labels), numbers=tuple(cases))]

    def _call(self, result: str, tokens: Tokens) -> list[Instruction]:
        while not starts_type(tokens.peek()):
            tokens.skip()
        type_ = self.types.read(tokens)
        if tokens.peek() == "(":  # the parameters of a function that takes any number
            tokens.skip()
        callee = tokens.take()
        if callee == "asm":
            return self._assembly(tokens)
        if callee in self.defined:
            message = (
                "a kernel's calls must all be inlined, but this calls a function that is recursive, or that uses "
                "va_arg or a computed goto; write it with a loop or a switch"
            )
            self._refuse(message, self.metadata.line(self.defined[callee]))
        if callee[0] != "@":
            raise Unreadable("virtual calls, or other calls through pointers, that nest this deeply")
        tokens.expect("(")
        arguments = []
        while not tokens.accept(")"):
            arguments += self.operands.typed(tokens)[1]
            tokens.accept(",")
        return [
            Instruction(scalar_names(result, type_) if result else (), "call", type_, tuple(arguments), detail=callee)
        ]

    def _invoke(self, result: str, tokens: Tokens) -> list[Instruction]:
        """Nothing throws in a kernel."""
        return [*self._call(result, tokens), Instruction((), "br", labels=_labels(tokens)[:1])]

    def _assembly(self, tokens: Tokens) -> list[Instruction]:
        while tokens.peek()[0] != '"':
            tokens.take()
        if (
            tokens.take() != '""' or tokens.skip() + tokens.take()[:2] != ',"~'
        ):  # an empty one only holds the compiler back
            self._refuse("inline assembly is not simulated; use the call of the API that does the same")
        return []

    def _refuse(self, message: str, also: Line | None = None) -> None:
        fault, lines = Fault("unsupported", message), [line for line in (self.line, also) if line]
        raise KernelError([fault.at(*lines)]) if lines else fault


_READERS: dict[str, Callable[[_Reader, str, Tokens], list[Instruction]]] = {
    "alloca": _Reader._alloca, "load": _Reader._load, "store": _Reader._store, "phi": _Reader._phi,
    "select": _Reader._select, "freeze": _Reader._freeze, "bitcast": _Reader._bitcast,
    "extractvalue": _Reader._extract, "extractelement": _Reader._extract,
    "insertvalue": _Reader._insert, "insertelement": _Reader._insert, "shufflevector": _Reader._shuffle,
    "br": _Reader._br, "switch": _Reader._switch, "call": _Reader._call, "invoke": _Reader._invoke,
}  # fmt: skip


def _copies(result: str, type_: Type, values: list[Operand]) -> list[Instruction]:
    return [
        Instruction((name,), "copy", value.type, (value,)) for name, value in zip(scalar_names(result, type_), values)
    ]


def _refuse_packed_bits(*types: Type) -> None:
    """A vector of bools has a bit for each, where an array has a byte."""
    if any(type_.kind == "array" and type_.members[0].bits == 1 for type_ in types):
        raise Unreadable("a vector of bools")


def _labels(tokens: Tokens) -> tuple[str, ...]:
    labels = []
    while tokens.peek():
        if tokens.take() == "label":
            labels.append(tokens.take())
    return tuple(labels)
