"""Chooses which candidates to try next, from the times of those tried so far."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

_UNGUIDED_TRIALS = 24  # candidates that are tried before the model has a say
_RANGE_LENGTH = 1.5  # in units of a coordinate's whole range: how far a result speaks for its neighbours
_ANY_CHANGE = 0.06  # added for any difference, since even adjacent tile sizes can fill the cores differently
_NOISE = 1e-3


class GuidedSearch:
    """Starts from the front of an ordered list, or else from a spread sample. Then it fits a Gaussian process
    to the speeds, and takes the candidates with the highest expected improvement that are likely to be legal."""

    def __init__(self, candidates: Sequence[Mapping[str, object]], ordered: bool) -> None:
        self._count = len(candidates)
        self._order = np.arange(self._count) if ordered else np.random.default_rng(0).permutation(self._count)
        self._coordinates = list(_coordinates(candidates))
        names = dict.fromkeys(name for candidate in candidates for name in candidate)
        texts = ([repr(candidate.get(name)) for candidate in candidates] for name in names)
        self._choices = np.array([np.unique(column, return_inverse=True)[1] for column in texts])
        self._times: dict[int, float] = {}
        self._similarities: dict[int, np.ndarray] = {}

    def tell(self, candidate: int, time_us: float) -> None:
        """Record a time, which is infinite for an illegal candidate."""
        self._times[candidate] = time_us

    def ask(self, count: int, guided: bool = True) -> list[int]:
        untried = self._order[~np.isin(self._order, list(self._times))]
        legal = sum(map(math.isfinite, self._times.values()))
        if guided and len(untried) > count and legal and len(self._times) >= _UNGUIDED_TRIALS:
            untried = untried[np.argsort(-self._expected_improvement()[untried], kind="stable")]
            # The model is smooth and the times are not, so a third of a round looks around the leader.
            leader = min(self._times, key=self._times.__getitem__)
            changes = (self._choices[:, untried] != self._choices[:, [leader]]).sum(axis=0)
            near = np.flatnonzero(changes == 1)[: count // 3]
            untried = np.r_[untried[near], np.delete(untried, near)]
        return [int(candidate) for candidate in untried[:count]]

    def _expected_improvement(self) -> np.ndarray:
        tried, times = np.array(list(self._times)), np.array(list(self._times.values()))
        similarity = np.array([self._similarity(candidate) for candidate in tried])
        legal = np.isfinite(times)
        # Squared, so that the differences among the quick candidates count for more than those among the slow.
        speed, deviation = _predict(similarity[legal], tried[legal], (times.min() / times[legal]) ** 2)
        lead = (speed - 1) / deviation
        # A softplus is close to the normal distribution's expected improvement, and needs no SciPy.
        improvement = deviation * np.logaddexp(0, 1.8 * lead) / 1.8
        chance = 1.0 if legal.all() else np.clip(_predict(similarity, tried, legal.astype(float))[0], 0.01, 1) ** 2
        return np.asarray(improvement * chance)

    def _similarity(self, candidate: int) -> np.ndarray:
        if candidate not in self._similarities:
            distance = np.zeros(self._count, np.float32)
            for values, numeric in self._coordinates:
                gap = np.abs(values - values[candidate])
                distance += (
                    gap / _RANGE_LENGTH + (gap > 0) * _ANY_CHANGE if numeric else (gap > 0) * 0.5 / _RANGE_LENGTH
                )
            self._similarities[candidate] = np.exp(-distance)
        return self._similarities[candidate]


def _predict(similarity: np.ndarray, tried: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation at every candidate."""
    whiten = np.linalg.inv(np.linalg.cholesky(similarity[:, tried].astype(float) + _NOISE * np.eye(len(tried))))
    basis, weights = whiten.astype(np.float32) @ similarity, whiten @ (values - values.mean())
    variance = max(float(np.mean(weights**2)), 1e-6) * np.maximum(1 - (basis**2).sum(axis=0), 1e-6)
    return values.mean() + weights @ basis, np.sqrt(variance)


def _coordinates(candidates: Sequence[Mapping[str, object]]) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield each scalar that varies, as its rank from 0 to 1, and whether the ranks mean an order."""
    columns: dict[tuple[str, int], list[object]] = {}
    for number, candidate in enumerate(candidates):
        for name, value in candidate.items():
            for part, scalar in enumerate(value if isinstance(value, tuple) else (value,)):
                if (name, part) not in columns:
                    columns[name, part] = [None] * len(candidates)
                columns[name, part][number] = scalar
    for values in columns.values():
        numeric = all(value is None or isinstance(value, int | float) for value in values)
        keys = [math.inf if value is None else value for value in values] if numeric else list(map(repr, values))
        ranks = np.unique(np.array(keys), return_inverse=True)[1]
        if ranks.max():
            yield (ranks / ranks.max()).astype(np.float32), numeric
