"""Chip files of earlier releases: the keys that they set and npusim no longer has, and those that they lack."""

import functools
import sys
from collections.abc import Collection, Mapping
from typing import get_args

import pydantic

from npusim.errors import InputError
from npusim.hardware.chip import Amount, Chip, PathName

# Each key that is gone, with what decides the matter now. A path's name stands as *.
REMOVED = {
    "launch.cold_code_per_core_us": "instruction_cache.turn_us",
    "scalar.queue_call_cycles": "scalar.stack_cycles",
    "paths.*.miss_bytes_per_cycle": "paths.*.requests_in_flight",
    "dma.miss_request_cycles": "paths.*.requests_in_flight",
    "dma.nd2nz_miss_rate_ratio": "paths.*.requests_in_flight",
    "dma.nd2nz_unaligned_row_cycles": "paths.*.requests_in_flight",
    "dma.nd2nz_request_cycles": "paths.*.request_cycles",
    "dma.duplex_ratio": "paths.*.bytes_per_cycle",
    "l2.write_cost_ratio": "l2.merges_per_ns",
    "l2.keeps_all_ratio": "l2.ways",
    "l2.keeps_none_ratio": "l2.ways",
    "l2.free_sharers": "l2.same_line_cycles",
    "l2.shared_tile_cost_ratio": "l2.same_line_cycles",
    "l2.shared_line_cost_ratio": "l2.same_line_cycles",
    "l2.in_step_cost_ratio": "l2.same_line_cycles",
    "l2.saturation_exponent": "l2.bank_busy_cycles",
    "dram.saturation_exponent": "dram.channel_busy_cycles",
    "dram.blocking_ratio": "dram.channel_busy_cycles",
    "dram.unaligned_overfetch_ratio": "l2.line_bytes",
    "dram.drift_recovery_ratio": "dram.drift_cycles",
    "dram.drift_limit_ratio": "dram.drift_cycles",
}
# The sections and keys that a file of an earlier release lacks. It borrows them from the shipped chip of its kind.
ADDED = (
    "matmul_api.", "instruction_cache.", "launch.argument_word_cycles", "scalar.division_cycles", "scalar.stack_cycles",
    "scalar.store_cycles", "scalar.cache_kib", "scalar.cache_hit_cycles", "scalar.cold_miss_cycles",
    "l2.ways", "l2.read_latency_cycles", "l2.write_latency_cycles", "l2.queue_entries", "l2.merges_per_ns",
    "dram.write_latency_cycles", "dram.channel_busy_cycles", "ai_cpu.", "dvpp.",
)  # fmt: skip
# It borrows these too. In a file that lacks none of the above, leaving one out means that there is no such limit.
_ADDED_OPTIONAL = ("paths.*.requests_in_flight", "paths.*.request_bytes")
# The factors to the keys that took their place. A queue call makes about ten accesses to the stack.
_FACTORS = {"launch.cold_code_per_core_us": 1, "scalar.queue_call_cycles": 0.1}
_MISS_REQUEST_CYCLES = 2.12  # what the 910B's files added to each line that missed


def general_key(key: str) -> str:
    """Return a key with * for the name of its path."""
    parts = key.split(".")
    is_of_path = len(parts) == 3 and parts[0] == "paths" and parts[1] in get_args(PathName)
    return f"paths.*.{parts[2]}" if is_of_path else key


def is_removed(key: str) -> bool:
    return general_key(key) in REMOVED


def is_added(key: str) -> bool:
    return key.startswith(ADDED)


def is_added_optional(key: str) -> bool:
    return general_key(key) in _ADDED_OPTIONAL


def successor(key: str) -> str:
    """Return the key that has taken the place of a removed one, in the same path if it is a path's."""
    found = REMOVED[general_key(key)]
    return found.replace("*", key.split(".")[1]) if key.startswith("paths.") else found


def refuse_removed(removed: Collection[str], origin: str) -> None:
    """A key that is changed for one run is changed to see its effect, so it must have one."""
    for key in removed:
        raise InputError(f"{origin}: chips no longer have the key '{key}'; change {successor(key)} instead")


def converted(chip: Chip, removed: Mapping[str, object], origin: str) -> tuple[dict[str, object], set[str]]:
    """Return the values of the present keys that can carry the meaning of removed ones, and the removed ones used."""
    values: dict[str, float] = {}
    for key, factor in _FACTORS.items():
        if (value := _number(removed, key, origin)) is not None:
            values[key] = value * factor
    used = set(values)
    miss_cycles = chip.l2.read_latency_cycles + chip.dram.latency_cycles
    given_cycles = _number(removed, "dma.miss_request_cycles", origin)
    request_cycles = _MISS_REQUEST_CYCLES if given_cycles is None else given_cycles
    for name in chip.paths:
        key = f"paths.{name}.miss_bytes_per_cycle"
        if rate := _number(removed, key, origin):
            values[key] = miss_cycles / (chip.l2.line_bytes / rate + request_cycles)
            used |= {key, "dma.miss_request_cycles"}
    return {successor(key): {"value": value, "source": f"Converted from {key}"} for key, value in values.items()}, used


def _number(removed: Mapping[str, object], key: str, origin: str) -> float | None:
    if (value := removed.get(key)) is None:
        return None
    try:
        return pydantic.TypeAdapter[float](Amount).validate_python(value)
    except pydantic.ValidationError:
        raise InputError(f"{origin}: {key}: expected a number from 0 to 1e9; got {value!r}") from None


def note_removed(removed: Collection[str], origin: str) -> None:
    if removed:
        successors = ", ".join(dict.fromkeys(REMOVED[general_key(key)] for key in removed))
        _print_once(
            f"note: {origin} sets keys that chips no longer have, and that have no effect: {', '.join(removed)}. "
            f"Their part is now played by {successors}. If the file was calibrated, calibrate it again."
        )


@functools.cache
def _print_once(message: str) -> None:
    print(message, file=sys.stderr)
