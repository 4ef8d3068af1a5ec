"""The device and stream calls of a pyasc script. There is one device, and a launch ends before it returns."""

from npusim.errors import InputError


def current_stream(device_id: int | None = None) -> None:
    """Return the default stream, which a launch takes as None."""


def synchronize(stream_handle: object = None, timeout: int = 0) -> None:
    """Results are in their arrays as soon as a launch returns, so there is nothing to wait for."""


synchronize_device = synchronize


def set_device(device_id: int) -> None:
    if device_id != 0:
        raise InputError(f"there is no device {device_id}: a pyasc script runs on one simulated device, number 0")


def current_device() -> int:
    return 0


def device_count() -> int:
    return 1


def is_available() -> bool:
    return True


def is_model() -> bool:
    """True, so that scripts keep their tensors on the CPU."""
    return True
