"""Reads the architecture of a language model from a Hugging Face config.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from npusim.errors import InputError
from npusim.files import reading_json
from npusim.graph.config_keys import unread_keys, validated
from npusim.graph.families import FAMILIES, Family
from npusim.graph.settings import as_word
from npusim.hardware.chip import Count, CountOrZero

MAX_FILE_BYTES = 2**20
MAX_LAYERS = 1024
MAX_DESCRIPTION_BYTES = 2**26  # of quant_model_description.json, which names every tensor of every expert

# The vector operator for each `hidden_act`, with its keywords.
ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    **{name: (name, {}) for name in ("silu", "relu", "relu6", "leaky_relu", "mish", "sigmoid", "tanh")},
    **{name: ("gelu", {}) for name in ("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh")},
    "gelu": ("gelu", {"approximate": "none"}),
    "quick_gelu": ("fast_gelu", {}),
    "hardswish": ("hard_swish", {}),
    "swish": ("silu", {}),
}
_OTHER_SPELLINGS = {
    "num_local_experts": "num_experts",
    "torch_dtype": "dtype",
    "rope_scaling": "rope_parameters",
    "compression_config": "quantization_config",
}
# Keys whose other values make another kind of model.
_ONLY_VALUES = {"is_causal": True, "is_encoder_decoder": False, "partial_rotary_factor": 1}
_ROPE_TYPES = ("default", "linear", "dynamic", "yarn", "longrope", "llama3")  # these differ only in their tables

_NotBoolean = BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)
Width = Annotated[int, _NotBoolean, Field(gt=0, le=2**21)]
LayerType = Annotated[Literal["full_attention", "sliding_attention"], BeforeValidator(as_word)]


class Architecture(BaseModel):
    """The keys of config.json that decide the work."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    model_type: str
    hidden_size: Count
    intermediate_size: Width
    num_hidden_layers: Annotated[Count, Field(le=MAX_LAYERS)]
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    vocab_size: Width
    max_position_embeddings: int | None = None
    tie_word_embeddings: bool = False
    hidden_act: Annotated[str, BeforeValidator(as_word)] = "silu"
    dtype: Annotated[Literal["float16", "bfloat16", "float32", "auto"], BeforeValidator(as_word)] = "auto"

    attention_bias: bool = False
    qkv_bias: bool
    mlp_bias: bool = False

    use_sliding_window: bool = True
    sliding_window: Annotated[int, _NotBoolean, Field(ge=0)] = 0
    max_window_layers: CountOrZero | None = None
    layer_types: tuple[LayerType, ...] | None = None

    num_experts: CountOrZero = 0
    num_experts_per_tok: CountOrZero = 0
    moe_intermediate_size: CountOrZero = 0
    shared_expert_intermediate_size: CountOrZero = 0
    decoder_sparse_step: Count = 1
    mlp_only_layers: tuple[CountOrZero, ...] = ()

    # These two are checked only where no setting replaces them.
    quantization_config: dict[str, object] = {}
    quantize: Annotated[str, BeforeValidator(lambda value: as_word(value or ""))] = ""

    notes: tuple[str, ...] = ()  # not a key: what the reader has to tell the user

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    def window(self, layer: int) -> int | None:
        """Return how many keys a query of this layer sees, or None for all."""
        if self.layer_types:
            slides = self.layer_types[layer] == "sliding_attention"
        else:
            slides = self.family.slides is None or self.family.slides(layer, self.max_window_layers or 0)
        return self.sliding_window if slides and self.use_sliding_window and self.sliding_window else None

    def has_experts(self, layer: int) -> bool:
        sparse = (layer + 1) % self.decoder_sparse_step == 0 and layer not in self.mlp_only_layers
        return sparse and self.num_experts > 0


def read_config(path: Path) -> Architecture:
    with reading_json(path, MAX_FILE_BYTES, _without_repeats) as tree:
        model = architecture_of(tree)
    # Huawei's quantiser describes the weights in a file of its own, and may leave config.json as it was.
    descriptions = sorted(path.parent.glob("quant_model_description*.json")) if path.stem.lower() == "config" else []
    if len(descriptions) > 1:
        raise InputError(f"{path.parent} has both {descriptions[0].name} and {descriptions[1].name}; keep one")
    for description in descriptions:
        with reading_json(description, MAX_DESCRIPTION_BYTES, _without_repeats) as tree:
            if not isinstance(tree, dict):
                raise InputError("expected an object that gives each tensor's type")
            model = model.model_copy(update={"quantization_config": model.quantization_config | tree})
    return model


