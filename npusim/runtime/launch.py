"""A kernel with its arguments, and how it becomes traces."""

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from npusim.checks import check
from npusim.checks.hazards import has_errors
from npusim.checks.listing import Array, Record
from npusim.checks.second_run import SecondRun
from npusim.checks.uninitialized import explain_failure
from npusim.checks.writers import Writer, last_write, writer_of
from npusim.engine.l2.model import L2Model
from npusim.engine.task import core_name
from npusim.engine.traffic import ArrayAddress
from npusim.errors import Finding, InputError, KernelError
from npusim.hardware import Chip
from npusim.ir.statements import Program
from npusim.isa.autosync import Policy
from npusim.isa.debug import printing
from npusim.isa.op import SIGNAL, SOFTWARE_FLAG_ID
from npusim.isa.storage import GlobalMemory
from npusim.isa.sync import EVERY_CORE, SAME_KIND
from npusim.runtime.arrays import Argument, is_array, to_argument
from npusim.runtime.placement import KernelType, infer_kernel_type, place
from npusim.trace.tracer import ArrayInfo, Tracer
from npusim.trace.traces import Trace

MAX_BLOCKS = 65535
SYSTEM_WORKSPACE_BYTES = 16 * 2**20
# The kernel types without cross-core flags, and the ones that run on the same cores and have them.
_UNSYNCHRONISED = {KernelType.AIV_ONLY: KernelType.MIX_AIV_1_0, KernelType.AIC_ONLY: KernelType.MIX_AIC_1_0}


@dataclass(eq=False)
class Launch:
    """What a front end hands to a device."""

    program: Program
    blocks: int
    arrays: list[Argument]
    scalars: list[Any]
    kernel_type: KernelType | None = None
    auto_sync: bool = True
    insert_sync: bool = False  # order every pair of pipes automatically, not only those that Ascend C does

    def __post_init__(self) -> None:
        if not hasattr(self.blocks, "__index__") or not 1 <= self.blocks <= MAX_BLOCKS:
            raise InputError(
                f"{self.program.name}: the block count must be from 1 to {MAX_BLOCKS}, not {self.blocks!r}"
            )
        self.blocks = operator.index(self.blocks)
        if self.program.workspace == len(self.arrays):
            self.arrays.append(to_argument("the system workspace", np.zeros(SYSTEM_WORKSPACE_BYTES, np.uint8)))

    @property
    def policy(self) -> Policy:
        if self.insert_sync:
            return Policy.between_all_pipes()
        return Policy.of_compiler(self.program.scalar_accesses) if self.auto_sync else Policy()

    @contextmanager
    def global_memory(self) -> Iterator[GlobalMemory]:
        """Lend the arrays to the kernel. If the block fails, they are left as they were."""
        gm = GlobalMemory([argument.as_bytes() for argument in self.arrays])
        try:
            yield gm
        except BaseException:
            gm.roll_back()
            raise
        for index in gm.originals:
            self.arrays[index].write_back(gm.arrays[index])

    def trace(
        self, chip: Chip, gm: GlobalMemory | None, fold: bool, shortcuts: bool
    ) -> tuple[list[Trace], list[Finding]]:
        """Return each group's trace, and the warnings. Without `gm`, nothing is computed and only flags are checked."""
        arrays = [ArrayInfo(argument.name, argument.size_bytes) for argument in self.arrays]
        tracer = Tracer(self.program, chip, arrays, gm, self.policy, shortcuts)
        kernel_type = infer_kernel_type(self.program) if self.kernel_type is None else self.kernel_type
        groups = place(chip, kernel_type, self.blocks, fold)
        try:
            with printing():
                traces = tracer.trace(groups, self.scalars)
        except KernelError as error:
            causes = explain_failure(SecondRun(tracer, groups, self.scalars, self.record(chip, []))) if gm else []
            raise KernelError(error.findings + causes) from None
        if fault := next(self._impossible_signals(traces, groups[0].placement["block_step"]), None):
            raise KernelError([*tracer.warnings, fault])
        record = self.record(chip, traces)
        second_run = SecondRun(tracer, groups, self.scalars, record) if gm else None
        findings = tracer.warnings + check(record, self.policy, second_run)
        if has_errors(findings):
            raise KernelError(findings)
        return traces, findings

    def _impossible_signals(self, traces: list[Trace], resident: int) -> Iterator[Finding]:
        for op in (op for trace in traces if trace.body.cross_core for op in trace.body.counts if op.kind == SIGNAL):
            flag: Any = op.flag
            if self.blocks > resident and flag.mode in (SAME_KIND, EVERY_CORE):
                message = f"{op.name} waits for all {self.blocks} blocks, but only {resident} run at a time"
                yield Finding("deadlock", message, (op.line,))
            if self.kernel_type in _UNSYNCHRONISED and flag.id != SOFTWARE_FLAG_ID:
                message = f"{op.name} works only in the MIX kernel types; use {_UNSYNCHRONISED[self.kernel_type].name}"
                yield Finding("unsupported", message, (op.line,))

    def record(self, chip: Chip, traces: list[Trace]) -> Record:
        """Return the traces as the checks read them."""
        owners = [id(argument.owner) for argument in self.arrays]
        arrays = [
            Array(a.name, owners.index(id(a.owner)), a.offset, a.dtype.numpy.itemsize, number == self.program.workspace)
            for number, a in enumerate(self.arrays)
        ]
        return Record(traces, arrays, functools.partial(core_name, chip), chip.scalar.cache_line_bytes)


