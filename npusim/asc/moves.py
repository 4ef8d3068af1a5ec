"""pyasc's copies, loads and cube calls."""

from typing import Any

from npusim.asc import params
from npusim.asc.enums import BlockMode, CO2Layout, DeqScale
from npusim.asc.tensors import LocalTensor, global_address, operand
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import is_scalar
from npusim.isa import copies, cube, loads, scalar
from npusim.isa.dtypes import DataType, float32
from npusim.isa.op import Memory, Tensor


def _move(instruction: Any, dst: Any, src: Any, *fields: Any, data: tuple[Any, ...] = ()) -> None:
    current().call(instruction, operand(dst), operand(src), *fields, address=global_address(dst, src), data=data)


def _fields(structure: Any) -> list[Any]:
    return [getattr(structure, name) for name in structure.__dataclass_fields__]


def data_copy(
    dst: Any, src: Any, count: Any = None, enhanced_params: params.DataCopyEnhancedParams | None = None, *,
    repeat_params: Any = None, intri_params: Any = None,
) -> None:  # fmt: skip
    """Copy a number of elements, rounded down to 32 B, or as a parameter structure says."""
    how = repeat_params or intri_params or count
    if is_scalar(how):
        _move(copies.copy_count, dst, src, how)
    elif isinstance(how, params.Nd2NzParams):
        _move(copies.copy_nd_to_nz, dst, src, *_fields(how))
    elif isinstance(how, params.Nz2NdParamsFull):
        _move(copies.copy_nz_to_nd, dst, src, *_fields(how))
    elif not isinstance(how, params.DataCopyParams):
        raise Fault("unsupported", "data_copy takes a count, DataCopyParams, Nd2NzParams or Nz2NdParamsFull")
    elif enhanced_params and enhanced_params.block_mode is BlockMode.BLOCK_MODE_MATRIX:
        scaled, relu = enhanced_params.deq_scale is DeqScale.DEQ, enhanced_params.is_relu_in
        _move(cube.copy_fractals, dst, src, *_fields(how), scaled, relu, data=(enhanced_params.deq_value_in,))
    else:
        _move(copies.copy_blocks, dst, src, *_fields(how))


def data_copy_pad(dst: Any, src: Any, data_copy_params: Any, pad_params: Any = None) -> None:
    """Copy between GM and UB to the byte."""
    pad = pad_params or params.DataCopyPadParams()
    if not isinstance(data_copy_params, params.DataCopyParams | params.DataCopyExtParams) or not hasattr(pad, "is_pad"):
        raise Fault("unsupported", "data_copy_pad takes DataCopyExtParams, and DataCopyPadExtParams on the way in")
    padding = (pad.is_pad, pad.left_padding, pad.right_padding)
    _move(copies.copy_padded, dst, src, *_fields(data_copy_params)[:4], padding, data=(pad.padding_value,))


def set_pad_value(padding_value: Any, pos: Any = None) -> None:
    current().call(scalar.set_modes, ("pad_value", padding_value))


def init_const_value(dst: Any, init_const_value_params: params.InitConstValueParams) -> None:
    *fields, value = _fields(init_const_value_params)
    current().call(copies.fill, operand(dst), *fields, data=[value])


def load_data(dst: Any, src: Any, params: Any) -> None:
    """Load whole fractals (LoadData2DParams), or through img2col (LoadData3DParamsV2)."""
    p = params
    if not hasattr(p, "if_transpose") and not hasattr(p, "pad_list"):
        raise Fault("unsupported", f"load_data takes LoadData2DParams or LoadData3DParamsV2, not {type(p).__name__}")
    if hasattr(p, "if_transpose"):
        first = src[p.start_index * 16 * src.dtype.per_block :]
        _move(loads.load_2d, dst, first, p.repeat_times, p.src_stride, p.dst_gap, p.if_transpose)
        return
    window = loads.Window(
        tuple(p.pad_list), p.l1_h, p.l1_w, p.channel_size, p.k_extension, p.m_extension, p.k_start_pt, p.m_start_pt,
        p.stride_w, p.stride_h, p.filter_w, p.filter_h, p.dilation_filter_w, p.dilation_filter_h, p.en_transpose,
    )  # fmt: skip
    if p.filter_size_w or p.filter_size_h:
        raise Fault("unsupported", "load_data does not take filters of 256 or more")
    _move(loads.load_3d, dst, src, window, data=(p.pad_value,))


