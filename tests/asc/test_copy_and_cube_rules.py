"""What each chip refuses, or only warns of, among its copies, loads and cube calls."""

import numpy as np
import pytest
from on_chip import failure, in_gm

from npusim import asc
from npusim.asc import DataCopyExtParams as Bytes
from npusim.asc import DataCopyParams as Blocks
from npusim.asc import DeqScale, MmadParams, Nd2NzParams, QuantModes
from npusim.asc import FixpipeParamsV220 as Fix
from npusim.asc import LoadData2DParams as Load2D
from npusim.asc import LoadData2dTransposeParams as Squares

NZ = asc.FixpipeConfig.cfg_nz()


def at(position, dtype="float16"):
    return asc.LocalTensor(asc.DataType(dtype), asc.TPosition[position], 0, 256 if position == "C2" else 8192)


def of(x, dtype):
    return x.reinterpret_cast(asc.DataType(dtype))


def pad(dtype, *fields):
    return asc.DataCopyPadExtParams(asc.DataType(dtype), *fields)


def matrix(*fields):
    return asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX, *fields)


def img2col(dtype="float16", into="A2", **fields):
    sizes = {"l1_h": 8, "l1_w": 8, "channel_size": 32, "k_extension": 32, "m_extension": 16}
    asc.load_data(at(into, dtype), at("A1", dtype), asc.LoadData3DParamsV2(**sizes | fields))


def mmad(dtype, *bias, k=16, **fields):
    sums = at("CO1", "float32" if "float" in dtype else "int32")
    asc.mmad(sums, at("A2", dtype), at("B2", dtype), *bias, MmadParams(16, 16, k, **fields))


def dequantise(x, scales):
    asc.fixpipe(x, at("CO1", "int32"), scales, Fix(16, 16, 16, 16, QuantModes.VDEQF16))


def split_channels(x, config, **fields):
    asc.fixpipe(x, at("CO1", "float32"), Fix(16, 16, 16, 16, is_channel_split=True, **fields), config)


def nd_to_nz_in_a_full_ub(x):
    asc.TPipe().init_buffer(asc.TBuf(), 248 * 1024 + 32)
    asc.data_copy(at("A1"), x, Nd2NzParams(1, 16, 16, 0, 16, 16, 1, 0))


def nd_to_nz_in_counter_mode(x):
    asc.set_mask_count()
    asc.data_copy(at("A1"), x, Nd2NzParams(1, 16, 16, 0, 16, 16, 1, 0))


