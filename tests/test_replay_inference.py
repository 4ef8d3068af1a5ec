"""What replay makes of all that a profile leaves out, and of rows that no adapter foresaw."""

import json
import random

import pytest

import npusim
from npusim import InputError, KernelError, load_chip
from npusim.errors import Finding
from npusim.ops.registry import OPERATORS
from npusim.replay.profile import read_profile
from npusim.replay.row import Row, TensorSpec
from npusim.replay.simulate import predict, time_row
from npusim.replay.sparse import busy_experts

CHIP = load_chip("910b3")


def row_of(op_type, inputs, outputs, **attributes):
    """A tensor is a shape of float16, or a list of a shape and a type."""

    def specs(tensors):
        return tuple(x and (TensorSpec(*x) if isinstance(x, list) else TensorSpec(x, "float16")) for x in tensors)

    return Row(op_type, specs(inputs), specs(outputs), json.dumps(attributes), cache="cold")


def time_us(*arguments, **attributes):
    return predict(row_of(*arguments, **attributes), CHIP).time_us


def dram_us(size_bytes):
    return CHIP.launch.task_us + size_bytes / CHIP.dram.bandwidth_gb_s / 1e3


def paged(q, cache, op_type="FusedInferAttentionScore", **attributes):
    return predict(row_of(op_type, [q, cache, cache, None, [(8, 256), "int32"]], [q], **attributes), CHIP)


@pytest.mark.parametrize("q", [(8, 16, 128), (8, 1, 2048), (8, 16, 1, 128), (8, 1, 16, 128)])
@pytest.mark.parametrize("cache", [(4000, 128, 256), (4000, 2, 128, 128), (4000, 128, 2, 128), (4000, 2, 8, 128, 16)])
def test_a_paged_cache_takes_as_long_as_the_keys_in_use(q, cache):
    query, keys = (8, 1, 16, 128), (8, 600, 2, 128)
    dense_us = time_us("FusedInferAttentionScore", [query, keys, keys], [query], layout="BSND", paged=True)
    stated = paged(q, cache, actual_seq_lengths_kv=[500, 700] * 4)
    assert (stated.status, stated.time_us) == ("simulated", pytest.approx(dense_us))


def test_an_assumed_length_is_named():
    guessed, roomier = (paged((8, 16, 128), (pages, 128, 256)) for pages in (1000, 20000))
    assert (guessed.assumed, guessed.time_us) == (True, roomier.time_us)
    assert "1,024 keys" in guessed.note and "actual_seq_lengths_kv" in guessed.note
    assert "256 keys" in paged((8, 16, 128), (16, 128, 256)).note


def test_estimates_count_only_the_part_of_a_cache_or_a_table_in_use():
    cache, new, slots = (4000, 128, 8, 128), (4096, 8, 128), [(4096,), "int32"]
    new_bytes = 4096 * 8 * 128 * 2
    for outputs in ([cache, cache], []):
        stored_us = time_us("OddCache", [new, new, cache, cache, slots], outputs)
        assert stored_us == pytest.approx(dram_us(4 * new_bytes), rel=0.01)
    assert time_us("MyIndex", [(10**6, 1024), slots], [(4096, 1024)]) == pytest.approx(dram_us(2 * new_bytes), rel=0.01)
    read_us = paged((8, 16, 128), cache, "MyAttention").time_us
    assert read_us == pytest.approx(dram_us(2 * 8 * 1024 * 8 * 128 * 2), rel=0.01)


def test_no_estimate_is_quicker_than_the_smallest_kernel():
    assert time_us("Mystery", [(4,)], [(4,)]) >= time_us("Relu", [(4,)], [(4,)]) > 2 * CHIP.launch.task_us
    assert time_us("hcom_allReduce_", [], []) == CHIP.launch.task_us


