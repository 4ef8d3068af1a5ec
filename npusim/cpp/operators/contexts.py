"""Lays out the structures of npusim/operator/tensors.h and contexts.h, for the host code's memory."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.cpp.operators.definition import Attribute, AttributeValue
from npusim.errors import InputError
from npusim.runtime.arrays import HostArray

MAX_RANK = 25
MAX_TILING_BYTES = 2**16
MAX_CONTEXT_BYTES = 2**26

_TENSOR = struct.Struct(f"3i4x{2 * (1 + MAX_RANK)}q")
_RESULTS = struct.Struct("3Q4Q16Q")  # from a context's tiling_data_ to its end
_ELEMENTS = {"Bool": "?", "Int": "q", "Float": "f"}


class Tensor(NamedTuple):
    """As the host code knows it. Its types and formats are CANN's numbers."""

    type: int
    shape: tuple[int, ...]
    format: int
    origin_shape: tuple[int, ...]  # before it was put into a format such as FRACTAL_NZ
    origin_format: int
    array: HostArray | None = None


Tensors = Sequence[Sequence[Tensor]]  # of each port: none, one, or a list's


class Tiling(NamedTuple):
    """What a tiling function has decided."""

    key: int
    block_dim: int
    data: bytes
    workspace_bytes: int
    needs_clearing: bool  # of the outputs and the workspace, for atomic additions


class Context:
    """`image` belongs at the address `start`."""

    def __init__(
        self, start: int, name: str, inputs: Tensors, outputs: Tensors,
        attributes: Sequence[tuple[Attribute, AttributeValue]], compile_info: int,
    ) -> None:  # fmt: skip
        self.start, self.image = start, bytearray()
        self._outputs = outputs
        values = [self._attribute(attribute.kind, value) for attribute, value in attributes]
        node = [self._text(name), *self._tensors(inputs), *self._tensors(outputs), *self._vector("Q", values)]
        self._first_input, self._first_output = node[2], node[6]
        results = _RESULTS.pack(MAX_TILING_BYTES, 0, self.put(bytes(MAX_TILING_BYTES)), *[0] * 20)
        self.address = self.put(struct.pack(f"{len(node) + 1}Q", *node, compile_info) + results)
        self._results = len(self.image) - len(results)

    def put(self, raw: bytes) -> int:
        """Add some bytes to the image, and return their address."""
        self.image += bytes(-len(self.image) % 16) + raw
        if len(self.image) > MAX_CONTEXT_BYTES:
            raise InputError(f"the operator's host code is given more than {MAX_CONTEXT_BYTES // 2**20} MiB of values")
        return self.start + len(self.image) - len(raw)

    def input_at(self, address: int) -> int:
        """Return the place of a tensor among all the inputs that are present."""
        return (address - self._first_input) // _TENSOR.size

    def outputs_in(self, image: bytes) -> list[list[Tensor]]:
        """Read what inference has made of the outputs. It sets only their origin shapes."""
        found = _TENSOR.iter_unpack(image[self._first_output - self.start :][: _TENSOR.size * _count(self._outputs)])
        inferred = [(type_, tuple(sizes[: min(rank, MAX_RANK)])) for type_, _, _, rank, *sizes in found][::-1]
        return [[_with(tensor, *inferred.pop()) for tensor in own] for own in self._outputs]

    def tiling_in(self, image: bytes) -> Tiling:
        _, size, address, key, blocks, needs_clearing, count, *workspaces = _RESULTS.unpack_from(image, self._results)
        if size > MAX_TILING_BYTES:
            raise InputError(f"the tiling data has {size:,} bytes; the limit is {MAX_TILING_BYTES:,}")
        return Tiling(key, blocks, image[address - self.start :][:size], sum(workspaces[:count]), bool(needs_clearing))

    def _text(self, text: str) -> int:
        return self.put(text.encode() + b"\0")

    def _vector(self, letter: str, values: Sequence[object]) -> tuple[int, int]:
        return len(values), self.put(struct.pack(f"{len(values)}{letter}", *values))

    def _tensors(self, ports: Tensors) -> tuple[int, int, int, int]:
        counts = [len(own) for own in ports]
        anchors = np.column_stack([np.cumsum(counts) - counts, counts]).astype(np.uint64)
        packed = b"".join(_packed(tensor) for own in ports for tensor in own)
        return sum(counts), self.put(packed), len(ports), self.put(anchors.tobytes())

    def _attribute(self, kind: str, value: AttributeValue) -> int:
        if isinstance(value, str):
            return self._text(value)
        if not isinstance(value, list):
            return self.put(struct.pack(_ELEMENTS[kind], value))
        inner = kind.removeprefix("List")
        items = value if inner in _ELEMENTS else [self._attribute(inner, row) for row in value]
        return self.put(struct.pack("2Q", *self._vector(_ELEMENTS.get(inner, "Q"), items)))


def _count(ports: Tensors) -> int:
    return sum(map(len, ports))


def _with(tensor: Tensor, type_: int, shape: tuple[int, ...]) -> Tensor:
    return tensor._replace(type=type_, shape=shape, origin_shape=shape)


def _packed(tensor: Tensor) -> bytes:
    shapes = [(len(shape), *shape, *[0] * (MAX_RANK - len(shape))) for shape in (tensor.origin_shape, tensor.shape)]
    return _TENSOR.pack(tensor.type, tensor.origin_format, tensor.format, *shapes[0], *shapes[1])
