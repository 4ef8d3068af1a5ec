"""Each key of a config.json that changes the work is simulated or refused. Counts are worked out on paper."""

import json

import pytest

from npusim import InputError, load_chip, model
from npusim.graph.config import ACTIVATIONS, architecture_of, read_config
from npusim.graph.families import FAMILIES
from npusim.graph.schemes import Scheme
from npusim.graph.settings import ServingSettings
from npusim.graph.shard import Shard
from npusim.isa.op import Pipe

SIZES = {
    "model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "vocab_size": 1024,
}  # fmt: skip
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
ATTENTION, MLP = 256 * (512 + 256), 3 * 256 * 512  # weights of a layer
COLUMNS = 512 + 256 + 1024 + 256  # of a layer's four products
FLOAT_BYTES = 2 * (2 * 1024 * 256 + 9 * 256)  # the two tables and the norms
SLIDING, FULL = "sliding_attention", "full_attention"
W4, DYNAMIC, STATIC = Scheme(4, group_size=128), Scheme(8, "dynamic"), Scheme(8, "static")


def shard_of(keys, chip="910b3", **settings):
    return Shard(architecture_of(SIZES | keys), ServingSettings(**settings), load_chip(chip))


def calls(run, phase="prefill"):
    return run.operators[run.operators.phase == phase].set_index("name").calls


def quantised(method, **keys):
    return {"quantization_config": {"quant_method": method, **keys}}


def compressed(weights, activations=None, **keys):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations, "output_activations": None}
    return quantised("compressed-tensors", **{"config_groups": {"group_0": group}, "ignore": ["lm_head"], **keys})


INT8 = {"num_bits": 8, "type": "int", "strategy": "channel", "symmetric": True, "dynamic": False, "observer": "minmax"}
INT4 = INT8 | {"num_bits": 4, "strategy": "group", "group_size": 128}
BY_TOKEN = INT8 | {"strategy": "token", "dynamic": True}


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_4_and_5_spell_the_same_model(family):
    keys = SIZES | {"model_type": family, "sliding_window": None, "rms_norm_eps": 1e-6, "pad_token_id": None}
    old = {"torch_dtype": "bfloat16", "rope_theta": 1e6, "rope_scaling": None}
    new = {"dtype": "bfloat16", "rope_parameters": {"rope_theta": 1e6, "rope_type": "default"}}
    if FAMILIES[family].has_experts:
        keys |= {"num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
        old, new = old | {"num_experts": 4}, new | {"num_local_experts": 4}
    keys = dict(FAMILIES[family].defaults) | keys | {"n_group": 1, "topk_group": 1}
    keys |= {"num_key_value_heads": None} if FAMILIES[family].latent else {}
    keys.pop("num_experts", None)
    read = architecture_of(keys | new)
    assert read == architecture_of(keys | old) and read.dtype == "bfloat16" and not read.notes


@pytest.mark.parametrize(
    ("keys", "windows"),
    [
        ({"model_type": "mistral"}, [4096] * 4),
        ({"model_type": "mistral", "sliding_window": None}, [None] * 4),
        ({"model_type": "mistral", "sliding_window": 8, "layer_types": [FULL, SLIDING] * 2}, [None, 8, None, 8]),
        ({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 1}, [None] * 4),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}, [None, 4096, 4096, 4096]),
        (
            {"model_type": "qwen3", "use_sliding_window": True, "layer_types": [SLIDING, *[FULL] * 3]},
            [4096, *[None] * 3],
        ),
        (EXPERTS | {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 4}, [8] * 4),
        (EXPERTS | {"model_type": "qwen2_moe", "use_sliding_window": True}, [4096, None, 4096, None]),
    ],
)
def test_layers_slide_as_in_transformers_and_keep_only_their_window(keys, windows):
    shard = shard_of(keys, input=5000, output=120)
    assert [layer.window for layer in shard.layers] == windows
    assert shard.cache_bytes() == sum(window or 5120 for window in windows) * 2 * (2 * 64) * 2


def test_a_window_bounds_the_work_of_prefill_and_decode():
    run = model(SIZES | {"sliding_window": 256}, input=1024, output=2, hw={"cores.ai_cores": 4})
    blocks = sum(min(tile + 1, 3) for tile in range(8))  # of 128 queries and 128 keys
    assert run.open("prefill_attention").schedule.flops(Pipe.M) == 4 * blocks * 2 * 2 * 128 * 128 * 64
    short = model(SIZES, input=255, output=2, hw={"cores.ai_cores": 4})
    assert run.open("decode_attention").schedule.flops(Pipe.M) == short.open("decode_attention").schedule.flops(Pipe.M)


