"""A pyasc script as a workload."""

import sys
from collections.abc import Mapping
from pathlib import Path

from npusim.project.scripts import run_script
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.workload.definition import Workload
from npusim.workload.host import Host


class ScriptWorkload(Workload):
    """Its one parameter, `args`, is the script's command line. A failed assertion counts as a wrong result."""

    def __init__(self, path: Path) -> None:
        def function(host: Host, args: object = None) -> None:
            self._failure = run_script(self._path, "" if args is None else str(args), host.device)

        function.__name__ = path.stem
        super().__init__(function, {})
        self._path, self._failure = path.resolve(), ""
        self.files = [self._path]

    def run_on(self, device: Device, params: Mapping[str, object]) -> Run:
        run = super().run_on(device, params)
        if self._failure and device.timing_only:
            print(f"note: no results were computed, so {self._failure}; it stops there", file=sys.stderr)
        elif self._failure:
            run.correct, run.mismatch = False, self._failure
        return run
