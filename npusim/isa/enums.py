"""The enumerations of Ascend C, with its values."""

from enum import Enum, IntEnum

from npusim.isa.op import Pipe
from npusim.isa.state import Event


class TPosition(IntEnum):
    GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, MAX = range(13)
    C2PIPE2GM = 14


class Hardware(IntEnum):
    GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF, MAX = range(9)


class HardEvent(IntEnum):
    MTE2_MTE1, MTE1_MTE2, MTE1_M, M_MTE1, MTE2_V, V_MTE2, MTE3_V, V_MTE3, M_V, V_M, V_V = range(11)
    MTE3_MTE1, MTE1_MTE3, MTE1_V, MTE2_M, M_MTE2, V_MTE1, M_FIX, FIX_M, MTE3_MTE2, MTE2_MTE3 = range(11, 21)
    S_V, V_S, S_MTE2, MTE2_S, S_MTE3, MTE3_S, MTE2_FIX, FIX_MTE2, FIX_S, M_S = range(21, 31)
    FIX_MTE3, MTE1_FIX, FIX_MTE1, FIX_FIX, FIX_V, V_FIX = range(31, 37)

    @property
    def pipes(self) -> Event:
        source, target = self.name.split("_")
        return Pipe[source], Pipe[target]


class PipeID(IntEnum):
    PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL = range(7)
    PIPE_FIX = 10

    @property
    def pipe(self) -> Pipe | None:
        return None if self is PipeID.PIPE_ALL else Pipe[self.name.removeprefix("PIPE_")]


class RoundMode(IntEnum):
    CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD = range(7)

    @property
    def rounding(self) -> str:
        return self.name.removeprefix("CAST_").lower()


class CMPMODE(IntEnum):
    LT, GT, EQ, LE, GE, NE = range(6)


class SelMode(IntEnum):
    VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE = range(3)


class ReduceOrder(IntEnum):
    ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX = range(4)


class MaskMode(IntEnum):
    NORMAL, COUNTER = range(2)


class GatherMaskMode(IntEnum):
    DEFAULT = 0


class QuantModes(IntEnum):
    NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, QF322B8_PRE, VQF322B8_PRE, REQ8, VREQ8 = range(9)


class CO2Layout(IntEnum):
    NZ, ROW_MAJOR = range(2)


class CubeFormat(IntEnum):
    ND, NZ = range(2)


class BlockMode(IntEnum):
    BLOCK_MODE_NORMAL, BLOCK_MODE_MATRIX = range(2)


class DeqScale(IntEnum):
    DEQ_NONE, DEQ, VDEQ, DEQ8, VDEQ8, DEQ16, VDEQ16 = range(7)


class FmatrixMode(IntEnum):
    FMATRIX_LEFT, FMATRIX_RIGHT = range(2)


class TransposeType(IntEnum):
    TRANSPOSE_TYPE_NONE = 0
    TRANSPOSE_ND2ND_B16, TRANSPOSE_NCHW2NHWC, TRANSPOSE_NHWC2NCHW = range(10, 13)


class MemDsbT(IntEnum):
    ALL, DDR, UB, SEQ = range(4)


class AtomicDtype(IntEnum):
    ATOMIC_NONE, ATOMIC_F32, ATOMIC_F16, ATOMIC_S16, ATOMIC_S32, ATOMIC_S8, ATOMIC_BF16 = range(7)


class AtomicOp(IntEnum):
    ATOMIC_SUM = 0


class CacheMode(IntEnum):
    CACHE_MODE_NORMAL, CACHE_MODE_DISABLE = range(2)


class CacheRwMode(IntEnum):
    READ, WRITE, RW = range(1, 4)


class CacheLine(IntEnum):
    SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE = range(2)


class DcciDst(IntEnum):
    CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC = range(4)


class Property(Enum):
    DEFAULT_C0_SIZE, ONE_BLK_SIZE, TOTAL_L1_SIZE, TOTAL_L0C_SIZE = range(4)


class DataFormat(IntEnum):
    ND, NZ, NCHW, NC1HWC0, NHWC = range(5)


class IterateOrder(IntEnum):
    ORDER_M, ORDER_N, UNDEF = range(3)


class IterateMode(IntEnum):
    ITERATE_MODE_NORMAL, ITERATE_MODE_ALL, ITERATE_MODE_BATCH, ITERATE_MODE_N_BATCH = 1, 2, 4, 8
    ITERATE_MODE_DEFAULT = 255


class BatchMode(IntEnum):
    NONE, BATCH_LESS_THAN_L1, BATCH_LARGE_THAN_L1, SINGLE_LARGE_THAN_L1 = range(4)


class LayoutMode(IntEnum):
    NONE, NORMAL, BSNGD, SBNGD, BNGS1S2 = range(5)


class MatmulConfigMode(IntEnum):
    CONFIG_NORM, CONFIG_MDL, CONFIG_SPECIALMDL, CONFIG_IBSHARE = range(1, 5)


class ScheduleType(IntEnum):
    INNER_PRODUCT, OUTER_PRODUCT = range(2)
