"""What an instruction sees while it is decoded, and the checks that all of them share."""

from collections.abc import Iterable

from npusim.errors import Fault, Kind
from npusim.hardware.chip import Chip, Feature, Path
from npusim.isa import autosync
from npusim.isa.dtypes import DataType
from npusim.isa.op import PIPES, Access, CoreKind, Memory, Op, Pipe, Tensor
from npusim.isa.state import CoreState

_ALIGNMENT = {
    Memory.GM: 1, Memory.UB: 32, Memory.L1: 32, Memory.L0A: 512, Memory.L0B: 512, Memory.L0C: 64, Memory.BIAS: 64,
}  # fmt: skip
_CORE_NAMES = {CoreKind.CUBE: "cube core", CoreKind.VECTOR: "vector core", CoreKind.COUPLED: "AI core"}
_GUARD_ADVICE = "; in a mixed kernel, put the call under asc.ascend_is_aic() or asc.ascend_is_aiv()"


def isa_version(chip: Chip) -> int:
    """Return the version of the instruction set, as __CCE_AICORE__ counts: 200 is the 310P's, and 220 the 910B's."""
    return 200 if chip.coupled else 220


class Context:
    def __init__(self, name: str, chip: Chip, core: CoreKind, state: CoreState, auto_sync: autosync.Policy) -> None:
        self.name = name  # for the instruction's ops and messages
        self.chip, self.version = chip, isa_version(chip)
        self.core = core
        self.state = state
        self.auto_sync = auto_sync
        self.ops: list[Op] = []
        self.warnings: list[tuple[Kind, str]] = []
        self.scalar_cycles = 0.0

    def update(self, **fields: object) -> None:
        self.state = self.state._replace(**fields)  # type: ignore[arg-type]

    def set_modes(self, **fields: object) -> None:
        self.update(modes=self.state.modes._replace(**fields))  # type: ignore[arg-type]

    def emit(self, op: Op) -> None:
        self.need_pipe(op.pipe, op.name)
        for access in (*op.accesses, op.moving):
            if access and access.memory is not Memory.GM:
                self._check_local(op, access)
        inserted, hazards = autosync.before(op, self.state.hazards, self.auto_sync, self.chip)
        self.update(hazards=hazards)
        self.ops += [*inserted, op]

    def need_pipe(self, pipe: Pipe, name: str) -> None:
        if pipe not in PIPES[self.core]:
            core = f"the {self.chip.name}'s {_CORE_NAMES[self.core]}"
            advice = "" if self.chip.coupled else _GUARD_ADVICE
            raise Fault("unsupported", f"{name} needs the {pipe} pipe, which {core} does not have{advice}")

    def need(self, feature: Feature, what: str) -> None:
        if feature not in self.chip.features:
            raise Fault("unsupported", f"the {self.chip.name} has no {what}")

    def need_dtype(self, name: str, dtype: DataType, allowed: Iterable[str]) -> None:
        if str(dtype) not in allowed:
            choices = ", ".join(allowed)
            raise Fault("unsupported", f"{name} does not take {dtype} on the {self.chip.name}; it takes {choices}")

    def path(self, source: Memory, target: Memory) -> Path:
        path = self.chip.paths.get(f"{source}_to_{target}".lower())
        if path is None:
            raise Fault("unsupported", f"the {self.chip.name} has no path from {source} to {target}")
        return path

    def _check_local(self, op: Op, access: Access) -> None:
        memory = access.memory
        if self.core is not CoreKind.COUPLED and (memory is Memory.UB) != (self.core is CoreKind.VECTOR):
            core = _CORE_NAMES[self.core]
            raise Fault("unsupported", f"{op.name} uses {memory}, which a {core} does not have{_GUARD_ADVICE}")
        verb = "writes" if access.write else "reads"
        start, stop = access.start, access.start + access.span
        size = self.chip.buffer_bytes(memory)
        if access.end > size or access.base < 0:
            raise Fault(
                "capacity",
                f"{op.name} {verb} a tensor at {memory} bytes {access.base} to {access.end}: "
                f"{access.end} bytes needed, {size} available",
            )
        if access is not op.moving and (start < access.base or stop > access.end):
            raise Fault(
                "out_of_bounds",
                f"{op.name} {verb} {memory} bytes {start} to {stop}, "
                f"outside its tensor at bytes {access.base} to {access.end}",
            )
        queues = (queue for _, queue in self.state.queues if queue.memory is memory)
        if {slot.status for queue in queues for slot in queue.slots if slot.base == access.base} == {"free"}:
            raise Fault(
                "queue",
                f"{op.name} {verb} the buffer at {memory} byte {access.base} after free_tensor; "
                "free a tensor only after its last use",
            )


def need_aligned(name: str, *tensors: Tensor, to: int | None = None) -> None:
    for tensor in tensors:
        alignment = to or _ALIGNMENT[tensor.memory]
        if tensor.address % alignment:
            raise Fault(
                "alignment",
                f"{name} needs a {tensor.memory} address that is a multiple of {alignment} bytes, but this "
                f"tensor starts at byte {tensor.address}; use offsets that are multiples of "
                f"{max(1, alignment * 8 // tensor.dtype.bits)} {tensor.dtype} elements",
            )


def need_memory(name: str, allowed: tuple[Memory, ...], *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.memory not in allowed:
            raise Fault("unsupported", f"{name} needs this operand in {' or '.join(allowed)}, not {tensor.memory}")


def need_same_dtype(name: str, *tensors: Tensor) -> None:
    if len({tensor.dtype for tensor in tensors}) > 1:
        types = ", ".join(tensor.dtype.name for tensor in tensors)
        raise Fault("unsupported", f"{name} needs operands of one type, but got {types}")
