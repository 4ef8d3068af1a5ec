"""The process in which host code runs. runtime.c is the other end.

The program sends a request and waits. Until it gets the call's value, it copies bytes between its own memory and a
shared window when told to, so a bad pointer crashes the program in the call that passed it.
"""

import codecs
import itertools
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npusim.errors import InputError

_WINDOW_BYTES = 2**22
_RETURN, _READ, _WRITE, _STACK = range(4)
_COMMAND, _HEADER, _OPERAND = struct.Struct("3Q"), struct.Struct("56sQ"), struct.Struct("iiQQ")

Input = int | float | str | bytes


class Operand(NamedTuple):
    """See npusim/host.h."""

    letter: str
    is_result: bool
    value: int
    size: int


class Request(NamedTuple):
    name: str
    thread: int
    operands: list[Operand]


class Exited(Exception):
    """`status` is the exit status, or the negated number of a signal."""

    def __init__(self, status: int) -> None:
        self.status = status


class Crashed(Exception):
    """The program waits in its signal handler, where it still obeys commands."""

    def __init__(self, request: Request) -> None:
        self.request = request


class Worker:
    """Leaving the `with` block ends the program, and all processes that it has started."""

    def __init__(self, executable: Path, argv: Sequence[str]) -> None:
        with ExitStack() as kept, ExitStack() as passed_on:
            self._channel, far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            kept.enter_context(self._channel)
            passed_on.enter_context(far_end)
            window_file = os.memfd_create("npusim")
            passed_on.callback(os.close, window_file)
            os.ftruncate(window_file, _WINDOW_BYTES)
            self._window = np.frombuffer(mmap.mmap(window_file, _WINDOW_BYTES), np.uint8)
            environment = os.environ | {"NPUSIM_WORKER": f"{far_end.fileno()} {window_file} {_WINDOW_BYTES}"}
            try:
                self._process = subprocess.Popen(
                    argv, executable=executable, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                    pass_fds=(far_end.fileno(), window_file), start_new_session=True,
                )  # fmt: skip
            except OSError as error:
                raise InputError(
                    f"cannot start the program from {executable.parent}: {error.strerror}; it needs glibc 2.31 or "
                    "later, and NPUSIM_CACHE must be a folder from which programs may run"
                ) from None
            kept.enter_context(self._process)
            kept.callback(self._kill)
            self._cleanup = kept.pop_all()
        assert self._process.stdout and self._process.stderr
        self._outputs = {self._process.stdout.fileno(): "stdout", self._process.stderr.fileno(): "stderr"}
        self._decoders = {file: codecs.getincrementaldecoder("utf-8")("replace") for file in self._outputs}
        self._poll = select.poll()
        for file in (*self._outputs, self._channel.fileno()):
            self._poll.register(file, select.POLLIN)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        del self._window  # which holds a file open

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def next_request(self) -> Request:
        """Pass on the program's output until it sends a request. Raises Exited or Crashed."""
        while self._channel.fileno() not in self._pass_on_output(None):
            pass
        self._pass_on_output(0)  # all that it printed before the request is in the pipes by now
        message = b""
        with suppress(ConnectionResetError):
            message = self._channel.recv(2**12)
        if not message:
            raise Exited(self._process.wait())
        name, thread = _HEADER.unpack_from(message)
        operands = [Operand(chr(letter), *rest) for letter, *rest in _OPERAND.iter_unpack(message[_HEADER.size :])]
        request = Request(name.rstrip(b"\0").decode(), thread, operands)
        if request.name == "Crashes":
            raise Crashed(request)
        return request

    def _pass_on_output(self, timeout: int | None) -> set[int]:
        """Return the files that were ready."""
        ready = {file for file, _ in self._poll.poll(timeout)}
        for file in filter(ready.__contains__, self._outputs):
            data = os.read(file, 2**20)  # more than a pipe holds
            if not data:
                self._poll.unregister(file)
            stream = getattr(sys, self._outputs[file])
            stream.write(self._decoders[file].decode(data, final=not data))
            stream.flush()
        return ready

    def inputs(self, request: Request) -> list[Input]:
        return [self._input(operand) for operand in request.operands if not operand.is_result]

    def _input(self, operand: Operand) -> Input:
        if operand.letter == "t":
            return self.read_bytes(operand.value, operand.size).decode(errors="replace")
        if operand.letter == "b":
            return self.read_bytes(operand.value, operand.size)
        return struct.unpack(operand.letter, struct.pack("Q", operand.value))[0]

    def reply(self, request: Request, results: Sequence[Input], value: int) -> None:
        """Store the results, if there are any, and let the call return."""
        for operand, result in zip([operand for operand in request.operands if operand.is_result], results):
            raw = struct.pack(f"{operand.size}s" if operand.letter == "s" else operand.letter, result)
            self.write(operand.value, np.frombuffer(raw, np.uint8))
        self._send(_RETURN, value % 2**64)

    def read_bytes(self, address: int, count: int) -> bytes:
        raw = np.empty(count, np.uint8)
        self.read(address, raw)
        return raw.tobytes()

    def read(self, address: int, into: np.ndarray) -> None:
        for start in range(0, into.size, _WINDOW_BYTES):
            part = into[start : start + _WINDOW_BYTES]
            self._command(_READ, address + start, part.size)
            part[...] = self._window[: part.size]

    def write(self, address: int, raw: np.ndarray) -> None:
        for start in range(0, raw.size, _WINDOW_BYTES):
            part = raw[start : start + _WINDOW_BYTES]
            self._window[: part.size] = part
            self._command(_WRITE, address + start, part.size)

    def stack(self) -> list[int]:
        """Return the return addresses of the thread that waits, from the innermost outwards."""
        self._command(_STACK)
        words = self._window.view(np.uint64)
        return list(itertools.takewhile(bool, map(int, words)))

    def _command(self, action: int, value: int = 0, size: int = 0) -> None:
        self._send(action, value, size)
        self.next_request()

    def _send(self, action: int, value: int, size: int = 0) -> None:
        with suppress(BrokenPipeError, ConnectionResetError):  # another thread has ended it, as next_request will find
            self._channel.send(_COMMAND.pack(action, value, size), socket.MSG_NOSIGNAL)
