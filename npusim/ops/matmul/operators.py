"""The host function: it checks the operands, chooses a plan and launches the kernel."""

import math
from collections.abc import Sequence

import numpy as np

from npusim import asc
from npusim.errors import InputError, unknown_name
from npusim.hardware import Chip
from npusim.isa.dtypes import DataTypeLike
from npusim.isa.op import ceil_div, round_up
from npusim.ops import layout
from npusim.ops.matmul.epilogue import ACTIVATIONS
from npusim.ops.matmul.kernel import MatmulPlan, MatmulSizes, matmul_kernel
from npusim.ops.matmul.operands import MatmulOperand, Nz, read_groups
from npusim.ops.matmul.problem import MatmulProblem
from npusim.ops.matmul.shapes import ScalarWork, TileShape, need_whole
from npusim.ops.matmul.tiles import MAX_PITCH, accumulator_of
from npusim.ops.matmul.tiling import choose_tiling, split_depth
from npusim.ops.matmul.weights import slab_shape
from npusim.ops.vector.transfers import with_slack
from npusim.ops.vendor import imitates_vendor
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device
from npusim.runtime.launch import MAX_BLOCKS

_FLOATS = ("float16", "bfloat16", "float32")
_CONVERTED_FROM_BYTES = 2**23  # that the tiles read of an operand