def load_data_with_transpose(dst: Any, src: Any, params: params.LoadData2dTransposeParams) -> None:
    _move(loads.load_transposed, dst, src, *_fields(params)[:5])


def mmad(dst: Any, fm: Any, filter: Any, bias: Any = None, params: Any = None) -> None:
    """Multiply L0A by L0B into L0C. The bias may be left out: mmad(dst, fm, filter, params)."""
    if params is None:
        bias, params = None, bias
    table = None if bias is None else operand(bias)
    builder, accumulator = current(), operand(dst)
    fields = (
        params.m,
        params.n,
        params.k,
        params.cmatrix_init_val,
        params.is_bias,
        params.cmatrix_source,
        params.unit_flag,
    )
    builder.call(_mmad, accumulator, operand(fm), operand(filter), table, *fields)


def _mmad(
    ctx: Any, dst: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, m: int, n: int, k: int, initialise: bool,
    accumulate: bool, from_table: bool, unit_flag: int,
) -> None:  # fmt: skip
    if from_table and bias is None and not initialise:
        bias = Tensor(Memory.BIAS, dst.dtype, 0, 0, ctx.chip.buffer_bytes(Memory.BIAS))
    cube.mmad(ctx, dst, a, b, bias, m, n, k, initialise and not accumulate, unit_flag)


def fixpipe(dst: Any, src: Any, *arguments: Any, **keywords: Any) -> None:
    """fixpipe(dst, src, params, config), with a tensor of scales before `params` for the V modes."""
    scales = keywords.pop("cbuf_workspace", None)
    if arguments and isinstance(arguments[0], LocalTensor):
        scales, *rest = arguments
        arguments = tuple(rest)
    _fixpipe(dst, src, scales and operand(scales), *arguments, **keywords)


def _fixpipe(dst: Any, src: Any, scales: Tensor | None, params: Any, config: Any = None) -> None:
    p, layout = params, (config() if callable(config) else config).layout if config else CO2Layout.ROW_MAJOR
    fields = cube.Drain(
        p.n_size, p.m_size, p.src_stride, p.dst_stride, p.quant_pre.name, p.nd_num, p.src_nd_stride, p.dst_nd_stride,
        p.relu_en, p.unit_flag, p.is_channel_split, layout is CO2Layout.ROW_MAJOR,
    )  # fmt: skip
    _move(cube.fixpipe, dst, src, scales, fields, data=(p.deq_scalar,))


def set_hf32_mode(hf32_mode: Any) -> None:
    current().call(scalar.set_modes, ("hf32", hf32_mode))


def set_hf32_trans_mode(trans_mode: Any) -> None:
    current().call(scalar.set_modes, ("hf32_ties_away", trans_mode))


def set_atomic_add(dtype: DataType | None = None) -> None:
    current().call(scalar.set_modes, ("atomic", "add"), ("atomic_dtype", dtype))


def set_atomic_max(dtype: DataType | None = None) -> None:
    current().call(scalar.set_modes, ("atomic", "max"), ("atomic_dtype", dtype))


def set_atomic_min(dtype: DataType | None = None) -> None:
    current().call(scalar.set_modes, ("atomic", "min"), ("atomic_dtype", dtype))


def set_atomic_type(dtype: DataType | None = None) -> None:
    current().call(scalar.set_modes, ("atomic_dtype", dtype))


def set_atomic_none() -> None:
    current().call(scalar.set_modes, ("atomic", None))


def set_load_data_padding_value(pad_value: Any) -> None:
    """Set the padding register. As on the chip, the next load_data overwrites it with its own `pad_value`."""
    current().call(scalar.write_register, "set_load_data_padding_value", "load_padding", float32, data=[pad_value])
