"""A cycle-approximate simulator of Huawei's Ascend NPUs."""

import importlib
from typing import TYPE_CHECKING

from npusim.errors import Finding, InputError, KernelError
from npusim.hardware import Chip, load_chip
from npusim.replay import replay
from npusim.result.run import Run
from npusim.runtime.arrays import placeholder
from npusim.runtime.device import Device
from npusim.workload.catalog import run
from npusim.workload.definition import Size, workload
from npusim.workload.host import Host

if TYPE_CHECKING:  # gives editors and type checkers the names of _LAZY
    from npusim.explore.comparing import compare as compare
    from npusim.explore.sweeping import sweep as sweep
    from npusim.explore.tuning import tune as tune
    from npusim.graph import ModelRun as ModelRun
    from npusim.graph import model as model
    from npusim.hardware.system import load_system as load_system
    from npusim.replay.calibration import calibrate as calibrate
    from npusim.system.cluster import Cluster as Cluster
    from npusim.system.collectives import collective as collective

# `replay` and `workload` are also packages. Importing the functions here makes the functions the attributes.
load = Run.load

__all__ = [
    "Chip",
    "Device",
    "Finding",
    "Host",
    "InputError",
    "KernelError",
    "Run",
    "Size",
    "load",
    "load_chip",
    "placeholder",
    "replay",
    "run",
    "workload",
]

# Imported on first use, because they bring in pandas and other slow libraries.
_LAZY = {
    "sweep": "explore.sweeping",
    "tune": "explore.tuning",
    "compare": "explore.comparing",
    "calibrate": "replay.calibration",
    "Cluster": "system.cluster",
    "collective": "system.collectives",
    "load_system": "hardware.system",
    "model": "graph",
    "ModelRun": "graph",
}
_PACKAGES = ("acl", "asc", "cpp", "dsl", "ops", "tik")


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return importlib.import_module(f"npusim.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'npusim' has no attribute '{name}'")
    return getattr(importlib.import_module(f"npusim.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_LAZY, *_PACKAGES]
