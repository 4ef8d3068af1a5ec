"""Runs every rule on a launch."""

from collections.abc import Mapping

from npusim.errors import Line
from npusim.views.advice import cores, cube, instructions, traffic, waits
from npusim.views.advice.diagnosis import Advice, Diagnosis, Remedy
from npusim.views.advice.evidence import Evidence

# Both are shares of the launch's time. A guess that no simulation tests has to be a large one.
_WORTH_SIMULATING = 0.03
_SURE = 0.15

_RULES = (
    waits.too_few_buffers, waits.too_few_buffers_in_library, waits.late_load, waits.barriers_of_all_pipes,
    waits.needless_waits, waits.cube_waits_for_vector_cores,
    instructions.small_tiles, instructions.row_by_row, instructions.read_for_each_row,
    instructions.element_by_element, instructions.bank_conflicts,
    traffic.short_rows, traffic.misaligned_rows, traffic.tile_order, traffic.inputs_crowd_l2,
    cores.shares_of_work, cube.cube_tiling, cube.small_base_tile,
)  # fmt: skip


def diagnose(facts: Evidence, distinct_bytes: Mapping[Line, int]) -> list[Diagnosis]:
    """Return what may be wrong, the most promising first. `distinct_bytes` is as for traffic.reloads."""
    found = [*(diagnosis for rule in _RULES for diagnosis in rule(facts)), *traffic.reloads(facts, distinct_bytes)]
    return sorted((own for own in found if own.cycles >= _WORTH_SIMULATING * facts.cycles), key=lambda own: -own.cycles)


def is_sure(facts: Evidence, diagnosis: Diagnosis) -> bool:
    """Return whether a diagnosis is worth giving without a simulation."""
    needs_a_trial = diagnosis.in_library or diagnosis.remedy in (Remedy.NO_WAIT, Remedy.BYPASS_L2)
    return diagnosis.cycles >= _SURE * facts.cycles and not needs_a_trial


def unsimulated_advice(facts: Evidence) -> list[Advice]:
    return [Advice(own, own.action) for own in diagnose(facts, {}) if is_sure(facts, own)]
