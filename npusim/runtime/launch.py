"""A kernel with its arguments, and how it becomes traces."""

import functools
import operator
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from npusim.checks import check
from npusim.checks.hazards import has_errors
from npusim.checks.launch_record import ArrayArgument, LaunchRecord
from npusim.checks.second_run import SecondRun
from npusim.checks.uninitialized import explain_failure
from npusim.engine.task import core_name
from npusim.errors import Finding, InputError, KernelError
from npusim.hardware import Chip
from npusim.ir.program import Program
from npusim.isa.autosync import Policy
from npusim.isa.op import SIGNAL, SOFTWARE_FLAG_ID, CrossCoreFlag
from npusim.isa.storage import GlobalMemory
from npusim.isa.sync import EVERY_CORE, SAME_KIND
from npusim.result.execution import ElementIndex
from npusim.runtime.arrays import Argument, find_element, to_argument
from npusim.runtime.placement import KernelType, infer_kernel_type, place
from npusim.trace.tracer import ArrayInfo, Tracer
from npusim.trace.traces import Trace
from npusim.views.recorded_run import LaunchOperand

MAX_BLOCKS = 65535
SYSTEM_WORKSPACE_BYTES = 16 * 2**20
# The kernel types without cross-core flags, and the ones that run on the same cores and have them.
_UNSYNCHRONISED = {KernelType.AIV_ONLY: KernelType.MIX_AIV_1_0, KernelType.AIC_ONLY: KernelType.MIX_AIC_1_0}


@dataclass(eq=False)
class Launch:
    """What a front end gives to a device."""

    program: Program
    blocks: int
    arrays: list[Argument]
    scalars: list[int | float]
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
            traces = tracer.trace(groups, self.scalars)
        except KernelError as error:
            causes = explain_failure(SecondRun(tracer, groups, self.scalars, self.as_record(chip, []))) if gm else []
            raise KernelError(error.findings + causes) from None
        if fault := next(self._impossible_signals(traces, int(groups[0].placement["block_step"])), None):
            raise KernelError([*tracer.warnings, fault])
        record = self.as_record(chip, traces)
        second_run = SecondRun(tracer, groups, self.scalars, record) if gm else None
        findings = tracer.warnings + check(record, self.policy, second_run)
        if has_errors(findings):
            raise KernelError(findings)
        return traces, findings

    def _impossible_signals(self, traces: list[Trace], resident: int) -> Iterator[Finding]:
        for op in (op for trace in traces if trace.body.cross_core for op in trace.body.counts if op.kind == SIGNAL):
            flag = op.flag
            assert isinstance(flag, CrossCoreFlag)
            if self.blocks > resident and flag.mode in (SAME_KIND, EVERY_CORE):
                message = f"{op.name} waits for all {self.blocks} blocks, but only {resident} run at a time"
                yield Finding("deadlock", message, (op.line,))
            if self.kernel_type in _UNSYNCHRONISED and flag.id != SOFTWARE_FLAG_ID:
                message = f"{op.name} works only in the MIX kernel types; use {_UNSYNCHRONISED[self.kernel_type].name}"
                yield Finding("unsupported", message, (op.line,))

    def as_record(self, chip: Chip, traces: list[Trace]) -> LaunchRecord:
        """Return the traces as the checks read them."""
        owners = [id(argument.owner) for argument in self.arrays]
        arrays = [
            ArrayArgument(
                a.name, owners.index(id(a.owner)), a.offset, a.dtype.numpy.itemsize, number == self.program.workspace
            )
            for number, a in enumerate(self.arrays)
        ]
        return LaunchRecord(traces, arrays, functools.partial(core_name, chip), chip.scalar.cache_line_bytes)

    def operands(self, written: Collection[int]) -> list[LaunchOperand]:
        """Describe the arrays that the user gave. `written` has the numbers of those that the kernel wrote."""
        operands = []
        for number, argument in enumerate(self.arrays):
            array = argument.owner if argument.array is None else argument.array
            if number != self.program.workspace:
                operands.append(
                    LaunchOperand(argument.name, tuple(array.shape), argument.dtype.name, number in written)
                )
        return operands

    def locate(self, array: object, index: ElementIndex) -> dict[int, int]:
        """Return the number of each of the launch's arrays that holds an element, with the element's byte in it."""
        view, place = find_element(array, index)
        found = (argument.byte_of(view, place) for argument in self.arrays)
        return {number: byte for number, byte in enumerate(found) if byte is not None}
