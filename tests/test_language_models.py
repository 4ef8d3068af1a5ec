"""Language models: sizes and schedules against counts worked out on paper."""

import json

import numpy as np
import pytest

from npusim import InputError, Run, load_chip, placeholder
from npusim.graph import model
from npusim.graph.batching import merge_similar, plan_steps
from npusim.graph.config import architecture_of, read_config
from npusim.graph.settings import ServingSettings
from npusim.graph.shard import Shard
from npusim.ops.attention import flash_attention
from npusim.ops.vendor import VendorDevice
from validation.architectures import QWEN3_14B

TINY = {
    "model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 3,
    "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 1024,
}  # fmt: skip


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        (QWEN3_14B, {"chip": "310p3", "memory_share": 1}, r"does not fit in memory, by 5\.\d\d GiB"),
        (QWEN3_14B, {"tp": 3}, "cannot share out 40 query heads"),
        (QWEN3_14B, {"batch": 0}, "batch=0"),
        (TINY, {"batch": 60000, "input": 100000, "output": 1}, "limit of 200,000 steps"),
        (TINY | {"model_type": "gpt2"}, {}, "the model_type is 'gpt2'"),
        (TINY | {"hidden_size": -256}, {}, "hidden_size is -256"),
    ],
)
def test_bad_input_is_refused(config, settings, message):
    with pytest.raises(InputError, match=message):
        model(config, **settings)


def test_a_configuration_reads_the_same_however_it_was_saved(tmp_path):
    path, text = tmp_path / "config.json", json.dumps(TINY | {"_名字": "小模型"}, indent=2, ensure_ascii=False)
    text = text.replace("\n", "\r\n").replace('"hidden_size": 256', '" Hidden_Size ": 2.56e2')
    path.write_text(text, encoding="utf-8-sig")
    assert read_config(path) == architecture_of(TINY)
    for content, message in [
        (b'{"vocab_size": 1, "vocab_size": 2}', "'vocab_size' is given twice"),
        (text.encode("utf-16"), "not UTF-8"),
        (b"[" * 100000, "nested too deeply"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_config(path)


def test_the_weights_are_the_published_parameters():
    shard = Shard(architecture_of(QWEN3_14B), ServingSettings(input=1, output=1), load_chip("910b3"))
    assert shard.weight_bytes() == pytest.approx(2 * 14.768e9, rel=1e-4)
    assert shard.cache_bytes() == 2 * 160 * 1024


def test_batching_does_all_the_work_within_its_budgets():
    random = np.random.default_rng(0)
    for batch, prompt, output, budget, room in random.integers(1, [40, 300, 30, 500, 40], (50, 5)).tolist():
        steps, firsts = plan_steps(batch, prompt, output, budget, room)
        assert sum(firsts) == batch and sum(step.sampled for step in steps) == batch * output
        assert sum(step.tokens for step in steps) == batch * (prompt + output - 1)
        assert all(0 < step.tokens <= budget and step.decodes <= room for step in steps)
        merged = sum(step.tokens for step in merge_similar(steps))
        assert merged == pytest.approx(batch * (prompt + output - 1), abs=len(steps) / 2)
    assert [step.context for step in plan_steps(1, 100, 3, 4096, 1)[0]] == [0, 101, 102]


def test_tensor_parallelism_has_two_all_reduces_a_layer():
    run = model(TINY, batch=2, input=32, output=3, tp=2)
    table, timeline = run.operators, run.timeline
    assert table[table.type == "AllReduce"].calls.sum() == 3 * (2 * 3 + 1)
    assert set(timeline.device) == {0, 1} and set(timeline.stream) == {"host", "compute", "collectives"}
    assert timeline.end_us.max() == pytest.approx(run.time_us)
    assert run.time_us == pytest.approx(run.time_to_first_token_us + 2 * run.time_per_output_token_us)
    assert run.tokens_per_s == pytest.approx(6e6 / run.time_us)
    opened = run.open("down_proj", "decode")
    row = table[(table.name == "down_proj") & (table.phase == "decode")].iloc[0]
    assert isinstance(opened, Run) and opened.time_us == pytest.approx(row.time_us / row.calls, rel=0.1)


def test_a_sampled_attention_starts_once():
    sizes = {"num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128, "num_hidden_layers": 1}
    (row,) = model(TINY | sizes, input=4096, output=1).operators.query("name == 'prefill_attention'").itertuples()
    with VendorDevice(timing_only=True) as device, device.record() as runs:
        flash_attention(*(placeholder((1, 4096, heads, 128)) for heads in (40, 8, 8)), causal=True)
    assert row.time_us == pytest.approx(runs[0].time_us, rel=0.02)


def test_eager_mode_waits_for_the_host():
    host = {"host.framework_op_us": 400, "host.launch_us": 100, "host.serving_step_us": 0}
    run = model(TINY, input=32, output=1, mode="eager", hw=host)
    assert run.time_us == pytest.approx(500 * run.operators.calls.sum(), abs=50)


def test_overlap_runs_collectives_beside_kernels():
    timeline = model(TINY, batch=2, input=512, output=1, tp=2, overlap=True).timeline
    kernels, collectives = (timeline[timeline.kind == kind] for kind in ("kernel", "collective"))
    assert any(
        kernels.start_us.between(start, end - 1).any() for start, end in collectives[["start_us", "end_us"]].values
    )


def test_requests_wait_when_the_cache_is_short():
    experts = {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    run = model(TINY | experts, batch=400, input=16, output=1, chunk=8192, hw={"dram.size_gib": 0.028})
    assert "does not fit, by" in run.notes[0] and run.summary()["steps"] > 1
    assert sum(run.memory_bytes.values()) <= 0.9 * 0.028 * 2**30


def test_a_short_prompt_is_not_averaged_with_decoding():
    assert [step.tokens for step in merge_similar(plan_steps(1, 100, 4, 4096, 1)[0])] == [100, 1, 1, 1]


def test_a_refused_scheme_is_not_offered_in_its_own_place():
    with pytest.raises(InputError, match="Set quantization to none, w8a8, w8a8_dynamic, w8a16 to time"):
        model(TINY, "310b1", quantization="w4a16")
