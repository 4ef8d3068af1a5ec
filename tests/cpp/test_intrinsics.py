"""What the kernels of model servers use: raw intrinsics, HCCL, and the library's less known forms."""

import numpy as np
import pytest

import npusim
from npusim import KernelError, cpp
from npusim.cpp.host import run_program
from npusim.cpp.source import Source

PRELUDE = """\
#include "kernel_operator.h"
using namespace AscendC;
#define KERNEL extern "C" __global__ __aicore__ void
#define THEN pipe_barrier(PIPE_ALL);
template <class T> __ubuf__ T* at(uintptr_t address) { return (__ubuf__ T*)address; }
"""
X, Y = np.random.default_rng(0).uniform(0.5, 2, (2, 128)).astype(np.float32)
A, B = np.random.default_rng(1).integers(-3, 4, (2, 32, 32)).astype(np.float16)
BINARY = "(z, x, y, 2, 1, 1, 1, 8, 8, 8)"
VECTOR_CASES = {
    f"vadd{BINARY}": X + Y,
    f"vsub{BINARY}": X - Y,
    f"vdiv{BINARY}": X / Y,
    f"vmax{BINARY}": np.maximum(X, Y),
    "vmul(z, x, y, 2, 1, 1, 0, 8, 8, 1)": X * np.tile(Y[:16].reshape(2, 8), 8).ravel(),
    "vmuls(z, x, 3, 2, 1, 1, 8, 0)": np.tile(X[:64], 2) * 3,
    "vexp(z, x, 1, 1, 2, 8, 8)": np.exp(X.reshape(16, 8)[::2].ravel()),
    "set_vector_mask(0, 7); vadds(z, x, 1, 1, 1, 1, 8, 8)": np.r_[X[:3] + 1, -1],
    "vconv_f322f32f(z, x, 2, 1, 1, 8, 8)": np.floor(X),
    "vconv_f322f16((half*)y, x, 2, 1, 1, 4, 8); THEN vconv_f162f32(z, (half*)y, 2, 1, 1, 8, 4)": X.astype(np.float16),
    "vbrcb((uint32_t*)z, (uint32_t*)x, 1, 8, 2)": np.repeat(X[:16], 8),
    "vcadd(z, x, 2, 1, 1, 8, false)": X.reshape(2, 64).sum(1),
    "vcmax(z, x, 2, 1, 1, 8, ONLY_VALUE)": X.reshape(2, 64).max(1),
    "vcgmin(z, x, 2, 1, 1, 8)": X.reshape(16, 8).min(1),
    "vcpadd(z, x, 2, 1, 1, 8)": X.reshape(64, 2).sum(1),
    "copy_ubuf_to_ubuf(z, x, 0, 2, 1, 2, 1)": np.r_[X[:8], [-1] * 8, X[24:32]],
}


@pytest.fixture
def load(tmp_path):
    def written(text):
        (tmp_path / "kernel.cpp").write_text(PRELUDE + text)
        return cpp.load(tmp_path / "kernel.cpp")

    return written


def test_raw_vector_intrinsics_compute_as_their_calls_do(load):
    cases = "\n".join(f"case {number}: {call}; break;" for number, call in enumerate(VECTOR_CASES))
    kernel = load(f"""KERNEL raw(GM_ADDR xGm, GM_ADDR yGm, GM_ADDR zGm, int which) {{
        auto x = at<float>(0), y = at<float>(512), z = at<float>(1024);
        copy_gm_to_ubuf(x, xGm, 0, 1, 16, 0, 0);
        copy_gm_to_ubuf_align_b32(y, yGm, 0, 1, 512, 0, 0, 0, 0);
        set_vector_mask(0, -1);
        vector_dup(z, -1, 2, 1, 1, 8, 8); THEN
        switch (which) {{ {cases} }} THEN
        copy_ubuf_to_gm(zGm, z, 0, 1, 8, 0, 0);
        copy_ubuf_to_gm_align_b16(zGm + 256, z + 64, 0, 1, 256, 0, 0, 0, 0);
    }}""").raw[1]
    for which, (call, expected) in enumerate(VECTOR_CASES.items()):
        z = np.zeros(128, np.float32)
        kernel(X, Y, z, which)
        np.testing.assert_allclose(z[: len(expected)], expected, rtol=1e-5, err_msg=call)


