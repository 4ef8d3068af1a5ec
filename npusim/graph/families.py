"""The families of language models, as data: how each spells its keys, and what it does where its file is silent."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pydantic import JsonValue


class Modules(NamedTuple):
    """The names of a layer's linear modules, by which a quantised checkpoint lists them."""

    layer: str = "model.layers.{}"
    attention: str = "self_attn"
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    output: str = "o_proj"
    mlp: str = "mlp"
    gate_up: tuple[str, ...] = ("gate_proj", "up_proj")
    down: str = "down_proj"
    shared_expert: str = "shared_experts"


class Family(NamedTuple):
    defaults: Mapping[str, JsonValue]  # those of transformers, for keys that a file may leave out
    spellings: Mapping[str, str] = {}  # the usual key for each of its own
    only: Mapping[str, JsonValue] = {}  # keys whose other values are not simulated
    without_effect: tuple[str, ...] = ()  # its own keys that change no kernel
    classes: tuple[str, ...] = ()  # that generate, although their names do not end in ForCausalLM
    modules: Modules = Modules()
    slides: Literal["all", "later", "even_first"] = "all"  # the layers with the window, given max_window_layers
    has_experts: bool = False
    qkv_bias: bool = False
    qk_norm: bool = False
    latent: bool = False  # whether its attention is MLA
    norms_outputs: bool = False  # whether attention and the MLP are also followed by a norm


_QWEN = {"use_sliding_window": False, "sliding_window": 4096}
_GLM = {"num_key_value_heads": 2, "head_dim": 128, "partial_rotary_factor": 0.5, "qkv_bias": True}
_BIAS_ONLY_ON_QKV = {"attention_bias": "qkv_bias"}
_LATENT = {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
_BIASED_SIGMOID: dict[str, JsonValue] = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "n_shared_experts": 1}
_DEEPSEEK_V3 = Family(
    {
        **_LATENT, **_BIASED_SIGMOID, "moe_intermediate_size": 2048, "first_k_dense_replace": 3, "n_group": 8,
        "topk_group": 4,
    },
    only={"ep_size": 1},
    has_experts=True,
    latent=True,
)  # fmt: skip

FAMILIES = {
    "llama": Family({}),
    "mistral": Family({"num_key_value_heads": 8, "sliding_window": 4096}),
    "mixtral": Family(
        {"num_key_value_heads": 8, "num_experts": 8, "num_experts_per_tok": 2},
        modules=Modules(mlp="block_sparse_moe", gate_up=("w1", "w3"), down="w2"),
        has_experts=True,
    ),
    "qwen2": Family({**_QWEN, "max_window_layers": 28}, slides="later", qkv_bias=True),
    "qwen2_moe": Family(
        {**_QWEN, "max_window_layers": 28, "shared_expert_intermediate_size": 5632, "moe_intermediate_size": 1408},
        modules=Modules(shared_expert="shared_expert"),
        slides="even_first",
        has_experts=True,
        qkv_bias=True,
    ),
    "qwen3": Family({**_QWEN, "max_window_layers": 28, "head_dim": 128}, slides="later", qk_norm=True),
    "qwen3_moe": Family(
        {**_QWEN, "num_key_value_heads": 4, "moe_intermediate_size": 768}, has_experts=True, qk_norm=True
    ),
    "deepseek": Family({"moe_intermediate_size": 1407}, has_experts=True),
    "deepseek_v2": _DEEPSEEK_V3._replace(defaults={**_LATENT, "moe_intermediate_size": 1407}),
    "deepseek_v3": _DEEPSEEK_V3,
    "kimi_k2": _DEEPSEEK_V3,
    "glm": Family(_GLM, _BIAS_ONLY_ON_QKV, modules=Modules(gate_up=("gate_up_proj",))),
    "glm4": Family(_GLM, _BIAS_ONLY_ON_QKV, modules=Modules(gate_up=("gate_up_proj",)), norms_outputs=True),
    "glm4_moe": Family(
        {
            **_BIASED_SIGMOID, "num_key_value_heads": 8, "partial_rotary_factor": 0.5, "first_k_dense_replace": 1,
            "moe_intermediate_size": 1408,
        },
        _BIAS_ONLY_ON_QKV,
        has_experts=True,
    ),
    "chatglm": Family(
        {"partial_rotary_factor": 0.5},
        spellings={
            "num_layers": "num_hidden_layers", "ffn_hidden_size": "intermediate_size", "kv_channels": "head_dim",
            "multi_query_group_num": "num_key_value_heads", "padded_vocab_size": "vocab_size",
            "add_qkv_bias": "qkv_bias", "seq_length": "max_position_embeddings",
        },
        only={
            "multi_query_attention": True, "rmsnorm": True, "post_layer_norm": True, "add_bias_linear": False,
            "fp32_residual_connection": False,
        },
        without_effect=(
            "apply_query_key_layer_scaling", "attention_softmax_in_fp32", "apply_residual_connection_post_layernorm",
            "bias_dropout_fusion", "original_rope", "rope_ratio",
        ),
        classes=("chatglmmodel", "chatglmforconditionalgeneration"),
        modules=Modules(
            "transformer.encoder.layers.{}", "self_attention", ("query_key_value",), "dense", "mlp",
            ("dense_h_to_4h",), "dense_4h_to_h",
        ),
    ),
    "internlm": Family({"attention_bias": True}, {"bias": "attention_bias"}, without_effect=("rotary",)),
    "internlm2": Family(
        {"attention_bias": True},
        {"bias": "attention_bias"},
        modules=Modules("model.layers.{}", "attention", ("wqkv",), "wo", "feed_forward", ("w1", "w3"), "w2"),
    ),
    "internlm3": Family({}, only={"bias": False}),
}  # fmt: skip
