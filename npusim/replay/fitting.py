"""Fits chip parameters to measurements, with as few simulations as it can.

Parameters move by factors, so the search runs on their logarithms. Errors are weighed by their size rather
than its square, because a few measurements are always of something that the model lacks.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from npusim.hardware import Chip

# Given values and the numbers of some cases, returns each case's residuals, such as log(predicted / measured).
Residuals = Callable[[Mapping[str, float], Sequence[int]], Sequence[Sequence[float]]]
_T = TypeVar("_T")

STEPS_PER_ROUND = 4
_PROBE = 0.12  # the change in a logarithm by which slopes are measured
_MAX_STEP = 0.5
_LEAST_STEP = 0.01
_SMALL_ERROR = 0.02  # below this, an error counts by its square


def chip_parameters(chip: Chip) -> dict[str, object]:
    """Return every value of a chip, by its dotted key."""
    return dict(_flatten(chip.model_dump(exclude={"provenance"}), ""))


def _flatten(section: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def fittable_parameters(chip: Chip) -> dict[str, float]:
    """Return the real numbers above zero, which are those that can move by a factor."""
    return {key: value for key, value in chip_parameters(chip).items() if isinstance(value, float) and value > 0}


def evenly_spaced(items: Sequence[_T], count: int) -> list[_T]:
    """Return the middle item of each of `count` equal parts, or all if there are fewer."""
    count = min(count, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


class Fit:
    """`prior` holds the values to fall back on where the cases say nothing; `pull` is how hard they draw."""

    def __init__(
        self, residuals: Residuals, cases: int, start: Mapping[str, float], prior: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float, float]] | None = None, pull: float = 0.02,
    ) -> None:  # fmt: skip
        self._residuals, self._keys, self._pull = residuals, list(start), pull
        self._point = np.log([start[key] for key in self._keys])
        self._prior = np.log([(prior or start)[key] for key in self._keys])
        self._bounds = np.log([(bounds or {}).get(key, (1e-6, 1e9)) for key in self._keys]).T
        found = residuals(start, range(cases))
        self._case_of_error = np.repeat(np.arange(cases), [len(part) for part in found])
        self._errors = np.concatenate(found)
        self._counted = np.ones(cases, bool)
        self._affected = [np.arange(cases) for _ in self._keys]
        self._slopes = np.zeros((len(self._errors), len(self._keys)))

    @property
    def values(self) -> dict[str, float]:
        return self._values(self._point)

    @property
    def loss(self) -> float:
        return self._loss(self._errors[self._counted[self._case_of_error]], self._point)

    def measure_slopes(self) -> None:
        """Probe each parameter. A case that it does not move is not simulated for it again."""
        for column, cases in enumerate(self._affected):
            if not len(cases):
                continue
            step = _PROBE if self._point[column] + _PROBE < self._bounds[1, column] else -_PROBE
            rows = np.isin(self._case_of_error, cases)
            probed = self._residuals(self._values(self._point + step * np.eye(len(self._keys))[column]), cases.tolist())
            self._slopes[rows, column] = (np.concatenate(probed) - self._errors[rows]) / step
            self._affected[column] = np.unique(self._case_of_error[np.abs(self._slopes[:, column]) > 2e-3])

    def improve(self) -> bool:
        """Measure the slopes, then step for as long as that lowers the loss. Return whether it did."""
        self.measure_slopes()
        before = self.loss
        self._step()
        return self.loss < 0.995 * before

    def without(self, cases: Iterable[int]) -> dict[str, float]:
        """Fit again to the other cases alone. The known slopes propose each step, and simulating decides on it."""
        other = copy.copy(self)
        other._counted = ~np.isin(np.arange(len(self._counted)), list(cases))
        other._step()
        return other.values

    def _step(self) -> None:
        rows, damping = self._counted[self._case_of_error], 0.0  # what a step costs, by its square
        for _ in range(STEPS_PER_ROUND):
            point, errors = self._best_point(rows, damping), self._errors.copy()
            if np.abs(point - self._point).max() < _LEAST_STEP:
                break
            errors[rows] = np.concatenate(self._residuals(self._values(point), np.flatnonzero(self._counted).tolist()))
            if self._loss(errors[rows], point) < self.loss:
                self._point, self._errors = point, errors
            else:
                damping = 4 * damping + 0.5

    def _values(self, point: np.ndarray) -> dict[str, float]:
        return dict(zip(self._keys, np.exp(point).tolist()))

    def _loss(self, errors: np.ndarray, point: np.ndarray) -> float:
        return float(np.hypot(errors, _SMALL_ERROR).sum() + self._pull * ((point - self._prior) ** 2).sum())

    def _best_point(self, rows: np.ndarray, damping: float) -> np.ndarray:
        from scipy.optimize import minimize

        errors, slopes = self._errors[rows], self._slopes[rows]

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            step = point - self._point
            moved = errors + slopes @ step
            gradient = (moved / np.hypot(moved, _SMALL_ERROR)) @ slopes + 2 * self._pull * (point - self._prior)
            return self._loss(moved, point) + damping * (step @ step), gradient + 2 * damping * step

        limits = np.clip([self._point - _MAX_STEP, self._point + _MAX_STEP], *self._bounds).T
        return np.asarray(minimize(loss_and_gradient, self._point, jac=True, bounds=limits).x)
