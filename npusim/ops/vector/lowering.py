"""Turns an expression into steps on one tile, using only the types and instructions that the chip has."""

import dataclasses
import enum
import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from npusim.errors import Fault, KernelError, Line
from npusim.hardware import Chip
from npusim.isa.dtypes import DataType, bfloat16, float16, float32, int8, int16, int32, uint8
from npusim.isa.elementwise import ARITHMETIC
from npusim.ops.vector.expression import Expr, in_order, storage_type

# The vector unit has no arithmetic on these types, so their values are held in another.
_CARRIERS = {bfloat16: float32, int8: float16, uint8: float16}
_WITH_SCALAR = {"add": "adds", "mul": "muls", "max": "maxs", "min": "mins"}
_MIRRORED = {"LT": "GT", "GT": "LT", "LE": "GE", "GE": "LE", "EQ": "EQ", "NE": "NE"}
_ALL_WHOLE = 2.0**23  # every float32 from here on is a whole number


class Kind(enum.Flag):
    """The directions in which a value varies within a tile."""

    SINGLE = 0
    PER_COLUMN = 1
    PER_ROW = 2
    FULL = 3


@dataclasses.dataclass(eq=False)
class UbSlot:
    """A value in UB. Its `form` is dense, bits (one an element), or blocks (each element fills 32 bytes)."""

    dtype: DataType
    kind: Kind
    form: str = "dense"
    fixed: bool = False  # the same in every tile


StepSource = UbSlot | float


class VectorStep(NamedTuple):
    """`op` is an asc call's name, or reduce or spread."""

    op: str
    target: UbSlot
    sources: tuple[StepSource, ...]
    mode: str  # of a cast, a comparison or a reduction
    by_scalar: bool  # whether the scalar unit must do it
    line: Line

    @property
    def slots(self) -> list[UbSlot]:
        return [source for source in self.sources if isinstance(source, UbSlot)]


