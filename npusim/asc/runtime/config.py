"""How a pyasc script chooses where it runs. Here that is always the open npusim.Device."""

import sys
from enum import Enum
from typing import TypeVar

from npusim.errors import InputError, unknown_name
from npusim.runtime.device import Device
from npusim.runtime.placement import KernelType as KernelType


class Backend(Enum):
    Model = "Model"
    NPU = "NPU"


class Platform(Enum):
    Ascend910B1 = "Ascend910B1"
    Ascend910B2 = "Ascend910B2"
    Ascend910B2C = "Ascend910B2C"
    Ascend910B3 = "Ascend910B3"
    Ascend910B4 = "Ascend910B4"
    Ascend910B4_1 = "Ascend910B4-1"
    Ascend910_9362 = "Ascend910_9362"
    Ascend910_9372 = "Ascend910_9372"
    Ascend910_9381 = "Ascend910_9381"
    Ascend910_9382 = "Ascend910_9382"
    Ascend910_9391 = "Ascend910_9391"
    Ascend910_9392 = "Ascend910_9392"

    @property
    def chip_name(self) -> str:
        return self.value.removeprefix("Ascend").lower()


def set_platform(
    backend: Backend | str, soc_version: Platform | str | None = None, device_id: int | None = None, check: bool = True
) -> None:
    """Either backend is simulated. If the open device is not the platform asked for, say so."""
    _member(Backend, backend)
    if soc_version is not None:
        asked, simulated = _member(Platform, soc_version), Device.current().chip.name
        if asked.chip_name != simulated:
            print(f"note: the script asks for {asked.value}, but the chip simulated is {simulated}", file=sys.stderr)


_Choice = TypeVar("_Choice", bound=Enum)


def _member(choices: type[_Choice], value: object) -> _Choice:
    try:
        return choices(value)
    except ValueError:
        raise InputError(unknown_name(choices.__name__, str(value), [known.value for known in choices])) from None
