"""Gathers the times that tests report, and stores them when the session ends.

They travel as properties of a test's report, so under pytest-xdist one process still does all the writing.
"""

from collections import defaultdict
from pathlib import Path
from typing import cast

import pytest

RECORDED, QUICKER = "npusim_recorded", "npusim_quicker"


class TimeRecorder:
    def __init__(self) -> None:
        self._times_us: defaultdict[str, dict[str, float]] = defaultdict(dict)  # by file and key
        self._quicker = 0
        self._notes: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call" or not report.passed:
            return
        for name, value in report.user_properties:
            if name == RECORDED:
                file, key, time_us = cast(tuple[str, str, float], value)
                self._times_us[file][key] = time_us
            self._quicker += name == QUICKER

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._quicker:
            self._notes.append(f"{self._quicker} of the times beat the stored ones; renew them with --npusim-record")
        if session.config.getoption("npusim_record") and not self._times_us:
            self._notes.append("nothing was stored, since no test that calls npusim_check_time passed")
        for file, times_us in self._times_us.items():
            from npusim import InputError
            from pytest_npusim.stored_times import store_times

            try:
                store_times(Path(file), times_us)
                self._notes.append(f"stored {len(times_us)} of the times in {file}")
            except InputError as error:
                self._notes.append(f"error: {error}")
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for note in self._notes:
            terminalreporter.write_line(f"npusim: {note}")
