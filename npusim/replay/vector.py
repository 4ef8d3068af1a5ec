"""Adapters for the vector operators, which run as Huawei's kernels do."""

import inspect
import math
from collections.abc import Sequence

from npusim.errors import InputError
from npusim.hardware.vendor import VectorKernel, load_vendor_kernels
from npusim.isa.op import ceil_div
from npusim.ops.registry import Operator, expression_of
from npusim.ops.vector import Expr, evaluate, expr, tensor
from npusim.ops.vector.expression import axes_of, in_order, storage_type
from npusim.ops.vector.operators import as_tuple
from npusim.ops.vector.tiling import Imitation
from npusim.ops.vector.transfers import copies_bytes
from npusim.ops.vector.variants import rms_norm_in_steps, softmax_by_division
from npusim.replay.row import Row
from npusim.runtime.arrays import Placeholder
from npusim.runtime.device import Device

# RmsNorm takes many rows at a time up to this width, or at just that one where copies must be whole blocks.
_MANY_ROWS_WIDTH, _WHOLE_BLOCKS_WIDTH = 2000, 128
_LEAST_QUANT_WIDTH = 128  # from which DynamicQuant computes many rows at a time, if they are a multiple of 8 long
_LONG_FORMULA = 12  # values, from which so many buffers are live that tiles are short
_GENERIC = ("power", "rotary_embedding", "rotary_embedding_grad", "triu")  # not built on the elementwise template


def plain(row: Row, operator: Operator) -> None:
    """The operands are the row's first inputs. A second one that the profile does not list was a number."""
    count = _operand_count(operator)
    takes_a_number = count == 2 and not operator.name.endswith("_grad") and operator.name != "masked_fill"
    tensors = _operands(row, 1 if takes_a_number and not any(row.inputs[1:2]) else count)
    results = _build(operator, *map(_narrowed, tensors), *[2] * (count - len(tensors)))
    result = results[0]
    repeated = [x for x in tensors if 1 < x.size < result.size]
    if operator.name in _GENERIC:
        kernel = _kernel("generic")
    elif _is_narrowed(tensors[0]):
        kernel = _kernel("int64_arithmetic" if operator.name in ("add", "sub", "mul") else "int64")
    elif repeated:
        kernel = _kernel("broadcast")
    elif len(in_order(results)) >= _LONG_FORMULA:
        kernel = _kernel("long_formula")
    else:
        kernel = _kernel(operator.name, "several_steps" if result.dtype == "bool" else "elementwise")
    if any(x.shape[-1] < result.shape[-1] for x in repeated):
        kernel = _with_row_cycles(kernel, _repeat_cycles(result))
    _launch(row, kernel, results)


def _is_narrowed(x: Expr) -> bool:
    return x.dtype == "int64" and Device.current().chip.architecture != 200  # a 310P has no cast from int64


def _narrowed(x: Expr) -> Expr:
    """Huawei's kernels are quicker on int64 than the library's scalar loop. Their entries give the cycles."""
    return x.astype("int32") if _is_narrowed(x) else x


def _repeat_cycles(result: Expr) -> int:
    """The scalar unit repeats a value along a row, 256 bytes at a time. Rows under a block are transposed instead."""
    vendor, per_block = load_vendor_kernels().vector, storage_type(result.dtype).per_block
    if result.shape[-1] < per_block:
        return 0
    repeats = min(ceil_div(result.shape[-1], 128 if result.dtype == "float16" else 64), vendor.most_repeats)
    return max(_ragged_row_cycles(result), (repeats + 1) * vendor.repeat_cycles)


def logic(row: Row, operator: Operator) -> None:
    _launch(row, _kernel(operator.name), _build(operator, *_operands(row, 2)))


def cast(row: Row, operator: Operator) -> None:
    (x,) = _operands(row, 1)
    kernel = _kernel("several_steps" if x.dtype == "int64" else "elementwise")
    _launch(row, kernel, _build(operator, x, row.output.dtype.name))


def fill(row: Row, operator: Operator) -> None:
    value = int(row.op_type.lower().startswith("ones"))
    _launch(row, _kernel(operator.name), _build(operator, row.output.shape, value, row.output.dtype.name))


def arange(row: Row, operator: Operator) -> None:
    """Any start and step take the same time."""
    (places,) = _build(operator, row.output.size)
    _launch(row, _kernel(operator.name), (places * 2 + 1,))


