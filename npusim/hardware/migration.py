"""Chip files of earlier releases: the keys that they set and npusim no longer has, and those that they lack."""

import functools
import sys
from collections.abc import Collection, Mapping

from npusim.errors import InputError
from npusim.hardware.chip import Chip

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
    "paths.*.requests_in_flight", "paths.*.request_bytes", "l2.ways", "l2.read_latency_cycles",
    "l2.write_latency_cycles", "l2.queue_entries", "l2.merges_per_ns", "dram.write_latency_cycles",
    "dram.channel_busy_cycles",
)  # fmt: skip
# The factors to the keys that took their place. A queue call makes about ten accesses to the stack.
_FACTORS = {"launch.cold_code_per_core_us": 1, "scalar.queue_call_cycles": 0.1}
_MISS_REQUEST_CYCLES = 2.12  # what the 910B's files added to each line that missed


def general_key(key: str) -> str:
    """Return a key with * for the name of its path."""
    parts = key.split(".")
    return f"paths.*.{parts[2]}" if parts[0] == "paths" and len(parts) == 3 else key


def is_removed(key: str) -> bool:
    return general_key(key) in REMOVED


def is_added(key: str) -> bool:
    return general_key(key).startswith(ADDED)


def refuse_removed(removed: Collection[str], origin: str) -> None:
    """A key that is changed for one run is changed to see its effect, so it must have one."""
    for key in removed:
        raise InputError(f"{origin}: chips no longer have the key '{key}'; change {REMOVED[general_key(key)]} instead")


def converted(chip: Chip, removed: Mapping[str, object]) -> dict[str, tuple[str, object]]:
    """Return the removed keys whose meaning a present key can carry, each with that key and its value."""
    found: dict[str, tuple[str, object]] = {}
    for key, factor in _FACTORS.items():
        if isinstance(value := removed.get(key), int | float):
            found[key] = REMOVED[key], {"value": value * factor, "source": f"Converted from {key}"}
    miss_cycles = chip.l2.read_latency_cycles + chip.dram.latency_cycles
    for name in chip.paths:
        key = f"paths.{name}.miss_bytes_per_cycle"
        rate, request_cycles = removed.get(key), removed.get("dma.miss_request_cycles", _MISS_REQUEST_CYCLES)
        if isinstance(rate, int | float) and isinstance(request_cycles, int | float) and rate > 0:
            requests = miss_cycles / (chip.l2.line_bytes / rate + request_cycles)
            found[key] = f"paths.{name}.requests_in_flight", {"value": requests, "source": f"Converted from {key}"}
    return found


def note_removed(removed: Collection[str], origin: str) -> None:
    if removed:
        successors = ", ".join(dict.fromkeys(REMOVED[general_key(key)] for key in removed))
        _print_once(
            f"note: {origin} sets keys that chips no longer have, and that have no effect: {', '.join(removed)}. "
            f"Their part is now played by {successors}."
        )


@functools.cache
def _print_once(message: str) -> None:
    print(message, file=sys.stderr)
