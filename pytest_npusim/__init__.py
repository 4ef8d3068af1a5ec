"""npusim's plugin for pytest. docs/testing.md describes it.

pytest loads it into every run. So it lies outside the package npusim, and imports that only for a test that needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_npusim.pyasc import PyascImporter
from pytest_npusim.recorder import TimeRecorder

if TYPE_CHECKING:
    from npusim import Chip, Device, Run
    from pytest_npusim.simulation import Simulation
    from pytest_npusim.stored_times import TimeCheck

_MARKER = (
    "npusim(chips, allow, timing_only, cache, hw, fold, shortcuts): the chips that a test runs on unless --chip "
    "is given, and the options of its Device"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("npusim").addoption
    add(
        "--npusim-chip", action="append", dest="npusim_chips", metavar="CHIP",
        help="Run the tests on this chip. Repeat it for several. --chip is the same, unless your project has its own.",
    )  # fmt: skip
    add(
        "--npusim-allow", action="append", metavar="KIND",
        help="Let findings of this kind pass, and make such errors warnings. Repeat it for several.",
    )  # fmt: skip
    add("--npusim-record", action="store_true", help="Store the times of the tests that pass, in place of checking.")
    add("--npusim-pyasc", action="store_true", help="Make `import asc` give npusim's, even where pyasc is installed.")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, None]:
    """A conftest.py may import asc, and may have a --chip of its own, which pytest would refuse beside ours."""
    importer = PyascImporter()
    early_config.pluginmanager.register(importer)
    early_config.add_cleanup(importer.uninstall)
    importer.install(hiding_pyasc=early_config.known_args_namespace.npusim_pyasc)
    yield
    if _has_chip(args) and _has_chip(parser.parse_known_and_unknown_args(args)[1]):
        parser.getgroup("npusim").addoption("--chip", action="append", dest="npusim_chips", help="As --npusim-chip.")


def _has_chip(arguments: list[str]) -> bool:
    return any(str(argument).partition("=")[0] == "--chip" for argument in arguments)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    if not hasattr(config, "workerinput"):  # pytest-xdist's workers leave the writing to their controller
        config.pluginmanager.register(TimeRecorder())
    if config.getoption("npusim_chips") or config.getoption("npusim_allow"):
        from pytest_npusim.simulation import check_command_line

        check_command_line(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "npusim_chip" in metafunc.fixturenames:
        from pytest_npusim.simulation import run_on_each_chip

        run_on_each_chip(metafunc)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Make the last checks once the test's body has passed. In a fixture's teardown they would count as errors."""
    __tracebackhide__ = True
    fixtures = getattr(item, "funcargs", {})
    for name in ("_npusim_simulation", "npusim_check_time"):
        if name in fixtures:
            fixtures[name].finish()


@pytest.fixture
def npusim_chip(request: pytest.FixtureRequest) -> Chip:
    """The chip of this run of the test: each --chip in turn, or else those of its npusim marker, or the default."""
    from pytest_npusim.simulation import chip_of

    return chip_of(request)


@pytest.fixture
def _npusim_simulation(request: pytest.FixtureRequest, npusim_chip: Chip) -> Simulation:
    from pytest_npusim.simulation import Simulation

    return Simulation(request.node, npusim_chip)


@pytest.fixture
def npusim_device(_npusim_simulation: Simulation) -> Iterator[Device]:
    """An open Device. The test fails if a launch on it has a finding."""
    _npusim_simulation.warnings_fail = True
    with _npusim_simulation.device as device:
        yield device


@pytest.fixture
def npusim_run(_npusim_simulation: Simulation) -> Callable[..., Run]:
    """npusim.run on the test's chip. The test fails if the run has a finding or a wrong result."""
    return _npusim_simulation.run


@pytest.fixture
def npusim_check_time(request: pytest.FixtureRequest) -> TimeCheck:
    """Call it with a Run. The test fails if that is slower than its stored time, or if none is stored."""
    from pytest_npusim.stored_times import TimeCheck

    return TimeCheck(request.node)


@pytest.fixture
def _npusim_pyasc(_npusim_simulation: Simulation) -> Iterator[None]:
    """The plugin adds this to each test of a file that uses pyasc's `asc`. Only errors fail such a test."""
    from pytest_npusim.torch_on_cpu import npu_tensors_on_cpu

    with _npusim_simulation.device, npu_tensors_on_cpu():
        yield
