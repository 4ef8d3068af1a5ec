"""The program as data: its text, its verifier, the table behind it, and a front end that is not asc.jit."""

import numpy as np
import pytest

import npusim
from npusim import adv, asc
from npusim.errors import Line
from npusim.ir.builder import current
from npusim.ir.printer import program_text
from npusim.ir.program import Call, Compute, Leave, Load, Opcode, Program, Region
from npusim.ir.verifier import InvalidProgram, verify
from npusim.isa.dtypes import float32, int32
from npusim.isa.table import OVERLOADS
from npusim.runtime.arrays import to_argument
from npusim.runtime.launch import Launch
from npusim.staging.kernel import stage

CHIP, LINE = npusim.load_chip("910b3"), Line("kernel.cpp", 7)


def test_a_program_prints():
    def body():
        builder = current()
        x, count = asc.GlobalTensor(), builder.parameter(int32)
        x.set_global_buffer(asc.GlobalAddress(builder.array(), 0, float32))
        with builder.region() as after, builder.range(0, count) as i:
            with builder.branch(i == 3):
                builder.leave(after)
            builder.line = Line("helper.h", 2, LINE)
            asc.data_copy(asc.LocalTensor(float32, asc.TPosition.VECIN, 64, 8), x[i:], asc.DataCopyParams(1, 1))

    lines = program_text(stage("demo", CHIP, LINE, body)).splitlines()
    assert lines[0] == "kernel demo(@0, %17: int32):"
    assert [line.removeprefix("    ") for line in lines[lines.index("    region L1:") : -3]] == [
        "region L1:",
        "  %19 = move.int64 %18",
        "  %20 = move.int32 0",
        "  counted loop:",
        "    while %19 > 0",
        "    %22 = move.int32 %20",
        "    %24 = eq.int32 %22, 3",
        "    if %24:",
        "      leave L1",
        "    %25 = advance.float32 0, %22  # helper.h:2 <- kernel.cpp:7",
        "    data_copy.blocks(dst=float32 UB[64:96] at 64, src=float32 @0 at %25, "
        "repeat_params={block_count=1, block_len=1, src_stride=0, dst_stride=0})",
        "    %20 = add.int32 %20, 1  # kernel.cpp:7",
        "    %19 = sub.int64 %19, 1",
    ]


def program_of(*statements):
    program = Program("bad", list(statements))
    for dtype in [int32] * 9 + [float32]:
        program.new_register(dtype)
    return program


def move(target, source, dtype=int32):
    return Compute(target, Opcode.MOVE, dtype, (source,), "free", LINE)


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ([move(8, 99)], "no register %99"),
        ([move(8, 8)], "read before anything writes it"),
        ([move(0, 8)], "input of the kernel"),
        ([move(9, 0)], "%9 is float32, not int32"),
        ([Compute(8, Opcode.ADD, int32, (0,), "integer", LINE)], "takes 2 operands"),
        ([Compute(9, Opcode.XOR, float32, (8, 8), "float", LINE)], "does not take float32"),
        ([Load(8, range(9, 10), 0, LINE)], "not declared"),
        ([Region(1, [], LINE), Leave(1, LINE)], "not inside the region L1"),
        ([Call(OVERLOADS["scalar_work"][0], (), LINE)], "takes 1 operands"),
        ([Call(OVERLOADS["deque"][0], (1, None), LINE)], "its results"),
    ],
)
def test_the_verifier_names_what_is_wrong(statements, words):
    with pytest.raises(InvalidProgram, match=f"at kernel.cpp:7: .*{words}"):
        verify(program_of(*statements))


def test_every_row_of_the_table_has_its_own_opcode_and_a_typed_signature():
    rows = [row for overloads in OVERLOADS.values() for row in overloads]
    assert len({row.opcode for row in rows}) == len(rows)
    assert all(parameter.type.classes for row in rows for parameter in row.parameters)


def tensor(dtype):
    made = asc.GlobalTensor()
    made.set_global_buffer(asc.GlobalAddress(current().array(), 0, dtype))
    return made


def launch(body, chip, blocks, *arrays):
    with npusim.Device(chip) as device:
        program = stage("direct", device.chip, LINE, body)
        return device.launch(Launch(program, blocks, [to_argument("array", array) for array in arrays], []))


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_a_front_end_that_drives_the_builder_can_call_softmax(chip):
    def body():
        x, y, tile = tensor(float32), tensor(float32), asc.LocalTensor(float32, asc.TPosition.VECIN, 0, 256)
        asc.data_copy(tile, x, 256)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        adv.softmax(tile, None, None, tile, adv.SoftmaxTiling(src_m=4, src_k=64))
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy(y, tile, 256)

    x, y = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32), np.zeros((4, 64), np.float32)
    run = launch(body, chip, 1, x, y)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert set(run.explain().lines.line) == {"kernel.cpp:7"}


def test_vector_cores_that_leave_a_loop_at_different_times_share_their_cube_core():
    def body():
        builder, (a, b, c) = current(), (tensor(dtype) for dtype in (asc.float16, asc.float16, float32))
        kinds = [adv.MatmulType(asc.TPosition.GM, asc.CubeFormat.ND, t.dtype) for t in (a, b, c)]
        sides = {f"{name}{axis}": 16 for name in ("single_core_", "base_") for axis in "mnk"}
        product = adv.Matmul(*kinds)
        adv.register_matmul(asc.TPipe(), product, adv.TCubeTiling(m=16, n=16, k_a=16, k_b=16, **sides))
        core = asc.get_block_idx()
        with builder.region() as after, builder.range(0, 5) as i, builder.region() as next_iteration:
            with builder.branch(i == core + 2):
                builder.leave(after)
            with builder.branch(i == core):
                builder.leave(next_iteration)
            product.set_tensor_a(a[256 * i :])
            product.set_tensor_b(b)
            product.iterate_all(c[256 * (5 * core + i) :])
        product.end()

    a, b = (np.random.default_rng(1).integers(1, 4, shape).astype(np.float16) for shape in ((5, 16, 16), (16, 16)))
    c, expected = np.zeros((2, 4, 5, 16, 16), np.float32)
    launch(body, "910b3", 2, a, b, c)
    for core in range(4):
        for i in set(range(min(5, core + 2))) - {core}:
            expected[core, i] = a[i] @ b
    np.testing.assert_array_equal(c, expected)
