"""pyasc's parameter structures. Units and ranges are those of the Ascend C manual."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from npusim.asc.enums import BlockMode, CO2Layout, DeqScale, QuantModes
from npusim.isa.dtypes import DataType
from npusim.staging.records import Record


@dataclass(eq=False)
class UnaryRepeatParams(Record):
    dst_blk_stride: Any = 1
    src_blk_stride: Any = 1
    dst_rep_stride: Any = 8
    src_rep_stride: Any = 8


@dataclass(eq=False)
class BinaryRepeatParams(Record):
    dst_blk_stride: Any = 1
    src0_blk_stride: Any = 1
    src1_blk_stride: Any = 1
    dst_rep_stride: Any = 8
    src0_rep_stride: Any = 8
    src1_rep_stride: Any = 8


@dataclass(eq=False)
class CopyRepeatParams(Record):
    dst_stride: Any = 0
    src_stride: Any = 0
    dst_repeat_size: Any = 0
    src_repeat_size: Any = 0


@dataclass(eq=False)
class BrcbRepeatParams(Record):
    dst_blk_stride: Any = 1
    dst_rep_stride: Any = 8


@dataclass(eq=False)
class GatherRepeatParams(Record):
    dst_blk_stride: Any = 1
    dst_rep_stride: Any = 8


@dataclass(eq=False)
class GatherMaskParams(Record):
    src0_block_stride: Any = 1
    repeat_times: Any = 1
    src0_repeat_stride: Any = 0
    src1_repeat_stride: Any = 0


@dataclass(eq=False)
class TransDataTo5HDParams(Record):
    dst_high_half: Any = False
    src_high_half: Any = False
    repeat_times: Any = 1
    dst_rep_stride: Any = 0
    src_rep_stride: Any = 0


@dataclass(eq=False)
class DataCopyParams(Record):
    block_count: Any = 1
    block_len: Any = 0
    src_stride: Any = 0
    dst_stride: Any = 0


@dataclass(eq=False)
class DataCopyExtParams(Record):
    block_count: Any = 1
    block_len: Any = 0
    src_stride: Any = 0
    dst_stride: Any = 0
    rsv: Any = 0


@dataclass(eq=False)
class DataCopyPadParams(Record):
    is_pad: Any = False
    left_padding: Any = 0
    right_padding: Any = 0
    padding_value: Any = 0


@dataclass(eq=False)
class DataCopyPadExtParams(Record):
    dtype: DataType
    is_pad: Any = False
    left_padding: Any = 0
    right_padding: Any = 0
    padding_value: Any = 0


@dataclass(eq=False)
class DataCopyEnhancedParams(Record):
    block_mode: BlockMode = BlockMode.BLOCK_MODE_NORMAL
    deq_scale: DeqScale = DeqScale.DEQ_NONE
    deq_value_in: Any = 0
    sid_store_mode_in: Any = 0
    is_relu_in: Any = False


@dataclass(eq=False)
class Nd2NzParams(Record):
    nd_num: Any
    n_value: Any
    d_value: Any
    src_nd_matrix_stride: Any
    src_d_value: Any
    dst_nz_c0_stride: Any
    dst_nz_n_stride: Any
    dst_nz_matrix_stride: Any


@dataclass(eq=False)
class Nz2NdParamsFull(Record):
    nd_num: Any
    n_value: Any
    d_value: Any
    src_nd_matrix_stride: Any
    src_n_stride: Any
    dst_d_stride: Any
    dst_nd_matrix_stride: Any


@dataclass(eq=False)
class InitConstValueParams(Record):
    repeat_times: Any = 0
    block_num: Any = 0
    dst_gap: Any = 0
    init_value: Any = 0


@dataclass(eq=False)
class LoadData2DParams(Record):
    start_index: Any = 0
    repeat_times: Any = 1
    src_stride: Any = 0
    sid: Any = 0
    dst_gap: Any = 0
    if_transpose: Any = False
    addr_mode: Any = 0


@dataclass(eq=False)
class LoadData2dTransposeParams(Record):
    start_index: Any = 0
    repeat_times: Any = 1
    src_stride: Any = 0
    dst_gap: Any = 0
    dst_frac_gap: Any = 0
    addr_mode: Any = 0


@dataclass(eq=False)
class LoadData3DParamsV2(Record):
    pad_list: Any = (0, 0, 0, 0)
    l1_h: Any = 1
    l1_w: Any = 1
    channel_size: Any = 1
    k_extension: Any = 1
    m_extension: Any = 1
    k_start_pt: Any = 0
    m_start_pt: Any = 0
    stride_w: Any = 1
    stride_h: Any = 1
    filter_w: Any = 1
    filter_h: Any = 1
    dilation_filter_w: Any = 1
    dilation_filter_h: Any = 1
    en_transpose: Any = False
    pad_value: Any = 0
    filter_size_w: Any = False
    filter_size_h: Any = False
    f_matrix_ctrl: Any = False


@dataclass(eq=False)
class MmadParams(Record):
    m: Any = 0
    n: Any = 0
    k: Any = 0
    _: KW_ONLY  # pyasc documents two orders for the rest
    unit_flag: Any = 0
    cmatrix_source: Any = False
    cmatrix_init_val: Any = True
    is_bias: Any = False


@dataclass(eq=False)
class FixpipeParamsV220(Record):
    n_size: Any
    m_size: Any
    src_stride: Any
    dst_stride: Any
    quant_pre: QuantModes = QuantModes.NoQuant
    deq_scalar: Any = 0
    nd_num: Any = 1
    src_nd_stride: Any = 0
    dst_nd_stride: Any = 0
    relu_en: Any = False
    unit_flag: Any = 0
    is_channel_split: Any = False


@dataclass(frozen=True)
class FixpipeConfig:
    layout: CO2Layout

    @classmethod
    def cfg_nz(cls) -> "FixpipeConfig":
        return cls(CO2Layout.NZ)

    @classmethod
    def cfg_row_major(cls) -> "FixpipeConfig":
        return cls(CO2Layout.ROW_MAJOR)
