"""Families and parallelism, against published parameter counts and schedules worked out on paper."""

import numpy as np
import pytest

from npusim import load_chip, model
from npusim.graph.config import architecture_of
from npusim.graph.parallelism import pipeline_starts, rows_of_experts
from npusim.graph.settings import ServingSettings
from npusim.graph.shard import Shard
from validation.architectures import DEEPSEEK_V3

SIZE_KEYS = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size"


def sized(model_type, *sizes, **keys):
    return {"model_type": model_type, **dict(zip(SIZE_KEYS, sizes)), **keys}


CHATGLM3 = {
    "model_type": "chatglm", "architectures": ["ChatGLMModel"], "hidden_size": 4096, "ffn_hidden_size": 13696,
    "num_layers": 28, "num_attention_heads": 32, "kv_channels": 128, "multi_query_attention": True,
    "multi_query_group_num": 2, "padded_vocab_size": 65024, "add_qkv_bias": True, "layernorm_epsilon": 1e-5,
    "apply_query_key_layer_scaling": True, "original_rope": True,
}  # fmt: skip
V2_LITE = sized(
    "deepseek_v2", 2048, 10944, 27, 16, 102400, q_lora_rank=None, n_routed_experts=64, n_shared_experts=2,
    num_experts_per_tok=6, moe_intermediate_size=1408, first_k_dense_replace=1,
)  # fmt: skip
DENSE = sized("llama", 256, 512, 4, 4, 1024)
SMALL_V3 = sized(
    "deepseek_v3", 256, 512, 3, 4, 1024, q_lora_rank=128, n_routed_experts=16, num_experts_per_tok=2, n_group=2,
    topk_group=1, moe_intermediate_size=128, first_k_dense_replace=1,
)  # fmt: skip
SHORT = {"input": 32, "output": 2}


def shard_of(config, **settings):
    return Shard(architecture_of(config), ServingSettings(**settings), load_chip("910b3"))


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (DEEPSEEK_V3, 671.026),
        (V2_LITE, 15.706),
        (sized("mixtral", 4096, 14336, 32, 32, 32000), 46.703),
        (sized("glm", 4096, 13696, 40, 32, 151552), 9.400),
        (
            sized("glm4_moe", 4096, 10944, 46, 96, 151552, head_dim=128, n_routed_experts=128, num_experts_per_tok=8),
            106.85,
        ),
        (CHATGLM3, 6.2436),
        (sized("internlm2", 4096, 14336, 32, 32, 92544, num_key_value_heads=8, bias=False), 7.7377),
    ],
)
def test_the_weights_are_the_published_parameters(config, billions):
    assert shard_of(config).weight_bytes() == pytest.approx(2e9 * billions, rel=2e-4)


def test_mla_caches_its_narrow_tensor_on_every_card():
    for tp in (1, 8):
        assert shard_of(DEEPSEEK_V3, input=9, output=1, tp=tp).cache_bytes() == 10 * 61 * 576 * 2
    assert shard_of(DEEPSEEK_V3, input=9, output=1, kv_cache="int8").cache_bytes() == 10 * 61 * 576


def test_the_stages_and_the_cards_of_the_experts_share_the_weights():
    whole, piped = shard_of(DEEPSEEK_V3), shard_of(DEEPSEEK_V3, pp=4)
    assert [len(stage) for stage in piped.stages] == [16, 15, 15, 15]
    assert sum(map(piped.weight_bytes, range(4))) == whole.weight_bytes()
    assert whole.weight_bytes() - shard_of(DEEPSEEK_V3, ep=32).weight_bytes() == 58 * 248 * 3 * 7168 * 2048 * 2


def test_the_busiest_card_has_as_many_rows_as_in_a_random_draw():
    random = np.random.default_rng(0)
    cards = random.random((200, 128, 256)).argsort(axis=2)[..., :8] // 8
    busiest = np.mean([np.bincount(draw.ravel()).max() for draw in cards])
    assert sum(rows_of_experts(128, 8, 256, 32)) == pytest.approx(busiest, abs=1.5)
    assert rows_of_experts(1, 8, 256, 1) == (1,) * 8


def test_micro_batches_take_turns_in_a_pipeline():
    assert pipeline_starts([[[1, 3], [1, 3]], [[2, 1]]]) == [[[0, 1], [4, 5]], [[1, 4]]]


def test_experts_beyond_the_tensor_parallel_group_exchange_tokens_twice_a_layer():
    run = model(SMALL_V3, batch=4, tp=2, ep=4, **SHORT)
    decode = run.operators.query("phase == 'decode'").groupby("type").calls.sum()
    assert run.summary()["cards"] == 4 and run.params["dp"] == 2
    assert (decode.AllToAll, decode.MoeGatingTopK, decode.LatentAttention) == (4, 2, 3)
    assert "AllToAll" not in set(model(SMALL_V3, tp=2, ep=2, **SHORT).operators.type)


def test_replicas_each_take_their_share_of_the_batch():
    one, three = model(DENSE, batch=2, **SHORT), model(DENSE, batch=6, dp=3, **SHORT)
    assert three.time_us == one.time_us and three.tokens_per_s == pytest.approx(3 * one.tokens_per_s)


def test_a_pipeline_overlaps_its_micro_batches():
    run = model(DENSE, batch=2, pp=2, hw={"host.serving_step_us": 0}, **SHORT)
    kernels = run.timeline.query("kind == 'kernel'").groupby(["step", "device"])
    starts, ends = kernels.start_us.min(), kernels.end_us.max()
    assert ends[0, 0] < starts[0, 1] and starts[1, 0] < ends[0, 1] and ends[0, 1] < starts[2, 0]
    assert ends.max() == pytest.approx(run.time_us) and run.summary()["steps"] == 4
    assert run.operators.query("type == 'Send'").calls.sum() == 4


def test_an_int8_cache_halves_what_decoding_reads():
    def read_mib(**keys):
        config = DENSE | {"num_hidden_layers": 1, "head_dim": 128} | keys
        run = model(config, batch=8, input=1024, output=2, chunk=8192, reuse_l2=False)
        return run.operators.query("phase == 'decode' and name == 'decode_attention'").dram_mib.sum()

    described = {"quantization_config": {"model_quant_type": "FLOAT", "kv_cache_type": "C8"}}
    assert read_mib(**described) == pytest.approx(read_mib() / 2, rel=0.1)


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize(
    ("config", "names"),
    [
        (SMALL_V3, {"q_a_proj", "kv_b_proj", "kv_b_proj.keys", "shared_expert.down_proj", "down_proj"}),
        (sized("glm4", 256, 512, 2, 4, 1024), {"post_mlp_layernorm"}),
    ],
)
def test_a_family_runs_its_own_operators(chip, config, names):
    assert names <= set(model(config, chip, **SHORT).operators.name)


def test_stages_that_work_at_once_do_not_add_up_their_vendor_share():
    run = model(DENSE, batch=4, pp=4, **SHORT)
    table = run.operators
    assert run.vendor_us / run.time_us == pytest.approx((table.share * table.vendor_us / table.time_us).sum())
