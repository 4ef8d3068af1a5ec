"""Predicting many rows: equal ones once, and on all cores if there are enough."""

import dataclasses
from collections.abc import Sequence

from npusim.errors import InputError
from npusim.parallel import parallel
from npusim.progress import Progress
from npusim.replay.simulate import Prediction, predict
from npusim.replay.targets import Job

_PARALLEL_ROWS = 40  # fewer are done before worker processes have started
_CHUNK_ROWS = 8  # neighbours mostly run the same kernel, which a worker then stages once


def _predict_chunk(chunk: Sequence[Job]) -> list[Prediction]:
    return [predict(dataclasses.replace(job.row), job.chip) for job in chunk]


def predict_all(
    work: Sequence[Job], jobs: int | None = None, progress: bool | None = None, many: bool = False
) -> list[Prediction]:
    """Return a prediction for each job. `many` says that more calls follow, so that workers are worth starting."""
    if jobs is not None and (not isinstance(jobs, int) or not 1 <= jobs <= 1024):
        raise InputError(f"jobs must be a whole number from 1 to 1024, not {jobs!r}; by default all cores work")
    distinct = {(job.row, id(job.chip)): job for job in work}
    pending, size = list(distinct.values()), 2 if many else _CHUNK_ROWS
    chunks = [pending[start : start + size] for start in range(0, len(pending), size)]
    if jobs == 1 or (jobs is None and len(pending) < _PARALLEL_ROWS and not many):
        results = map(_predict_chunk, chunks)
    else:
        import joblib

        workers = parallel(jobs, return_as="generator", batch_size=1, pre_dispatch="8*n_jobs")
        results = workers(map(joblib.delayed(_predict_chunk), chunks))
    found: list[Prediction] = []
    with Progress("replay", len(pending), progress) as bar:
        for predictions in results:
            found += predictions
            bar.update(len(found))
    by_key = dict(zip(distinct, found))
    return [by_key[job.row, id(job.chip)] for job in work]
