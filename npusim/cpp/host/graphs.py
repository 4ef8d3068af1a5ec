"""Graphs that a program captures from its streams: lists of calls, which are made each time that the graph runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from npusim.acl.codes import returns_code, returns_value_and_code
from npusim.acl.session import Handles, Session
from npusim.cpp.host.worker import Input
from npusim.errors import InputError

_STREAM_PLACES = {
    "Launch": 3, "aclrtMemcpyAsync": 5, "aclrtMemsetAsync": 4, "aclrtRecordEvent": 1, "aclrtResetEvent": 1,
    "aclrtStreamWaitEvent": 0, "aclrtSynchronizeStream": 0,
}  # fmt: skip


class _Graph(NamedTuple):
    stream: int  # on which its capture began
    calls: list[tuple[str, Sequence[Input]]]


class Graphs:
    def __init__(self, session: Session, perform: Callable[[str, Sequence[Input]], object]) -> None:
        self._session, self._perform = session, perform
        self._graphs = Handles[_Graph]("graph")
        self._capturing: dict[Input, _Graph] = {}  # by the handles of streams, and of the events recorded on them

    def captures(self, name: str, inputs: Sequence[Input]) -> bool:
        """Add a call to the graph that its stream is capturing, if there is one."""
        if name not in _STREAM_PLACES:
            return False
        stream = inputs[_STREAM_PLACES[name]]
        if name == "aclrtStreamWaitEvent" and inputs[1] in self._capturing:
            self._capturing[stream] = self._capturing[inputs[1]]
        if stream not in self._capturing:
            return False
        if name == "aclrtSynchronizeStream":
            raise InputError("the host cannot wait for a stream that is capturing a graph")
        if name == "aclrtRecordEvent":
            self._capturing[inputs[0]] = self._capturing[stream]
        self._capturing[stream].calls.append((name, inputs))
        return True

    @returns_code
    def begin_capture(self, stream: int) -> None:
        if stream not in self._session.streams or stream in self._capturing:
            raise InputError("it needs a stream from aclrtCreateStream that is not capturing yet")
        self._capturing[stream] = _Graph(stream, [])

    @returns_value_and_code
    def end_capture(self, stream: int) -> int:
        graph = self._capturing.get(stream)
        if graph is None or graph.stream != stream:
            raise InputError("no capture began on this stream")
        self._capturing = {handle: other for handle, other in self._capturing.items() if other is not graph}
        return self._session.add(self._graphs, graph)

    @returns_code
    def execute(self, handle: int, stream: int) -> None:
        """The calls go to the streams that captured them, between two waits that tie them to this one."""
        graph, device = self._graphs[handle], self._session.device
        given, own = device.streams.choose(stream), device.streams.choose(graph.stream)
        own.wait(given.record())
        with device.graph():
            for name, inputs in graph.calls:
                self._perform(name, inputs)
        given.wait(own.record())

    @returns_code
    def destroy(self, handle: int) -> None:
        self._graphs.destroy(handle)
