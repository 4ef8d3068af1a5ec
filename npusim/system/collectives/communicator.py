"""Collectives on the streams of a group of cards."""

import functools
from collections.abc import Sequence

import numpy as np

from npusim.engine.pipes import Process
from npusim.errors import InputError
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device
from npusim.runtime.ordering import ArrayUse, VectorClock, merge
from npusim.runtime.streams import Stream
from npusim.system.collectives.plans import CollectivePlan, canonical_name, make_plan
from npusim.system.collectives.timing import CollectiveTiming
from npusim.system.collectives.values import REDUCTIONS, exchange, result_shape

MAX_BYTES = 2**37

Arrays = HostArray | Sequence[HostArray]
Streams = Stream | Sequence[Stream] | None


class Communicator:
    """Each call stands for that of all ranks, and takes a list with an array, and one with a stream, for each.

    With `like_cards`, one array and one stream do. The default is each device's innermost open stream. Calls return
    each rank's result; all_reduce and broadcast work in place.
    """

    def __init__(self, devices: list[Device], cards: list[int]) -> None:
        """`devices` are all those of a cluster, and `cards` those that take part, in the order of their ranks."""
        cluster = devices[0].cluster
        if not cards or len(set(cards)) < len(cards) or not set(cards) <= set(range(cluster.system.cards)):
            raise InputError(f"a communicator takes distinct cards from 0 to {cluster.system.cards - 1}, not {cards}")
        self.cluster, self.cards, self.size = cluster, cards, len(cards)
        self.devices = devices if cluster.like_cards else [devices[card] for card in cards]
        self.prepare = functools.lru_cache(maxsize=16)(self._prepare)

    def all_reduce(
        self, arrays: Arrays, streams: Streams = None, *, op: str = "sum", algorithm: str | None = None
    ) -> Arrays:
        return self.call("all_reduce", arrays, streams, algorithm, op)

    def all_gather(self, arrays: Arrays, streams: Streams = None, *, algorithm: str | None = None) -> Arrays:
        """Join the arrays along their first axis."""
        return self.call("all_gather", arrays, streams, algorithm)

    def reduce_scatter(
        self, arrays: Arrays, streams: Streams = None, *, op: str = "sum", algorithm: str | None = None
    ) -> Arrays:
        """Rank r gets part r, along the first axis, of the reduction."""
        return self.call("reduce_scatter", arrays, streams, algorithm, op)

    def broadcast(
        self, arrays: Arrays, streams: Streams = None, *, root: int = 0, algorithm: str | None = None
    ) -> Arrays:
        return self.call("broadcast", arrays, streams, algorithm, root=self.rank(root))

    def all_to_all(self, arrays: Arrays, streams: Streams = None, *, algorithm: str | None = None) -> Arrays:
        """Part d of rank r's array, along the first axis, becomes part r of rank d's result."""
        return self.call("all_to_all", arrays, streams, algorithm)

    def send(self, array: HostArray, src: int, dst: int, streams: Streams = None) -> HostArray:
        """A send and its receive, on the streams of those two ranks. Return the array that `dst` receives."""
        if self.rank(src) == self.rank(dst):
            raise InputError(f"rank {src} cannot send to itself")
        devices = self.devices if self.cluster.like_cards else [self.devices[src], self.devices[dst]]
        (array,) = self._arrays("send", [array], 1)
        received = devices[-1].zeros(array.shape, array.dtype)
        uses = [[ArrayUse.whole("array", array, False)], [ArrayUse.whole("result", received, True)]]
        _, timing = self.prepare("send", array.nbytes, None, devices[0].streams.card.host.in_graph, src, dst)
        self._submit("send", timing, self._streams(devices, streams), uses, array.nbytes)
        received[...] = array
        return received

    def _prepare(
        self, collective: str, size_bytes: int, algorithm: str | None, graph: bool, root: int, peer: int
    ) -> tuple[CollectivePlan, CollectiveTiming]:
        if size_bytes > MAX_BYTES:
            raise InputError(f"{collective} of {size_bytes:,} bytes is past the limit of {MAX_BYTES // 2**30} GiB")
        plan = make_plan(self.cluster.system, self.cards, collective, size_bytes, algorithm, graph, root, peer)
        return plan, CollectiveTiming(self.cluster, self.cards, plan, size_bytes)

    def call(
        self, collective: str, given: Arrays, streams: Streams, algorithm: str | None, op: str = "sum", root: int = 0
    ) -> Arrays:
        """Run any collective but a send, by its name."""
        arrays = self._arrays(collective, given if isinstance(given, list | tuple) else [given], len(self.devices))
        op, chosen = canonical_name("reduction", op, list(REDUCTIONS)), self._streams(self.devices, streams)
        shape = result_shape(collective, arrays[0].shape, self.size)
        size_bytes = arrays[0].nbytes * (self.size if collective == "all_gather" else 1)
        graph = self.devices[0].streams.card.host.in_graph
        plan, timing = self.prepare(collective, size_bytes, algorithm, graph, root, 0)
        in_place = collective in ("all_reduce", "broadcast")
        results = arrays if in_place else [device.zeros(shape, arrays[0].dtype) for device in self.devices]
        uses = [[ArrayUse.whole("array", a, False), ArrayUse.whole("result", r, True)] for a, r in zip(arrays, results)]
        self._submit(collective, timing, chosen, uses, size_bytes)
        if not self.devices[0].timing_only:
            for result, values in zip(results, exchange(plan, list(map(np.asarray, arrays)), op)):
                result[...] = values.reshape(shape)
        else:
            for result in results:
                self.devices[0].values.note_unknown(result, f"the result of {collective}, which was only timed")
        return results if isinstance(given, list | tuple) else results[0]

    def _submit(
        self, name: str, timing: CollectiveTiming, streams: list[Stream], uses: list[list[ArrayUse]], size_bytes: int
    ) -> None:
        races, ended, waiting = self.cluster.races, self.cluster.env.event(), len(streams)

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
            stream.check_races(name, stream.queue.after, used)
        joined: VectorClock = {}
        for stream in streams:
            stream.submit("collective", name, take_part(), size_bytes=size_bytes, wait=False)
            merge(joined, stream.queue.after)
        for stream, used in zip(streams, uses):
            races.note(repr(stream), joined[repr(stream)], name, used)
            stream.queue.after = dict(joined)
        self.cluster.drain(stream.queue for stream in streams if stream.synchronous)

    def rank(self, rank: int) -> int:
        if rank not in range(self.size):
            raise InputError(f"there is no rank {rank!r}: this communicator has ranks 0 to {self.size - 1}")
        return int(rank)

    def _arrays(self, collective: str, given: Sequence[object], count: int) -> list[HostArray]:
        if len(given) != count:
            raise InputError(f"{collective} takes a list of {count} arrays, one for each rank, but got {len(given)}")
        arrays: list[HostArray] = []
        for rank, array in enumerate(given):
            if not isinstance(array, np.ndarray | Placeholder):
                raise InputError(f"{collective} takes NumPy arrays, but rank {rank} has a {type(array).__name__}")
            if isinstance(array, Placeholder) and not self.devices[0].timing_only:
                raise InputError(f"{collective}: a placeholder has no values; use timing_only=True, or pass arrays")
            arrays.append(array)
            if (array.shape, array.dtype) != (arrays[0].shape, arrays[0].dtype):
                raise InputError(
                    f"{collective}: rank {rank} has {array.dtype}{list(array.shape)}, "
                    f"but rank 0 has {arrays[0].dtype}{list(arrays[0].shape)}"
                )
        return arrays

    def _streams(self, devices: Sequence[Device], streams: Streams) -> list[Stream]:
        given = [None] * len(devices) if streams is None else streams if isinstance(streams, Sequence) else [streams]
        if len(given) != len(devices):
            raise InputError(f"expected {len(devices)} streams, one for each rank that takes part, not {len(given)}")
        return [device.streams.choose(stream) for device, stream in zip(devices, given)]