def architecture_of(config: object) -> Architecture:
    if not isinstance(config, dict):
        raise InputError("expected an object with keys such as 'model_type' and 'hidden_size'")
    given = _with_usual_spellings(config)
    name = _family_name(given)
    _refuse_other_models(given)
    fields = Architecture.model_fields.keys() - {"notes"}
    unknown = unread_keys(given, {*fields, *_ONLY_VALUES, "architectures", "rope_parameters"})
    values = {"qkv_bias": FAMILIES[name].qkv_bias, **FAMILIES[name].defaults, **given}
    model = validated(Architecture, {key: values[key] for key in values if key in fields} | {"model_type": name})
    _check_sizes(model)
    _check_layers(model)
    return model.model_copy(update={"notes": _notes(model, given, unknown)})


def _with_usual_spellings(config: Mapping[str, object]) -> dict[str, object]:
    values: dict[str, object] = {}
    for spelling, value in config.items():
        word = str(spelling).strip().lower()
        key = _OTHER_SPELLINGS.get(word, word)
        if values.get(key) is None:
            values[key] = value
        elif value not in (None, values[key]) and key in Architecture.model_fields:
            raise InputError(
                f"the key '{key}' is given twice, once as '{spelling}': {values[key]!r:.80}, {value!r:.80}"
            )
    return values


def _family_name(values: Mapping[str, object]) -> str:
    named = str(values.get("architectures", "")).lower().replace("moe", "_moe")
    guessed = max((family for family in FAMILIES if f"'{family}forcausallm'" in named), default="")
    family = as_word(values.get("model_type") or guessed)
    if family not in FAMILIES:
        found = f"the model_type is '{family}'" if family else "the key 'model_type' is missing"
        raise InputError(f"{found}; npusim reads {', '.join(FAMILIES)}. Export other models to ONNX")
    return family


def _refuse_other_models(values: Mapping[str, object]) -> None:
    classes = values.get("architectures") or []
    for name in classes if isinstance(classes, list | tuple) else [classes]:
        if not as_word(name).endswith("forcausallm"):
            raise InputError(f"architectures names {name!r:.80}; npusim times models that generate, ...ForCausalLM")
    rope = values.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise InputError(f"rope_parameters is {rope!r:.80}: expected an object")
    kind = as_word(rope.get("rope_type") or rope.get("type") or "default")
    if kind not in _ROPE_TYPES:
        raise InputError(f"the rope_type is '{kind}'; npusim simulates {', '.join(_ROPE_TYPES)}")
    for keys in (values, rope, *(part for part in rope.values() if isinstance(part, dict))):
        for key, only in _ONLY_VALUES.items():
            if keys.get(key) not in (None, only):
                raise InputError(f"{key} is {keys[key]!r:.80}, but npusim simulates only {only}")


def _check_sizes(model: Architecture) -> None:
    if model.num_attention_heads % model.key_heads:
        raise InputError(f"num_key_value_heads, {model.key_heads}, must divide the {model.num_attention_heads} heads")
    if not model.head_dim and model.hidden_size % model.num_attention_heads:
        raise InputError(f"without head_dim, the {model.num_attention_heads} heads must divide hidden_size")
    routed = 0 < model.num_experts_per_tok <= model.num_experts and model.moe_intermediate_size
    if (model.num_experts or model.family.has_experts) and not routed:
        raise InputError(
            "a mixture of experts needs num_experts, moe_intermediate_size and a num_experts_per_tok up to num_experts"
        )


def _check_layers(model: Architecture) -> None:
    layers, types = model.num_hidden_layers, model.layer_types
    if types is not None and len(types) != layers:
        raise InputError(f"layer_types names {len(types)} layers, but num_hidden_layers is {layers}")
    if types and "sliding_attention" in types and not (model.use_sliding_window and model.sliding_window):
        raise InputError("layer_types has sliding_attention, which needs a sliding_window and use_sliding_window=true")
    if max(model.mlp_only_layers, default=0) >= layers:
        raise InputError(f"mlp_only_layers names layer {max(model.mlp_only_layers)}, but the last is {layers - 1}")
    if model.hidden_act not in ACTIVATIONS:
        raise InputError(f"hidden_act is '{model.hidden_act}'; npusim simulates {', '.join(sorted(ACTIVATIONS))}")
    if model.mlp_bias and model.num_experts:
        raise InputError("mlp_bias is not simulated in a mixture of experts")


def _notes(model: Architecture, given: Mapping[str, object], unknown: list[str]) -> tuple[str, ...]:
    notes = []
    slides = model.use_sliding_window and model.sliding_window
    assumed = [
        f"{key}={value}"
        for key, value in model.family.defaults.items()
        if key not in given and (slides or "window" not in key)
    ]
    if assumed:
        notes.append(f"For keys that the file leaves out, these defaults of transformers apply: {', '.join(assumed)}.")
    if slides and model.max_window_layers is not None and not (model.family.slides or model.layer_types):
        notes.append(f"As in transformers, a {model.model_type} model has its window whatever max_window_layers says.")
    if unknown:
        notes.append(f"These keys are unknown, and are taken not to change the work: {', '.join(unknown)}.")
    return tuple(notes)


def _without_repeats(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    entries: dict[str, JsonValue] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"the key '{key}' is given twice")
        entries[key] = value
    return entries
