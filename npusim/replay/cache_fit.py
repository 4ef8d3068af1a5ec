"""Finds out from a sample of a profile's rows whether another cache state fits its measured times far better."""

import dataclasses
import math
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, TypedDict

from npusim.replay.profile import CACHE_STATES
from npusim.replay.simulate import predict

if TYPE_CHECKING:
    from npusim.replay.results import Result

_FEWEST_ROWS, _SAMPLE_ROWS = 3, 12
_MAX_EFFORT = 20_000  # of a row of the sample, in simulated instructions
# Another state fits far better if it leaves at most this share of the mean error, and takes this much off it.
_SHARE_LEFT, _LEAST_GAIN = 0.5, 0.1


class CacheFit(TypedDict):
    cache: str
    rows: int  # in the sample
    mean_error: float  # of the sample under that state
    replayed_mean_error: float  # and as it was replayed


def better_cache_state(results: Sequence["Result"]) -> CacheFit | None:
    """Only the rows that name no state count, and only on the chip that measured them."""
    rows = [result for result in results if _tells_of_cache(result)]
    if len(rows) < _FEWEST_ROWS or _mean_error(rows) < _LEAST_GAIN:
        return None
    sample = _sample(rows)
    if len(sample) < _FEWEST_ROWS:
        return None
    replayed = _mean_error(sample)
    to_beat, best = min(replayed * _SHARE_LEFT, replayed - _LEAST_GAIN), None
    for state in CACHE_STATES:
        if state != sample[0].job.row.cache and (error := _mean_error_with(state, sample, to_beat)) < to_beat:
            to_beat, best = (
                error,
                CacheFit(cache=state, rows=len(sample), mean_error=error, replayed_mean_error=replayed),
            )
    return best


def _tells_of_cache(result: "Result") -> bool:
    names_a_state = any(name.strip().lower() == "cache" and text.strip() for name, text in result.entry.cells.items())
    on_its_chip = not (result.job.moved or result.job.chip_changed)
    return result.error is not None and result.prediction.status == "simulated" and on_its_chip and not names_a_state


def _sample(results: Sequence["Result"]) -> list["Result"]:
    """Return different rows that are quick to simulate, spread evenly from the shortest task to the longest."""
    distinct = {result.job.row: result for result in results if result.prediction.effort <= _MAX_EFFORT}
    by_time = sorted(distinct.values(), key=lambda result: result.entry.measured_us or 0)
    count = min(_SAMPLE_ROWS, len(by_time))
    return [by_time[int((place + 0.5) * len(by_time) / count)] for place in range(count)]


def _mean_error(results: Sequence["Result"]) -> float:
    return fmean(abs(result.error or 0) for result in results)


def _mean_error_with(cache: str, sample: Sequence["Result"], to_beat: float) -> float:
    """Give up, and return infinity, as soon as the error cannot come below `to_beat`."""
    error = 0.0
    for result in sample:
        if error >= to_beat:
            return math.inf
        prediction = predict(dataclasses.replace(result.job.row, cache=cache), result.job.chip)
        error += abs(result._replace(prediction=prediction).error or 0) / len(sample)
    return error