@dataclass(eq=False)
class Execution:
    """All that went into a launch's schedule, so that it can be timed again with something changed."""

    launch: Launch
    traces: list[Trace]
    placed: list[ArrayAddress]
    l2_before: L2Model
    warm: bool
    fold: bool
    shortcuts: bool
    numerics: bool


def find_writer(chip: Chip, executions: Sequence[Execution], array: Any, index: Any) -> Writer | None:
    """Return what last wrote an element of an array that launches took, or None if nothing did."""
    if not executions or not all(execution.numerics for execution in executions):
        raise InputError("only a run with numerics, made in this process, knows what wrote an element")
    view = to_argument("the array", array).array if is_array(array) else None
    if view is None:
        raise InputError(f"expected an array that the kernel took, but got {type(array).__name__}")
    try:
        place = np.unravel_index(index, view.shape) if np.ndim(index) == 0 else index
        place = tuple(range(size)[i] for i, size in zip(place, view.shape, strict=True))
    except (IndexError, TypeError, ValueError):
        raise InputError(f"{index!r} is not the index of one element of an array of shape {view.shape}") from None
    taken = False
    for execution in reversed(executions):
        record = execution.launch.record(chip, execution.traces)
        for argument, known in zip(execution.launch.arrays, record.arrays):
            byte = _byte_of(argument, view, place)
            taken |= byte is not None
            if byte is not None and (write := last_write(record, known.owner, known.offset + byte)):
                return writer_of(record, write)
    if not taken:
        raise InputError("no launch of this run took that array, or a view of it that holds the element")
    return None


def _byte_of(argument: Argument, view: np.ndarray, place: tuple[int, ...]) -> int | None:
    """Return where an element of a host array lies in an argument, as the kernel sees it."""
    held = argument.array
    assert held is not None
    byte = view.ctypes.data - held.ctypes.data + sum(map(operator.mul, place, view.strides))
    if held.flags.c_contiguous:
        return byte * argument.dtype.bits // (8 * held.itemsize) if 0 <= byte < held.nbytes else None
    if (view.ctypes.data, view.shape, view.strides) != (held.ctypes.data, held.shape, held.strides):
        return None
    return int(np.ravel_multi_index(place, view.shape)) * argument.dtype.bits // 8


def describe_mismatch(
    chip: Chip, executions: Sequence[Execution], name: str, actual: np.ndarray, expected: np.ndarray, wrong: np.ndarray
) -> str:
    """Say which element is the first that `wrong` marks, and what wrote it."""
    index = tuple(map(int, np.unravel_index(wrong.argmax(), actual.shape)))
    text = (
        f"{name}{list(index)} is {actual[index]!s}, not {expected[index]!s} "
        f"({np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong)"
    )
    try:
        return f"{text}; {find_writer(chip, executions, actual, index) or 'no instruction wrote it'}"
    except InputError:  # the host made this array
        return text