# fmt: off
REFUSED_ON_THE_910B = {
    "block_len is 70000": lambda x: asc.data_copy_pad(at("VECIN"), x, Blocks(1, 70000), asc.DataCopyPadParams()),
    "dst_stride is 65536": lambda x: asc.data_copy_pad(x, at("VECOUT"), Blocks(2, 2, 0, 65536)),
    "are for float32": lambda x: asc.data_copy_pad(at("VECIN"), x, Bytes(1, 2), pad("float32")),
    "pads only on the way into UB": lambda x: asc.data_copy_pad(x, at("VECOUT"), Bytes(1, 2), pad("float16", True, 1)),
    "only with 0": lambda x: asc.data_copy_pad(
        at("VECIN", "int64"), of(x, "int64"), Bytes(1, 8), pad("int64", True, 0, 1, 7)
    ),
    "bias table does not take float16": lambda x: asc.data_copy(at("C2"), at("C1"), 32),
    "not take int64": lambda x: asc.data_copy(at("A1", "int64"), of(x, "int64"), Nd2NzParams(1, 1, 4, *[1] * 5)),
    "bytes of L1 twice": lambda x: asc.data_copy(at("A1"), x, Nd2NzParams(1, 20, 32, 0, 32, 16, 1, 0)),
    "dst_nz_matrix_stride must be": lambda x: asc.data_copy(at("A1"), x, Nd2NzParams(2, 1, 16, 16, 16, 1, 1, 24)),
    "raise dst_d_stride": lambda x: asc.data_copy(x, at("VECOUT"), asc.Nz2NdParamsFull(1, 16, 32, 1, 16, 16, 1)),
    "nz2nd does not take int64": lambda x: asc.data_copy(
        of(x, "int64"), at("VECOUT", "int64"), asc.Nz2NdParamsFull(1, 1, 16, 1, 1, 16, 1)
    ),
    "does not take int8": lambda x: asc.init_const_value(at("A1", "int8"), asc.InitConstValueParams(1, 1)),
    "start_index is 65536": lambda x: asc.load_data(at("A1"), x, Load2D(65536, 1)),
    "start_index is -1": lambda x: asc.load_data(at("A2"), at("A1"), Load2D(-1, 1)),
    "addr_mode must be 0": lambda x: asc.load_data(at("A2"), at("A1"), Load2D(1, 2, 1, addr_mode=1)),
    "int4 only from L1": lambda x: asc.load_data(at("A2", "int4"), of(x, "int4"), Load2D()),
    "load_data does not take int64": lambda x: asc.load_data(at("A2", "int64"), at("A1", "int64"), Load2D()),
    "int4 only into L0B": lambda x: asc.load_data_with_transpose(at("A2", "int4"), at("A1", "int4"), Squares()),
    "raise dst_gap": lambda x: asc.load_data_with_transpose(at("A2", "int8"), at("A1", "int8"), Squares(0, 2, 1)),
    "f_matrix_ctrl": lambda x: img2col(f_matrix_ctrl=True),
    "channel_size must be": lambda x: img2col(channel_size=12, k_extension=12),
    "k_extension must be": lambda x: img2col(k_extension=8),
    "m_extension must be": lambda x: img2col(m_extension=24),
    "load_data_3d does not take int16": lambda x: img2col("int16"),
    "even k": lambda x: mmad("int4", k=15),
    "int4 takes no bias": lambda x: mmad("int4", at("C2", "int32")),
    "BIAS address": lambda x: mmad("float16", at("C2", "float32")[8:], cmatrix_init_val=False),
    "must be 0, 2 or 3": lambda x: mmad("float16", unit_flag=1),
    "scales needs this operand in L1": lambda x: dequantise(x, at("A2", "uint64")),
    "scales does not take float32": lambda x: dequantise(x, at("C1", "float32")),
    "float32 to L1": lambda x: asc.fixpipe(at("C1", "float32"), at("CO1", "float32"), Fix(16, 16, 16, 32), NZ),
    "only for float32": lambda x: split_channels(x, NZ, quant_pre=QuantModes.F322F16),
    "float32 as NZ": lambda x: split_channels(of(x, "float32"), None),
    "without a unit flag": lambda x: split_channels(of(x, "float32"), NZ, unit_flag=3),
    "raise dst_stride": lambda x: asc.fixpipe(of(x, "float32"), at("CO1", "float32"), Fix(16, 16, 16, 8)),
    "GM address": lambda x: asc.fixpipe(of(x, "float32")[1:], at("CO1", "float32"), Fix(16, 16, 16, 32), NZ),
}
REFUSED_ON_THE_310P = {
    "no set_atomic_max": lambda x: asc.set_atomic_max(asc.float32),
    "no set_atomic_min": lambda x: asc.set_atomic_min(asc.float32),
    "no HF32 mode": lambda x: asc.set_hf32_mode(True),
    "no set_pad_value": lambda x: asc.set_pad_value(1.0),
    "no load_data_with_transpose": lambda x: asc.load_data_with_transpose(at("B2"), at("B1"), Squares()),
    "no bfloat16": lambda x: asc.data_copy(at("VECIN", "bfloat16"), of(x, "bfloat16"), 16),
    "L1 does not take int8": lambda x: asc.data_copy(at("A1", "int8"), of(x, "int8"), Nd2NzParams(1, 1, 32, *[1] * 5)),
    "dst_nz_n_stride of 1": lambda x: asc.data_copy(at("A1"), x, Nd2NzParams(1, 2, 16, 0, 16, 16, 2, 0)),
    "d_value must be a multiple of 16": lambda x: asc.data_copy(at("VECIN"), x, Nd2NzParams(1, 1, 20, *[1] * 5)),
    "keeps 8192 bytes of UB": nd_to_nz_in_a_full_ub,
    "set_mask_norm": nd_to_nz_in_counter_mode,
    "repeat_times is 256": lambda x: asc.init_const_value(at("A1"), asc.InitConstValueParams(256)),
    "does not take float32": lambda x: asc.init_const_value(at("A1", "float32"), asc.InitConstValueParams(1)),
    "load_data does not take int32": lambda x: asc.load_data(at("A2", "int32"), at("A1", "int32"), Load2D()),
    "filters of 256": lambda x: img2col(filter_size_w=True),
    "cmatrix_source": lambda x: mmad("float16", cmatrix_source=True),
    "no mmad of this form": lambda x: mmad("float16", at("C2", "float32")),
    "BLOCK_MODE_MATRIX": lambda x: asc.data_copy(at("CO2"), at("CO1"), Blocks(1, 1), asc.DataCopyEnhancedParams()),
    "deq_scale=DEQ_NONE": lambda x: asc.data_copy(at("CO2"), at("CO1", "int32"), Blocks(1, 1), matrix()),
    "float32 into float16 on the way out": lambda x: asc.data_copy(
        at("CO2"), at("CO1", "float32"), Blocks(1, 1), matrix(DeqScale.DEQ)
    ),
    "on the way into L0C": lambda x: asc.data_copy(at("CO1"), at("CO2", "float32"), Blocks(1, 1), matrix()),
    "no ReLU": lambda x: asc.data_copy(at("CO2"), at("CO1", "int32"), Blocks(1, 1), matrix(DeqScale.DEQ, 0, 0, True)),
    "sid_store_mode_in=2": lambda x: asc.data_copy(
        at("CO2", "int8"), at("CO1", "int32"), Blocks(1, 1), matrix(DeqScale.DEQ8)
    ),
}
# fmt: on


