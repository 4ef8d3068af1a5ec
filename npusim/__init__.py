"""A cycle-approximate simulator of Huawei's Ascend NPUs."""

from npusim.errors import Finding, InputError, KernelError
from npusim.explore.catalog import run
from npusim.explore.host import Host
from npusim.explore.workload import Size, workload
from npusim.hardware import Chip, load_chip
from npusim.runtime.arrays import placeholder
from npusim.runtime.device import Device
from npusim.runtime.run import Run

__all__ = [
    "Chip",
    "Device",
    "Finding",
    "Host",
    "InputError",
    "KernelError",
    "Run",
    "Size",
    "load_chip",
    "placeholder",
    "run",
    "workload",
]
