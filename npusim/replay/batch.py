"""Predicting many rows: equal ones once, and on all cores if there are enough."""

import dataclasses
import gc
from collections import defaultdict
from collections.abc import Generator, Hashable, Sequence
from contextlib import closing

from npusim.ops.registry import find_profile_type
from npusim.parallel import parallel_map
from npusim.replay.row import Row
from npusim.replay.simulate import Prediction, predict
from npusim.replay.targets import Job
from npusim.result.run import Run

_PARALLEL_ROWS = 40  # fewer are done before worker processes have started
_BATCH_ROWS = 8  # neighbours mostly run the same kernel, which a worker then stages once
_BATCH_ROWS_OF_SHORT_CALLS = 2  # larger batches would leave a worker idle at the end of each call


def _predict(family: Sequence[Job]) -> list[Prediction]:
    samples: dict[Hashable, Run] = {}
    # Copies, so that the arrays that a row caches are freed with it.
    predictions = [predict(dataclasses.replace(job.row), job.chip, samples) for job in family]
    if samples:
        samples.clear()
        gc.collect(1)  # they have outlived a collection of the youngest generation
    return predictions


def _family(row: Row) -> Row:
    """Where only a sample of an operator is simulated, rows that differ only in their batch often have the same one."""
    found = find_profile_type(row.op_type)
    if not found or not found[1].launch_sample:
        return row
    inputs, outputs = (
        tuple(x and x._replace(shape=x.shape[1:]) for x in tensors)
        for tensors in (row.input_tensors, row.output_tensors)
    )
    return dataclasses.replace(row, input_tensors=inputs, output_tensors=outputs)


def predict_each(
    work: Sequence[Job], jobs: int | None = None, progress: bool | None = None, repeated: bool = False
) -> Generator[tuple[int, Prediction], None, None]:
    """Yield each job's number and prediction, as they are made.

    `repeated` says that more calls follow, so that workers are worth starting.
    """
    numbers = defaultdict(list)
    for number, job in enumerate(work):
        numbers[job.row, id(job.chip)].append(number)
    if jobs is None and len(numbers) < _PARALLEL_ROWS and not repeated:
        jobs = 1
    families = defaultdict(list)
    for (row, chip), equal in numbers.items():
        families[_family(row), chip].append(work[equal[0]])
    batch_size = _BATCH_ROWS_OF_SHORT_CALLS if repeated else _BATCH_ROWS
    found = parallel_map(_predict, families, jobs, batch_size=batch_size, label="replay", progress=progress)
    with closing(found):
        for key, predictions in found:
            for job, prediction in zip(families[key], predictions):
                for number in numbers[job.row, id(job.chip)]:
                    yield number, prediction


def predict_all(
    work: Sequence[Job], jobs: int | None = None, progress: bool | None = None, repeated: bool = False
) -> list[Prediction]:
    """Return a prediction for each job, in order."""
    found = dict(predict_each(work, jobs, progress, repeated))
    return [found[number] for number in range(len(work))]
