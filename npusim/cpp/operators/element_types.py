"""CANN's element types and formats, by the numbers that `ge` gives them."""

from typing import NamedTuple

import numpy as np

from npusim.errors import InputError, unknown_name
from npusim.isa.dtypes import DataType


class ElementType(NamedTuple):
    name: str  # after DT_
    bits: int = 0
    numpy: str = ""  # none for a type that the simulated chips lack
    cpp: str = ""

    def __str__(self) -> str:
        return self.numpy or self.name.lower()


def _integer(name: str) -> ElementType:
    return ElementType(name.upper(), int(name.rpartition("t")[2]), name, f"{name}_t")


ELEMENT_TYPES = {
    0: ElementType("FLOAT", 32, "float32", "float"),
    1: ElementType("FLOAT16", 16, "float16", "half"),
    **dict(zip((2, 3, 4), map(_integer, ("int8", "int32", "uint8")))),
    **dict(enumerate(map(_integer, ("int16", "uint16", "uint32", "int64", "uint64")), 6)),
    11: ElementType("DOUBLE", 64, "float64", "double"),
    12: ElementType("BOOL", 8, "bool", "bool"),
    13: ElementType("STRING"),
    14: ElementType("DUAL_SUB_INT8", 8),
    15: ElementType("DUAL_SUB_UINT8", 8),
    16: ElementType("COMPLEX64", 64, "complex64", "uint64_t"),
    17: ElementType("COMPLEX128", 128),
    18: ElementType("QINT8", 8),
    19: ElementType("QINT16", 16),
    20: ElementType("QINT32", 32),
    21: ElementType("QUINT8", 8),
    22: ElementType("QUINT16", 16),
    **dict(enumerate(map(ElementType, ("RESOURCE", "STRING_REF", "DUAL", "VARIANT")), 23)),
    27: ElementType("BF16", 16, "bfloat16", "bfloat16_t"),
    28: ElementType("UNDEFINED"),
    29: ElementType("INT4", 4, "int4", "int4b_t"),
    30: ElementType("UINT1", 1),
    31: ElementType("INT2", 2),
    32: ElementType("UINT2", 2),
    33: ElementType("COMPLEX32", 32),
    34: ElementType("HIFLOAT8", 8),
    35: ElementType("FLOAT8_E5M2", 8),
    36: ElementType("FLOAT8_E4M3FN", 8),
    37: ElementType("FLOAT8_E8M0", 8),
    38: ElementType("FLOAT6_E3M2", 6),
    39: ElementType("FLOAT6_E2M3", 6),
    40: ElementType("FLOAT4_E2M1", 4),
    41: ElementType("FLOAT4_E1M2", 4),
    42: ElementType("MAX"),
}
TYPE_NUMBERS = {str(each): number for number, each in ELEMENT_TYPES.items()}
STORED_AS = {"bool": "uint8", "complex64": "uint64"}  # tensors have these types, but no instruction does

_FORMATS = """
    NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 FRACTAL_DECONV_TRANSPOSE
    FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0
    BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE
    HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0
    FRACTAL_Z_3D CN NC DHWNC FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS
    FRACTAL_ZN_RNN NYUV NYUV_A NCL FRACTAL_Z_WINO C1HWC0 FRACTAL_NZ_C0_16 FRACTAL_NZ_C0_32 FRACTAL_NZ_C0_2
    FRACTAL_NZ_C0_4 FRACTAL_NZ_C0_8 END
"""
FORMATS = _FORMATS.split()
ND = FORMATS.index("ND")


def type_name(spelled: str) -> str:
    """Return NumPy's name of a type that an operator's tensor can have."""
    return spelled if spelled in STORED_AS else DataType(spelled).name


def numpy_type(name: str) -> np.dtype:
    if name in STORED_AS:
        return np.dtype(name)
    if not ELEMENT_TYPES[TYPE_NUMBERS[name]].numpy:
        raise InputError(f"npusim does not simulate the element type {name}")
    return DataType(name).numpy


def format_number(name: object) -> int:
    spelled = {"NZ": "FRACTAL_NZ"}.get(str(name), str(name))
    if spelled not in FORMATS:
        raise InputError(unknown_name("format", spelled, FORMATS))
    return FORMATS.index(spelled)
