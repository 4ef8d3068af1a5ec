"""Whole programs as workloads, and a pyasc script as one."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from npusim.errors import InputError
from npusim.project.scripts import run_script
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.workload.definition import Workload
from npusim.workload.host import Host


def split_arguments(args: object) -> list[str]:
    try:
        return [] if args is None else shlex.split(str(args))
    except ValueError as error:
        raise InputError(f"args={args}: {error}") from None


class ProgramWorkload(Workload):
    """A program gives its own verdict. Its function stores how it failed in `failure`."""

    takes_text = True
    failure = ""

    def run_on(self, device: Device, params: Mapping[str, object]) -> Run:
        run = super().run_on(device, params)
        failure, self.failure = self.failure, ""
        if failure and not device.timing_only:
            run.correct, run.mismatch = False, failure
        elif failure and device.print_warnings:
            cause, *place = failure.splitlines()
            print(f"note: no results were computed, so {cause}; it stops there", *place, sep="\n", file=sys.stderr)
        return run


class ScriptWorkload(ProgramWorkload):
    """Its one parameter, `args`, is the script's command line. A failed assertion counts as a wrong result."""

    def __init__(self, path: Path) -> None:
        def function(host: Host, args: object = None) -> None:
            self.failure = run_script(self._path, split_arguments(args), host.device)

        function.__name__ = path.stem
        super().__init__(function, {})
        self._path = path.resolve()
        self.files = [self._path]
