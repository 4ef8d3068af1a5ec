"""Runs a C++ program's own main() against the simulator."""

import signal
import sys
from collections.abc import Sequence
from dataclasses import replace

from npusim import acl
from npusim.acl.session import Session, devices_of
from npusim.cpp.compiler import Unit, compile_unit
from npusim.cpp.host.build import executable_of
from npusim.cpp.host.calls import Calls, in_c
from npusim.cpp.host.crashes import explain_crash
from npusim.cpp.host.launcher import Launcher, with_launch_headers
from npusim.cpp.host.lines import LineTable
from npusim.cpp.host.memory import ProgramMemory
from npusim.cpp.host.worker import Crashed, Exited, Input, Request, Worker
from npusim.cpp.source import Source
from npusim.errors import Fault, InputError, KernelError, Line
from npusim.isa.context import isa_version
from npusim.runtime.device import Device


def run_program(
    sources: Source | Sequence[Source], arguments: Sequence[str], device: Device, block_dim: int | None = None
) -> str:
    """Return how the program failed after a launch, or "" if it exits with 0. An earlier failure is an InputError.

    It sees the device, or all of its Cluster's. `block_dim` replaces the block count of every launch.
    """
    given = [sources] if isinstance(sources, Source) else sources
    units = {source: compile_unit(source, isa_version(device.chip)) for source in map(with_launch_headers, given)}
    executable = executable_of([*units.values()])
    lines = LineTable(executable, {file.resolve() for unit in units.values() for file in unit.files})
    with Worker(executable, [given[0].path.stem, *arguments]) as worker:
        program = _RunningProgram(worker, lines, units, device, block_dim)
        failure = program.serve()
    if failure and not program.launcher.has_launched:
        raise InputError(f"before any launch, {failure}")
    return failure


class _RunningProgram:
    def __init__(
        self, worker: Worker, lines: LineTable, units: dict[Source, Unit], device: Device, block_dim: int | None
    ) -> None:
        self._worker, self._lines = worker, lines
        self._memory = ProgramMemory(devices_of(device), worker, self._warn)
        self.launcher = Launcher(units, self._memory, worker, block_dim)
        self._calls = Calls(self._memory, self.launcher, self._warn)
        self._warned: set[Line | None] = set()

    def serve(self) -> str:
        """Answer requests until the program ends, and return how it failed."""
        outer, Session.current = Session.current, self._memory
        acl.get_recent_err_msg()  # one that a Python caller left is not the program's
        try:
            failure = self._serve_until_failure()
        except Crashed as crashed:
            cause, instruction = explain_crash(self._worker, crashed.request, self._memory)
            failure = self._at(f"the program crashes, because {cause}", self._line(instruction))
        except Exited as exited:
            failure = _exit_failure(exited.status)
        finally:
            self._memory.select(None)
            Session.current = outer
        self._memory.cluster.synchronize()
        return failure

    def _serve_until_failure(self) -> str:
        while True:
            request = self._worker.next_request()
            inputs = self._worker.inputs(request)
            if request.name == "AssertionFails":
                return self._at(f"the program's assertion '{inputs[0]!s}' fails", self._line())
            if request.name == "Terminates":
                cause = str(inputs[0]).replace("terminating due to ", "").replace("std::__1::", "std::")
                cause = "a call of std::terminate" if cause == "terminating" else cause
                return self._at(f"the program ends with {cause}", self._line())
            self._answer(request, inputs)

    def _answer(self, request: Request, inputs: Sequence[Input]) -> None:
        self._memory.switch_thread(request.thread)
        try:
            results, value = self._calls.answer(request.name, inputs)
        except Fault as fault:
            raise KernelError([fault.at(*filter(None, [self._line()]))]) from None
        except KernelError as error:
            lines = tuple(filter(None, [self._line()]))
            raise KernelError([replace(finding, lines=finding.lines or lines) for finding in error.findings]) from None
        except InputError as error:
            raise InputError(self._at(in_c(str(error)), self._line())) from None
        sys.stdout.flush()
        self._worker.reply(request, results, value)

    def _line(self, crashed_at: int | None = None) -> Line | None:
        """Return where the program is. A return address follows its call, and may belong to the next line."""
        try:
            stack = self._worker.stack()
        except (Crashed, Exited):  # the program has overwritten its stack
            stack = [crashed_at] if crashed_at else []
        return self._lines.line_of(address - (address != crashed_at) for address in stack)

    def _at(self, message: str, line: Line | None) -> str:
        if line is None:
            return message
        callers = [f"    called from {caller}: {caller.text}" for caller in line.callers]
        return "\n".join([message, f"  {line}: {line.text}", *callers])

    def _warn(self, message: str) -> None:
        line = self._line()
        if line not in self._warned:
            self._warned.add(line)
            print(self._at(f"warning: {message}", line), file=sys.stderr)


def _exit_failure(status: int) -> str:
    if status < 0:
        return f"the program is ended by the signal {signal.strsignal(-status)!r}"
    return f"the program exits with {status}" if status else ""
