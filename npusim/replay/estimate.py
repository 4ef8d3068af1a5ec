"""A roofline estimate for a row that cannot be simulated."""

import math
import re

from npusim.hardware import Chip
from npusim.replay.row import Row, TensorSpec

_VECTOR_LANES = 64  # float32 results per core and cycle


def size_bytes(tensors: tuple[TensorSpec | None, ...]) -> float:
    """A type's name gives its bits. An axis of unknown length counts as one."""
    return sum(_elements(t) * int((re.findall(r"\d{1,3}", t.dtype) or [8])[0]) / 8 for t in tensors if t)


def _elements(tensor: TensorSpec) -> float:
    return min(math.prod(float(size if size >= 0 else 1) for size in tensor.shape), 1e30)


def _cube_flops(row: Row) -> float:
    """The three matrices of a product have m k, k n and m n elements, so their product is (m n k) squared."""
    name, tensors = row.op_type.lower(), [t for t in (*row.input_tensors[:2], *row.output_tensors[:1]) if t]
    if len(tensors) < 3 or not re.search("matmul|gemm", name):
        return 0
    batch = _elements(tensors[2]._replace(shape=tensors[2].shape[:-2])) if len(tensors[1].shape) > 2 else 1
    return 2 * math.sqrt(math.prod(map(_elements, tensors)) / max(batch, 1))


def roofline_us(row: Row, chip: Chip) -> float:
    """Return the launch, plus the longest of: every byte once through DRAM, the cube's work, and one vector pass."""
    tensors = row.input_tensors + row.output_tensors
    largest = max((_elements(tensor) for tensor in tensors if tensor), default=0)
    return chip.launch.task_us + max(
        size_bytes(tensors) / chip.dram.bandwidth_gb_s / 1e3,
        _cube_flops(row) / chip.cube_tflops() / 1e6,
        largest / (_VECTOR_LANES * chip.vector_cores * chip.clock_mhz),
    )