def matmul(
    a: HostArray | Nz, b: HostArray | Nz, bias: HostArray | None = None, *, transpose_a: bool = False,
    transpose_b: bool = False, scale: HostArray | None = None, token_scale: HostArray | None = None,
    activation: str | None = None, residual: HostArray | None = None, weight_scale: HostArray | None = None,
    weight_offset: HostArray | None = None, group_sizes: Sequence[int] | HostArray | None = None,
    out_dtype: DataTypeLike | None = None, out_nz: bool = False, hf32: bool = False, cores: int | None = None,
    l1_tile: TileShape | None = None, l0_tile: TileShape | None = None, split_k: int | None = None,
    **knobs: int | ScalarWork | None,
) -> HostArray | Nz:  # fmt: skip
    """Return activation(a b * scale * token_scale + bias) + residual. Leading axes are broadcast as in NumPy.

    `Nz.pack` stores an operand as FRACTAL_NZ. int4 needs `transpose_b`, and on the 310P int8 is slow without it.
    `bias` and `scale` have a value for each column, and `token_scale` one for each row. An int32 bias is added before
    the scales, and Fixpipe applies a `scale` from `quantisation_words`. With `weight_scale`, an int8 `b` stands for
    (b + weight_offset) * weight_scale. `group_sizes` are the rows of `a` for each matrix of `b`: a list is compiled
    in, and an array is read by the kernel. Integers give int32, or float16 with a scale, unless `out_dtype` is set.

    Tiles are (m, n, k) in multiples of 16, and `knobs` are fields of BlockShape and of MatmulTiling. With a tile, what
    is left open follows catlass's ping-pong example. Without one, the tiling follows Huawei's MatMulV3.
    """
    device = Device.current()
    left, right = MatmulOperand.of("a", a, transpose_a), MatmulOperand.of("b", b, transpose_b)
    chip, (groups, group_list) = device.chip, read_groups("matmul", group_sizes, left.shape[0])
    batch = _batch_of(left, right, len(groups))
    (m, k), n = left.shape, right.shape[1]
    shape = (*batch, m, n)
    if chip.architecture == 200 and left.dtype is right.dtype and left.dtype.bits == 8:  # it cannot transpose bytes
        left, right = _turned(left) if left.transposed else left, right if right.transposed else _turned(right)
    if math.prod(right.batch) == 1 and not (left.transposed or left.nz or out_nz):  # one tall matrix
        m, batch = m * math.prod(batch), ()
        left, right = left._replace(batch=(), stored=(m, k)), right._replace(batch=())
    items, rows = math.prod(batch), math.prod(shape[:-1])

    words = scale if scale is not None and asc.DataType(scale.dtype) is asc.uint64 else None
    scale = None if words is not None else scale
    scaled = any(term is not None for term in (scale, words, token_scale))
    output = asc.DataType(out_dtype or (left.dtype if left.dtype.is_float() else "float16" if scaled else "int32"))
    channels = n * max(1, len(groups))
    _check_types(chip, left, right, output, weight_scale is not None, words is not None, scaled)
    _check("bias", bias, _FLOATS if left.dtype.is_float() else ("int32", *_FLOATS * output.is_float()), channels)
    _check("scale", scale, _FLOATS, channels)
    _check("scale", words, ("uint64",), channels)
    _check("token_scale", token_scale, ("float32",), rows)
    _check("residual", residual, _FLOATS * output.is_float(), rows * n)
    _check("weight_scale", weight_scale, (left.dtype.name, "float32"), channels)
    _check("weight_offset", weight_offset, (left.dtype.name, "float32") * (weight_scale is not None), channels)
    if activation is not None and activation not in ACTIVATIONS:
        raise InputError("matmul: " + unknown_name("activation", str(activation), ACTIVATIONS))
    need_whole("cores", 1 if cores is None else cores, 1, MAX_BLOCKS)

    cores = min(cores or chip.cube_cores, chip.cube_cores)
    problem = MatmulProblem(
        max(groups, default=m), n, k, left.dtype, left.transposed, right.transposed, sum(map(bool, groups)) or items,
        bias is not None or words is not None, not (groups or out_nz or words is not None),
        (left.nz, right.nz), not groups and weight_scale is None and left.dtype.bits >= 8,
    )  # fmt: skip
    tiling = choose_tiling(chip, problem, cores, l1_tile, l0_tile, split_k, knobs)
    tile_m, tile_n, depth = tiling.shape.l1_tile
    cores = min(cores, problem.tiles(tile_m, tile_n) * tiling.split_k)
    cores = math.prod(tiling.partition) if tiling.partition else cores

    if not groups and weight_scale is None:
        left, right = _for_copying(chip, left, ceil_div(n, tile_n)), _for_copying(chip, right, ceil_div(m, tile_m))

    # The cube starts from the bias where it can, so that no vector core is needed.
    in_table = ("float16", "float32") * (not scaled) if left.dtype.is_float() else ("int32",)
    early = bias is not None and asc.DataType(bias.dtype).name in in_table and tiling.split_k == 1
    table_bias, bias = (bias, None) if early and 4 * tile_n <= chip.buffer_bytes("BIAS") else (None, bias)
    terms = (scale, token_scale, bias, residual)
    direct = all(term is None for term in terms) and activation in (None, "relu") and tiling.split_k == 1
    if not direct and (out_nz or words is not None or (activation and not output.is_float())):
        raise InputError("matmul: NZ output, integer output and quantisation words do not go with a vector epilogue")
    if out_nz and output.bits < 16:
        raise InputError(f"matmul: NZ output needs a type of 16 or 32 bits, not {output}")

    pitch = n if "data_copy_pad" in chip.features else round_up(n, output.per_block)
    array = device.zeros(Nz.stored_shape(shape, 16) if out_nz else (*shape[:-1], pitch), output)
    out = MatmulOperand(array, batch, (m, pitch), nz=out_nz)
    plan = MatmulPlan(
        tiling, left.layout(batch), right.layout(right.batch if groups else batch), out.layout(batch),
        "direct" if direct else "split" if tiling.split_k > 1 else "epilogue", activation,
        groups if group_list is None else (0,) * len(groups), bool(hf32),
        n % 16 != 0 and (out_nz or "data_copy_pad" not in chip.features),
    )  # fmt: skip
    sums, workspace, slabs = accumulator_of(left.dtype), None, None
    if plan.finish == "split":
        workspace = device.zeros((tiling.kept_parts, rows, round_up(n, 16)), sums)
    elif plan.finish == "epilogue" and not chip.coupled:
        workspace = device.zeros((cores, tiling.slots, tile_m, tile_n), sums)
    if weight_scale is not None:
        slabs = device.zeros((cores, tiling.slots, *slab_shape(tile_n, depth, right.transposed)), left.dtype)
    in_software = plan.finish == "split" and cores > 1 and "cross_core_flags" not in chip.features
    arrivals = device.zeros((cores, 8), asc.int32) if in_software else None  # for sync_all
    sizes = MatmulSizes(
        items=items, m=m, n=n, k=k, split_depth=split_depth(problem, tiling.split_k),
        a_pitch=left.pitch, b_pitch=right.pitch, c_pitch=out.pitch,
        a_size=left.matrix_size, b_size=right.matrix_size, c_size=out.matrix_size,
    )  # fmt: skip
    operands = [_with_slack(chip, x.array, not x.nz and x.pitch % x.dtype.per_block != 0) for x in (left, right)]
    vectors = [_with_slack(chip, x, n % 16 != 0 or x is token_scale) for x in (*terms, weight_scale, weight_offset)]
    scratch = workspace, slabs, arrivals
    matmul_kernel[cores](*operands, array, table_bias, words, *vectors, *scratch, group_list, sizes, plan)
    if out_nz:
        return Nz(array, shape)
    return array if pitch == n else layout.slice(array.reshape(rows, pitch), np.s_[:, :n]).reshape(shape)


