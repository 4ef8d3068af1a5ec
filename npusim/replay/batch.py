"""Predicting many rows: equal ones once, and on all cores if there are enough."""

import dataclasses
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing

from npusim.parallel import parallel_map
from npusim.replay.simulate import Prediction, predict
from npusim.replay.targets import Job

_PARALLEL_ROWS = 40  # fewer are done before worker processes have started
_BATCH_ROWS = 8  # neighbours mostly run the same kernel, which a worker then stages once
_BATCH_ROWS_OF_SHORT_CALLS = 2  # larger batches would leave a worker idle at the end of each call


def _predict(job: Job) -> Prediction:
    # A copy, so that the arrays that the row caches are freed with it.
    return predict(dataclasses.replace(job.row), job.chip)


def predict_each(
    work: Sequence[Job], jobs: int | None = None, progress: bool | None = None, repeated: bool = False
) -> Generator[tuple[int, Prediction], None, None]:
    """Yield each job's number and prediction, as they are made.

    `repeated` says that more calls follow, so that workers are worth starting.
    """
    numbers = defaultdict(list)
    for number, job in enumerate(work):
        numbers[job.row, id(job.chip)].append(number)
    distinct = {key: work[equal[0]] for key, equal in numbers.items()}
    if jobs is None and len(distinct) < _PARALLEL_ROWS and not repeated:
        jobs = 1
    batch_size = _BATCH_ROWS_OF_SHORT_CALLS if repeated else _BATCH_ROWS
    found = parallel_map(_predict, distinct, jobs, batch_size=batch_size, label="replay", progress=progress)
    with closing(found):
        for key, prediction in found:
            for number in numbers[key]:
                yield number, prediction


def predict_all(
    work: Sequence[Job], jobs: int | None = None, progress: bool | None = None, repeated: bool = False
) -> list[Prediction]:
    """Return a prediction for each job, in order."""
    found = dict(predict_each(work, jobs, progress, repeated))
    return [found[number] for number in range(len(work))]