def test_experts_without_tokens_read_no_weights():
    drawn = random.Random(0)
    mean = sum(len({drawn.randrange(64) for _ in range(48)}) for _ in range(2000)) / 2000
    assert busy_experts(48, 64) == round(mean) == 34
    tensors = [(48, 512), (64, 512, 1024)], [(48, 1024)]
    timeline = time_row(row_of("GroupedMatmul", *tensors), CHIP).run.timeline
    assert timeline.query("pipe == 'MTE2'")["bytes"].sum() == pytest.approx(34 * 512 * 1024 * 2, rel=0.05)
    assert time_us("GroupedMatmulSwigluQuant", *tensors) == pytest.approx(dram_us(34 * 512 * 1024 * 2), rel=0.01)


@pytest.mark.parametrize(
    ("mask", "attributes", "causal"),
    [
        ([(1024, 1024), "uint8"], {}, True),
        ([(2, 1, 1024, 1024), "uint8"], {}, True),
        ([(2, 1, 1, 1024), "uint8"], {}, False),  # hides padding
        ([(2, 8, 1024, 1024), "float16"], {}, False),  # a bias
        ([(1024, 1024), "uint8"], {"sparse_mode": 1}, False),
    ],
)
def test_a_mask_for_each_query_is_causal(mask, attributes, causal):
    q = (2, 8, 1024, 128)
    stated_us = time_us("FlashAttentionScore", [q, q, q], [q], causal=causal)
    assert time_us("FlashAttentionScore", [q, q, q, None, None, None, mask], [q], **attributes) == stated_us


def test_sequences_that_lie_end_to_end_do_not_attend_to_each_other():
    packed, apart = (2048, 8, 128), (4, 512, 8, 128)
    packed_us = time_us("FusedInferAttentionScore", [packed] * 3 + [None, None, [(4,), "int64"]], [packed])
    assert packed_us == time_us("FusedInferAttentionScore", [apart] * 3, [apart], layout="BSND")


@pytest.mark.parametrize("error", [IndexError("axis"), ValueError("shape"), KernelError([Finding("race", "on UB")])])
def test_a_bug_is_not_an_estimate(monkeypatch, error):
    def broken(*arguments, **keywords):
        raise error

    monkeypatch.setitem(OPERATORS, "transpose", OPERATORS["transpose"]._replace(launch=broken))
    with pytest.raises(RuntimeError, match=r"a bug in npusim, on the Transpose of float16\[4, 8\]") as caught:
        time_us("Transpose", [(4, 8)], [(8, 4)])
    assert caught.value.__cause__ is error


def test_odd_rows_are_simulated_or_refused():
    drawn, statuses = random.Random(0), set()
    types = ["float16"] * 6 + ["float32", "bfloat16", "int8", "int32", "int64", "int4", "complex64"]
    odd_attributes = [{}] * 6 + [{"axis": "x"}, {"perm": 3}, {"strides": 0}, {"num_heads": 0}, {"layout": 1}]

    def tensor():
        return [tuple(drawn.choices((0, 1, 2, 16, 16, 32), k=drawn.randrange(5))), drawn.choice(types)]

    for op_type in [name for operator in OPERATORS.values() for name in operator.profile_types] * 4:
        usual = tensor()
        inputs = [drawn.choice([usual, usual, usual, tensor(), None]) for _ in range(drawn.randint(1, 4))]
        row = row_of(op_type, inputs, [drawn.choice([usual, tensor()])], **drawn.choice(odd_attributes))
        statuses.add(predict(row, load_chip(drawn.choice(["910b3", "310p3"]))).status)
    assert statuses == {"simulated", "estimated"}


@pytest.mark.parametrize("op_type", ["N/A", "Add"])
def test_a_profile_without_shapes_says_how_to_record_them(tmp_path, op_type):
    path = tmp_path / "profile.csv"
    path.write_text(f"Op Name,OP Type,Input Shapes,Input Data Types,Output Shapes\naclnnAdd,{op_type},N/A,N/A,N/A\n")
    with pytest.raises(InputError, match=r"lacks shapes; .*--task-time=l1.*record_shapes=True"):
        npusim.replay(path)
    path.write_text(path.read_text() + "aclnnRelu,Relu,64,FLOAT,64\n")
    assert [entry.row.op_type for entry in read_profile(path)] == [op_type.replace("N/A", "aclnnAdd"), "Relu"]