def _with_slack(chip: Chip, array: HostArray | None, ragged: bool) -> HostArray | None:
    """Without data_copy_pad, a ragged row is read to the end of its block, which may lie past the array."""
    return with_slack(array, True) if array is not None and ragged and "data_copy_pad" not in chip.features else array


def _turned(operand: MatmulOperand) -> MatmulOperand:
    """Return the same matrices stored the other way round, with a launch of their own."""
    array, (rows, columns) = operand.array, operand.stored
    if operand.nz:
        array = layout.trans_data(array, "NZ", "ND", (*operand.batch, rows, columns))
    array = layout.transpose(array.reshape(math.prod(operand.batch), rows, columns), (0, 2, 1))
    return MatmulOperand(array, operand.batch, (columns, rows), not operand.transposed)


def _for_copying(chip: Chip, operand: MatmulOperand, reads: int) -> MatmulOperand:
    """Convert to NZ first where the copy into L1 would go row by row, or would often meet rows off a block."""
    rows, length = operand.stored
    pays = reads > 1 and operand.array.nbytes * reads >= _CONVERTED_FROM_BYTES
    never = operand.dtype.bits == 8 and imitates_vendor() and not chip.coupled  # as QuantBatchMatmulV3
    ragged = pays and not never and length % operand.dtype.per_block
    if operand.nz or operand.dtype.bits < 8 or rows < 16 or not (ragged or length > MAX_PITCH):
        return operand
    converted = layout.trans_data(operand.array.reshape(*operand.batch, rows, length), "ND", "NZ")
    return operand._replace(array=converted, nz=True)


def _batch_of(a: MatmulOperand, b: MatmulOperand, groups: int) -> tuple[int, ...]:
    shapes = f"a is {(*a.batch, *a.shape)} and b is {(*b.batch, *b.shape)}, after any transposes"
    if a.shape[1] != b.shape[0]:
        raise InputError(f"matmul: the inner sizes differ: {shapes}")
    if groups:
        if a.batch or b.batch != (groups,):
            raise InputError(f"matmul: group_sizes must share out the rows of a, one for each matrix of b: {shapes}")
        if a.transposed or a.nz:
            raise InputError("matmul: with group_sizes, a must be stored row by row")
        return ()
    try:
        return tuple(np.broadcast_shapes(a.batch, b.batch))
    except ValueError:
        raise InputError(f"matmul: the batches do not broadcast: {shapes}") from None


def _check_types(
    chip: Chip, a: MatmulOperand, b: MatmulOperand, output: asc.DataType, widened: bool, words: bool, scaled: bool
) -> None:
    known = [name for name in chip.cube.inputs if name != "hfloat32"]
    if a.dtype.name not in known:
        raise InputError(f"matmul: the {chip.name} multiplies {', '.join(known)}, not {a.dtype}")
    if widened and (b.dtype is not asc.int8 or a.dtype.bits != 16 or b.nz):
        raise InputError("matmul: weight_scale is for int8 weights in ND, under float16 or bfloat16 activations")
    if not widened and a.dtype is not b.dtype:
        raise InputError(f"matmul: a is {a.dtype} but b is {b.dtype}; int8 weights need a weight_scale")
    if a.dtype is asc.int4 and (a.transposed or not b.transposed):
        raise InputError("matmul: int4 cannot be transposed on the chip; store b as n x k and pass transpose_b=True")
    if a.dtype is asc.int4 and chip.architecture == 200 and a.shape[1] % 4 and not (a.nz and b.nz):
        raise InputError(f"matmul: on the {chip.name}, int4 needs a k that is a multiple of 4, or Nz.pack")
    if a.dtype is asc.int4 and a.shape[1] % 2:
        raise InputError(f"matmul: int4 needs an even k, not {a.shape[1]}")
    if words and "fixpipe" not in chip.features:
        raise InputError(f"matmul: the {chip.name} has no Fixpipe for quantisation words; pass float32 scales")
    if words:
        outputs = ["int8"] if a.dtype.is_float() else ["float16", "int8"]
    else:
        outputs = [t for t in _FLOATS if t in chip.vector.casts] if a.dtype.is_float() or scaled else ["int32"]
    if output.name not in outputs:
        raise InputError(f"matmul: on the {chip.name} this product can give {', '.join(outputs)}, not {output}")


def _check(name: str, array: HostArray | None, dtypes: Sequence[str], size: int) -> None:
    if array is None:
        return
    if not dtypes:
        raise InputError(f"matmul: this product takes no {name}")
    if asc.DataType(array.dtype).name not in dtypes or array.size != size:
        raise InputError(
            f"matmul: {name} must hold {size} values of {' or '.join(dtypes)}, but is {array.dtype} {array.shape}"
        )
