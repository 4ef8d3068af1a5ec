"""Evaluates points in this process, on all cores through joblib, or on a Dask cluster."""

import contextlib
import functools
import os
import pickle
import sys
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import TYPE_CHECKING, TypeAlias

from npusim.errors import InputError
from npusim.explore.inputs import Inputs
from npusim.explore.memory import pack
from npusim.explore.trial import Point, PointResult, evaluate
from npusim.parallel import check_jobs, leave_ctrl_c_to_parent, parallel_map, process_count
from npusim.workload.definition import Workload

if TYPE_CHECKING:
    import distributed

DaskCluster: TypeAlias = "distributed.Client | distributed.deploy.Cluster | str | None"

_START_UP_SECONDS = 0.8  # of worker processes; less work than twice this is done here
_CRASHED = PointResult("crashed", "its worker process died each time, perhaps for lack of memory")


class Workers:
    """`jobs` is the number of processes. `cluster` is a Dask client, a Dask cluster or a scheduler's address.

    With `note_files`, each result has the files that it rests on.
    """

    def __init__(
        self, workload: Workload, jobs: int | None = None, cluster: DaskCluster = None, note_files: bool = False
    ) -> None:
        check_jobs(jobs)
        self._session, self._note_files = os.urandom(8), note_files
        self._inputs = Inputs()
        self.workload, self._jobs, self._cluster = workload, jobs, cluster
        self._parallel = (jobs or 1) > 1
        self._seconds_here, self._points_here = 0.0, 0
        self._client: distributed.Client | None = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Workers":
        self._stack.callback(self._inputs.forget_imports)
        if self._cluster is not None:
            self._client = self._join_cluster()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _join_cluster(self) -> "distributed.Client":
        try:
            import distributed
        except ImportError:
            raise InputError(
                "a cluster needs Dask; install npusim with its cluster extra, as in: pip install '.[cluster]'"
            ) from None
        if isinstance(self._cluster, distributed.Client):
            return self._cluster
        try:
            client = distributed.Client(self._cluster, timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot join the Dask cluster {self._cluster}: {error}") from None
        return self._stack.enter_context(client)

    def _on_cluster(self, client: "distributed.Client", points: Sequence[Point]) -> Iterator[tuple[int, PointResult]]:
        """Not through joblib, which would run the work in this process if the cluster has only one thread."""
        import distributed

        work = functools.partial(_in_worker, self._session, self._packed, self._note_files)
        indices = {client.submit(work, point, pure=False): index for index, point in enumerate(points)}
        try:
            for future in distributed.as_completed(list(indices), loop=client.loop):
                try:
                    yield indices[future], future.result()
                except distributed.KilledWorker:
                    yield indices[future], _CRASHED
        finally:
            client.cancel(list(indices))

    def evaluate(self, points: Sequence[Point], to_follow: int = 0) -> Generator[tuple[int, PointResult], None, None]:
        """Yield each point's index and result as it ends. `to_follow` says how many later calls will bring."""
        if self._client is not None:
            yield from self._on_cluster(self._client, points)
            return
        pending = dict(enumerate(points))
        while pending and not self._parallel:
            index, began = len(points) - len(pending), time.perf_counter()
            result = _evaluate(self.workload, pending.pop(index), self._inputs, self._note_files)
            self._consider_workers(time.perf_counter() - began, len(pending) + to_follow)
            yield index, result
        while pending:
            try:
                yield from self._dispatch(pending, list(pending))
            except BrokenExecutor:
                # The earliest unfinished points were running. Alone, each shows whether it was the cause.
                for index in list(pending)[: process_count(self._jobs)]:
                    try:
                        yield from self._dispatch(pending, [index])
                    except BrokenExecutor:
                        del pending[index]
                        yield index, _CRASHED

    def _consider_workers(self, seconds: float, left: int) -> None:
        self._seconds_here += seconds
        self._points_here += 1
        # The first point also pays for imports and staging, so a short one says little.
        if self._jobs is None and left > 1 and self._seconds_here > _START_UP_SECONDS / 4:
            ahead = self._seconds_here / self._points_here * left
            if ahead > 2 * _START_UP_SECONDS and process_count(self._jobs) > 1:
                try:
                    self._parallel = bool(self._packed)
                except InputError as error:
                    warnings.warn(str(error), stacklevel=2)
                    self._jobs = 1

    @functools.cached_property
    def _packed(self) -> bytes:
        try:
            return pack(self.workload)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"{self.workload.name} cannot be sent to other processes ({error}), so it runs only with jobs=1"
            ) from None

    def _dispatch(self, pending: dict[int, Point], indices: list[int]) -> Iterator[tuple[int, PointResult]]:
        # No batches, which would hold finished points back where an interruption loses them.
        work = functools.partial(_in_worker, self._session, self._packed, self._note_files)
        with contextlib.closing(
            parallel_map(work, {index: pending[index] for index in indices}, self._jobs)
        ) as results:
            for index, result in results:
                del pending[index]
                yield index, result


def _evaluate(workload: Workload, point: Point, inputs: Inputs, note_files: bool) -> PointResult:
    with inputs.watching(note_files):
        result = evaluate(workload, point)
    result.files = dict(inputs.files) if note_files else None
    return result


# A worker keeps its workload between points, and with it the programs that its kernels have staged.
_unpacked: dict[bytes, tuple[Workload, Inputs]] = {}


def _in_worker(session: bytes, packed: bytes, note_files: bool, point: Point) -> PointResult:
    leave_ctrl_c_to_parent()  # a Dask worker has not done so
    if session not in _unpacked:
        while _unpacked:
            _, (_, earlier) = _unpacked.popitem()
            earlier.forget_imports()
        inputs = Inputs()
        with inputs.watching(note_files):
            workload, modules = pickle.loads(packed)
            sys.modules.update({name: module for name, module in modules.items() if name not in sys.modules})
        _unpacked[session] = workload, inputs
    workload, inputs = _unpacked[session]
    return _evaluate(workload, point, inputs, note_files)
