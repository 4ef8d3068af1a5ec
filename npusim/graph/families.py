"""The families of language models, as data: what each does where its config.json is silent."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pydantic import JsonValue


class Family(NamedTuple):
    defaults: Mapping[str, JsonValue]  # those of transformers, for keys that a file may leave out
    slides: Callable[[int, int], bool] | None = None  # whether a layer has the window, given max_window_layers
    has_experts: bool = False
    qkv_bias: bool = False
    qk_norm: bool = False


def _later_layers(layer: int, bound: int) -> bool:
    return layer >= bound


def _alternate_first_layers(layer: int, bound: int) -> bool:
    return layer % 2 == 0 and layer < bound


_QWEN = {"use_sliding_window": False, "sliding_window": 4096}

FAMILIES = {
    "llama": Family({}),
    "mistral": Family({"num_key_value_heads": 8, "sliding_window": 4096}),
    "qwen2": Family({**_QWEN, "max_window_layers": 28}, _later_layers, qkv_bias=True),
    "qwen2_moe": Family(
        {**_QWEN, "max_window_layers": 28, "shared_expert_intermediate_size": 5632},
        _alternate_first_layers,
        has_experts=True,
        qkv_bias=True,
    ),
    "qwen3": Family({**_QWEN, "max_window_layers": 28, "head_dim": 128}, _later_layers, qk_norm=True),
    "qwen3_moe": Family({**_QWEN, "num_key_value_heads": 4}, has_experts=True, qk_norm=True),
}
