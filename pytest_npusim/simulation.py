"""The chips and devices of a test, and the check of their findings."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import UnionType
from typing import cast

import pytest

from npusim import Chip, Device, Finding, InputError, Run, load_chip
from npusim.asc.runtime.config import Platform
from npusim.errors import Kind, allowed_kinds, unknown_name
from npusim.hardware import DEFAULT_CHIP, ChipLike
from npusim.project.scripts import default_chip
from npusim.runtime.device import DeviceOptions
from npusim.workload.catalog import WorkloadLike, find_with_params
from pytest_npusim.pyasc import PYASC_FIXTURE


class _DeviceKeywords(DeviceOptions, total=False):
    hw: Mapping[str, object]


class _Options(_DeviceKeywords, total=False):
    """The keywords of the marker."""

    chips: ChipLike | Iterable[ChipLike]


_KEYWORD_TYPES: dict[str, tuple[type | UnionType, str]] = {
    "chips": (str | os.PathLike | Chip | list | tuple, 'a chip or a list of chips, such as ["910b3"]'),
    "allow": (str | Collection, 'a kind of finding or a list of kinds, such as ["race"]'),
    "hw": (Mapping, 'a dict, such as {"dram.bandwidth_gb_s": 800}'),
    **dict.fromkeys(("timing_only", "fold", "shortcuts"), (bool, "True or False")),
}


@contextmanager
def failing_on_bad_input() -> Iterator[None]:
    """The message says all, so leave the traceback out."""
    try:
        yield
    except InputError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def check_command_line(config: pytest.Config) -> None:
    try:
        _named_chips(config.getoption("npusim_chips") or [])
        _allowed_on_command_line(config)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def _allowed_on_command_line(config: pytest.Config) -> frozenset[Kind]:
    return _kinds(kind for kinds in config.getoption("npusim_allow") or () for kind in kinds.split(","))


def _kinds(allow: str | Iterable[str]) -> frozenset[Kind]:
    """A Device refuses "state", whose findings are only ever warnings. A test may have to let those pass too."""
    names = {allow} if isinstance(allow, str) else set(allow)
    return allowed_kinds(names - {"state"}).union(["state"] if "state" in names else [])


def _named_chips(given: ChipLike | Iterable[ChipLike]) -> dict[str, Chip]:
    """A chip goes by its own name in a test's id, and so among the stored times, however it was spelled."""
    chips: dict[str, Chip] = {}
    for each in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(each, str | os.PathLike | Chip):
            raise InputError(
                f'chips takes a name, a file or a Chip, or a list of them, such as ["910b3"], not {each!r}'
            )
        chip = load_chip(each)
        if chips.setdefault(chip.name, chip) != chip:
            raise InputError(f"two different chips are called {chip.name}; change the name in the file of one")
    return chips


def _options(test: pytest.Item) -> _Options:
    """The marker of a function overrides that of its class or file, keyword by keyword."""
    options: dict[str, object] = {}
    for marker in reversed(list(test.iter_markers("npusim"))):
        if marker.args:
            raise InputError('the npusim marker takes only keywords, as in chips=["910b3"]')
        for name in marker.kwargs.keys() - _Options.__annotations__.keys():
            raise InputError(unknown_name("keyword of the npusim marker", name, _Options.__annotations__))
        for name, value in marker.kwargs.items():
            _check_keyword(name, value)
        options |= marker.kwargs
    return cast(_Options, options)


def _check_keyword(name: str, value: object) -> None:
    """A Device checks the values; this checks only what would pass unseen, or end in a traceback."""
    kinds, wanted = _KEYWORD_TYPES.get(name, (object, ""))
    if not isinstance(value, kinds) or (name == "chips" and not value):
        raise InputError(f"{name} of the npusim marker takes {wanted}, not {value!r}")


def run_on_each_chip(metafunc: pytest.Metafunc) -> None:
    with failing_on_bad_input():
        given = metafunc.config.getoption("npusim_chips") or _options(metafunc.definition).get("chips")
        if given or PYASC_FIXTURE not in metafunc.fixturenames:  # pyasc's tests keep their ids and their platforms
            chips = _named_chips(given or DEFAULT_CHIP)
            metafunc.parametrize("npusim_chip", chips.values(), ids=list(chips), indirect=True)


def chip_of(request: pytest.FixtureRequest) -> Chip:
    with failing_on_bad_input():
        own_marks = request.node.callspec.marks if hasattr(request.node, "callspec") else ()
        if any(mark.name == "npusim" and "chips" in mark.kwargs for mark in own_marks):
            raise InputError("chips cannot stand on one pytest.param; put that marker on the test or on its class")
        return load_chip(request.param if hasattr(request, "param") else _only_chip(request))


def _only_chip(request: pytest.FixtureRequest) -> ChipLike:
    """Return the chip of a test that is not parametrised by chip: one of pyasc's, or a method of a unittest class."""
    if given := request.config.getoption("npusim_chips") or _options(request.node).get("chips"):
        first, *others = _named_chips(given).values()
        if others:
            raise InputError("pytest cannot run a unittest test on several chips; give one chip at a time")
        return first
    platform = request.getfixturevalue("platform") if "platform" in request.fixturenames else None
    named = (known.chip_name for known in Platform if platform in (known, known.value))
    return next(named, None) or default_chip(str(request.path))


class Simulation:
    """What one test simulates."""

    def __init__(self, test: pytest.Item, chip: Chip) -> None:
        with failing_on_bad_input():
            options = _options(test)
            self._allowed = _kinds(options.get("allow", ())) | _allowed_on_command_line(test.config)
            options.pop("chips", None)
            options["allow"] = self._allowed - {"state"}
            self._new_device = functools.partial(Device, chip, **cast(_DeviceKeywords, options))
            self.device = self._new_device()
        self.warnings_fail = False  # those of the launches on `device`
        self._launches: list[Run] = []
        self.device.on_launch.append(self._launches.append)

    def run(self, workload: WorkloadLike, /, **params: object) -> Run:
        __tracebackhide__ = True
        found, _, params = find_with_params(workload, frozenset(), params)
        result = found.run_on(self._new_device(), params)
        _fail_on(result.findings, self._allowed)
        if result.correct is False:
            pytest.fail(f"{result.name} gives a wrong result: {result.mismatch}")
        return result

    def finish(self) -> None:
        __tracebackhide__ = True
        if any(launch.queued for launch in self._launches):
            self.device.synchronize()  # a kernel on a stream may still hang
        if self.warnings_fail:
            _fail_on([finding for launch in self._launches for finding in launch.findings], self._allowed)


def _fail_on(findings: Iterable[Finding], allowed: frozenset[Kind]) -> None:
    if found := list(dict.fromkeys(finding for finding in findings if finding.kind not in allowed)):
        kinds = sorted({finding.kind for finding in found})
        remedy = f"To let them pass, mark the test with @pytest.mark.npusim(allow={kinds})."
        pytest.fail("\n".join([*map(str, found), remedy]), pytrace=False)
