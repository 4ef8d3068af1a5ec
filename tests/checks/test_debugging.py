"""printf, dump_tensor, and finding what wrote an element."""

import pytest
from on_chip import drain, failure, in_gm, wrap
from small_kernels import arrays, load, ub

import npusim
from npusim import asc


@asc.jit
def chatty(x):
    asc.adds(ub(512), asc.LocalTensor(asc.float32, asc.TPosition.VECIN, 0, 128), 1.0, 128)
    asc.compare_scalar(ub(1024).reinterpret_cast(asc.uint8), ub(512), 0.0, asc.CMPMODE.LT, 128)  # needs a second run
    for i in range(2):
        asc.printf("%s %d:%5.1f", "50%", i, wrap(x).get_value(asc.get_block_idx() + i))
        asc.printf(" %x 1%%\\n", -1 - i)


@pytest.mark.parametrize("fold", [True, False])
def test_printf_speaks_once_and_block_by_block(fold, capsys):
    with npusim.Device(fold=fold):
        chatty[2](*arrays(1))
    assert capsys.readouterr().out.splitlines() == [
        "[aiv block 0] 50% 0:  0.0 ffffffff 1%",
        "[aiv block 0] 50% 1:  1.0 fffffffe 1%",
        "[aiv block 1] 50% 0:  1.0 ffffffff 1%",
        "[aiv block 1] 50% 1:  2.0 fffffffe 1%",
    ]
    with npusim.Device(timing_only=True):
        chatty[2](*arrays(1))
    assert not capsys.readouterr().out


def test_what_was_printed_before_a_fault_is_shown(capsys):
    @asc.jit
    def body(x):
        asc.dump_tensor(x[2:], 5, 4, asc.ShapeInfo((2, 2)))
        asc.dump_tensor(x, 6, 2000)

    assert failure(in_gm, body, *arrays(1)).kind == "out_of_bounds"
    assert [line.partition("] ")[2] for line in capsys.readouterr().out.splitlines()] == [
        "dump_tensor 5: 4 x float32 at GM byte 8",
        "[[2.0, 3.0],",
        " [4.0, 5.0]]",
    ]


def test_a_dump_does_not_hide_a_race():
    @asc.jit
    def body(x):
        asc.data_copy(ub(), x, 128)
        asc.dump_tensor(ub(), 0, 8)
        asc.abs(ub(), ub(), 128)

    assert failure(in_gm, body, *arrays(1)).kind == "race"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("%d %d", 1), "2 conversions"),
        (("%d", 1.5), "use %f"),
        (("%s", 1), "takes text"),
        (("%n", 1), "does not know"),
        ((3,), "format first"),
    ],
)
def test_a_bad_format_is_refused(arguments, words):
    @asc.jit
    def kernel():
        asc.printf(*arguments)

    assert words in failure(kernel[1]).message


@asc.jit
def patchwork(x, y):
    tile = load(ub(), x)
    asc.adds(tile[8:], tile[8:], 1.0, 8)
    tile.set_value(20, 5.0)
    drain()
    asc.data_copy(y[asc.get_block_idx() * 128 :], tile, asc.DataCopyParams(4, 1, 0, 1))
    asc.sync_all()
    if asc.get_block_idx() == 0:
        y.set_value(129, 7.0)


def test_the_writer_of_each_element():
    x, y = arrays()
    run = in_gm(patchwork, x, y, blocks=2)

    def story(array, index):
        writer = run.writer(array, index)
        return writer and (writer.core, writer.name, writer.source and writer.source.name)

    assert story(y, 0) == ("aiv0", "data_copy", "data_copy")
    assert story(y, 8) is None
    assert story(y, 128 + 16) == story(y.reshape(8, 128), (1, 23)) == ("aiv1", "data_copy", "adds")
    assert story(y[32:], 4) == ("aiv0", "data_copy", "set_value")
    assert story(y, 129) == ("aiv0", "set_value", None)
    for array, index in ((y, 1024), (y, (0, 0)), (y.copy(), 0), ("nothing", 0)):
        with pytest.raises(npusim.InputError):
            run.writer(array, index)
