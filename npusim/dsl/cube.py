"""The DSL's matmul, convolution and pooling calls. Each launches the library's operator on stored operands."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypedDict

from npusim.dsl import calls
from npusim.dsl.tensors import Shape, Size, Tensor, Var, broadcast_shape, need_tensors
from npusim.errors import InputError, unknown_name
from npusim.isa.dtypes import DataTypeLike
from npusim.isa.op import ceil_div
from npusim.ops.conv.windows import Padding, Pair, axes_of
from npusim.ops.registry import OPERATORS
from npusim.ops.vector import Expr, evaluate, tensor
from npusim.ops.vector.expression import dtype_name

_POOLING_MODES = ("MAX", "AVG", "GMP", "GAP")


class GemmParameters(TypedDict, total=False):
    alpha: float | None
    beta: float | None
    tensor_c: Tensor | None
    trans_a: bool
    trans_b: bool
    format_a: str
    format_b: str
    dst_dtype: DataTypeLike | None
    tensor_bias: Tensor | None
    kernel_name: str


class ConvParameters(TypedDict, total=False):
    bias_tensor: Tensor | None
    pad_h: Pair
    pad_w: Pair
    stride_h: int
    stride_w: int
    dilate_h: int
    dilate_w: int
    group: int
    filter_h: int
    filter_w: int
    kernel_name: str


def _launching(
    name: str, shape: Shape, dtype: str, operator: str, operands: Sequence[Tensor], **attributes: object
) -> Tensor:
    """Return the result of one of the library's operators, which takes its operands from memory."""

    def compute(_: tuple[int, ...] | None, *values: Expr) -> Expr:
        arrays = [x.view.array if x.op == "tensor" else evaluate(x, name=name) for x in values]
        return tensor(OPERATORS[operator].launch(*arrays, **attributes))

    return Tensor(name, shape, dtype, tuple(operands), compute, stored=True)


