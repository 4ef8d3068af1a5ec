"""Reads the architecture of a Llama or Qwen model from a Hugging Face config.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from npusim.errors import InputError
from npusim.files import reading_json
from npusim.hardware.chip import Count, CountOrZero

MAX_FILE_BYTES = 2**20
MAX_LAYERS = 1024
FAMILIES = ("llama", "mistral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe")

Width = Annotated[
    int, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value), Field(gt=0, le=2**21)
]


class Architecture(BaseModel):
    """The keys of config.json that decide the work. All others are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    model_type: str
    hidden_size: Count
    intermediate_size: Width
    num_hidden_layers: Annotated[Count, Field(le=MAX_LAYERS)]
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    vocab_size: Width
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    num_experts: CountOrZero = 0
    num_experts_per_tok: CountOrZero = 0
    moe_intermediate_size: CountOrZero = 0
    shared_expert_intermediate_size: CountOrZero = 0
    max_position_embeddings: int | None = None
    quantization_config: object = None

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


def read_config(path: Path) -> Architecture:
    with reading_json(path, MAX_FILE_BYTES, _without_repeats) as tree:
        return architecture_of(tree)


def architecture_of(config: object) -> Architecture:
    if not isinstance(config, dict):
        raise InputError("expected an object with keys such as 'model_type' and 'hidden_size'")
    values = {key: value for key, value in config.items() if value is not None}
    values["model_type"] = _family(values)
    try:
        model = Architecture.model_validate(values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key, message = problem["loc"][0], problem["msg"].removeprefix("Value error, ").lower()
        missing = problem["type"] == "missing"
        raise InputError(
            f"the key '{key}' is missing" if missing else f"{key} is {problem['input']!r}: {message}"
        ) from None
    _check_sizes(model)
    return model


def _family(values: Mapping[str, object]) -> str:
    named = str(values.get("architectures", "")).lower().replace("moe", "_moe")
    guessed = max((family for family in FAMILIES if f"'{family}forcausallm'" in named), default="")
    family = str(values.get("model_type", guessed)).strip().lower()
    if family not in FAMILIES:
        found = f"the model_type is '{family}'" if family else "the key 'model_type' is missing"
        raise InputError(f"{found}; npusim reads {', '.join(FAMILIES)}. Export other models to ONNX")
    return family


def _check_sizes(model: Architecture) -> None:
    if model.num_attention_heads % model.key_heads:
        raise InputError(f"num_key_value_heads, {model.key_heads}, must divide the {model.num_attention_heads} heads")
    if not model.head_dim and model.hidden_size % model.num_attention_heads:
        raise InputError(f"without head_dim, the {model.num_attention_heads} heads must divide hidden_size")
    routed = 0 < model.num_experts_per_tok <= model.num_experts and model.moe_intermediate_size
    if (model.num_experts or "moe" in model.model_type) and not routed:
        raise InputError(
            "a mixture of experts needs num_experts, moe_intermediate_size and a num_experts_per_tok up to num_experts"
        )


def _without_repeats(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    entries: dict[str, JsonValue] = {}
    for key, value in pairs:
        if key in entries or (key.strip().lower() in entries and key.strip().lower() in Architecture.model_fields):
            raise InputError(f"the key '{key}' is given twice")
        entries[key.strip().lower()] = value
    return entries