PRODUCT = """
template <class Drain> void product(half* a, half* b, Drain drain) {
    auto a1 = at<half>(0), b1 = at<half>(2048), l0 = at<half>(0);
    copy_gm_to_cbuf_multi_nd2nz_b16(a1, a, 0, 1, 16, 32, 0, 32, 16, 1, 0);
    copy_gm_to_cbuf_multi_nd2nz_b16(b1, b, 0, 1, 32, 32, 0, 32, 32, 1, 0); THEN
    load_cbuf_to_ca(l0, a1, 0, 2, 1, 0, 0, false, inc);
    for (int row = 0; row < 2; row++) load_cbuf_to_cb(l0 + 512 * row, b1, row, 2, 2, 0, 0, true, inc);
    THEN mad(at<float>(0), l0, l0, 16, 32, 32, 0, false, false, true); THEN
    drain(at<float>(0));
}
"""


def test_raw_cube_intrinsics_multiply(load):
    module = load(
        PRODUCT
        + """KERNEL raw(half* a, half* b, float* c) {
        product(a, b, [&](float* sums) {
            set_nd_para(1);
            copy_matrix_cc_to_gm(c, sums, 0, 32, 16, 32, 16, 0, NoQuant, 0, false, true);
        });
    }"""
    )
    c = np.zeros((16, 32), np.float32)
    module.raw[1](A, B, c)
    assert np.array_equal(c, A[:16] @ B)


def test_the_older_fixpipe_takes_a_scale_for_each_column(load):
    module = load(
        PRODUCT
        + """KERNEL scaled(half* a, half* b, uint64_t* words, int8_t* c) {
        copy_gm_to_cbuf(at<uint64_t>(8192), words, 0, 1, 8, 0, 0, PAD_NONE);
        product(a, b, [&](float*) {
            GlobalTensor<int8_t> out;
            out.SetGlobalBuffer(c);
            FixpipeParams<float> params(2, 32, 0, 32);
            params.nz2ndParams = {true, 1, 0, 0, 32};
            params.quantParams = {VQF322B8_PRE};
            LocalTensor<uint64_t> scales(TPosition::A1, 8192, 32);
            Fixpipe(out, LocalTensor<float>(TPosition::CO1, 0, 512), scales, params);
        });
    }"""
    )
    scales, c = np.resize(np.float32([1, 2]), 32), np.zeros((16, 32), np.int8)
    module.scaled[1](A, B, scales.view(np.uint32).astype(np.uint64) | 1 << 46, c)  # bit 46 asks for a sign
    assert np.array_equal(c, (A[:16] @ B * scales).clip(-128, 127))


def test_scalar_intrinsics_and_the_matmul_headers_rounding(load):
    module = load("""#include "lib/matmul_intf.h"
    struct Tiling { Mc2InitTiling init; Mc2CcTiling each; };
    KERNEL scalars(int64_t* out, uint64_t x) {
        REGISTER_TILING_DEFAULT(Tiling);
        DataCopyEnhancedParams copy(BlockMode::BLOCK_MODE_MATRIX, DeqScale::DEQ8, 5, 1, true, PAD_NONE, 0);
        int64_t all[] = {clz(x), sff0(x), sff1(x), bcnt0(x), bcnt1(x), int64_t(Align(x, 0ul)),
                         int64_t(CeilAlign(x, 16ul)), CeilDiv(x, 16), sizeof(Tiling), copy.sidStoreMode};
        for (int i = 0; i < 10; i++) out[i] = all[i];
    }""")
    out = np.zeros(10, np.int64)
    module.scalars[1](out, 0x10026)
    assert out.tolist() == [47, 0, 1, 60, 4, 0, 0x10030, 3, 576, 1]


