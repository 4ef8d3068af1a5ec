"""A kernel with its arguments, and how it becomes traces."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from npusim.checks import check
from npusim.checks.hazards import has_errors
from npusim.checks.launch_record import ArrayArgument, LaunchRecord
from npusim.checks.second_run import SecondRun
from npusim.checks.uninitialized import explain_failure
from npusim.engine.task import core_name
from npusim.errors import Finding, InputError, KernelError, Kind
from npusim.hardware import Chip
from npusim.ir.program import Program
from npusim.isa.autosync import Policy
from npusim.isa.context import LaunchRules
from npusim.isa.op import FIRST_MARK_ID, SIGNAL, SOFTWARE_FLAG_ID, CrossCoreFlag, Memory, Op
from npusim.isa.state import CoreState
from npusim.isa.storage import GlobalMemory
from npusim.isa.sync import EVERY_CORE, SAME_KIND, SYNC_ALL_FLAG_IDS, Core
from npusim.isa.traits import Trait
from npusim.result.execution import ElementIndex
from npusim.runtime import fresh_memory
from npusim.runtime.arrays import Argument, Placeholder, find_element, to_argument
from npusim.runtime.placement import KernelType, infer_kernel_type, place
from npusim.runtime.value_history import Recompute, ValueHistory
from npusim.trace.partial_memory import Contents, Inputs
from npusim.trace.tracer import ArrayInfo, Tracer
from npusim.trace.traces import Trace
from npusim.views.recorded_run import LaunchOperand

MAX_BLOCKS = 65535
SYSTEM_WORKSPACE_BYTES = 16 * 2**20
# The kernel types without cross-core flags, and the ones that run on the same cores and have them.
_UNSYNCHRONISED = {KernelType.AIV_ONLY: KernelType.MIX_AIV_1_0, KernelType.AIC_ONLY: KernelType.MIX_AIC_1_0}


def reserved_workspace_bytes(chip: Chip) -> int:
    """Return how much of the start of a kernel's workspace CANN keeps for itself."""
    return 2 * 2**20 if chip.architecture == 200 else SYSTEM_WORKSPACE_BYTES


class Traced(NamedTuple):
    traces: list[Trace]
    warnings: list[Finding]
    left: dict[Core, CoreState]  # on each core, for the next kernel
    recompute: Recompute


def _merged(warnings: list[Finding], findings: list[Finding]) -> list[Finding]:
    """Leave out the warnings that a finding of the same kind at the same line says more about."""
    covered = {(finding.kind, finding.lines[0]) for finding in findings if finding.lines}
    return [warning for warning in warnings if (warning.kind, warning.lines[0]) not in covered] + findings


def _signals(traces: list[Trace]) -> list[tuple[Op, CrossCoreFlag]]:
    ops = (op for trace in traces if trace.body.cross_core for op in trace.body.counts if op.kind == SIGNAL)
    return [(op, op.flag) for op in ops if isinstance(op.flag, CrossCoreFlag)]


