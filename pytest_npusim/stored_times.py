"""The file of stored times that lies beside a folder's tests, and the check of a run against it."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest

from npusim import Run
from npusim.files import reading_json, replacing
from pytest_npusim.recorder import QUICKER, RECORDED
from pytest_npusim.simulation import failing_on_bad_input

FILE_NAME = "npusim_times.json"
_MAX_BYTES = 2**26
_DIGITS = 4


class _TimesFile(pydantic.BaseModel, strict=True, extra="forbid"):
    format_version: Literal[1]
    times_us: dict[str, Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]]


def _without_repeats(pairs: list[tuple[str, pydantic.JsonValue]]) -> pydantic.JsonValue:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"'{key}' is there {count} times; keep one")
    return dict(pairs)


def read_times(path: Path) -> dict[str, float]:
    if not path.exists():
        return {}
    with reading_json(path, _MAX_BYTES, _without_repeats) as content:
        if not isinstance(content, dict):
            raise ValueError("it must hold one object, with format_version and times_us")
        try:
            return _TimesFile.model_validate(content).times_us
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(f"{': '.join(map(str, problem['loc']))}: {problem['msg']}") from None


def store_times(path: Path, times_us: Mapping[str, float]) -> None:
    """Add or renew these times, and keep the file's others. Each has a line of its own, for version control."""
    content = _TimesFile(format_version=1, times_us=read_times(path) | dict(times_us))
    with replacing(path.resolve()) as scratch:
        scratch.write_text(json.dumps(content.model_dump(), indent=2, sort_keys=True) + "\n", encoding="utf-8")


class TimeCheck:
    def __init__(self, test: pytest.Item) -> None:
        self._test, self._path = test, test.path.parent / FILE_NAME
        self._names: set[str] = set()

    def __call__(self, run: Run, name: str = "", *, tolerance: float = 0.02) -> None:
        """`tolerance` is the share by which the run may be slower. `name` tells the runs of one test apart."""
        __tracebackhide__ = True
        if not hasattr(run, "time_us"):
            pytest.fail(f"npusim_check_time takes a Run, not {type(run).__name__}")
        if not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
            pytest.fail(f"tolerance is a share from 0 to below 1, such as 0.05 for 5%, not {tolerance!r}")
        if not isinstance(name, str):
            pytest.fail(f"a run's name is text, not {name!r}; a tolerance goes by keyword, as in tolerance=0.05")
        if name in self._names:
            pytest.fail("this test checks several times; give each its own name, as in npusim_check_time(run, 'small')")
        self._names.add(name)
        key = f"{self._test.path.name}::{self._test_name}" + f" {name}" * bool(name)
        with failing_on_bad_input():
            stored_us = read_times(self._path).get(key)
        time_us = round(run.time_us, _DIGITS)
        if self._test.config.getoption("npusim_record"):
            self._test.user_properties.append((RECORDED, [str(self._path), key, time_us]))
        elif stored_us is None:
            pytest.fail(f"{self._path} has no time for {key}; run pytest with --npusim-record to store {time_us} us")
        elif time_us > stored_us * (1 + tolerance):
            pytest.fail(
                f"{time_us} us is {time_us / stored_us - 1:.1%} slower than the {stored_us} us in {self._path}, and "
                f"{tolerance:.1%} is allowed; if that is intended, run pytest with --npusim-record"
            )
        elif time_us < stored_us * (1 - tolerance):
            self._test.user_properties.append((QUICKER, key))

    @property
    def _test_name(self) -> str:
        """Its classes and function. A node id also depends on pytest's root folder and on pytest-xdist's groups."""
        return "::".join(node.name for node in self._test.listchain() if isinstance(node, pytest.Class | pytest.Item))

    def finish(self) -> None:
        if not self._names:
            pytest.fail("the test takes npusim_check_time, but never calls it", pytrace=False)
