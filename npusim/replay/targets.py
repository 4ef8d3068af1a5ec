"""Which chip each row is predicted on, and whether its Block Dim still applies there."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npusim.errors import InputError
from npusim.hardware import DEFAULT_CHIP, Chip, ChipLike, chip_names, load_chip
from npusim.replay.counters import counted_chip
from npusim.replay.profile import Entry
from npusim.replay.row import Row

_TELLING_ROWS = 20  # with fewer, the largest Block Dim says nothing about the chip


class Job(NamedTuple):
    row: Row
    chip: Chip
    moved: bool  # to another chip than the one that it was measured on
    chip_changed: bool = False  # by `hw`
    inferred: str = ""  # what the profile's cycles say of its chip, where nothing else names that


def _came_from_another(entries: Sequence[Entry], chip: Chip) -> bool:
    """A profile names no chip, but some of its operators use every vector core."""
    counts = {load_chip(name).vector_cores for name in chip_names()} - {1} | {chip.vector_cores}
    blocks = [e.row.blocks for e in entries if not e.row.chip and e.row.blocks and e.row.blocks <= max(counts)]
    most = max(blocks, default=0)
    return most > chip.vector_cores or (len(blocks) >= _TELLING_ROWS and most in counts - {chip.vector_cores})


def assign_chips(
    path: str | os.PathLike[str], entries: Sequence[Entry], chip: ChipLike | None, measured_on: ChipLike | None,
    hw: Mapping[str, object] | None,
) -> list[Job]:  # fmt: skip
    """`chip` is where to predict, by default where each row was measured. `measured_on` stands in for a Chip column."""
    asked = None if chip is None else load_chip(chip, hw)
    stated = None if measured_on is None else load_chip(measured_on)
    counted = None if stated or all(entry.row.chip for entry in entries) else counted_chip(entries)

    @functools.cache
    def target(name: str) -> tuple[Chip, bool]:
        source = load_chip(name) if name else stated
        if source is None and counted:
            chosen = asked or load_chip(counted.chip, hw)
            return chosen, (chosen.cube_cores, chosen.vector_cores) != (
                counted.chip.cube_cores,
                counted.chip.vector_cores,
            )
        chosen = asked or load_chip(source or DEFAULT_CHIP, hw)
        if source is None:
            return chosen, _came_from_another(entries, chosen)
        # A user's file with the same cores, such as a calibrated one, still describes the same card.
        renamed = chosen.name != source.name and {chosen.name, source.name} <= set(chip_names())
        return chosen, renamed or (chosen.cube_cores, chosen.vector_cores) != (source.cube_cores, source.vector_cores)

    @functools.cache
    def job(row: Row) -> Job:
        chosen, moved = target(row.chip)
        inferred = counted.description if counted and not row.chip else ""
        row = dataclasses.replace(row, chip=chosen.name, blocks=None if moved else row.blocks)
        return Job(row, chosen, moved, bool(hw), inferred)

    jobs = []
    for entry in entries:
        try:
            jobs.append(job(entry.row))
        except InputError as error:
            raise InputError(f"{path}, line {entry.line}: {error}") from None
    return jobs
