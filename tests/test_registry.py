"""An operator that is registered once serves every front end, and a sample is scaled the same way for all."""

import numpy as np
import pytest

import npusim
from npusim import InputError, dsl, load_chip, placeholder
from npusim.ops import layout, registry
from npusim.ops.registry import OPERATORS, Operator, find_profile_type, register, vector_operator
from npusim.ops.timing import Sample, time_operator
from npusim.replay.row import Row, TensorSpec
from npusim.replay.simulate import predict, time_row
from validation.architectures import Builder


@pytest.fixture(autouse=True)
def library_is_restored():
    before = dict(OPERATORS)
    yield
    OPERATORS.clear()
    OPERATORS.update(before)


def one_node_graph(kind, shape, **attributes):
    b = Builder()
    return b.model(kind, {"x": shape}, b.op(kind, "x", **attributes))


def test_an_operator_is_known_by_all_its_names():
    found = {find_profile_type(name) for name in ("Concat", "ConcatD", "ConcatV2", "ConcatV2D", "concat")}
    assert found == {("Concat", OPERATORS["concat"])}
    assert find_profile_type("Conv2D") == ("Conv2D", OPERATORS["conv2d"])
    assert find_profile_type("RmsNormOdd") is None


def test_a_name_is_taken_once():
    with pytest.raises(InputError, match="'Swish' already names the operator silu"):
        register(vector_operator("my_swish", registry.expression_of("silu"), profile="Swish"))


def test_a_new_vector_operator_serves_replay_models_and_host_code():
    row = Row("SoftsignV2", (TensorSpec((8, 100), "float32"),), (TensorSpec((8, 100), "float32"),))
    assert predict(row, load_chip()).status == "estimated"
    register(vector_operator("softsign", lambda x: x / (abs(x) + 1), profile="Softsign", onnx="Softsign"))

    assert {"abs", "div"} <= set(time_row(row, load_chip()).run.timeline.name)
    assert npusim.model(one_node_graph("Softsign", [8, 100]), check=True).correct
    np.testing.assert_allclose(OPERATORS["softsign"].launch(np.float32([-3, 0, 1])), [-0.75, 0, 0.5])


def test_a_new_operator_with_a_kernel_of_its_own_gets_its_attributes():
    def space_to_depth(x, blocksize, cores=None):
        batch, channels, height, width = x.shape
        blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
        moved = layout.transpose(blocks, (0, 3, 5, 1, 2, 4), cores=cores)
        return moved.reshape(batch, -1, height // blocksize, width // blocksize)

    register(Operator("space_to_depth", space_to_depth, ("SpaceToDepth",), ("SpaceToDepth",)))
    assert npusim.model(one_node_graph("SpaceToDepth", [2, 3, 8, 32], blocksize=2), check=True).correct
    tensors = (TensorSpec((2, 3, 8, 32), "float16"),), (TensorSpec((2, 12, 4, 16), "float16"),)
    run = time_row(Row("SpaceToDepth", *tensors, '{"blocksize": 2}', blocks=3), load_chip()).run
    assert run.blocks == 3 and run.timeline.query("pipe == 'MTE3'")["bytes"].sum() == 2 * 2 * 3 * 8 * 32


def test_the_dsl_takes_its_kernels_from_the_registry():
    matmul = OPERATORS["matmul"]
    OPERATORS["matmul"] = matmul._replace(launch=lambda *a, **k: matmul.launch(*a, **k, cores=3))
    OPERATORS["exp"] = OPERATORS["relu"]
    x = dsl.placeholder((512, 512), "float16")
    kernel = dsl.build(dsl.auto_schedule(dsl.vexp(dsl.matmul(x, x))))
    with npusim.Device(timing_only=True):
        product, activation = kernel(placeholder((512, 512)), placeholder((512, 512))).parts
    assert product.blocks == 3 and "relu" in set(activation.timeline.name)


def test_a_sample_repeats_all_but_its_start():
    @npusim.asc.jit
    def kernel(parts: int):
        npusim.asc.scalar_work(5000)
        npusim.asc.scalar_work(parts * 1000)

    def time_us(parts, sample):
        return time_operator("parts", lambda: kernel[4](parts) and sample, load_chip()).time_us

    assert time_us(10, Sample(7, start_cycles=5000)) == pytest.approx(time_us(70, None), abs=0.05)
