"""A roofline estimate for a row that cannot be simulated."""

import math
import re
from collections.abc import Iterable

from npusim.hardware import Chip
from npusim.replay.row import Row, TensorSpec
from npusim.replay.sparse import busy_experts, paged_cache

_VECTOR_LANES = 64  # float32 results per core and cycle
# Operators that touch only a part of their largest tensors, by their names.
_UPDATES_IN_PLACE = re.compile("scatter|cache|viewcopy|index_?(put|add|copy|fill)|inplaceupdate|mla_?pr")
_ATTENDS = re.compile("attention|attn|mla|indexer")
_LOOKS_UP = re.compile("gather|index|embedding|slice|strided")


def size_bytes(tensors: Iterable[TensorSpec | None]) -> float:
    """A type's name gives its bits. An axis of unknown length counts as one."""
    return sum(_elements(t) * int((re.findall(r"\d{1,3}", t.dtype) or [8])[0]) / 8 for t in tensors if t)


def roofline_us(row: Row, chip: Chip) -> float:
    """Return the launch, plus the longest of: the bytes in use through DRAM, the cube's work, and one vector pass."""
    tensors = _parts_in_use(row)
    return chip.launch.task_us + max(
        size_bytes(tensors) / chip.dram.bandwidth_gb_s / 1e3,
        _cube_flops(row) / chip.cube_tflops() / 1e6,
        max(map(_elements, tensors), default=0) / (_VECTOR_LANES * chip.vector_cores * chip.clock_mhz),
    )


def touched_elements(row: Row) -> int:
    return int(max(map(_elements, _parts_in_use(row)), default=0))


def _elements(tensor: TensorSpec) -> float:
    return min(math.prod(float(size if size >= 0 else 1) for size in tensor.shape), 1e30)


def _at_most(tensor: TensorSpec, elements: float) -> TensorSpec:
    return tensor._replace(shape=(math.ceil(min(_elements(tensor), elements)),))


def _parts_in_use(row: Row) -> list[TensorSpec]:
    """Return the row's tensors, with a table, a cache or the experts' weights cut down to the part that it touches."""
    name, inputs, outputs = row.op_type.lower(), [*filter(None, row.input_tensors)], [*filter(None, row.output_tensors)]
    if _is_grouped(name, inputs):
        x, weights = inputs[:2]
        share = busy_experts(x.shape[0], weights.shape[0]) / weights.shape[0]
        inputs[1] = _at_most(weights, share * _elements(weights))
    elif "matmul" in name:  # also one that is fused with an all-gather or a reduce-scatter
        pass
    elif _UPDATES_IN_PLACE.search(name):
        return _updated_parts(inputs, outputs)
    elif _ATTENDS.search(name) and (cache := paged_cache(row)):
        share = cache.sequences * cache.keys([]) / (cache.pages * cache.page_tokens)
        inputs[1:] = [_at_most(x, share * _elements(x)) if x.shape[:1] == (cache.pages,) else x for x in inputs[1:]]
    elif _LOOKS_UP.search(name) and outputs:
        inputs = [_at_most(x, sum(map(_elements, outputs))) for x in inputs]
    return inputs + outputs


def _updated_parts(inputs: list[TensorSpec], outputs: list[TensorSpec]) -> list[TensorSpec]:
    """An output that is also an input is not read, and gets no more than the largest other input holds."""
    read, updated, written = list(inputs), [], []
    largest = max(map(_elements, inputs), default=0)
    # Some kernels do not list what they update among their outputs.
    for output in outputs or [x for x in inputs if _elements(x) == largest]:
        same = next((x for x in read if x[:2] == output[:2]), None)
        if same:
            read.remove(same)
            updated.append(output)
        else:
            written.append(output)
    return read + written + [_at_most(x, max(map(_elements, read), default=largest)) for x in updated]


def _is_grouped(name: str, inputs: list[TensorSpec]) -> bool:
    shapes = [x.shape for x in inputs[:2]]
    return "groupedmatmul" in name and len(shapes) == 2 and len(shapes[0]) == 2 < len(shapes[1]) and shapes[1][0] > 0


def _cube_flops(row: Row) -> float:
    """The three matrices of a product have m k, k n and m n elements, so their product is (m n k) squared."""
    name, tensors = row.op_type.lower(), [t for t in (*row.input_tensors[:2], *row.output_tensors[:1]) if t]
    if len(tensors) < 3 or not re.search("matmul|gemm", name):
        return 0
    if _is_grouped(name, tensors):  # each row meets the weights of one group
        return 2 * tensors[0].shape[0] * _elements(tensors[1]) / tensors[1].shape[0]
    batch = _elements(tensors[2]._replace(shape=tensors[2].shape[:-2])) if len(tensors[1].shape) > 2 else 1
    return 2 * math.sqrt(math.prod(map(_elements, tensors)) / max(batch, 1))