class TileLowering:
    """`inputs` gives each leaf its slot, and `reduced` is the kind that a reduction leaves.

    With `roomy`, input buffers reach to a whole 256-byte repeat, which `compare` needs.
    """

    def __init__(
        self, chip: Chip, roots: Sequence[Expr], kinds: Sequence[Kind], inputs: Mapping[Expr, UbSlot], reduced: Kind,
        roomy: bool, writes_broadcasts: bool = False,
    ) -> None:  # fmt: skip
        self.chip, self.reduced, self.roomy, self.writes_broadcasts = chip, reduced, roomy, writes_broadcasts
        self.inputs = list(inputs.values())
        self.steps: list[VectorStep] = []
        self.outputs: list[UbSlot] = []
        self._values: dict[Expr, StepSource] = dict(inputs)
        self._known: dict[Hashable, UbSlot] = {}
        try:
            for node in in_order(roots):
                self.line = node.line
                if node not in self._values:
                    self._values[node] = self._lower(node)
            for root, kind in zip(roots, kinds):
                self.line = root.line
                self._output(root, kind)
        except Fault as fault:
            raise KernelError([fault.at(self.line)]) from None
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if step.target in needed:
                kept.append(step)
                needed.update(step.slots)
        self.steps = kept[::-1]

    def _output(self, root: Expr, kind: Kind) -> None:
        dtype, value = storage_type(root.dtype), self._values[root]
        if not isinstance(value, UbSlot) or value.kind != kind or value.form == "bits":
            value = self._expand(self._carried(root), _carrier(root), kind)
        slot = self._convert(value, dtype)
        if slot.fixed or slot in self.inputs or slot in self.outputs:
            movable = self._has("copy", dtype) or dtype not in _CARRIERS
            last = self._copy(slot, kind) if movable else self._convert(self._convert(slot, _CARRIERS[dtype]), dtype)
            # A step of its own, which writes the output buffer for every tile.
            slot = UbSlot(dtype, kind)
            self.steps.append(next(step for step in self.steps if step.target is last)._replace(target=slot))
        self.outputs.append(slot)

    def _step(
        self, op: str, dtype: DataType, *sources: StepSource, mode: str = "", kind: Kind | None = None,
        form: str = "dense", by_scalar: bool = False,
    ) -> UbSlot:  # fmt: skip
        slots = [source for source in sources if isinstance(source, UbSlot)]
        kind = _joint_kind(*slots) if kind is None else kind
        key = (op, dtype, mode, kind, *(s if isinstance(s, int | float) else (id(s),) for s in sources))
        if key not in self._known:
            self._known[key] = UbSlot(dtype, kind, form, all(slot.fixed for slot in slots))
            self.steps.append(VectorStep(op, self._known[key], sources, mode, by_scalar, self.line))
        return self._known[key]

    def _has(self, op: str, dtype: DataType) -> bool:
        op = "duplicate" if op == "copy" else op  # `instructions.in_repeats` can copy the same types on every chip
        timing = self.chip.vector.instructions.get(ARITHMETIC[op].unit if op in ARITHMETIC else op)
        return timing is not None and dtype.name in timing.dtypes

    def _carried(self, node: Expr) -> StepSource:
        """Return a node's value as a number, or in a type that the chip can compute in."""
        value = self._values[node]
        if not isinstance(value, UbSlot):
            return value
        if value.form == "bits":
            return self._ones_where(value)
        return self._convert(value, _carrier(node))

    def _ones_where(self, bits: UbSlot) -> UbSlot:
        return self._step("select", float16, bits, self._expand(1, float16, bits.kind), 0)

    def _lower(self, node: Expr) -> StepSource:
        op, dtype = node.op, _carrier(node)
        if op == "constant" and node.number is not None:
            return node.number
        if op == "broadcast":
            return self._values[node.args[0]]
        if op == "where":
            return self._select(self._bits(node.args[0]), dtype, *map(self._carried, node.args[1:]))
        if op == "compare" and node.mode == "NE" and node.args[0].is_float:  # the chip's own NE is false for NaN
            equal = self._compare("EQ", _carrier(node.args[0]), *map(self._carried, node.args))
            return self._step("bitwise_not", uint8, equal, form="bits")
        if op == "compare":
            return self._compare(node.mode, _carrier(node.args[0]), *map(self._carried, node.args))
        if op == "cast":
            source = self._slot(self._carried(node.args[0]), _carrier(node.args[0]))
            return self._convert(source, storage_type(node.dtype), node.mode)
        first, *others = map(self._carried, node.args)
        if others:
            return self._binary(op, dtype, first, others[0])
        if op == "reduce":
            source, by_scalar = self._expand(first, dtype, Kind.FULL), not self._has(node.mode, dtype)
            return self._step(op, dtype, source, mode=node.mode, kind=self.reduced, by_scalar=by_scalar)
        if op == "round":
            return self._round(self._slot(first, dtype), node.mode) if node.is_float else first
        return self._apply(op, dtype, self._slot(first, dtype), *([] if node.number is None else [node.number]))

    def _apply(self, op: str, dtype: DataType, *sources: StepSource) -> UbSlot:
        if not self._has(op, dtype):
            return self._step(op, dtype, *sources, by_scalar=True)
        kind = _joint_kind(*sources)
        if self.writes_broadcasts:
            sources = tuple(self._expand(x, dtype, kind) if _joint_kind(x) is Kind.PER_ROW else x for x in sources)
        return self._step(op, dtype, *(self._spread(source, kind) for source in sources))

    def _binary(self, op: str, dtype: DataType, a: StepSource, b: StepSource) -> UbSlot:
        if op in _WITH_SCALAR and not isinstance(a, UbSlot):
            a, b = b, a
        if op == "sub" and not isinstance(a, UbSlot) and isinstance(b, UbSlot):
            op, a, b = "add", self._binary("mul", dtype, b, -1), a
        a = self._slot(a, dtype)
        if not isinstance(b, UbSlot) and self._has(op, dtype):
            if op == "sub":
                op, b = "add", -b
            if op in _WITH_SCALAR:
                return self._apply(_WITH_SCALAR[op], dtype, a, b)
            b = self._slot(b, dtype)
        return self._apply(op, dtype, a, b)

    def _slot(self, value: StepSource, dtype: DataType) -> UbSlot:
        return value if isinstance(value, UbSlot) else self._expand(value, dtype, Kind.SINGLE)

    def _spread(self, value: StepSource, kind: Kind) -> StepSource:
        """Prepare a value for use in a larger one. Strides of zero then repeat its blocks or its row."""
        if not isinstance(value, UbSlot) or value.kind == kind or value.kind is Kind.PER_COLUMN:
            return value
        return self._step("spread", value.dtype, value, form="blocks")

    def _copy(self, slot: UbSlot, kind: Kind) -> UbSlot:
        by_scalar = not self._has("copy", slot.dtype)
        source = slot if by_scalar else self._spread(slot, kind)
        return self._step("copy", slot.dtype, source, kind=kind, by_scalar=by_scalar)

    def _expand(self, value: StepSource, dtype: DataType, kind: Kind) -> UbSlot:
        if isinstance(value, UbSlot):
            return value if value.kind == kind else self._copy(value, kind)
        return self._step("duplicate", dtype, value, kind=kind, by_scalar=not self._has("duplicate", dtype))

    def _bits(self, node: Expr) -> UbSlot:
        value = self._values[node]
        if isinstance(value, UbSlot) and value.form == "bits":
            return value
        return self._compare("NE", float16, self._carried(node), 0)

    def _compare(self, mode: str, dtype: DataType, a: StepSource, b: StepSource) -> UbSlot:
        if not isinstance(a, UbSlot):
            mode, a, b = _MIRRORED[mode], b, a
        a = self._slot(a, dtype)
        if not dtype.is_float():
            if not self._has("max", dtype):
                return self._step(mode.lower(), float16, a, b, by_scalar=True)
            # a <= b exactly where max(a, b) - b is zero, even if that wraps round.
            if mode not in ("EQ", "NE"):
                a = self._binary("max" if mode in ("LE", "GT") else "min", dtype, a, b)
            difference = self._convert(self._binary("sub", dtype, a, b), float32)
            return self._compare("EQ" if mode in ("EQ", "LE", "GE") else "NE", float32, difference, 0)
        kind = _joint_kind(a, b)
        sides = [self._expand(x, dtype, kind) if isinstance(x, UbSlot) else x for x in (a, b)]
        if not self.roomy:
            sides = [self._copy(x, kind) if isinstance(x, UbSlot) and x in self.inputs else x for x in sides]
        return self._step("compare", uint8, *sides, mode=mode, form="bits")

    def _select(self, bits: UbSlot, dtype: DataType, a: StepSource, b: StepSource) -> UbSlot:
        kind = _joint_kind(bits, a, b)
        if bits.kind != kind or dtype.bits > 32:
            test = self._ones_where(bits)
            if dtype.bits > 32:
                return self._step("select", dtype, test, a, b, by_scalar=True)
            bits = self._compare("NE", float16, self._expand(test, float16, kind), 0)
        if isinstance(b, UbSlot) or not dtype.is_float():
            b = self._expand(b, dtype, kind)
        return self._step("select", dtype, bits, self._expand(a, dtype, kind), b)

    def _modes(self, source: DataType, target: DataType) -> Sequence[str]:
        if (source, target) == (int32, float16):  # this one would apply the dequantisation scale
            return ()
        return self.chip.vector.casts.get(source.name, {}).get(target.name, ())

    def _round(self, slot: UbSlot, mode: str) -> UbSlot:
        wide = self._convert(slot, float32)
        if mode in self._modes(float32, float32):
            return self._convert(self._step("cast", float32, wide, mode=mode), slot.dtype)
        whole = self._convert(self._convert(wide, int32, mode), float32)
        small = self._compare("LT", float32, self._apply("abs", float32, wide), _ALL_WHOLE)
        return self._convert(self._select(small, float32, whole, wide), slot.dtype)

    def _convert(self, slot: UbSlot, target: DataType, rounding: str = "rint") -> UbSlot:
        source = slot.dtype
        if source is target:
            return slot
        to_whole = source.is_float() and not target.is_float()
        for mode in (rounding,) if to_whole and rounding != "rint" else ("none", "rint"):
            if mode in self._modes(source, target):
                return self._step("cast", target, slot, mode=mode)
        if bfloat16 in (source, target) and not self._modes(bfloat16, float32):
            raise Fault("unsupported", f"the {self.chip.name} has no bfloat16; use float16 or float32")
        if source.bits == 8:
            return self._convert(self._convert(slot, float16), target)
        if target.bits == 8:
            whole = self._convert(slot, int32, rounding) if to_whole else slot
            return self._convert(self._convert(whole, float16), target)
        if to_whole and target is int16:
            return self._convert(self._convert(slot, int32, rounding), target)
        if float32 not in (source, target) and (source.is_float() or target.is_float() or source is int16):
            return self._convert(self._convert(slot, float32), target, rounding)
        whole = self._round(slot, rounding) if to_whole and rounding != "trunc" else slot
        return self._step("copy", target, whole, by_scalar=True)


def _carrier(node: Expr) -> DataType:
    dtype = storage_type(node.dtype)
    return _CARRIERS.get(dtype, dtype)


def _joint_kind(*values: StepSource) -> Kind:
    return functools.reduce(operator.or_, (x.kind for x in values if isinstance(x, UbSlot)), Kind.SINGLE)
