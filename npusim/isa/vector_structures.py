"""The parameter structures of vector instructions. Units and ranges are those of the Ascend C manual."""

from dataclasses import dataclass

from npusim.isa.dtypes import DataType
from npusim.isa.enums import TransposeType
from npusim.isa.op import Tensor
from npusim.isa.operands import Data, Structure, UInt8, UInt12, UInt16


@dataclass(eq=False)
class UnaryRepeatParams(Structure):
    dst_blk_stride: UInt16 = 1
    src_blk_stride: UInt16 = 1
    dst_rep_stride: UInt8 = 8
    src_rep_stride: UInt8 = 8


@dataclass(eq=False)
class BinaryRepeatParams(Structure):
    dst_blk_stride: UInt8 = 1
    src0_blk_stride: UInt8 = 1
    src1_blk_stride: UInt8 = 1
    dst_rep_stride: UInt8 = 8
    src0_rep_stride: UInt8 = 8
    src1_rep_stride: UInt8 = 8


@dataclass(eq=False)
class CopyRepeatParams(Structure):
    dst_stride: UInt16 = 0
    src_stride: UInt16 = 0
    dst_repeat_size: UInt12 = 0
    src_repeat_size: UInt12 = 0


@dataclass(eq=False)
class BrcbRepeatParams(Structure):
    dst_blk_stride: UInt16 = 1
    dst_rep_stride: UInt12 = 8


@dataclass(eq=False)
class GatherRepeatParams(Structure):
    dst_blk_stride: UInt8 = 1
    dst_rep_stride: UInt12 = 8


@dataclass(eq=False)
class GatherMaskParams(Structure):
    src0_block_stride: UInt8 = 1
    repeat_times: UInt16 = 1
    src0_repeat_stride: UInt16 = 0
    src1_repeat_stride: UInt8 = 0


@dataclass(eq=False)
class TransDataTo5HDParams(Structure):
    dst_high_half: bool = False
    src_high_half: bool = False
    repeat_times: UInt8 = 1
    dst_rep_stride: UInt16 = 0
    src_rep_stride: UInt16 = 0


@dataclass(eq=False)
class MrgSortSrcList(Structure):
    dtype: DataType
    src1: Tensor
    src2: Tensor
    src3: Tensor | None = None
    src4: Tensor | None = None


@dataclass(eq=False)
class MrgSort4Info(Structure):
    element_lengths: tuple[int, ...]
    if_exhausted_suspension: bool = False
    valid_bit: int = 15
    repeat_times: UInt8 = 1


@dataclass(eq=False)
class TransposeParamsExt(Structure):
    n_size: UInt16 = 0
    c_size: UInt12 = 0
    h_size: UInt12 = 0
    w_size: UInt12 = 0
    transpose_type: TransposeType = TransposeType.TRANSPOSE_ND2ND_B16


@dataclass(eq=False)
class VdeqInfo(Structure):
    """The quantisation of each of the 16 lanes of a block."""

    scale: tuple[Data, ...] = (0.0,) * 16
    offset: tuple[Data, ...] = (0,) * 16
    sign_mode: tuple[Data, ...] = (False,) * 16
