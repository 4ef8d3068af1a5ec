"""Matrix products. The profiler records no transposes, so they are worked out from the shapes."""

import dataclasses
import itertools
import math
from typing import TypedDict

from npusim import asc
from npusim.errors import InputError
from npusim.hardware.vendor import load_vendor_kernels
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul.operands import Nz
from npusim.ops.registry import Operator
from npusim.ops.timing import Sample
from npusim.ops.vector import evaluate, expr
from npusim.replay.row import Row, TensorSpec
from npusim.replay.sparse import busy_experts
from npusim.runtime.arrays import Placeholder
from npusim.runtime.device import Device

TRANSPOSE_NAMES = (("transpose_a", "transpose_x1", "adj_x1"), ("transpose_b", "transpose_x2", "adj_x2"))


class _Keywords(TypedDict):
    """What every product is launched with."""

    transpose_a: bool
    transpose_b: bool
    out_nz: bool
    out_dtype: str
    cores: int | None


def _plain_shape(shape: tuple[int, ...], nz: bool) -> tuple[int, ...]:
    """An NZ array shows only its padded sizes."""
    if len(shape) < (4 if nz else 2):
        raise InputError(f"a matrix cannot have the shape {shape}")
    return (*shape[:-4], shape[-3] * shape[-2], shape[-4] * shape[-1]) if nz else shape


def _operands(row: Row) -> tuple[Placeholder | Nz, Placeholder | Nz, _Keywords]:
    """Return A, B, and the keywords that say how they and the result are stored."""
    arrays, out = (row.input(0), row.input(1)), row.output
    nz = ["NZ" in name for name in row.input_formats[:2]]
    shapes = [_plain_shape(array.shape, is_nz) for array, is_nz in zip(arrays, nz)]
    out_nz = "NZ" in row.output_formats[0] or (out.shape[-2:] == (16, 16) and out.ndim == max(map(len, shapes)) + 2)
    m, n = _plain_shape(out.shape, out_nz)[-2:]
    padding = asc.DataType(arrays[1].dtype).per_block if any(nz) or out_nz else 1

    def agree(*sizes: int) -> bool:
        return len({round_up(size, max(16, padding) if padding > 1 else 1) for size in sizes}) == 1

    stated = [[bool(row.attributes[name]) for name in names if name in row.attributes] for names in TRANSPOSE_NAMES]
    # Where a square leaves it open, take the layout of a linear layer. Its quantised weights are stored as k x n.
    usual = arrays[1].dtype != "int8" or nz[0]
    for flips in itertools.product(stated[0] or (False, True), stated[1] or (usual, not usual)):
        (rows, a_depth), (b_depth, columns) = (s[-2:][:: -1 if flip else 1] for s, flip in zip(shapes, flips))
        if agree(rows, m) and agree(columns, n) and agree(a_depth, b_depth):
            k = min(a_depth, b_depth)
            sizes = (min(rows, m), k), (k, min(columns, n))
            a, b = (
                Nz(array, (*shape[:-2], *size[:: -1 if flip else 1])) if is_nz else array
                for array, shape, size, flip, is_nz in zip(arrays, shapes, sizes, flips, nz)
            )
            keywords = _Keywords(
                transpose_a=flips[0], transpose_b=flips[1], out_nz=out_nz, out_dtype=out.dtype.name, cores=row.blocks
            )
            return a, b, keywords
    raise InputError(f"no transposes make {shapes[0]} times {shapes[1]} give {out.shape}")


def shapes_agree(row: Row) -> bool:
    """Whether the output is the product of the inputs, with the transposes that the attributes allow."""
    try:
        _operands(row)
    except InputError:
        return False
    return True


def _per_channel(vector: Placeholder | None, row: Row) -> Placeholder | None:
    """One value for the whole tensor is timed as one for each channel."""
    if vector is None or vector.size > 1:
        return vector
    return Placeholder(row.output.shape[-1], vector.dtype)


def plain(row: Row, operator: Operator) -> Sample:
    a, b, keywords = _operands(row)
    bias = _per_channel(row.optional_input(2), row)
    operator.launch(a, b, bias, hf32=bool(row.attributes.get("enable_hf32")), **keywords)
    return Sample(host_us=load_vendor_kernels().matmul.host_us)