def test_a_window_that_no_request_outgrows_changes_nothing():
    plain, wide = (model(SIZES | keys, input=60, output=4) for keys in ({}, {"sliding_window": 64}))
    assert (plain.time_us, plain.memory_bytes) == (wide.time_us, wide.memory_bytes)


@pytest.mark.parametrize(
    ("keys", "sparse"),
    [
        ({}, 4),
        ({"mlp_only_layers": [0]}, 3),
        ({"decoder_sparse_step": 2}, 2),
        ({"decoder_sparse_step": 2, "mlp_only_layers": [0, 3]}, 1),
    ],
)
def test_dense_layers_among_those_with_experts(keys, sparse):
    run = model(SIZES | EXPERTS | keys, input=16, output=1)
    assert (calls(run)["experts.down_proj"], calls(run).get("down_proj", 0)) == (sparse, 4 - sparse)
    weights = 4 * (ATTENTION + 2 * 64) + sparse * 4 * (3 * 256 * 128 + 256) + (4 - sparse) * MLP
    assert run.memory_bytes["weights"] == 2 * weights + FLOAT_BYTES


@pytest.mark.parametrize(
    ("keys", "biased"),
    [
        ({"attention_bias": True}, {"qkv_proj", "o_proj"}),
        ({"mlp_bias": True}, {"gate_up_proj", "down_proj"}),
        ({"model_type": "qwen2"}, {"qkv_proj"}),
        (EXPERTS | {"model_type": "qwen2_moe", "qkv_bias": False}, set()),
    ],
)
def test_biases(keys, biased):
    names = calls(model(SIZES | keys, input=16, output=1, fuse_matmul=False)).index
    assert {name.removesuffix(".bias") for name in names if name.endswith(".bias")} == biased


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_runs_its_own_kernel(name):
    run = model(SIZES | {"hidden_act": name, "num_hidden_layers": 1}, input=16, output=1)
    assert ("SwiGlu" in set(run.operators.type)) == (name in ("silu", "swish"))


def test_the_files_dtype_is_the_default_where_the_chip_has_it():
    config, sizes = SIZES | {"torch_dtype": "bfloat16"}, {"input": 16, "output": 1}
    runs = model(config, **sizes), model(config, dtype="float16", **sizes), model(config, "310p3", **sizes)
    assert [run.params["dtype"] for run in runs] == ["bfloat16", "float16", "float16"]
    assert "runs in float16" in runs[2].notes[0]


@pytest.mark.parametrize(
    ("keys", "scheme", "bytes_a_weight", "bytes_a_column"),
    [
        (
            quantised("awq", bits=4, group_size=128, version="gemm", sym=True),
            W4._replace(zero_point=True),
            0.5 + 4 / 128,
            0,
        ),
        (quantised("gptq", bits=4, group_size=128, sym=True, damp_percent=0.1), W4, 0.5 + 2 / 128, 0),
        (quantised("gptq", bits=4, enable_quanted_input=True, enable_norm_bias_tuning=True), W4, 0.5 + 2 / 128, 0),
        (quantised("gptq", bits=8, group_size=-1, desc_act=True), Scheme(8), 1, 2),
        (quantised("gptq", bits=8, group_size=32, desc_act=True), Scheme(8, "float", 32, False, True), 1 + 2 / 32, 0),
        (compressed(INT4), W4, 0.5 + 2 / 128, 0),
        (compressed(INT8), Scheme(8), 1, 2),
        (compressed(INT8, BY_TOKEN), DYNAMIC, 1, 4),
        (compressed(INT8, INT8 | {"strategy": "tensor"}), STATIC, 1, 8 + 4),
        ({"quantize": "w8a8"}, STATIC, 1, 8 + 4),
        ({"quantize": "W8A8_DYNAMIC", "quantization_config": {"group_size": 0, "kv_quant_type": None}}, DYNAMIC, 1, 4),
        ({"quantize": "w8a8", "quantization_config": {"is_dynamic": True, "w_bit": 8}}, DYNAMIC, 1, 4),
        ({"quantize": "w8a8_mix"}, Scheme(8, "mixed"), 1, 8 + 4),
        ({"quantize": "w8a16"}, Scheme(8, zero_point=True), 1, 4),
        (
            {"quantize": "w4a16", "quantization_config": {"group_size": 64}},
            Scheme(4, "float", 64, True),
            0.5 + 4 / 64,
            0,
        ),
    ],
)
def test_quantised_weights_take_their_bytes_and_run(keys, scheme, bytes_a_weight, bytes_a_column):
    assert shard_of(keys).schemes == {scheme: 16, None: 1}
    run = model(SIZES | keys, input=256, output=2)
    layer = (ATTENTION + MLP) * bytes_a_weight + COLUMNS * bytes_a_column
    assert run.memory_bytes["weights"] == 4 * layer + FLOAT_BYTES
    assert run.open("down_proj", "prefill").schedule.flops(Pipe.M) == 2 * 256 * 256 * 512
    assert ("down_proj.quantize" in calls(run)) == (scheme.activations != "float")
    assert ("down_proj.reorder" in calls(run)) == scheme.reordered
    assert not any("unknown" in note for note in run.notes)


