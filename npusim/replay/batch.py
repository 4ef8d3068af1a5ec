"""Predicting many rows: equal ones once, and on all cores if there are enough."""

import dataclasses
from collections.abc import Sequence

from npusim.parallel import parallel_map
from npusim.replay.simulate import Prediction, predict
from npusim.replay.targets import Job

_PARALLEL_ROWS = 40  # fewer are done before worker processes have started
_BATCH_ROWS = 8  # neighbours mostly run the same kernel, which a worker then stages once
_BATCH_ROWS_OF_SHORT_CALLS = 2  # larger batches would leave a worker idle at the end of each call


def _predict(job: Job) -> Prediction:
    # A copy, so that the arrays that the row caches are freed with it.
    return predict(dataclasses.replace(job.row), job.chip)


def predict_all(
    work: Sequence[Job], jobs: int | None = None, progress: bool | None = None, repeated: bool = False
) -> list[Prediction]:
    """Return a prediction for each job. `repeated` says that more calls follow, so that workers are worth starting."""
    distinct = {(job.row, id(job.chip)): job for job in work}
    if jobs is None and len(distinct) < _PARALLEL_ROWS and not repeated:
        jobs = 1
    batch_size = _BATCH_ROWS_OF_SHORT_CALLS if repeated else _BATCH_ROWS
    found = dict(parallel_map(_predict, distinct, jobs, batch_size=batch_size, label="replay", progress=progress))
    return [found[job.row, id(job.chip)] for job in work]
