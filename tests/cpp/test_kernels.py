"""Launching C++ kernels from Python: arguments, pointers, findings and refusals."""

import pickle
import textwrap

import numpy as np
import pytest
from launch_errors import only_finding

import npusim
from npusim import InputError, KernelError, asc, cpp
from npusim.cpp.kernels import Module
from npusim.cpp.source import Source
from npusim.cpp.wording import in_cpp_terms

KERNELS = """\
#include "kernel_operator.h"
using namespace AscendC;
#define KERNEL extern "C" __global__ __aicore__ void

struct Inner { short small; half real; };
struct Base { int inherited; };
struct Settings : Base { unsigned table[2][3]; Inner inner; __gm__ long* out; double wide; bool flag; };
struct Pair { float x; int y; };

KERNEL fields(Settings s, Pair pair) {
    long found[] = {s.inherited, s.table[s.flag][2], s.inner.small, long(s.inner.real * 4), long(s.wide * 4),
                    long(pair.x * 4), pair.y};
    for (int i = 0; i < 7; i++) s.out[i] = found[i];
}
KERNEL scalars(__gm__ long* out, signed char a, unsigned short b, unsigned c, int d, unsigned long e, half f, bool g) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e >> 1; out[5] = f * 2; out[6] = g;
}
template <class T, int TIMES> __global__ __aicore__ void scale(__gm__ T* x) { x[0] *= TIMES; }
namespace outer { __global__ __aicore__ void nested(__gm__ int* x) { x[0] = 7; } }

__aicore__ inline void move(__gm__ float* to, __gm__ float* from, uint32_t count) {
    GlobalTensor<float> source, target;
    source.SetGlobalBuffer(from);
    target.SetGlobalBuffer(to);
    LocalTensor<float> tile(TPosition::VECCALC, 0, 1024);
    DataCopy(tile, source, count);  // the copy in
    PipeBarrier<PIPE_ALL>();
    DataCopy(target, tile, count);
    PipeBarrier<PIPE_ALL>();
}
KERNEL chosen(__gm__ float* a, __gm__ float* b, __gm__ float* out) {
    __gm__ float* sources[] = {a, b, a + 8};
    move(out + 8 * GetBlockIdx(), sources[GetBlockIdx() % 3], 8);
}
KERNEL as_number(uint64_t unused, __gm__ float* a, __gm__ float* out, __gm__ uint64_t* note) {
    note[0] = (uint64_t)a + 32;
    PipeBarrier<PIPE_ALL>();
    move(out, (__gm__ float*)note[0], 8);
}
const __gm__ float TABLE[16] = {0, 1, 2, 3, 4, 5, 6, 7, -0.5, 9};
KERNEL from_table(__gm__ float* a, __gm__ float* out) {
    move(out + 8 * GetBlockIdx(), GetBlockIdx() == 2 ? a : (__gm__ float*)TABLE + 8 * GetBlockIdx(), 8);
}
__gm__ int mark;
namespace outer { static volatile __gm__ float shared[8] = {1, 2}; }
__gm__ float unchanged[2] = {3, 4};
__gm__ float* own_pointer;
KERNEL signals(__gm__ float* out) {
    if (GetBlockIdx() == 0) mark = 1;
    SyncAll();
    out[16 * GetBlockIdx()] = mark;
}
KERNEL shares(__gm__ float* out) {
    outer::shared[GetBlockIdx()] = 5;
    move(out, (__gm__ float*)outer::shared, 8);
}
KERNEL copies_into(__gm__ float* out) { move((__gm__ float*)outer::shared, out, 8); }
KERNEL only_reads(__gm__ float out[]) {
    own_pointer = out + 16 * GetBlockIdx();
    *own_pointer = unchanged[GetBlockIdx()];
}
KERNEL optional(__gm__ float* a, __gm__ float* fallback, __gm__ float* out) { move(out, a ? a : fallback, 8); }
KERNEL from_tiling(__gm__ float* a, __gm__ float* out, GM_ADDR tiling) {
    struct { uint32_t words[100]; } copy;
    for (int i = 0; i < 400; i++) ((uint8_t*)&copy)[i] = tiling[i];
    move(out, a, copy.words[90 + GetBlockIdx()]);  // the call
}
KERNEL in_ub(__gm__ int* out) {
    LocalTensor<int> tile(TPosition::VECCALC, 256, 8);
    __ubuf__ int* raw = (__ubuf__ int*)tile.GetPhyAddr();
    for (int i = 0; i < 8; i++) raw[i] = i * i;
    out[0] = tile.GetValue(5);
}
KERNEL beside_a_free_buffer(__gm__ int* out) {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> unused, used;
    pipe.InitBuffer(unused, 1, 32);
    pipe.InitBuffer(used, 1, 32);
    auto tile = used.AllocTensor<int>();
    tile(3) = 9;
    out[0] = tile.GetValue(3);
    used.FreeTensor(tile);
}

KERNEL indexed(__gm__ int* out, int index) {
    struct { int first[4] = {1, 2, 3, 4}; int second[4] = {5, 6, 7, 8}; } both;
    both.second[out[1]] = 9;
    out[0] = both.first[index] + both.second[out[1]];  // the index
}
KERNEL one_too_far(__gm__ int* out) {
    int values[4];
    for (int i = 0; i <= 4; i++) values[i] = out[i];  // one too far
    out[0] = values[0] + values[3];
}
__aicore__ inline int sum(int* values, int count) {
    int total = 0;
    for (int i = 0; i < 8; i++) if (i < count) total += values[i];  // past the pointer
    return total;
}
KERNEL summed(__gm__ int* out, int count) { int values[4] = {1, 2, 7, 4}; out[0] = sum(values, count); }
KERNEL summed_too_far(__gm__ int* out) { int values[4] = {1, 2, 7, 4}; out[0] = sum(values, 5); }
KERNEL only_one(__gm__ int* out, int index) { int one[1] = {out[1]}; out[0] = one[index]; }  // one element
KERNEL by_zero(__gm__ int* out, int n) { int tile = 0; out[0] = n / tile; }  // by zero
KERNEL shifted(__gm__ int* out) { int bits = 64; out[0] = (1ull << bits) - 1; }  // the shift
KERNEL unset(__gm__ int* out) {
    struct { uint32_t offset; } state;
    out[state.offset] = 1;  // never set
}
KERNEL narrowed(__gm__ float* a, int count) {
    GlobalTensor<float> source;
    source.SetGlobalBuffer(a);
    int16_t back = -count / 1024;
    DataCopy(LocalTensor<float>(TPosition::VECCALC, 0, 1024), source[80 + back], uint16_t(count));
}
KERNEL overflows(__gm__ float* a, __gm__ float* out, int rows, int pitch) {
    move(out, a + rows * pitch, 8);  // the product
}
extern "C" float elsewhere(float);
KERNEL rarely(__gm__ float* out, int when) {
    if (when) out[0] = elsewhere(out[0]);  // no body
}
__aicore__ int fibonacci(int n) {  // recursion
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
KERNEL recursive(__gm__ int* out, int n) { out[0] = fibonacci(n); }
KERNEL assembly(__gm__ int* out) {
    asm volatile("" ::: "memory");
    asm volatile("nop");  // assembly
}
KERNEL tangled(__gm__ int* out, int n) {
    if (n & 1) goto second;
    do { PipeBarrier<PIPE_V>(); second: PipeBarrier<PIPE_MTE2>(); } while (--n > out[0]);  // two entries
}
KERNEL spins(__gm__ int* out, unsigned n) {
    for (unsigned i = 1; i != n; i += 0 * i) PipeBarrier<PIPE_V>();  // endless
}
KERNEL counts(__gm__ long* out, long n) {
    for (long i = 0; i < n; i++) PipeBarrier<PIPE_V>();
}
KERNEL by_core(__gm__ int* out) {
    if ASCEND_IS_AIC { out[16 * GetBlockIdx()] = 100 + g_coreType; }
    if ASCEND_IS_AIV { out[16 * (GetBlockNum() + GetBlockIdx())] = 200 + GetSubBlockIdx(); }
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
}
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "kernels.cpp"
    path.write_text(KERNELS)
    return cpp.load(path)


def settings(**changes):
    inner = {"small": -5, "real": 1.5}
    given = {"inherited": -3, "table": [[1, 2, 3], [4, 5, 2**32 - 1]], "inner": inner, "wide": 2.25, "flag": True}
    return given | {"out": np.zeros(7, np.int64)} | changes


def test_a_struct_takes_a_dict_of_its_fields(module):
    given = settings()
    module.fields[1](given, {"x": 0.75, "y": -9})
    assert given["out"].tolist() == [-3, 2**32 - 1, -5, 6, 9, 3, -9]


def test_a_struct_takes_its_bytes_or_a_struct(module):
    class Pair(asc.Struct):
        x, y = asc.Field(asc.float32), asc.Field(asc.int32)

    for pair in (np.float32(0.75).tobytes() + np.int32(-9).tobytes(), Pair(x=0.75, y=-9)):
        given = settings()
        module.fields[1](pair=pair, s=given)
        assert given["out"][5:].tolist() == [3, -9]


def test_scalars_keep_their_sign_and_width(module):
    out = np.zeros(7, np.int64)
    module.scalars[1](out, -128, 65535, 2**32 - 1, -(2**31), 2**64 - 2, 1.5, True)
    assert out.tolist() == [-128, 65535, 2**32 - 1, -(2**31), 2**63 - 1, 3, 1]


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        ("fields", (settings(tabel=1), bytes(8)), "unknown field 'tabel'; did you mean 'table'"),
        ("fields", ({"flag": True}, bytes(8)), "has none for inherited, table"),
        ("fields", (settings(table=[[1] * 4]), bytes(8)), r"'s.table\[0\]' must be a list of at most 3"),
        ("fields", (settings(inherited=2**31), bytes(8)), "'s.inherited' is 2147483648, which int32 cannot hold"),
        ("fields", (settings(), bytes(7)), "'pair' is a struct of 8 bytes, but got 7"),
        ("fields", (settings(), 4), "'pair' is a struct, so it must be a dict"),
        ("fields", (settings(),), r"takes 2 arguments \(s, pair\), but got 1"),
        ("scalars", (np.zeros(7), 128, 0, 0, 0, 0, 0, 0), "'a' is 128, which int8 cannot hold"),
        ("scalars", (np.zeros(7), 0, -1, 0, 0, 0, 0, 0), "'b' is -1, which uint16 cannot hold"),
        ("scalars", (np.zeros(7), 0, 0, -1, 0, 0, 0, 0), "'c' is -1, which uint32 cannot hold"),
        ("scalars", (np.zeros(7), 0, 0, 0, 2**31, 0, 0, 0), "'d' is 2147483648, which int32 cannot hold"),
        ("scalars", (np.zeros(7), 0, 0, 0, 1.5, 0, 0, 0), "'d' is 1.5"),
        ("scalars", (3, 0, 0, 0, 0, 0, 0, 0), "'out' is a pointer"),
        ("scalar", (), "unknown kernel 'scalar'; did you mean 'scalars'"),
        ("scale", (), r"A template needs its arguments"),
        ("scale<int, 2>; int x", (), r"a C\+\+ name"),
    ],
)
def test_a_wrong_argument_is_named(module, kernel, arguments, message):
    with pytest.raises(InputError, match=message):
        module[kernel][1](*arguments)


def test_templates_and_namespaces_are_named_as_in_cpp(module):
    x, y = np.array([1.5], np.float16), np.zeros(1, np.int32)
    module["scale<half, 3>"][1](x)
    pickle.loads(pickle.dumps(module))["outer::nested"][1](y)
    assert (x[0], y[0]) == (4.5, 7)


def test_an_array_can_be_chosen_at_run_time(module):
    a, b, out = np.arange(16, dtype=np.float32), -np.arange(8, dtype=np.float32), np.zeros(48, np.float32)
    module.chosen[6](a, b, out)
    np.testing.assert_array_equal(out, np.tile(np.concatenate([a[:8], b, a[8:]]), 2))


def test_a_constant_table_lies_in_global_memory(module):
    a, out = np.ones(8, np.float32), np.zeros(24, np.float32)
    module.from_table[3](a, out)
    assert out.tolist() == [*range(8), -0.5, 9, *[0] * 6, *a]


@pytest.mark.parametrize(("kernel", "name"), [("signals", "mark"), ("shares", "shared"), ("copies_into", "shared")])
def test_a_write_to_a_variable_in_global_memory_is_refused(module, kernel, name):
    with pytest.raises(KernelError, match=rf"unsupported.*the __gm__ variable (outer::)?{name}"):
        getattr(module, kernel)[2](np.zeros(32, np.float32))


def test_a_variable_in_global_memory_can_be_read_and_a_pointer_is_a_cores_own(module):
    out = np.zeros(32, np.float32)
    module.only_reads[2](out)
    assert out[::16].tolist() == [3, 4]


def test_an_address_can_pass_through_global_memory(module):
    a, out = np.arange(16, dtype=np.float32), np.zeros(8, np.float32)
    module.as_number[1](0, a, out, np.zeros(1, np.uint64))
    np.testing.assert_array_equal(out, a[8:])


def test_none_is_a_null_pointer(module):
    a, out = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    module.optional[1](None, a, out)
    np.testing.assert_array_equal(out, a)
    assert "(null)', which has 0 bytes" in only_finding(lambda: module.optional[1](None, None, out)).message


def test_tiling_data_is_known_in_a_timing_only_run(module):
    tiling = np.arange(100, dtype=np.uint32) * 8
    with npusim.Device(timing_only=True):
        run = module.from_tiling[2](npusim.placeholder(1024, "float32"), npusim.placeholder(1024, "float32"), tiling)
    copies = run.timeline.query("name == 'data_copy'")
    assert sorted(copies["bytes"]) == [4 * 720] * 2 + [4 * 728] * 2


def test_a_pointer_into_ub_sees_the_tensors_bytes(module):
    out = np.zeros(1, np.int32)
    module.in_ub[1](out)
    assert out[0] == 25


def test_a_pointer_into_ub_is_not_taken_for_the_buffer_at_its_start(module):
    out = np.zeros(1, np.int32)
    assert not module.beside_a_free_buffer[1](out).findings
    assert out[0] == 9


def test_a_310p_source_may_bring_its_own_bfloat16_and_name_a_type_outside_the_manual(tmp_path):
    (tmp_path / "own.cpp").write_text("""
        #include "kernel_operator.h"
        #ifndef __bfloat16_t_defined
        struct bfloat16_t { uint16_t bits; };
        #endif
        extern "C" __global__ __aicore__ void size(__gm__ int* out) {
            KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC);
            out[0] = sizeof(bfloat16_t);
        }""")
    out = np.zeros(1, np.int32)
    with npusim.Device("310p"):
        cpp.load(tmp_path / "own.cpp").size[1](out)
    assert out[0] == 2


def test_a_310p_turns_nd_into_nz_for_a_tensor_that_is_chosen_at_run_time(tmp_path):
    (tmp_path / "strips.cpp").write_text("""
        #include "kernel_operator.h"
        using namespace AscendC;
        extern "C" __global__ __aicore__ void strips(__gm__ half* x, __gm__ half* y, int which) {
            GlobalTensor<half> source, target;
            source.SetGlobalBuffer(x);
            target.SetGlobalBuffer(y);
            LocalTensor<half> places[] = {{TPosition::A1, 0, 512}, {TPosition::B1, 1024, 512}};
            LocalTensor<half> out(TPosition::VECOUT, 0, 512);
            DataCopy(places[which], source, Nd2NzParams{1, 16, 32, 0, 32, 16, 1, 0});
            PipeBarrier<PIPE_ALL>();
            DataCopy(out, places[which], 512);
            PipeBarrier<PIPE_ALL>();
            DataCopy(target, out, 512);
        }""")
    x, y = np.arange(512, dtype=np.float16).reshape(16, 2, 16), np.zeros((2, 16, 16), np.float16)
    with npusim.Device("310p"):
        run = cpp.load(tmp_path / "strips.cpp").strips[1](x, y, 1)
    np.testing.assert_array_equal(y, x.swapaxes(0, 1))
    assert list(run.timeline.name).count("adds") == 2


def test_a_finding_names_the_line_and_its_callers(module):
    tiling = np.full(100, 512, np.uint32)
    finding = only_finding(lambda: module.from_tiling[1](np.zeros(8, np.float32), np.zeros(512, np.float32), tiling))
    (line,) = finding.lines
    assert (finding.kind, finding.message) == (
        "out_of_bounds",
        "DataCopy reads bytes 0 to 2048 of 'a', which has 32 bytes",
    )
    assert line.text.endswith("// the copy in") and [c.text[-11:] for c in line.callers] == ["// the call"]


def test_an_index_past_an_array_is_a_finding_even_inside_its_struct(module):
    out = np.zeros(2, np.int32)
    module.indexed[1](out, 3)
    assert out[0] == 4 + 9
    for index in (4, -1):
        finding = only_finding(lambda: module.indexed[1](out, index))  # noqa: B023
        assert finding.kind == "out_of_bounds" and finding.lines[0].text.endswith("// the index")


def test_an_offset_that_overflows_is_explained(module):
    a = np.zeros(8, np.float32)
    with pytest.raises(KernelError, match="overflows int32"):
        module.overflows[1](a, a.copy(), 65536, 40000)


@pytest.mark.parametrize(
    ("kernel", "arguments", "kind", "words", "comment"),
    [
        ("one_too_far", (), "out_of_bounds", "index 4", "one too far"),
        ("summed_too_far", (), "out_of_bounds", "leaves the variable", "past the pointer"),
        ("only_one", (4,), "out_of_bounds", "one element", "one element"),
        ("by_zero", (4,), "out_of_bounds", "divided by zero", "by zero"),
        ("shifted", (), "out_of_bounds", "shifted", "the shift"),
        ("unset", (), "out_of_bounds", "never set", "never set"),
        ("rarely", (1,), "unsupported", "calls elsewhere", "no body"),
        ("recursive", (5,), "unsupported", "recursive", "recursion"),
        ("assembly", (), "unsupported", "inline assembly", "assembly"),
        ("tangled", (5,), "unsupported", "two places", "two entries"),
        ("spins", (5,), "deadlock", "loop", "endless"),
    ],
)
def test_what_cannot_run_is_reported_at_its_line(module, kernel, arguments, kind, words, comment):
    finding = only_finding(lambda: module[kernel][1](np.zeros(8, np.int32), *arguments))
    assert finding.kind == kind and words in finding.message and finding.lines[-1].text.endswith(f"// {comment}")


def test_an_overrun_in_an_unrolled_loop_counts_only_if_it_happens(module):
    out = np.zeros(1, np.int32)
    module.summed[1](out, 4)
    assert out[0] == 14
    assert only_finding(lambda: module.summed[1](out, 5)).kind == "out_of_bounds"


def test_a_cast_that_loses_bits_of_a_size_gets_a_warning(module):
    a = np.zeros(2048, np.float32)
    assert module.narrowed[1](a, 1024).findings == []
    (finding,) = module.narrowed[1](a, 65536 + 8).findings
    assert finding.message.startswith("65544 does not fit uint16 and wraps to 8")


def test_clangs_warnings_of_likely_bugs_are_shown(tmp_path, capsys):
    (tmp_path / "bugs.cpp").write_text("unsigned short length = 81920;\nint f(int v) { if (v < 2) return 5; }\n")
    cpp.load(tmp_path / "bugs.cpp")
    warnings = capsys.readouterr().err
    assert "bugs.cpp:1: implicit conversion" in warnings and "bugs.cpp:2: non-void function" in warnings


def test_what_is_not_reached_does_no_harm(module):
    assert module.rarely[1](np.zeros(1, np.float32), 0).cycles > 0


def test_a_long_loop_is_skipped_through(module):
    with npusim.Device(timing_only=True):
        short, longer, huge = (module.counts[1](None, count).cycles for count in (10**5, 2 * 10**5, 2**28))
    assert huge == pytest.approx((longer - short) / 10**5 * 2**28, rel=0.01)


def test_each_kind_of_core_runs_its_own_compile(module):
    out = np.zeros(16 * 6, np.int32)
    module.by_core[2](out)
    assert out[::16].tolist() == [out[0], out[0], 200, 201, 200, 201] and out[0] // 100 == 1


def test_hundreds_of_branches_in_a_chain(tmp_path):
    branches = " else ".join(
        f"if (key == {3 * n}u * other) {{ out[{n % 7}] = {n}; PipeBarrier<PIPE_V>(); }}" for n in range(1, 400)
    )
    (tmp_path / "chain.cpp").write_text(
        textwrap.dedent(f"""
        #include "kernel_operator.h"
        using namespace AscendC;
        __global__ __aicore__ void chain(__gm__ int* out, unsigned key, unsigned other) {{ {branches} }}
        """)
    )
    out = np.zeros(7, np.int32)
    cpp.load(tmp_path / "chain.cpp").chain[1](out, 3 * 388 * 5, 5)
    assert out.tolist() == [388 * (place == 388 % 7) for place in range(7)]


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize("params", [{}, {"buffers": 1, "length": 2**20, "tile_num": 16}])
def test_sinh_in_cpp_is_the_twin_of_sinh_in_python(chip, params):
    python, twin = (npusim.run(name, chip, **params) for name in ("sinh", "sinh_cpp"))
    np.testing.assert_array_equal(twin.arrays["y"], python.arrays["y"])
    assert twin.cycles == pytest.approx(python.cycles, rel=0.005)


def test_the_cube_matmul_is_right_with_tails():
    assert npusim.run("matmul_cpp", m=272, n=336, k=144).correct


@pytest.mark.parametrize(
    ("message", "in_cpp"),
    [
        ("exp (data_copy.cpp:3, pipe V) can read 'block_len'", "Exp (data_copy.cpp:3, pipe V) can read 'block_len'"),
        ("Put set_flag and wait_flag between them", "Put SetFlag and WaitFlag between them"),
        (
            "data_copy_pad: block_len is 9; add one, or deque first",
            "DataCopyPad: blockLen is 9; add one, or DeQue first",
        ),
        ("put pipe_barrier(PIPE_MTE2) between them", "put PipeBarrier<PIPE_MTE2>() between them"),
        ("set cmatrix_init_val=False", "set cmatrixInitVal=false"),
    ],
)
def test_findings_use_the_names_of_cpp(message, in_cpp):
    assert in_cpp_terms(message) == in_cpp


def test_a_kernel_may_call_a_function_of_another_source_and_sees_its_edits(tmp_path):
    head = '#include "kernel_operator.h"\n'
    (tmp_path / "kernel.cpp").write_text(
        head + "int step(int);\n__global__ void k(__gm__ int* x) { x[0] = step(x[0]); }"
    )
    x = np.array([5], np.int32)
    for factor in (2, 30):
        (tmp_path / "step.cpp").write_text(head + f"__aicore__ int step(int x) {{ return x * {factor}; }}")
        if factor == 2:
            kernel = Module(Source(tmp_path / "kernel.cpp"), [Source(tmp_path / "step.cpp")]).k
        kernel[1](x)
    assert x[0] == 300


def small_kernel(folder, body):
    (folder / "small.cpp").write_text(f'#include "npusim/bridge.h"\n__global__ void k(int* out, int n) {{ {body} }}\n')
    return cpp.load(folder / "small.cpp").k


def test_a_table_of_strings_is_indexed_at_run_time(tmp_path):
    out = np.zeros(1, np.int32)
    small_kernel(tmp_path, 'const char* names[] = {"one", "two", "six", "ten"}; out[0] = names[n][1];')[1](out, 2)
    assert out[0] == ord("i")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("static const long double table[] = {1.5L, 2.5L}; out[0] = table[n];", "type long double"),
        (
            "bool v __attribute__((ext_vector_type(8))); __builtin_memcpy(&v, &n, 1); out[0] = v[3]; out[1] = v[5];",
            "vector of bools",
        ),
        ("out[0] = __atomic_load_n(out + 1, __ATOMIC_SEQ_CST);", "an atomic load"),
    ],
)
def test_what_the_reader_cannot_take_is_named(tmp_path, body, words):
    finding = only_finding(lambda: small_kernel(tmp_path, body)[1](np.zeros(2, np.int32), 1))
    assert finding.kind == "unsupported" and words in finding.message


def test_a_huge_local_array_is_refused_before_it_is_made(tmp_path):
    kernel = small_kernel(tmp_path, "int cells[200000000]; cells[n] = n; out[0] = cells[out[1]];")
    finding = only_finding(lambda: kernel[1](np.zeros(2, np.int32), 1))
    assert finding.kind == "capacity" and "not 200,000,000" in finding.message
