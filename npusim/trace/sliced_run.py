"""The values of a timing-only run: it executes the ops of its slice, and notes those that it skips."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from npusim.errors import Fault
from npusim.ir.arithmetic import UNKNOWN
from npusim.ir.program import Call
from npusim.isa.op import Addresses, Lanes, Memory, Op
from npusim.trace.addresses import Bounds
from npusim.trace.partial_memory import KNOWN, Inputs, PartialMemory
from npusim.trace.run_ahead import Cut, cut_at
from npusim.trace.slicing import Footprint, Slice, Span
from npusim.trace.thread import Thread, extremes, simplest


class NoValue(Fault):
    """A value that was not computed decides something."""

    def __init__(self, decides: str, register: int) -> None:
        super().__init__("unsupported", f"a value read back from memory decides {decides}")
        self.decides, self.register = decides, register


class SlicedRun:
    """One attempt to trace a launch with a slice. Any method may raise SliceGrew."""

    def __init__(self, slice_: Slice, inputs: Inputs, sizes: Sequence[int], bounds: Bounds) -> None:
        self._slice, self._reasons, self._bounds = slice_, inputs.reasons, bounds
        self.memory = PartialMemory(inputs.sources, sizes, slice_.outputs)
        self._gaps: dict[int, int] = {}  # by the id of a call: that of the last unknown value that it read back
        self._tables: dict[Op, np.ndarray | None] = {}  # the integer that a scalar read finds at each byte
        self._behind: dict[int, list[Call]] = {}  # by register

    def look_up(self, op: Op, address: Lanes) -> Lanes | None:
        """Return at once what a scalar read finds in a constant array, if it has done so before."""
        table = self._tables.get(op)
        if table is None or type(address) is not int or not 0 <= address < len(table):
            return None
        return cast(int, table.item(address))

    def skip(self, thread: Thread, call: Call, op: Op) -> None:
        self._slice.skip(op, call)
        _note_order(thread, op)
        store = op.moving
        if self._slice.follows_stores and store and store.write and store.memory is Memory.GM:
            self._slice.skip_store(op, store, *extremes(thread.registers[cast(int, call.address)]))

    def execute(self, thread: Thread, call: Call, op: Op) -> None:
        registers, buffers, footprint = thread.registers, thread.buffers, self._slice.footprint(op, call)
        assert buffers
        if footprint.writes or (op.moving and op.moving.write):
            hold_back(thread)
        address = 0 if call.address is None else registers[call.address]
        unknown = [r for r in (*call.data, call.address) if r is not None and registers[r] is UNKNOWN]
        gap = self._gap_behind(unknown)[0] if unknown else KNOWN
        value: np.ndarray | None = None
        if address is not UNKNOWN:
            self._check_inputs(thread, op, footprint, address)
            data = tuple([registers[register] for register in call.data])
            value, gap = self.memory.execute(op, footprint.accesses, buffers, cast(Addresses, address), data, gap)
        elif op.moving and op.moving.write:
            buffers.gaps.buffer(op.moving.memory)[:, op.moving.base : op.moving.end] = gap
        _note_order(thread, op)
        if call.read_back is not None and gap:
            registers[call.read_back], self._gaps[id(call)] = UNKNOWN, gap
        elif call.read_back is not None and value is not None:
            registers[call.read_back] = simplest(value)
            if op not in self._tables:
                self._tables[op] = self._table(op, value.dtype)

    def explain(self, fault: NoValue) -> Fault:
        """Compute the value in the next attempt, or else return the error that names where it comes from."""
        self._slice.include(self._slice.read_backs_behind([fault.register]))
        gap, read = self._gap_behind([fault.register])
        error = Fault(
            "unsupported",
            f"{fault.decides} depends on {self._reasons[gap]}. A timing-only run needs real values for what decides "
            "a branch, a size or an address: pass a NumPy array in its place, or run without --timing-only",
        )
        error.add_cause(f"The value is read at {read.line}", read.line)
        return error

    def _table(self, op: Op, dtype: np.dtype) -> np.ndarray | None:
        is_global = op.moving and op.moving.memory is Memory.GM and dtype.kind in "iu"
        raw = self.memory.known_bytes(op.moving.base) if op.moving and is_global else None
        if raw is None or raw.size < dtype.itemsize:
            return None
        return np.ndarray(raw.size - dtype.itemsize + 1, dtype, raw, strides=(1,))

    def _gap_behind(self, registers: Sequence[int]) -> tuple[int, Call]:
        """Return why some registers are unknown, and the call that read that in."""
        for register in registers:
            if register not in self._behind:
                self._behind[register] = self._slice.read_backs_behind([register])
        calls = [call for register in registers for call in self._behind[register]]
        read = max(calls, key=lambda call: self._gaps.get(id(call), KNOWN))
        return self._gaps[id(read)], read

    def _check_inputs(self, thread: Thread, op: Op, footprint: Footprint, address: Lanes) -> None:
        """Make sure that the op stays inside its array, and that no skipped op has written what it reads."""
        assert thread.buffers
        reads, access = footprint.reads, op.moving
        if access:
            lowest, highest = extremes(address)
            low, high = self._bounds.limits(op)
            if lowest < low or highest > high:
                if thread.batch:  # perhaps in an iteration that never runs; stepping finds out
                    raise cut_at(np.atleast_1d((address < low) | (address > high)), len(thread.batch))
                if self._bounds.goes_outside(op, lowest, highest):
                    self.memory.allow_overruns()
            if access.memory is not Memory.GM:
                reads = () if access.write else (Span(access.memory, lowest, highest + access.burst),)
            elif (op.atomic or not access.write) and self._slice.is_output(access):
                self._slice.load(op, access, lowest, highest)
        self._slice.need(reads, thread.buffers.latest_ops)


def hold_back(thread: Thread) -> None:
    """The iterations around a change to memory must run one after another."""
    if thread.batch:
        raise Cut(0, 0)
    for frame in thread.frames:
        frame.history.clear()


def _note_order(thread: Thread, op: Op) -> None:
    assert thread.buffers
    if not thread.batch:  # whose ops are those of the last period, unless it is cut
        thread.buffers.latest_ops[op] = thread.buffers.latest_ops.pop(op, None)
