"""Evaluates points in this process, on all cores through joblib, or on a Dask cluster."""

import contextlib
import functools
import multiprocessing
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

from npusim.errors import InputError
from npusim.explore.sources import pack
from npusim.explore.trial import Outcome, Point, evaluate
from npusim.parallel import check_jobs, parallel_map, process_count
from npusim.workload.definition import Workload

_START_UP_SECONDS = 0.8  # of worker processes; less work than twice this is done here
_CRASHED = Outcome("crashed", "its worker process died each time, perhaps for lack of memory")


class Workers:
    """`jobs` is the number of processes. `cluster` is a Dask client, a Dask cluster or a scheduler's address."""

    def __init__(self, workload: Workload, jobs: int | None = None, cluster: Any = None) -> None:
        check_jobs(jobs)
        self.workload, self._jobs, self._cluster = workload, jobs, cluster
        self._parallel = (jobs or 1) > 1
        self._seconds_here, self._points_here = 0.0, 0
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Workers":
        if self._cluster is not None:
            self._join_cluster()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _join_cluster(self) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("a cluster needs Dask: pip install 'npusim[cluster]'") from None
        if not isinstance(self._cluster, distributed.Client):
            try:
                client = distributed.Client(self._cluster, timeout=10, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"cannot join the Dask cluster {self._cluster}: {error}") from None
            self._cluster = self._stack.enter_context(client)

    def _on_cluster(self, points: Sequence[Point]) -> Iterator[tuple[int, Outcome]]:
        """Not through joblib, which would run the work in this process if the cluster has only one thread."""
        import distributed

        client, work = self._cluster, functools.partial(_in_worker, self._packed)
        places = {client.submit(work, point, pure=False): place for place, point in enumerate(points)}
        try:
            for future in distributed.as_completed(list(places), loop=client.loop):
                try:
                    yield places[future], future.result()
                except distributed.KilledWorker:
                    yield places[future], _CRASHED
        finally:
            client.cancel(list(places))

    def outcomes(self, points: Sequence[Point], to_follow: int = 0) -> Iterator[tuple[int, Outcome]]:
        """Yield each point's place and outcome as it ends. `to_follow` says how many later calls will bring."""
        if self._cluster is not None:
            yield from self._on_cluster(points)
            return
        pending = dict(enumerate(points))
        while pending and not self._parallel:
            place, began = len(points) - len(pending), time.perf_counter()
            outcome = evaluate(self.workload, pending.pop(place))
            self._count(time.perf_counter() - began, len(pending) + to_follow)
            yield place, outcome
        while pending:
            try:
                yield from self._dispatch(pending, list(pending))
            except BrokenExecutor:
                # The earliest unfinished points were running. Alone, each shows whether it was the cause.
                for place in list(pending)[: process_count(self._jobs)]:
                    try:
                        yield from self._dispatch(pending, [place])
                    except BrokenExecutor:
                        del pending[place]
                        yield place, _CRASHED

    def _count(self, seconds: float, left: int) -> None:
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

    def _dispatch(self, pending: dict[int, Point], places: list[int]) -> Iterator[tuple[int, Outcome]]:
        # No batches, which would hold finished points back where an interruption loses them.
        work = functools.partial(_in_worker, self._packed)
        with contextlib.closing(parallel_map(work, {place: pending[place] for place in places}, self._jobs)) as results:
            for place, outcome in results:
                del pending[place]
                yield place, outcome


@functools.lru_cache(maxsize=4)
def _unpack(packed: bytes) -> Workload:
    """Keep the workload between points, and with it the programs that its kernels have staged."""
    workload: Workload = pickle.loads(packed)
    return workload


def _in_worker(packed: bytes, point: Point) -> Outcome:
    if multiprocessing.parent_process() and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    return evaluate(_unpack(packed), point)
