"""Runs a workload again with other parameters, for the advice of `explain`."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from npusim.result.run import Run
from npusim.runtime.device import Device

if TYPE_CHECKING:
    from npusim.workload.definition import Workload


class Reruns:
    """`given` are the parameters of the first run, and `params` also has what its host tiling chose for them."""

    def __init__(self, workload: "Workload", device: Device, given: Mapping[str, object], run: Run) -> None:
        self._workload, self._given, self._chip = workload, dict(given), device.chip
        self._cache, self._fold, self._shortcuts, self._allow = (
            device.cache,
            device.fold,
            device.shortcuts,
            device.allow,
        )
        self.params = {name: value for name, value in run.params.items() if name in workload.parameters}

    def candidates(self) -> list[dict[str, object]]:
        """Return the whole candidates of the workload's space, the most promising first."""
        open_tiles = {name: None for name, value in self._workload.defaults.items() if value is None}
        space = self._workload.space(self._chip, self._given | open_tiles)
        return space if isinstance(space, list) else []

    def run(self, changes: Mapping[str, object]) -> Run | None:
        """Return None if the workload refuses the change. A whole program may write files, so it never runs again."""
        if self._workload.takes_text:
            return None
        device = Device(
            self._chip, timing_only=True, cache=self._cache, fold=self._fold, shortcuts=self._shortcuts,
            allow=self._allow - {"capacity"},
        )  # fmt: skip
        device.print_warnings = False
        try:
            with redirect_stdout(io.StringIO()):
                return self._workload.run_on(device, {**self._given, **changes})
        except Exception:  # the user's own code, which has never met these values
            return None
