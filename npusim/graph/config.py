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
    "n_routed_experts": "num_experts",
    "num_mtp_layers": "num_nextn_predict_layers",
    "torch_dtype": "dtype",
    "rope_scaling": "rope_parameters",
    "compression_config": "quantization_config",
}
# Keys whose other values make another kind of model.
_ONLY_VALUES = {"is_causal": True, "is_encoder_decoder": False}
_LATENT_KEYS = {"q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "qk_head_dim", "v_head_dim"}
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
    use_qk_norm: bool
    partial_rotary_factor: Annotated[float, _NotBoolean, Field(gt=0, le=1)] = 1

    q_lora_rank: CountOrZero = 0
    kv_lora_rank: CountOrZero = 0
    qk_nope_head_dim: CountOrZero = 0
    qk_rope_head_dim: CountOrZero = 0
    qk_head_dim: Count | None = None
    v_head_dim: CountOrZero = 0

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
    n_shared_experts: CountOrZero = 0
    first_k_dense_replace: CountOrZero = 0
    moe_layer_freq: Count = 1
    scoring_func: Annotated[Literal["softmax", "sigmoid"], BeforeValidator(as_word)] = "softmax"
    topk_method: Annotated[Literal["greedy", "group_limited_greedy", "noaux_tc"], BeforeValidator(as_word)] = "greedy"
    n_group: Count = 1
    topk_group: Count | None = None
    num_nextn_predict_layers: CountOrZero = 0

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

    @property
    def rotary_size(self) -> int:
        """The elements of a head that are rotated."""
        return self.qk_rope_head_dim or int(self.head_size * self.partial_rotary_factor)

    @property
    def expert_size(self) -> int:
        return self.moe_intermediate_size or self.intermediate_size

    def window(self, layer: int) -> int | None:
        """Return how many keys a query of this layer sees, or None for all."""
        if self.layer_types:
            slides = self.layer_types[layer] == "sliding_attention"
        else:
            is_later = layer >= (self.max_window_layers or 0)
            slides = {"all": True, "later": is_later, "even_first": layer % 2 == 0 and not is_later}[self.family.slides]
        return self.sliding_window if slides and self.use_sliding_window and self.sliding_window else None

    def has_experts(self, layer: int) -> bool:
        sparse = (layer + 1) % self.decoder_sparse_step == 0 and layer not in self.mlp_only_layers
        return (
            sparse and self.num_experts > 0 and layer >= self.first_k_dense_replace and layer % self.moe_layer_freq == 0
        )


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
    name = _family_name(_with_usual_spellings(config, {}))
    family = FAMILIES[name]
    given = _with_usual_spellings(config, family.spellings)
    _refuse_other_models(given, family)
    given |= _rotary_share(given)
    fields = Architecture.model_fields.keys() - {"notes"} - (set() if family.latent else _LATENT_KEYS)
    checked = {*_ONLY_VALUES, *family.only, "architectures", "rope_parameters"}
    unknown = unread_keys(given, {*fields, *checked, *family.without_effect})
    values = {"qkv_bias": family.qkv_bias, "use_qk_norm": family.qk_norm, **family.defaults, **given}
    model = validated(Architecture, {key: values[key] for key in values if key in fields} | {"model_type": name})
    _check_sizes(model)
    _check_experts(model)
    _check_layers(model)
    return model.model_copy(update={"notes": _notes(model, given, unknown)})


def _with_usual_spellings(config: Mapping[str, object], own_spellings: Mapping[str, str]) -> dict[str, object]:
    values: dict[str, object] = {}
    for spelling, value in config.items():
        word = str(spelling).strip().lower()
        key = own_spellings.get(word) or _OTHER_SPELLINGS.get(word, word)
        if values.get(key) is None:
            values[key] = value
        elif value not in (None, values[key]) and key in Architecture.model_fields:
            raise InputError(
                f"the key '{key}' is given twice, once as '{spelling}': {values[key]!r:.80}, {value!r:.80}"
            )
    return values


def _family_name(values: Mapping[str, object]) -> str:
    named = str(values.get("architectures", "")).lower()
    guessed = max((family for family in FAMILIES if f"'{family.replace('_', '')}forcausallm'" in named), default="")
    family = as_word(values.get("model_type") or guessed)
    if family not in FAMILIES:
        found = f"the model_type is '{family}'" if family else "the key 'model_type' is missing"
        raise InputError(f"{found}; npusim reads {', '.join(FAMILIES)}. Export other models to ONNX")
    return family


def _refuse_other_models(values: Mapping[str, object], family: Family) -> None:
    classes = values.get("architectures") or []
    for name in classes if isinstance(classes, list | tuple) else [classes]:
        if not as_word(name).endswith(("forcausallm", *family.classes)):
            raise InputError(f"architectures names {name!r:.80}; npusim times models that generate, ...ForCausalLM")
    rope = values.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise InputError(f"rope_parameters is {rope!r:.80}: expected an object")
    kind = as_word(rope.get("rope_type") or rope.get("type") or "default")
    if kind not in _ROPE_TYPES:
        raise InputError(f"the rope_type is '{kind}'; npusim simulates {', '.join(_ROPE_TYPES)}")
    for key, only in {**_ONLY_VALUES, **family.only}.items():
        if values.get(key) not in (None, only):
            raise InputError(f"{key} is {values[key]!r:.80}, but npusim simulates only {only}")


def _rotary_share(values: Mapping[str, object]) -> dict[str, object]:
    """transformers 5 keeps partial_rotary_factor in rope_parameters, which it may have for each type of layer."""
    rope, key = values.get("rope_parameters") or {}, "partial_rotary_factor"
    assert isinstance(rope, dict)
    places = (values, rope, *(part for part in rope.values() if isinstance(part, dict)))
    shares = [place[key] for place in places if place.get(key) is not None]
    if any(share != shares[0] for share in shares):
        raise InputError(f"{key} is given with different values: {shares!r:.80}")
    return {key: shares[0]} if shares else {}


def _check_sizes(model: Architecture) -> None:
    if model.num_attention_heads % model.key_heads:
        raise InputError(f"num_key_value_heads, {model.key_heads}, must divide the {model.num_attention_heads} heads")
    if model.family.latent:
        _check_latent_sizes(model)
    elif not model.head_dim and model.hidden_size % model.num_attention_heads:
        raise InputError(f"without head_dim, the {model.num_attention_heads} heads must divide hidden_size")
    if model.rotary_size % 2 or not model.rotary_size:
        raise InputError(f"{model.rotary_size} elements of a head would be rotated, but that must be an even number")


def _check_latent_sizes(model: Architecture) -> None:
    for key in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"):
        if not getattr(model, key):
            raise InputError(f"the attention of a {model.model_type} model needs a {key} above zero")
    if model.qk_head_dim not in (None, model.qk_nope_head_dim + model.qk_rope_head_dim):
        raise InputError(
            f"qk_head_dim is {model.qk_head_dim}, and not the sum of qk_nope_head_dim and qk_rope_head_dim"
        )
    if model.use_qk_norm or model.partial_rotary_factor != 1 or model.key_heads != model.num_attention_heads:
        raise InputError("MLA is not simulated with use_qk_norm, a partial_rotary_factor or fewer num_key_value_heads")


def _check_experts(model: Architecture) -> None:
    if not (model.num_experts or model.family.has_experts):
        for key in ("n_shared_experts", "shared_expert_intermediate_size"):
            if getattr(model, key):
                raise InputError(f"{key} is {getattr(model, key)}, but the model has no num_experts")
        return
    sized = model.family.has_experts or model.moe_intermediate_size
    if not (sized and 0 < model.num_experts_per_tok <= model.num_experts):
        raise InputError(
            "a mixture of experts needs num_experts, moe_intermediate_size and a num_experts_per_tok up to num_experts"
        )
    if model.num_experts % model.n_group or (model.topk_group or 1) > model.n_group:
        raise InputError(
            f"n_group, {model.n_group}, must divide the {model.num_experts} experts, and be at least topk_group"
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
    if slides and model.max_window_layers is not None and model.family.slides == "all" and not model.layer_types:
        notes.append(f"As in transformers, a {model.model_type} model has its window whatever max_window_layers says.")
    if model.num_nextn_predict_layers:
        notes.append("The layers of num_nextn_predict_layers serve only speculative decoding, and are not loaded.")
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