def _shared_flag_ids(traces: list[Trace]) -> Iterator[Finding]:
    signals = _signals(traces)
    for barrier, its_flag in signals:
        if Trait.JOINS_ALL_CORES in barrier.traits and its_flag.id != SOFTWARE_FLAG_ID:
            for op, flag in signals:
                if Trait.JOINS_ALL_CORES not in op.traits and flag.id in SYNC_ALL_FLAG_IDS[its_flag.mode]:
                    message = f"{op.name} uses the flag id {flag.id}, as {barrier.name} does; choose one from 0 to 10"
                    yield Finding("flag", message, (op.line, barrier.line), "warning")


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
    wording: Callable[[str], str] = str  # puts a finding's message in the terms of the kernel's language
    findings: Sequence[Finding] = ()  # that the front end has made
    readable_before: Mapping[int, int] = field(default_factory=dict)  # by array: the bytes of its allocation before it
    named_values: Mapping[str, object] = field(default_factory=dict)  # of arguments and constants, for advice to quote

    def __post_init__(self) -> None:
        if not hasattr(self.blocks, "__index__") or not 1 <= self.blocks <= MAX_BLOCKS:
            raise InputError(
                f"{self.program.name}: the block count must be from 1 to {MAX_BLOCKS}, not {self.blocks!r}"
            )
        self.blocks = operator.index(self.blocks)

    @property
    def policy(self) -> Policy:
        if self.insert_sync:
            return Policy.between_all_pipes()
        return Policy.of_compiler(self.program.scalar_accesses) if self.auto_sync else Policy()

    def reworded(self, findings: list[Finding]) -> list[Finding]:
        return [replace(finding, message=self.wording(finding.message)) for finding in findings]

    @contextmanager
    def rewording(self) -> Iterator[None]:
        try:
            yield
        except KernelError as error:
            raise KernelError(self.reworded(error.findings)) from error.__cause__

    def add_system_workspace(self, timing_only: bool) -> None:
        if self.program.workspace == len(self.arrays):
            array = fresh_memory.allocate(Placeholder(SYSTEM_WORKSPACE_BYTES, "uint8"), timing_only, "any")
            self.arrays.append(to_argument("the system workspace", array))

    @contextmanager
    def global_memory(self) -> Iterator[GlobalMemory]:
        """Lend the arrays to the kernel. If the block fails, they are left as they were."""
        marks = fresh_memory.LaunchMarks(self.arrays)
        gm = GlobalMemory([argument.as_bytes() for argument in self.arrays], marks.unwritten)
        try:
            yield gm
        except BaseException:
            gm.roll_back()
            raise
        for index in gm.originals:
            self.arrays[index].write_back(gm.arrays[index])
        marks.keep()

    def trace(
        self, chip: Chip, memory: GlobalMemory | Inputs, fold: bool, shortcuts: bool, allow: frozenset[Kind],
        inherited: Mapping[Core, CoreState],
    ) -> Traced:  # fmt: skip
        """With Inputs, only what decides branches, sizes and addresses is computed, and only flags are checked."""
        gm = memory if isinstance(memory, GlobalMemory) else None
        arrays = [ArrayInfo(a.name, a.size_bytes, self.readable_before.get(i, 0)) for i, a in enumerate(self.arrays)]
        kernel_type = infer_kernel_type(self.program) if self.kernel_type is None else self.kernel_type
        groups = place(chip, kernel_type, self.blocks, fold)
        has_two_kinds = len({group.cores[0].kind for group in groups}) > 1
        mixed, two_tasks = has_two_kinds and not chip.coupled, has_two_kinds and chip.coupled
        rules = LaunchRules(self.policy, allow, mixed, self.program.reads_mask, two_tasks)
        tracer = Tracer(self.program, chip, arrays, memory, rules, shortcuts, inherited)
        program, scalars = self.program, self.scalars

        def recompute(inputs: Inputs, array: int) -> Contents:
            """It holds neither the launch nor its arrays, which the user may drop."""
            return Tracer(program, chip, arrays, inputs, rules, True, inherited).contents(array, groups, scalars)

        initial_marks = {number: marks.copy() for number, marks in gm.unwritten.items()} if gm else {}

        def second_run(record: LaunchRecord) -> SecondRun | None:
            return SecondRun(tracer, groups, self.scalars, record, initial_marks) if gm else None

        try:
            traces = tracer.trace(groups, self.scalars)
        except KernelError as error:
            rerun = second_run(self.as_record(chip, []))
            raise KernelError(error.findings + (explain_failure(rerun) if rerun else [])) from None
        impossible = self._impossible_signals(traces, int(groups[0].placement["block_step"]), mixed or chip.coupled)
        findings = [finding.unless_allowed(allow) for finding in self.findings]
        findings += tracer.warnings + [*itertools.islice(_shared_flag_ids(traces), 1)]
        findings += [finding.unless_allowed(allow) for finding in itertools.islice(impossible, 1)]
        if not has_errors(findings):
            record = self.as_record(chip, traces)
            findings = _merged(findings, check(record, self.policy, second_run(record), allow))
        if has_errors(findings):
            raise KernelError(findings)
        return Traced(traces, findings, tracer.left, recompute)

    def trace_changed(
        self, chip: Chip, blocks: int, program: Program, fold: bool, allow: frozenset[Kind]
    ) -> tuple[list[Trace], list[Finding]]:
        """Trace another block count or program with the same arguments, for timing only."""
        changed = replace(self, blocks=blocks, program=program)
        return changed.trace(chip, ValueHistory().inputs(self.arrays), fold, True, allow, {})[:2]

    def note_in(self, history: ValueHistory, traced: Traced) -> None:
        """Let the later launches of a timing-only device find out what this one wrote."""
        moves = {op.moving for body in {trace.body for trace in traced.traces} for op in body.counts}
        touched = [move for move in moves if move and move.memory is Memory.GM and move.burst]
        used, written = {move.base for move in touched}, sorted({move.base for move in touched if move.write})
        history.note_launch(self.program.name, self.arrays, used, written, traced.recompute)

    def _impossible_signals(self, traces: list[Trace], resident: int, has_all_kinds: bool) -> Iterator[Finding]:
        for op, flag in _signals(traces):
            if self.blocks > resident and not op.only_cores and flag.mode in (SAME_KIND, EVERY_CORE):
                message = f"{op.name} waits for all {self.blocks} blocks, but only {resident} run at a time"
                yield Finding("deadlock", message, (op.line,))
            if flag.id == SOFTWARE_FLAG_ID or flag.id >= FIRST_MARK_ID:
                continue
            if flag.mode == EVERY_CORE and not has_all_kinds:
                message = f"{op.name} with is_aiv_only=False waits for cube and vector cores, but only one kind runs"
                yield Finding("deadlock", message, (op.line,))
            if self.kernel_type in _UNSYNCHRONISED:
                message = f"{op.name} works only in the MIX kernel types; use {_UNSYNCHRONISED[self.kernel_type].name}"
                yield Finding("unsupported", message, (op.line,))

    def as_record(self, chip: Chip, traces: list[Trace]) -> LaunchRecord:
        """Return the traces as the checks read them."""
        owners = [id(argument.owner) for argument in self.arrays]
        arrays = [
            ArrayArgument(
                a.name,
                owners.index(id(a.owner)),
                a.offset,
                a.dtype.numpy.itemsize,
                number == self.program.workspace,
                fresh_memory.padding_of(a),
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