def quantised(row: Row, operator: Operator) -> None:
    """The inputs are x1, x2, scale, offset, bias and pertoken_scale. Profiles may leave out the absent ones."""
    a, b, keywords = _operands(row)
    out = row.output
    scale, bias, tokens = _per_channel(row.optional_input(2), row), None, None
    for vector in filter(None, map(row.optional_input, range(3, len(row.inputs)))):
        if vector.dtype == "float32" and vector.size in (math.prod(out.shape[:-1]), out.shape[-2]):
            tokens = Placeholder(math.prod(out.shape[:-1]), "float32")
        else:
            bias = _per_channel(vector, row)
    if out.dtype == "int32":
        scale = None
    elif scale is not None:
        # The library packs the scales for Fixpipe wherever that can finish the job.
        enough = tokens is None and out.dtype in ("float16", "int8") and (bias is None or bias.dtype == "int32")
        if enough and "fixpipe" in Device.current().chip.features:
            scale = Placeholder(scale.shape, "uint64")
        elif not asc.DataType(scale.dtype).is_float():
            scale = Placeholder(scale.shape, "float32")
    operator.launch(a, b, bias, scale=scale, token_scale=tokens, **keywords)


def int8_weights(row: Row, operator: Operator) -> None:
    """The inputs are x, weight, antiquant_scale, antiquant_offset, quant_scale, quant_offset and bias."""
    a, b, keywords = _operands(row)
    scale, offset, bias = (_per_channel(row.optional_input(index), row) for index in (2, 3, 6))
    operator.launch(a, b, bias, weight_scale=scale, weight_offset=offset, **keywords)


def grouped(row: Row, operator: Operator) -> None:
    """A profile does not hold the sizes of the groups. Unless an attribute gives them, rows go to experts at random."""
    a, b, keywords = _operands(row)
    if len(a.shape) != 2 or len(b.shape) != 3:
        raise InputError("only groups that share out the rows of one input are simulated")
    (m, k), groups, n = a.shape, b.shape[0], row.output.shape[-1]
    if 0 < row.used_rows < m and not row.integers("group_sizes") and isinstance(a, Placeholder):
        m, a = row.used_rows, Placeholder((row.used_rows, k), a.dtype, a.owner)
    busy = busy_experts(m, groups)  # the others' weights are not read
    sizes = row.integers("group_sizes") or [ceil_div(m - group, busy) for group in range(busy)] + [0] * (groups - busy)
    scale = Placeholder((groups, n), "float32") if b.dtype == "int8" and row.output.dtype != "int32" else None
    scales = {"scale" if a.dtype == b.dtype else "weight_scale": scale}
    operator.launch(a, b, group_sizes=sizes, **scales, **keywords)


def grouped_with_swiglu(row: Row, operator: Operator) -> None:
    """The product has twice the columns of the int8 result."""
    if row.output.ndim != 2:
        raise InputError(f"its result must be a matrix, not {row.output.shape}")
    rows, columns = row.output.shape
    product = dataclasses.replace(row, output_tensors=(TensorSpec((rows, 2 * columns), "float16"),))
    vars(product)["inputs"] = row.inputs  # which L2 knows
    grouped(product, operator)
    gated = expr.swiglu(Placeholder((min(row.used_rows or rows, rows), 2 * columns)))
    evaluate(*expr.dynamic_quant(gated))


def transposed_batch(row: Row, operator: Operator) -> None:
    """The batch axis of x and of the result may come second, which changes only the pitch of their rows."""
    x, w, y = row.input(0), row.input(1), row.output
    if (x.ndim, w.ndim, y.ndim) != (3, 3, 3) or not w.size or sorted(x.shape[:2]) != sorted(y.shape[:2]):
        raise InputError(f"no transposes make {x.shape} times {w.shape} give {y.shape}")
    a = Placeholder((w.shape[0], math.prod(x.shape[:2]) // w.shape[0], x.shape[2]), x.dtype, x.owner)
    operator.launch(a, w, transpose_b=w.shape[1] != x.shape[2], cores=row.blocks)
