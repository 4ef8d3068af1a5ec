"""Finds cores that do the same work at the same pace, so that one is simulated for all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.engine.costs import LATENCY, SOLO
from npusim.isa.op import CoreKind
from npusim.isa.sync import Core
from npusim.trace.traces import Stretch, Trace

# Cores with the same trace are folded only if their transfers take as long, to within this share.
_FOLD_TOLERANCE = 0.06


class FoldedCores(NamedTuple):
    """Cores that are simulated as one. AI cores that fold together form a team."""

    stand_in: Core  # their place in a model chip that has one AI core for each team
    cores: list[Core]
    body: Stretch
    demands: np.ndarray  # [transfers, costs.COLUMNS], the mean of the cores'


class _Behaviour(NamedTuple):
    """Cores can fold if these are equal."""

    kind: CoreKind
    body: Stretch
    pace: int | Core  # the core itself, if it must not fold


def fold_cores(traces: Sequence[Trace], demands: Sequence[np.ndarray], fold: bool) -> list[FoldedCores]:
    """Without `fold`, each core stays by itself."""
    behaviours = _behaviours(traces, demands, fold)
    lanes = {core: (number, lane) for number, trace in enumerate(traces) for lane, core in enumerate(trace.cores)}
    trade_flags = any(trace.body.cross_core for trace in traces)
    return [
        FoldedCores(stand_in, sorted(cores), behaviours[cores[0]].body, _mean(demands, [lanes[c] for c in cores]))
        for stand_in, cores in _stand_ins(behaviours, trade_flags).items()
    ]


def _behaviours(traces: Sequence[Trace], demands: Sequence[np.ndarray], fold: bool) -> dict[Core, _Behaviour]:
    times = [(table[SOLO] + table[LATENCY]).sum(axis=0, dtype=np.float64) + 1 for table in demands]
    fastest: dict[Stretch, float] = {}
    for trace, time in zip(traces, times):
        fastest[trace.body] = min(fastest.get(trace.body, np.inf), time.min())
    behaviours = {}
    for trace, time in zip(traces, times):
        paces = (np.log(time / fastest[trace.body]) / _FOLD_TOLERANCE).astype(int).tolist()
        for core, pace in zip(trace.cores, paces):
            behaviours[core] = _Behaviour(core.kind, trace.body, pace if fold else core)
    return behaviours


def _stand_ins(behaviours: dict[Core, _Behaviour], trade_flags: bool) -> dict[Core, list[Core]]:
    """Cores that trade flags fold only together with the rest of their AI core."""
    units: dict[int | Core, list[Core]] = {}
    for core in sorted(behaviours):
        units.setdefault(core.unit if trade_flags else core, []).append(core)
    teams: dict[tuple[_Behaviour, ...], int] = {}
    stand_ins: dict[Core, list[Core]] = {}
    for cores in units.values():
        signature = tuple(behaviours[core] for core in cores)
        team = teams.setdefault(signature, len(teams))
        for core in cores:
            first_alike = cores[signature.index(behaviours[core])]
            stand_ins.setdefault(Core(core.kind, team, first_alike.sub), []).append(core)
    return stand_ins


def _mean(demands: Sequence[np.ndarray], lanes: list[tuple[int, int]]) -> np.ndarray:
    """Average the demands of cores, each given by its trace's number and its lane there."""
    by_trace: dict[int, list[int]] = {}
    for number, lane in lanes:
        by_trace.setdefault(number, []).append(lane)
    total = sum(
        demands[number] @ np.bincount(chosen, minlength=demands[number].shape[2]).astype(np.float32)
        for number, chosen in by_trace.items()
    )
    return np.transpose(total).astype(np.float64, order="C") / len(lanes)