def test_hccl_compiles_and_fails_at_its_line(load):
    kernel = load("""#include "lib/hccl/hccl.h"
    KERNEL talks(GM_ADDR x, int which) {
        Hccl<HCCL_SERVER_TYPE_AICPU> hccl;
        if (which == 1) hccl.Wait(hccl.AllReduce<true>(x, x, 8, HcclDataType::HCCL_DATA_TYPE_FP16, HCCL_REDUCE_SUM));
        if (which == 2) *x = *(hccl.GetWindowsInAddr(1) + 4);
        if (which == 3) *x = ((HcclCombineOpParam*)GetHcclContext<HCCL_GROUP_ID_0>())->data->localInput.key;
    }""").talks[1]
    x = np.zeros(16, np.uint8)
    assert kernel(x, 0).findings == []
    for which, name in enumerate(["AllReduce", "GetWindowsInAddr", "GetHcclContext"], 1):
        with pytest.raises(KernelError) as caught:
            kernel(x, which)
        (finding,) = caught.value.findings
        assert finding.kind == "unsupported" and name in finding.message and name in finding.lines[0].text


def test_set_overflow_takes_only_the_chips_own_mode(load):
    module = load("""static_assert(sizeof(fp8_e8m0_t) == 1 && QuantMode_t::QF322BF16_PRE == 34);
    template <int mode> __global__ void overflow() { AscendCUtils::SetOverflow(mode); }""")
    for chip, own in (("910b3", 1), ("310p3", 0)):
        with npusim.Device(chip):
            assert module[f"overflow<{own}>"][1]().findings == []
            with pytest.raises(KernelError, match="SetOverflow with a mode other than the chip's own"):
                module[f"overflow<{1 - own}>"][1]()


def test_the_pad_value_can_be_set_by_its_bits(load):
    module = load("""KERNEL padded(__gm__ half* x, __gm__ half* y) {
        GlobalTensor<half> source, target;
        source.SetGlobalBuffer(x);
        target.SetGlobalBuffer(y);
        LocalTensor<half> tile(TPosition::VECCALC, 0, 16);
        set_mov_pad_val(GetScalarBitcodeValue(half(-2.5)));
        Barrier();
        DataCopyPad(tile, source, DataCopyExtParams{1, 26, 0, 0, 0}, DataCopyPadExtParams<half>{false, 0, 3, 0});
        THEN DataCopy(target, tile, 16);
    }""")
    y = np.zeros(16, np.float16)
    module.padded[1](np.arange(13, dtype=np.float16), y)
    assert y.tolist() == [*range(13), -2.5, -2.5, -2.5]


def test_a_launch_takes_untyped_addresses(tmp_path):
    main = """#include "acl/acl.h"
    KERNEL put(GM_ADDR bytes, __gm__ int* words, int value) { words[1] = bytes[0] = value; }
    void launch(void* first, void* second, int value) { put<<<1, nullptr, nullptr>>>(first, second, value); }
    int main() {
        void* memory;
        int back[2];
        aclInit(nullptr), aclrtSetDevice(0), aclrtMalloc(&memory, 8, ACL_MEM_MALLOC_HUGE_FIRST);
        launch(memory, memory, 7);
        aclrtSynchronizeDevice(), aclrtMemcpy(back, 8, memory, 8, ACL_MEMCPY_DEVICE_TO_HOST);
        return back[1] != 7;
    }"""
    (tmp_path / "main.cpp").write_text(PRELUDE + main)
    assert run_program(Source(tmp_path / "main.cpp"), [], npusim.Device("910b3")) == ""


def test_an_integer_sequence_whose_pack_has_another_type_compiles(load):
    module = load("""template <class T, T...> struct IntegerSequence {};
    template <class, class, size_t> struct MakeIntegerSequenceImpl;
    template <class T, size_t... Ns> struct MakeIntegerSequenceImpl<IntegerSequence<T, Ns...>, T, 0> {
        static constexpr int sum = (Ns + ...);
    };
    template <class T, size_t left, size_t... Ns> struct MakeIntegerSequenceImpl<IntegerSequence<T, Ns...>, T, left>
        : MakeIntegerSequenceImpl<IntegerSequence<T, Ns..., left>, T, left - 1> {};
    KERNEL sums(int* out) { *out = MakeIntegerSequenceImpl<IntegerSequence<size_t>, size_t, 4>::sum; }""")
    out = np.zeros(1, np.int32)
    module.sums[1](out)
    assert out[0] == 10
