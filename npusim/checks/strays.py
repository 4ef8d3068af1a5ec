"""Whether it matters that a vector instruction strays into the bytes of another buffer.

It may read the rest of a repeat past its tensor, or overwrite the library's spare UB. The kernel is run again with
other values in just those bytes, and must give the same results.
"""

import functools
from collections.abc import Sequence

import numpy as np

from npusim.checks.second_run import SecondRun, intercepted
from npusim.checks.uninitialized import ALL_FILLS, FillComparison
from npusim.checks.unwritten import Suspect
from npusim.errors import Finding, Line
from npusim.isa.elementwise import SPARE_UB_BYTES
from npusim.isa.op import Addresses, Execute, Lanes, Op
from npusim.isa.storage import POISON, Storage


def find_harmful_strays(second_run: SecondRun) -> list[Finding]:
    by_line: dict[Line, dict[Op, None]] = {}
    for body in second_run.record.bodies:
        for op in (op for op in body.counts if op.strays):
            by_line.setdefault(op.line, {})[op] = None
    everything = [op for ops in by_line.values() for op in ops]
    if not everything or not _changes_results(second_run, everything):
        return []
    guilty = (ops for ops in by_line.values() if len(by_line) == 1 or _changes_results(second_run, list(ops)))
    return [_report(next(iter(next(guilty, everything))))]


def _changes_results(second_run: SecondRun, ops: Sequence[Op]) -> bool:
    suspects = [Suspect(op, op.strays[0], op.strays[0].start) for op in ops]
    comparison = FillComparison(second_run, dict.fromkeys(second_run.record.traces, suspects))
    for fill in ALL_FILLS:
        with intercepted(ops, functools.partial(_execute_with_fill, fill)):
            if comparison.findings(None, POISON):
                return True
    comparison.mark_garbage_unwritten()
    return False


def _execute_with_fill(
    fill: int, op: Op, execute: Execute, storage: Storage, address: Addresses, data: tuple[Lanes, ...]
) -> np.ndarray | None:
    for access in op.strays:
        if access.write:
            storage.view(access)[...] = fill
        else:
            storage.stray_fill = fill
    result = execute(storage, address, data)
    storage.stray_fill = None
    return result


def _report(op: Op) -> Finding:
    access = op.strays[0]
    place = f"UB bytes {access.start} to {access.start + access.span}"
    if access.write:
        advice = f"Leave the last {SPARE_UB_BYTES} bytes of UB to the library"
        message = f"{op.name} overwrites {place}, which hold values that the kernel still needs. {advice}"
        return Finding("capacity", message, (op.line,))
    message = f"{op.name} reads {place}, outside its tensor at bytes {access.base} to {access.end}"
    return Finding("out_of_bounds", f"{message}, and the results depend on what lies there", (op.line,))