@pytest.mark.parametrize(("name", "bytes_a_weight"), [("none", 2), ("w8a8", 1), ("w8a16", 1), ("w4a16", 0.5 + 2 / 128)])
def test_decoding_reads_the_weights_at_their_width(name, bytes_a_weight):
    sizes = {"hidden_size": 4096, "intermediate_size": 16384, "num_hidden_layers": 1}
    run = model(SIZES | sizes, input=256, output=2, quantization=name, reuse_l2=False)
    (row,) = run.operators.query("name == 'gate_up_proj' and phase == 'decode'").itertuples()
    assert row.dram_mib == pytest.approx(128 * bytes_a_weight, rel=0.05) and row.limit == "DRAM bandwidth"


@pytest.mark.parametrize("name", ["w8a8", "w8a8_dynamic", "w8a16", "w4a16"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_experts_are_quantised_on_several_cards(name, dtype):
    run = model(SIZES | EXPERTS, batch=2, input=128, output=2, tp=2, quantization=name, dtype=dtype)
    assert run.open("experts.gate_up_proj", "prefill").schedule.flops(Pipe.M) == 2 * (256 * 2) * 128 * 256


def floats_of(shard):
    return {
        (number, linear.name)
        for number, layer in enumerate(shard.layers)
        for linear in (layer.qkv, layer.output, *(layer.mlp or layer.experts))
        if linear.scheme is None
    }


LAYER_0 = {(0, name) for name in ("qkv_proj", "o_proj", "gate_up_proj", "down_proj")}
DOWNS = {(number, "down_proj") for number in range(4)}
BLOCK = [
    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    ["self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj"],
]


@pytest.mark.parametrize(
    ("keys", "floats"),
    [
        (quantised("awq", modules_to_not_convert=["model.layers.0.", "mlp.gate"]), LAYER_0),
        (quantised("awq", modules_to_not_convert=["down_proj"]), DOWNS),
        (quantised("gptq", bits=4, dynamic={r"-:\D+0\.": {}, "+:.*down": {"bits": 8}}), LAYER_0),
        (quantised("gptq", bits=4, modules_in_block_to_quantize=BLOCK), DOWNS),
        (compressed(INT4, ignore=["re:.*down_proj$", "model.layers.1.self_attn.o_proj"]), DOWNS | {(1, "o_proj")}),
        (
            EXPERTS | compressed(INT8, ignore=["re:.*mlp.gate$", r"re:.*2\.mlp.experts.*down"]),
            {(2, "experts.down_proj")},
        ),
        (quantised("ascend", model_quant_type="W8A8", disable_names=["model.layers.0"]), LAYER_0),
    ],
)
def test_modules_that_are_left_out_stay_floats(keys, floats):
    assert floats_of(shard_of(keys)) == floats


def test_lm_head_is_quantised_where_the_format_says_so():
    configs = compressed(INT4, ignore=[]), quantised("gptq", bits=4, lm_head=True), quantised("gptq", bits=4)
    assert [shard_of(keys).lm_head.scheme for keys in configs] == [W4, W4, None]


def test_huaweis_description_beside_the_configuration_is_read(tmp_path):
    types = {f"model.layers.{number}.mlp.down_proj.weight": "FLOAT" for number in range(4)}
    types |= {"model_quant_type": "W8A8", "version": "1.0.0", "model.layers.2.self_attn.o_proj.weight": "W8A8_DYNAMIC"}
    (tmp_path / "config.json").write_text(json.dumps(SIZES))
    (tmp_path / "quant_model_description.json").write_text(json.dumps(types))
    shard = Shard(read_config(tmp_path / "config.json"), ServingSettings(), load_chip("910b3"))
    assert floats_of(shard) == DOWNS and shard.schemes == {STATIC: 11, DYNAMIC: 1, None: 5}
    quantisers = calls(model(tmp_path, input=16, output=1)).filter(like=".quantize")
    assert quantisers.to_dict() == {f"{name}_proj.quantize": 4 for name in ("qkv", "o", "gate_up")}


def test_a_setting_replaces_the_files_quantisation():
    run = model(SIZES | quantised("fp8"), input=16, output=1, dtype="int8")
    assert run.time_us == model(SIZES, input=16, output=1, quantization="w8a8_dynamic").time_us
    assert "is replaced" in run.notes[0]


def test_an_unknown_key_is_named():
    run = model(SIZES | {"trained_on": "cards", "use_mrope": False} | quantised("awq", seed=1), input=16, output=1)
    assert run.notes[-1].endswith("trained_on, use_mrope.") and run.notes[-2].endswith("seed.")


@pytest.mark.parametrize(
    ("keys", "settings", "message"),
    [
        (quantised("fp8", weight_block_size=[128, 128]), {}, "the weights are fp8, .* Set quantization to none"),
        (compressed(INT8 | {"type": "float"}), {}, "the weights are fp8"),
        (compressed(INT4, BY_TOKEN), {}, "W4A8 is not simulated"),
        (compressed(INT8 | {"strategy": "block"}), {}, "the strategy 'block'"),
        (compressed(INT8, kv_cache_scheme={"type": "float"}), {}, "the fp8 KV cache"),
        (compressed(INT8, sparsity_config={"format": "sparse-24-bitmask"}), {}, "sparsity_config"),
        (compressed(INT8, transform_config={"config_groups": {}}), {}, "transform_config is"),
        (compressed(INT8, ignore=["re:("]), {}, "not a valid regular expression"),
        (compressed(INT8, ignore=["re:.*k_proj"]), {}, "k_proj run as one product"),
        (quantised("bitsandbytes"), {}, "'bitsandbytes' is not simulated"),
        (quantised("gptq", bits=3), {}, "weights of 3 bits"),
        (quantised("gptq"), {}, "the key 'bits' is missing"),
        (quantised("awq"), {"chip": "310p3"}, "W4A16 in groups of 128 is not simulated on the 310p3"),
        ({"quantize": "w8a8sc"}, {}, "'w8a8sc' is not simulated"),
        ({"quantize": "w8a8", "quantization_config": {"kv_quant_type": "C4"}}, {}, "c4 KV cache is not"),
        ({}, {"kv_cache": "int8", "chip": "310p3"}, "int8 KV cache is not simulated on the 310p3"),
        ({}, {"dtype": "int8", "quantization": "w4a16"}, "dtype=int8 stands for"),
        ({"layer_types": [FULL] * 3}, {}, "layer_types names 3 layers"),
        ({"layer_types": [SLIDING] * 4}, {}, "needs a sliding_window"),
        ({"layer_types": ["linear_attention"] * 4}, {}, "layer_types.0 is 'linear_attention'"),
        ({"sliding_window": -1}, {}, "sliding_window is -1"),
        (EXPERTS | {"mlp_only_layers": [4]}, {}, "names layer 4"),
        (EXPERTS | {"decoder_sparse_step": 0}, {}, "decoder_sparse_step is 0"),
        (EXPERTS | {"num_local_experts": 8}, {}, "'num_experts' is given twice"),
        ({"hidden_act": "xielu"}, {}, "hidden_act is 'xielu'"),
        ({"is_causal": False}, {}, "is_causal is False"),
        ({"rope_parameters": {"partial_rotary_factor": 0.3}}, {}, "19 elements of a head"),
        ({"n_shared_experts": 2}, {}, "n_shared_experts is 2, but the model has no num_experts"),
        ({"model_type": "chatglm", "add_bias_linear": True}, {}, "add_bias_linear is True"),
        ({"model_type": "deepseek_v3", "index_topk": 2048, "index_n_heads": 64}, {}, "index_n_heads is 64"),
        ({}, {"ep": 2}, "this model has none"),
        (EXPERTS, {"ep": 3}, "cannot share out 4 experts"),
        (EXPERTS, {"ep": 4, "dp": 2}, "divides tp x dp = 2"),
        ({}, {"pp": 5}, "more than the model's 4 layers"),
        ({}, {"tp": 2, "dp": 8, "system": "8x910b"}, "need 16 cards"),
        ({"rope_scaling": {"type": "mrope"}}, {}, "the rope_type is 'mrope'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, {}, "models that generate"),
        ({"dual_chunk_attention_config": {"chunk_size": 8}}, {}, "dual_chunk_attention_config is"),
        ({"kv_lora_rank": 512}, {}, "kv_lora_rank is 512, which npusim does not simulate"),
    ],
)
def test_what_is_not_simulated_is_refused_by_name(keys, settings, message):
    with pytest.raises(InputError, match=message):
        model(SIZES | keys, **settings)