@pytest.mark.parametrize(
    ("chip", "words"), [("910b", w) for w in REFUSED_ON_THE_910B] + [("310p", w) for w in REFUSED_ON_THE_310P]
)
def test_refusals(chip, words):
    body = (REFUSED_ON_THE_910B if chip == "910b" else REFUSED_ON_THE_310P)[words]
    assert words in failure(in_gm, body, np.zeros(8192, np.float16), chip=chip).message


@pytest.mark.parametrize(
    ("chip", "body", "words"),
    [
        ("310p", lambda x: asc.data_copy(at("VECIN"), x, 0), "moves no bytes"),
        ("910b", lambda x: asc.data_copy(at("VECIN"), x, Blocks(1, 1), matrix()), "is a plain copy"),
        ("910b", lambda x: asc.data_copy(at("VECIN", "int4"), of(x, "int4"), 64), "each int4 as a byte"),
    ],
)
def test_warnings(chip, body, words):
    (finding,) = in_gm(body, np.zeros(64, np.float16), chip=chip).findings
    assert (finding.severity, words in finding.message) == ("warning", True)


def test_the_310p_runs_what_a_template_for_both_chips_sets_for_the_910b():
    def body(x):
        asc.TPipe().init_buffer(asc.TBuf(asc.TPosition.C2PIPE2GM), 1024)
        asc.set_hf32_mode(False)
        asc.set_mm_layout_transform(True)
        mmad("float16", unit_flag=3)

    findings = in_gm(body, np.zeros(64, np.float16), chip="310p").findings
    assert [finding.severity for finding in findings if "ignores the unit flag" in finding.message] == ["warning"]


@pytest.mark.parametrize(
    "field", ["l1_h", "l1_w", "channel_size", "k_extension", "m_extension", "filter_w", "filter_h"]
)
def test_img2col_of_nothing_is_skipped(field):
    run = in_gm(lambda x: img2col(**{field: 0}), np.zeros(64, np.float16))
    assert not run.findings
    assert "load_data_3d" not in set(run.timeline.name)