def quantize(row: Row, operator: Operator) -> None:
    """Any scale and offset take the same time."""
    _launch(row, _kernel(operator.name), _build(operator, *_operands(row, 1), 2.0, 1.0))


def swiglu(row: Row, operator: Operator) -> None:
    (x,) = _operands(row, 1)
    if row.output.dtype == "int8":
        scaled = x if x.is_float else x.astype("float32") * tensor(Placeholder(x.shape[-1:], "float32"))
        _launch(row, _kernel("dynamic_quant"), expr.dynamic_quant(expr.swiglu(scaled)))
        return
    halved = [axis for axis, (before, after) in enumerate(zip(x.shape, row.output.shape)) if before != after]
    results = _build(operator, x, halved[0] if halved else -1)
    _launch(row, _with_row_cycles(_kernel("generic"), _ragged_row_cycles(results[0])), results)


def reduced_axes(before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """Profiles record no axes. Where the shapes leave a choice, take the later ones."""
    kept, axes = [size for size in after if size != 1], []
    for axis, size in enumerate(before):
        if kept and kept[0] == size and (len(before) != len(after) or after[axis] == size):
            kept.pop(0)
        else:
            axes.append(axis)
    if kept:
        raise InputError(f"no reduction turns the shape {before} into {after}")
    return axes


def reduce(row: Row, operator: Operator) -> None:
    (x,) = _operands(row, 1)
    _reduce(row, operator, x, reduced_axes(x.shape, row.output.shape))


def reduce_booleans(row: Row, operator: Operator) -> None:
    (x,) = _operands(row, 1)
    _reduce(row, operator, x.astype("float16"), reduced_axes(x.shape, row.output.shape))


def argmax(row: Row, operator: Operator) -> None:
    (x,) = _operands(row, 1)
    _reduce(row, operator, x, max(reduced_axes(x.shape, row.output.shape), default=-1))


def _reduce(row: Row, operator: Operator, x: Expr, axes: int | list[int]) -> None:
    kernel = _kernel("row_reduction" if x.ndim - 1 in axes_of(x, axes) else "generic", "generic")
    _launch(row, kernel if x.size > 1 else _kernel("elementwise"), _build(operator, _narrowed(x), axes))


def softmax(row: Row, operator: Operator) -> None:
    (x,) = _operands(row, 1)
    axes = axes_of(x, row.integers("axis") or -1)
    inner = x.reshape(-1, math.prod(x.shape[axes[-1] + 1 :]))
    row_cycles = _ragged_row_cycles(inner) if inner.shape[-1] > 1 else 0
    results = (softmax_by_division(x, axes),) if operator.name == "softmax" else _build(operator, x, axes)
    _launch(row, _with_row_cycles(_kernel("softmax"), row_cycles), results)


def rms_norm(row: Row, operator: Operator) -> None:
    *terms, gamma = tensors = _operands(row, _operand_count(operator))
    total = sum(terms[1:], terms[0])
    width, results = gamma.size, (*rms_norm_in_steps(total, gamma), total)[: len(tensors)]
    many_rows = width <= _MANY_ROWS_WIDTH if copies_bytes(Device.current().chip) else width == _WHOLE_BLOCKS_WIDTH
    if len(terms) == 1 and not many_rows:  # only this kernel makes as few passes as the library's
        results = _build(operator, *tensors)
    if row.op_type.lower().endswith("bias") and (bias := row.optional_input(len(tensors))):
        results = (results[0] + tensor(bias), *results[1:])
    if row.output.dtype == "int8":
        dynamic = "dynamic" in row.op_type.lower()
        quantised = expr.dynamic_quant(results[0])[0] if dynamic else expr.quantize(results[0], gamma)
        _launch(row, _kernel("rms_norm_by_row"), (quantised, total), are_outputs=False)
    elif many_rows:
        _launch(row, _with_row_cycles(_kernel("rms_norm"), _ragged_row_cycles(tensors[0])), results)
    else:  # the factors are written only once in 64 rows, which is left out
        _launch(row, _kernel("rms_norm_by_row"), results, unwritten=1)


def dynamic_quant(row: Row, operator: Operator) -> None:
    (x,) = _operands(row, 1)
    many_rows = x.shape and x.shape[-1] >= _LEAST_QUANT_WIDTH and x.shape[-1] % 8 == 0
    _launch(row, _kernel("dynamic_quant" if many_rows else "dynamic_quant_by_row"), _build(operator, x))


def rotate_both(row: Row, operator: Operator) -> None:
    """Queries and keys are rotated by one kernel, which is timed as if they were one tensor."""
    floats = [x for x in row.given_inputs if "float" in x.dtype.name and x.ndim > 1]
    if len(floats) < 3 or not all(x.size for x in floats):
        raise InputError(f"{row.op_type} needs queries, keys and their angles")
    (q, k, angles), size = floats[:3], floats[2].shape[-1]
    tokens = q.size // math.prod(q.shape[2:] if q.ndim == 4 else q.shape[1:])
    both, cos = Placeholder((tokens, (q.size + k.size) // tokens // size, size), q.dtype), (tokens, 1, size)
    results = _build(operator, tensor(both), *(tensor(Placeholder(cos, angles.dtype)) for _ in range(2)))
    _launch(row, _kernel("generic"), results, are_outputs=False)


def optimise(row: Row, operator: Operator) -> None:
    """The weights and the running means come first, and are updated in place. The gradient has their shape."""
    state = _operands(row, 3)
    grad = next(x for x in reversed(row.given_inputs) if x.shape == state[0].shape)
    _launch(row, _kernel("long_formula"), _build(operator, *state, tensor(grad)), are_outputs=False)


def layer_norm(row: Row, operator: Operator) -> None:
    _launch(row, _kernel(operator.name), _build(operator, *_operands(row, 3)))


def _operand_count(operator: Operator) -> int:
    parameters = inspect.signature(expression_of(operator.name)).parameters.values()
    return sum(parameter.default is parameter.empty for parameter in parameters)


def _operands(row: Row, count: int) -> list[Expr]:
    return [tensor(row.input(index)) for index in range(count)]


def _build(operator: Operator, *arguments: Expr | float | str | Sequence[int]) -> tuple[Expr, ...]:
    return as_tuple(expression_of(operator.name)(*arguments))


def _kernel(name: str, otherwise: str = "elementwise") -> VectorKernel:
    vendor = load_vendor_kernels().vector
    kernels = {**vendor.kernels, **vendor.kernels_310p} if Device.current().chip.coupled else vendor.kernels
    return kernels.get(name, kernels[otherwise])


def _with_row_cycles(kernel: VectorKernel, cycles: int) -> VectorKernel:
    return kernel._replace(row_cycles=kernel.row_cycles + cycles)


def _ragged_row_cycles(x: Expr) -> int:
    """Return the scalar work of copying one row, where rows are not whole blocks."""
    ragged = x.shape and x.shape[-1] % storage_type(x.dtype).per_block
    return load_vendor_kernels().vector.ragged_row_cycles if ragged else 0


def _launch(
    row: Row, kernel: VectorKernel, results: tuple[Expr, ...], unwritten: int | None = None, are_outputs: bool = True
) -> None:
    """Compute as many results as the row has outputs, in their types, but for the one at `unwritten`.

    Results that do not line up with the outputs are all computed as they are.
    """
    device = Device.current()
    chip = device.chip
    stored = list(results)
    if are_outputs:
        pairs = enumerate(zip(results, [row.output, *row.outputs[1:]]))
        stored = [result.astype(output.dtype) for place, (result, output) in pairs if output and place != unwritten]
    cores = row.blocks and min(row.blocks, chip.vector_cores)
    if kernel.extra_cores and cores == chip.vector_cores:  # Block Dim leaves the vector-only cores out
        cores += chip.cores.extra_vector_cores
    vendor = load_vendor_kernels().vector
    start = ({**vendor.starts, **vendor.starts_310p} if chip.coupled else vendor.starts)[kernel.start]
    if row.cache == "cold" and start.code_bytes <= chip.instruction_cache.fill_bytes:
        # Between a benchmark's flushes of L2, only the smallest kernels start as quickly as if they were still there.
        device.preload_code()
    # Further launches stand for further passes of the same kernel.
    device.on_launch.append(lambda _: device.preload_code())
    evaluate(
        *stored,
        cores=cores,
        tile=kernel.tile or chip.buffer_bytes("UB"),
        rows=kernel.rows,
        buffers=kernel.buffers,
        name=row.op_type,
        vendor=Imitation(start, kernel, cores or 0, eager_cores=chip.vector_cores),
    )
