"""Collectives on the streams of a group of cards."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from npusim.engine.pipes import Process
from npusim.errors import InputError
from npusim.runtime.arrays import Placeholder
from npusim.runtime.ordering import Clock, Use, merge
from npusim.runtime.streams import Stream
from npusim.system.collectives.plans import REDUCTIONS, Plan, known, make_plan, move
from npusim.system.collectives.timing import Timing

if TYPE_CHECKING:
    from npusim.system.cluster import Cluster

MAX_BYTES = 2**37

Streams = Stream | Sequence[Stream] | None


class Communicator:
    """Each call stands for that of all ranks, and takes a list with an array, and one with a stream, for each.

    For like cards, one array and one stream do. The default is each device's innermost open stream. Calls return
    each rank's result; all_reduce and broadcast work in place.
    """

    def __init__(self, cluster: "Cluster", cards: list[int]) -> None:
        if not cards or len(set(cards)) < len(cards) or not set(cards) <= set(range(cluster.system.cards)):
            raise InputError(f"a communicator takes distinct cards from 0 to {cluster.system.cards - 1}, not {cards}")
        self.cluster, self.cards, self.size = cluster, cards, len(cards)
        self.devices = cluster.devices if cluster.like_cards else [cluster.devices[card] for card in cards]
        self.prepare = functools.lru_cache(maxsize=16)(self._prepare)

    def all_reduce(self, arrays: Any, streams: Streams = None, *, op: str = "sum", algorithm: str | None = None) -> Any:
        return self.call("all_reduce", arrays, streams, algorithm, op)

    def all_gather(self, arrays: Any, streams: Streams = None, *, algorithm: str | None = None) -> Any:
        """Join the arrays along their first axis."""
        return self.call("all_gather", arrays, streams, algorithm)

    def reduce_scatter(
        self, arrays: Any, streams: Streams = None, *, op: str = "sum", algorithm: str | None = None
    ) -> Any:
        """Rank r gets part r, along the first axis, of the reduction."""
        return self.call("reduce_scatter", arrays, streams, algorithm, op)

    def broadcast(self, arrays: Any, streams: Streams = None, *, root: int = 0, algorithm: str | None = None) -> Any:
        return self.call("broadcast", arrays, streams, algorithm, root=self.rank(root))

    def all_to_all(self, arrays: Any, streams: Streams = None, *, algorithm: str | None = None) -> Any:
        """Part d of rank r's array, along the first axis, becomes part r of rank d's result."""
        return self.call("all_to_all", arrays, streams, algorithm)

    def send(self, array: Any, src: int, dst: int, streams: Streams = None) -> Any:
        """A send and its receive, on the streams of those two ranks. Return the array that `dst` receives."""
        if self.rank(src) == self.rank(dst):
            raise InputError(f"rank {src} cannot send to itself")
        devices = self.devices if self.cluster.like_cards else [self.devices[src], self.devices[dst]]
        (array,) = self._arrays("send", [array], 1)
        received = devices[-1].zeros(array.shape, array.dtype)
        uses = [[Use.of("array", array, False)], [Use.of("result", received, True)]]
        _, timing = self.prepare("send", array.nbytes, None, devices[0].scheduler.in_graph, src, dst)
        self._submit("send", timing, self._streams(devices, streams), uses, array.nbytes)
        if not devices[0].timing_only:
            received[...] = array
        return received

    def _prepare(
        self, collective: str, size_bytes: int, algorithm: str | None, graph: bool, root: int, peer: int
    ) -> tuple[Plan, Timing]:
        if size_bytes > MAX_BYTES:
            raise InputError(f"{collective} of {size_bytes:,} bytes is past the limit of {MAX_BYTES // 2**30} GiB")
        plan = make_plan(self.cluster.system, self.cards, collective, size_bytes, algorithm, graph, root, peer)
        return plan, Timing(self.cluster, self.cards, plan, size_bytes)

    def call(
        self, collective: str, given: Any, streams: Streams, algorithm: str | None, op: str = "sum", root: int = 0
    ) -> Any:
        single = not isinstance(given, list | tuple)
        arrays = self._arrays(collective, [given] if single else given, len(self.devices))
        op, queues = known("reduction", op, list(REDUCTIONS)), self._streams(self.devices, streams)
        shape = result_shape(collective, arrays[0].shape, self.size)
        size_bytes = arrays[0].nbytes * (self.size if collective == "all_gather" else 1)
        plan, timing = self.prepare(collective, size_bytes, algorithm, self.devices[0].scheduler.in_graph, root, 0)
        in_place = collective in ("all_reduce", "broadcast")
        results = arrays if in_place else [device.zeros(shape, arrays[0].dtype) for device in self.devices]
        uses = [[Use.of("array", a, False), Use.of("result", r, True)] for a, r in zip(arrays, results)]
        self._submit(collective, timing, queues, uses, size_bytes)
        if not self.devices[0].timing_only:
            for result, values in zip(results, exchange(plan, arrays, op)):
                result[...] = values.reshape(shape)
        return results[0] if single else list(results)

    def _submit(self, name: str, timing: Timing, streams: list[Stream], uses: list[list[Use]], size_bytes: int) -> None:
        env, ordering, waiting = self.cluster.env, self.cluster.ordering, len(streams)
        ended = env.event()

        def take_part() -> Process:
            nonlocal waiting
            waiting -= 1
            if waiting:
                yield ended
            else:
                yield from timing.run()
                ended.succeed()

        # A race must be found before any rank is queued, or that rank would wait for ever.
        for stream, used in zip(streams, uses):
            ordering.check(stream, name, used)
        joined: Clock = {}
        for stream in streams:
            stream.submit("collective", name, take_part, size_bytes=size_bytes, wait=False)
            merge(joined, stream.clock)
        for stream, used in zip(streams, uses):
            ordering.note(stream, name, used)
            stream.clock = dict(joined)
        self.cluster.wait([stream for stream in streams if stream.synchronous])

    def rank(self, rank: int) -> int:
        if rank not in range(self.size):
            raise InputError(f"there is no rank {rank!r}: this communicator has ranks 0 to {self.size - 1}")
        return int(rank)

    def _arrays(self, collective: str, arrays: Sequence[Any], count: int) -> Sequence[Any]:
        if len(arrays) != count:
            raise InputError(f"{collective} takes a list of {count} arrays, one for each rank, but got {len(arrays)}")
        for rank, array in enumerate(arrays):
            if not isinstance(array, np.ndarray | Placeholder):
                raise InputError(f"{collective} takes NumPy arrays, but rank {rank} has a {type(array).__name__}")
            if isinstance(array, Placeholder) and not self.devices[0].timing_only:
                raise InputError(f"{collective}: a placeholder has no values; use timing_only=True, or pass arrays")
            if (array.shape, array.dtype) != (arrays[0].shape, arrays[0].dtype):
                raise InputError(
                    f"{collective}: rank {rank} has {array.dtype}{list(array.shape)}, "
                    f"but rank 0 has {arrays[0].dtype}{list(arrays[0].shape)}"
                )
        return arrays

    def _streams(self, devices: Sequence[Any], streams: Streams) -> list[Stream]:
        given = [None] * len(devices) if streams is None else streams if isinstance(streams, Sequence) else [streams]
        if len(given) != len(devices):
            raise InputError(f"expected {len(devices)} streams, one for each rank that takes part, not {len(given)}")
        return [device.scheduler.choose(stream) for device, stream in zip(devices, given)]


def result_shape(collective: str, shape: tuple[int, ...], ranks: int) -> tuple[int, ...]:
    first, *rest = shape or (1,)
    if collective in ("reduce_scatter", "all_to_all") and first % ranks:
        raise InputError(f"{collective} cuts the first axis into {ranks} equal parts, but its length is {first}")
    return {"all_gather": (first * ranks, *rest), "reduce_scatter": (first // ranks, *rest)}.get(collective, shape)


def exchange(plan: Plan, arrays: Sequence[np.ndarray], op: str) -> np.ndarray:
    """Return [rank, element]: what the plan's transfers leave of each rank's array."""
    n, size, gathers = len(arrays), arrays[0].size, plan.collective == "all_gather"
    buffers = np.zeros((n, plan.slices, size if gathers else -(-size // plan.slices)), arrays[0].dtype)
    for rank, array in enumerate(arrays):
        (buffers[rank, rank] if gathers else buffers[rank].reshape(-1))[:size] = array.reshape(-1)
    buffers = move(plan, buffers, op)
    if plan.collective == "reduce_scatter":
        return buffers[range(n), range(n)]
    return buffers.reshape(n, -1)[:, : size * n if gathers else size]
