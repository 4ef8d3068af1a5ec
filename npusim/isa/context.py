"""What an instruction sees while it is decoded, and the checks that all of them share."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from npusim.errors import Fault, Finding, Kind
from npusim.hardware.chip import Chip, Feature, Path
from npusim.isa import autosync
from npusim.isa.dtypes import DataType
from npusim.isa.op import PIPES, REPEAT_BYTES, SIGNAL, Access, CoreKind, Flag, Memory, Op, Pipe, Tensor
from npusim.isa.scalar_code import ScalarCode
from npusim.isa.state import CoreState, Modes

_ALIGNMENT = {
    Memory.GM: 1, Memory.UB: 32, Memory.L1: 32, Memory.L0A: 512, Memory.L0B: 512, Memory.L0C: 64, Memory.BIAS: 64,
    Memory.FIXBUF: 128,
}  # fmt: skip
_CORE_NAMES = {CoreKind.CUBE: "cube core", CoreKind.VECTOR: "vector core", CoreKind.COUPLED: "AI core"}
_GUARD_ADVICE = "; a kernel that uses both the cube and UB needs a kernel_type of MIX_AIC_1_1 or MIX_AIC_1_2"


def isa_version(chip: Chip) -> int:
    """Return the version of the instruction set: 200 is the 310P's, and 220 the 910B's, which the 310B follows."""
    return 200 if chip.architecture == 200 else 220


class LaunchRules(NamedTuple):
    """What holds for every instruction of one launch."""

    auto_sync: autosync.Policy = autosync.Policy()
    allow: frozenset[Kind] = frozenset()
    mixed: bool = False  # it runs on both cube and vector cores
    reads_mask: bool = False  # some call takes the mask that it finds
    two_tasks: bool = False  # it runs on a 310P's AI cores and on its vector-only cores


class Context:
    def __init__(self, name: str, chip: Chip, core: CoreKind, state: CoreState, rules: LaunchRules) -> None:
        self.name = name  # for the instruction's ops and messages
        self.unit = name  # whose rate and element types its vector ops have
        self.chip = chip.as_extra_vector_core() if core is CoreKind.VECTOR and chip.coupled else chip
        self.version = isa_version(chip)
        self.core = core
        self.state = state
        self.rules = rules
        self.compiler_placed = False  # whether tensors outside any queue have their place from a compiler
        self.ops: list[Op] = []
        self.reserved: tuple[tuple[Memory, int, int], ...] = ()  # as Op.reserves
        self.warnings: list[tuple[Kind, str]] = []
        self.findings: list[Finding] = []  # warnings about other lines than its own
        self.read_modes: set[str] = set()
        self.written_modes: set[str] = set()
        self.uses: tuple[str, ...] = ()  # as in Op, for the next one that executes
        self.sets: tuple[str, ...] = ()
        self.code = ScalarCode()  # that the library runs before the first op
        self.loop_cycles = 0.0  # of its loops, which take time but next to no room

    def update(self, **fields: object) -> None:
        self.state = self.state._replace(**fields)  # type: ignore[arg-type]

    def depend_on(self, mode: str) -> Modes:
        """Return the modes, and note that one of them decides what the instruction does."""
        self.read_modes.add(mode)
        return self.state.modes

    def set_modes(self, **fields: object) -> None:
        self.written_modes.update(fields)
        self.update(modes=self.state.modes._replace(**fields))  # type: ignore[arg-type]

    def report(self, kind: Kind, message: str) -> None:
        """Raise an error after which the instruction could go on. It does, if the user allows that kind."""
        if kind not in self.rules.allow:
            raise Fault(kind, message)
        self.warnings.append((kind, message))

    def emit(self, op: Op, lane_reads: Collection[Access] = ()) -> None:
        """Add an op. In a mixed kernel, one that is meant for the other kind of core does nothing.

        Its `lane_reads` are those of vector operands, which may take the rest of a repeat past their tensor.
        """
        if op.execute:
            op.uses, op.sets, self.uses, self.sets = self.uses, self.sets, (), ()
        local = [access for access in (*op.accesses, op.moving) if access and access.memory is not Memory.GM]
        if self.rules.mixed and op.kind != SIGNAL and not (op.pipe is Pipe.S and op.moving):
            pipes = op.flag[:2] if isinstance(op.flag, Flag) else (op.pipe,)
            if not all(pipe in PIPES[self.core] for pipe in pipes) or not all(self._has(a.memory) for a in local):
                return
        self.need_pipe(op.pipe, op.name)
        for access in local:
            self._check_local(op, access, access in lane_reads)
        inserted, hazards = autosync.before(op, self.state.hazards, self.rules.auto_sync, self.chip)
        if hazards is not self.state.hazards:
            self.update(hazards=hazards)
        self.ops += [*inserted, op]

    def need_pipe(self, pipe: Pipe, name: str) -> None:
        if pipe not in PIPES[self.core] or (pipe is Pipe.FIX and self.version == 200):
            core = f"the {self.chip.name}'s {_CORE_NAMES[self.core]}"
            advice = "" if self.rules.mixed else self._kernel_type_advice()
            raise Fault("unsupported", f"{name} needs the {pipe} pipe, which {core} does not have{advice}")

    def _kernel_type_advice(self) -> str:
        if not self.chip.coupled:
            return _GUARD_ADVICE
        return "; MIX_VECTOR_CORE is for kernels that use only UB" if self.core is CoreKind.VECTOR else ""

    def need(self, feature: Feature, what: str) -> None:
        if feature not in self.chip.features:
            raise Fault("unsupported", f"the {self.chip.name} has no {what}")

    def need_one_task(self) -> None:
        if self.rules.two_tasks:
            problem = f"{self.name} does not work with vector-only cores, which run as a task of their own"
            raise Fault("unsupported", f"{problem}; launch at most {self.chip.cores.ai_cores} blocks")

    def need_dtype(self, name: str, dtype: DataType, allowed: Iterable[str]) -> None:
        if str(dtype) not in allowed:
            choices = ", ".join(allowed)
            raise Fault("unsupported", f"{name} does not take {dtype} on the {self.chip.name}; it takes {choices}")

    def path(self, source: Memory, target: Memory) -> Path:
        path = self.chip.paths.get(f"{source}_to_{target}".lower())
        if path is None:
            raise Fault("unsupported", f"the {self.chip.name} has no path from {source} to {target}")
        return path

    def _has(self, memory: Memory) -> bool:
        return self.core is CoreKind.COUPLED or (memory is Memory.UB) == (self.core is CoreKind.VECTOR)

    def _check_local(self, op: Op, access: Access, reads_lanes: bool) -> None:
        memory, size = access.memory, self.chip.buffer_bytes(access.memory)
        if not self._has(memory):
            advice = "; put the call under asc.ascend_is_aiv()" if self.rules.mixed else self._kernel_type_advice()
            raise Fault(
                "unsupported", f"{op.name} uses {memory}, which a {_CORE_NAMES[self.core]} does not have{advice}"
            )
        does = f"{op.name} {'writes' if access.write else 'reads'}"
        if access.end > size or access.base < 0:
            place = f"{memory} bytes {access.base} to {access.end}"
            raise Fault("capacity", f"{does} a tensor at {place}: {access.end} bytes needed, {size} available")
        slots = [slot for _, queue in self.state.queues if queue.memory is memory for slot in queue.slots]
        start, stop = access.start, access.start + access.span
        if access is not op.moving and (start < access.base or stop > access.end):
            message = (
                f"{does} {memory} bytes {start} to {stop}, outside its tensor at bytes {access.base} to {access.end}"
            )
            if start < 0 or stop > size:
                raise Fault("out_of_bounds", f"{message} and outside {memory}, which has {size}")
            in_slot = any(slot.base < max(stop, access.end) and min(start, access.base) < slot.end for slot in slots)
            by_part_of_a_repeat = reads_lanes and access.base <= start and stop < access.end + REPEAT_BYTES
            if in_slot and by_part_of_a_repeat and not self.compiler_placed:
                op.strays += (access,)
                self.warnings.append(("out_of_bounds", f"{message}; no result may depend on those lanes"))
            elif in_slot or self.compiler_placed:
                self.report("out_of_bounds", message)
            else:  # checks/neighbours.py finds out whether it hits another such tensor
                self.warnings.append(("out_of_bounds", f"{message}; declare the tensor with the size that it needs"))
        is_pointer = (access.base, access.end) == (0, size)  # which belongs to no tensor, so it has all of the memory
        if not is_pointer and {slot.status for slot in slots if slot.base == access.base} == {"free"}:
            advice = "free a tensor only after its last use"
            self.report("queue", f"{does} the buffer at {memory} byte {access.base} after free_tensor; {advice}")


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
