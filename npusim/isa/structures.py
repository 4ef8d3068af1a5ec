"""The parameter structures of copies, loads and the cube. Units and ranges are those of the Ascend C manual."""

from dataclasses import KW_ONLY, dataclass

from npusim.isa.dtypes import DataType
from npusim.isa.enums import BlockMode, DeqScale, QuantModes
from npusim.isa.operands import Data, Structure


@dataclass(eq=False)
class _Bursts(Structure):
    block_count: int = 1
    block_len: int = 0
    src_stride: int = 0
    dst_stride: int = 0

    @property
    def bursts(self) -> tuple[int, int, int, int]:
        return self.block_count, self.block_len, self.src_stride, self.dst_stride


@dataclass(eq=False)
class DataCopyParams(_Bursts):
    pass


@dataclass(eq=False)
class DataCopyExtParams(_Bursts):
    rsv: int = 0


@dataclass(eq=False)
class DataCopyPadParams(Structure):
    is_pad: bool = False
    left_padding: int = 0
    right_padding: int = 0
    padding_value: Data = 0


@dataclass(eq=False)
class DataCopyPadExtParams(Structure):
    dtype: DataType
    is_pad: bool = False
    left_padding: int = 0
    right_padding: int = 0
    padding_value: Data = 0


@dataclass(eq=False)
class DataCopyEnhancedParams(Structure):
    block_mode: BlockMode = BlockMode.BLOCK_MODE_NORMAL
    deq_scale: DeqScale = DeqScale.DEQ_NONE
    deq_value_in: Data = 0
    sid_store_mode_in: int = 0
    is_relu_in: bool = False


@dataclass(eq=False)
class Nd2NzParams(Structure):
    nd_num: int
    n_value: int
    d_value: int
    src_nd_matrix_stride: int
    src_d_value: int
    dst_nz_c0_stride: int
    dst_nz_n_stride: int
    dst_nz_matrix_stride: int


@dataclass(eq=False)
class Nz2NdParamsFull(Structure):
    nd_num: int
    n_value: int
    d_value: int
    src_nd_matrix_stride: int
    src_n_stride: int
    dst_d_stride: int
    dst_nd_matrix_stride: int


@dataclass(eq=False)
class InitConstValueParams(Structure):
    repeat_times: int = 0
    block_num: int = 0
    dst_gap: int = 0
    init_value: Data = 0


@dataclass(eq=False)
class LoadData2DParams(Structure):
    start_index: int = 0
    repeat_times: int = 1
    src_stride: int = 0
    sid: int = 0
    dst_gap: int = 0
    if_transpose: bool = False
    addr_mode: int = 0


@dataclass(eq=False)
class LoadData2dTransposeParams(Structure):
    start_index: int = 0
    repeat_times: int = 1
    src_stride: int = 0
    dst_gap: int = 0
    dst_frac_gap: int = 0
    addr_mode: int = 0


@dataclass(eq=False)
class LoadData3DParamsV2(Structure):
    pad_list: tuple[int, ...] = (0, 0, 0, 0)
    l1_h: int = 1
    l1_w: int = 1
    channel_size: int = 1
    k_extension: int = 1
    m_extension: int = 1
    k_start_pt: int = 0
    m_start_pt: int = 0
    stride_w: int = 1
    stride_h: int = 1
    filter_w: int = 1
    filter_h: int = 1
    dilation_filter_w: int = 1
    dilation_filter_h: int = 1
    en_transpose: bool = False
    pad_value: Data = 0
    filter_size_w: bool = False
    filter_size_h: bool = False
    f_matrix_ctrl: bool = False

    @property
    def output_shape(self) -> tuple[int, int]:
        left, right, top, bottom = self.pad_list
        rows = (self.l1_h + top + bottom - self.dilation_filter_h * (self.filter_h - 1) - 1) // self.stride_h + 1
        return rows, (self.l1_w + left + right - self.dilation_filter_w * (self.filter_w - 1) - 1) // self.stride_w + 1


@dataclass(eq=False)
class MmadParams(Structure):
    m: int = 0
    n: int = 0
    k: int = 0
    _: KW_ONLY  # pyasc documents two orders for the rest
    unit_flag: int = 0
    cmatrix_source: bool = False
    cmatrix_init_val: bool = True
    is_bias: bool = False


@dataclass(eq=False)
class FixpipeParamsV220(Structure):
    n_size: int
    m_size: int
    src_stride: int
    dst_stride: int
    quant_pre: QuantModes = QuantModes.NoQuant
    deq_scalar: Data = 0
    nd_num: int = 1
    src_nd_stride: int = 0
    dst_nd_stride: int = 0
    relu_en: bool = False
    unit_flag: int = 0
    is_channel_split: bool = False
