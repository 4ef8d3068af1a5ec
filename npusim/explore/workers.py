"""Evaluates points in this process, on all cores through joblib, or on a Dask cluster."""

import contextlib
import functools
import multiprocessing
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import TYPE_CHECKING, TypeAlias

from npusim.errors import InputError
from npusim.explore.sources import pack
from npusim.explore.trial import Point, PointResult, evaluate
from npusim.parallel import check_jobs, parallel_map, process_count
from npusim.workload.definition import Workload

if TYPE_CHECKING:
    import distributed

DaskCluster: TypeAlias = "distributed.Client | distributed.deploy.Cluster | str | None"

_START_UP_SECONDS = 0.8  # of worker processes; less work than twice this is done here
_CRASHED = PointResult("crashed", "its worker process died each time, perhaps for lack of memory")


class Workers:
    """`jobs` is the number of processes. `cluster` is a Dask client, a Dask cluster or a scheduler's address."""

    def __init__(self, workload: Workload, jobs: int | None = None, cluster: DaskCluster = None) -> None:
        check_jobs(jobs)
        self.workload, self._jobs, self._cluster = workload, jobs, cluster
        self._parallel = (jobs or 1) > 1
        self._seconds_here, self._points_here = 0.0, 0
        self._client: distributed.Client | None = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Workers":
        if self._cluster is not None:
            self._client = self._join_cluster()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _join_cluster(self) -> "distributed.Client":
        try:
            import distributed
        except ImportError:
            raise InputError("a cluster needs Dask: pip install 'npusim[cluster]'") from None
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

        work = functools.partial(_in_worker, self._packed)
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
            result = evaluate(self.workload, pending.pop(index))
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
        work = functools.partial(_in_worker, self._packed)
        with contextlib.closing(
            parallel_map(work, {index: pending[index] for index in indices}, self._jobs)
        ) as results:
            for index, result in results:
                del pending[index]
                yield index, result


@functools.lru_cache(maxsize=4)
def _unpack(packed: bytes) -> Workload:
    """Keep the workload between points, and with it the programs that its kernels have staged."""
    workload: Workload = pickle.loads(packed)
    return workload


def _in_worker(packed: bytes, point: Point) -> PointResult:
    if multiprocessing.parent_process() and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    return evaluate(_unpack(packed), point)
