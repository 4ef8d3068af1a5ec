"""Runs a C++ program's own main() against the simulator."""

import sys
from collections.abc import Sequence

from npusim import acl
from npusim.acl.session import Session, devices_of
from npusim.cpp.compiler import Unit, compile_unit
from npusim.cpp.host.build import executable_of
from npusim.cpp.host.calls import Calls, in_c
from npusim.cpp.host.launcher import Launcher, with_launch_headers
from npusim.cpp.host.lines import LineTable
from npusim.cpp.host.memory import ProgramMemory
from npusim.cpp.host.serving import Server, Stopped, at
from npusim.cpp.host.worker import Input, Request, Worker
from npusim.cpp.source import Source
from npusim.errors import InputError, Line
from npusim.runtime.device import Device


def run_program(
    sources: Source | Sequence[Source], arguments: Sequence[str], device: Device, block_dim: int | None = None
) -> str:
    """Return how the program failed after a launch, or "" if it exits with 0. An earlier failure is an InputError.

    It sees the device, or all of its Cluster's. `block_dim` replaces the block count of every launch.
    """
    given = [sources] if isinstance(sources, Source) else sources
    units = {source: compile_unit(source, device.chip.architecture) for source in map(with_launch_headers, given)}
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
        self._memory = ProgramMemory(devices_of(device), worker, self._warn)
        self.launcher = Launcher(units, self._memory, worker, block_dim)
        self._calls = Calls(self._memory, self.launcher, self._warn)
        self._server = Server(worker, lines, self._answer, self._memory.device_addresses)
        self._warned: set[Line | None] = set()

    def serve(self) -> str:
        """Answer requests until the program ends, and return how it failed."""
        outer, Session.current = Session.current, self._memory
        acl.get_recent_err_msg()  # one that a Python caller left is not the program's
        failure = ""
        try:
            self._server.serve("the program")
        except Stopped as stopped:
            failure = str(stopped)
        finally:
            self._memory.select(None)
            Session.current = outer
        self._memory.cluster.synchronize()
        return failure

    def _answer(self, request: Request, inputs: Sequence[Input]) -> tuple[Sequence[Input], int]:
        self._memory.switch_thread(request.thread)
        try:
            return self._calls.answer(request.name, inputs)
        except InputError as error:
            raise InputError(in_c(str(error))) from None

    def _warn(self, message: str) -> None:
        line = self._server.line()
        if line not in self._warned:
            self._warned.add(line)
            print(at(f"warning: {message}", line), file=sys.stderr)