def _operands(name: str, a: Tensor, b: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    return need_tensors(name, a, b) if bias is None else need_tensors(name, a, b, bias)


@calls.call
def matmul(
    tensor_a: Tensor, tensor_b: Tensor, trans_a: bool = False, trans_b: bool = False, format_a: str = "ND",
    format_b: str = "ND", alpha_num: float = 1.0, beta_num: float = 1.0, dst_dtype: DataTypeLike | None = None,
    tensor_bias: Tensor | None = None, kernel_name: str = "matmul",
) -> Tensor:  # fmt: skip
    """Leading axes are broadcast. The result has the operands' type, or int32 for int8, unless dst_dtype says."""
    operands = _operands("matmul", tensor_a, tensor_b, tensor_bias)
    if (format_a, format_b) != ("ND", "ND") or min(len(tensor_a.shape), len(tensor_b.shape)) < 2:
        raise InputError("matmul takes operands in the ND format, with at least two axes")
    if (alpha_num, beta_num) != (1, 1):
        raise InputError("matmul takes only 1 for alpha_num and beta_num; gemm scales")
    (m, k), (other_k, n) = (
        x.shape[-2:][:: -1 if flip else 1] for x, flip in ((tensor_a, trans_a), (tensor_b, trans_b))
    )
    if isinstance(k, int) and isinstance(other_k, int) and k != other_k:
        raise InputError(f"matmul: the inner sizes of {tensor_a.shape} and {tensor_b.shape} differ")
    dtype = dtype_name(dst_dtype or ("int32" if tensor_a.dtype == "int8" else tensor_a.dtype))
    shape = (*broadcast_shape([tensor_a.shape[:-2], tensor_b.shape[:-2]]), m, n)
    settings = {"transpose_a": trans_a, "transpose_b": trans_b, "out_dtype": dtype}
    return _launching("matmul", shape, dtype, "matmul", operands, **settings)


@calls.call
def gemm(tensor_a: Tensor, tensor_b: Tensor, para_dict: GemmParameters | None = None) -> Tensor:
    """alpha * a b + beta * tensor_c. `para_dict` holds those three, if wanted, and any arguments of matmul."""
    p = para_dict or {}
    _check_keys(p, GemmParameters.__annotations__)
    alpha, beta, addend = p.get("alpha"), p.get("beta"), p.get("tensor_c")
    result = matmul(
        tensor_a, tensor_b, p.get("trans_a", False), p.get("trans_b", False), p.get("format_a", "ND"),
        p.get("format_b", "ND"), dst_dtype=p.get("dst_dtype"), tensor_bias=p.get("tensor_bias"),
    )  # fmt: skip
    result = result if alpha is None else calls.vmuls(result, alpha)
    if addend is None:
        return result
    return calls.vadd(result, calls.cast_to(addend if beta is None else calls.vmuls(addend, beta), result.dtype))


def _check_keys(given: Iterable[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise InputError(unknown_name("key of para_dict", key, known))


def _image_shape(
    name: str, x: Tensor, channels: Size, kernel: Shape, stride: Pair, dilation: Pair, padding: Padding,
    round_up: bool = False,
) -> Shape:  # fmt: skip
    """Return the shape that a window leaves of NCHW or NC1HWC0 images."""
    if len(x.shape) not in (4, 5):
        raise InputError(f"{name} takes NCHW or NC1HWC0 images, not the shape {x.shape}")
    sizes = [size for size in (*x.shape[2:4], *kernel) if not isinstance(size, Var)]
    if len(sizes) < 2 + len(kernel):
        return (x.shape[0], channels, Var(), Var(), *x.shape[4:])
    outputs = []
    for axis in axes_of(sizes[:2], sizes[2:], stride, dilation, padding):
        inside = axis.before + axis.size
        one_more = axis.span(axis.outputs) < inside + axis.after and axis.outputs * axis.stride < inside
        outputs.append(axis.outputs + (round_up and one_more))
    return (x.shape[0], channels, *outputs, *x.shape[4:])


def _both_sides(pad: Pair) -> tuple[int, ...]:
    return tuple(pad) if isinstance(pad, Sequence) else (pad, pad)


@calls.call
def conv(data: Tensor, weight: Tensor, para_dict: ConvParameters | None = None) -> Tensor:
    """Convolve NCHW or NC1HWC0 images with OIHW weights. pad_h and pad_w are a number, or (before, after)."""
    p = para_dict or {}
    _check_keys(p, ConvParameters.__annotations__)
    operands = _operands("conv", data, weight, p.get("bias_tensor"))
    if len(weight.shape) != 4:
        raise InputError(f"conv takes OIHW weights, not the shape {weight.shape}")
    stride, dilation = (p.get("stride_h", 1), p.get("stride_w", 1)), (p.get("dilate_h", 1), p.get("dilate_w", 1))
    padding = (*_both_sides(p.get("pad_h", 0)), *_both_sides(p.get("pad_w", 0)))
    channels = weight.shape[0]
    if len(data.shape) == 5:
        channels = ceil_div(channels, 16) if isinstance(channels, int) else Var()
    shape = _image_shape("conv", data, channels, weight.shape[2:], stride, dilation, padding)
    settings = {"stride": stride, "dilation": dilation, "padding": padding, "groups": p.get("group", 1)}
    dtype = "int32" if data.dtype == "int8" else data.dtype
    return _launching("conv", shape, dtype, "conv2d", operands, **settings)


@calls.call
def pooling2d(
    tensor_in: Tensor, window: Pair, stride: Pair, pooling_mode: str, padding_mode: str = "SAME",
    pad: Sequence[int] = (0, 0, 0, 0), dilation: Pair = (1, 1), data_mode: int = 1, ceil_mode: int = 0,
) -> Tensor:  # fmt: skip
    """data_mode 1 pads as TensorFlow, by padding_mode. 0 pads as Caffe, by `pad`, and rounds up if ceil_mode is 0."""
    need_tensors("pooling2d", tensor_in)
    if pooling_mode not in _POOLING_MODES:
        raise InputError(unknown_name("pooling_mode", str(pooling_mode), _POOLING_MODES))
    channels = tensor_in.shape[1] if len(tensor_in.shape) > 1 else 0
    operator = "max_pool2d" if pooling_mode in ("MAX", "GMP") else "avg_pool2d"
    if pooling_mode in ("GMP", "GAP"):
        whole = _image_shape("pooling2d", tensor_in, channels, (1, 1), 1, 1, 0)
        return _launching("pooling2d", (*whole[:2], 1, 1, *whole[4:]), tensor_in.dtype, operator, [tensor_in])
    if pooling_mode == "AVG" and _both_sides(dilation) != (1, 1):
        raise InputError("pooling2d: average pooling takes no dilation")
    padding, round_up = (padding_mode, False) if data_mode else (tuple(pad), not ceil_mode)
    shape = _image_shape(
        "pooling2d", tensor_in, channels, _both_sides(window), stride, dilation, padding, round_up=round_up
    )
    settings = {"dilation": dilation} if pooling_mode == "MAX" else {"count_include_pad": not data_mode}
    return _launching(
        "pooling2d", shape, tensor_in.dtype, operator, [tensor_in], kernel=window, stride=stride, padding=padding,
        ceil_mode=round_up, **settings,
    )  # fmt: skip
