"""Reads how each linear module of a language model is quantised, from the formats in which checkpoints say so."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from npusim.errors import InputError
from npusim.graph.config_keys import unread_keys, validated
from npusim.graph.settings import as_word


class Scheme(NamedTuple):
    """int8 activations have a fixed scale, or one for each token. "mixed" is the first only in decode."""

    bits: int
    activations: Literal["float", "static", "dynamic", "mixed"] = "float"
    group_size: int = 0  # inputs that share a scale, or 0 for one scale in each output channel
    zero_point: bool = False
    reordered: bool = False  # the groups are not runs of inputs, so the activations are permuted first

    def __str__(self) -> str:
        if self.activations != "float":
            return f"W{self.bits}A8 with {self.activations} activation scales"
        return f"W{self.bits}A16 " + (f"in groups of {self.group_size}" if self.group_size else "by channel")


SchemeOf = Callable[[str], Scheme | None]
"""Takes a module's name, such as model.layers.0.mlp.up_proj. None stands for floats."""

NAMED_SCHEMES = {
    "w8a8": Scheme(8, "static"),
    "w8a8_dynamic": Scheme(8, "dynamic"),
    "w8a16": Scheme(8),
    "w4a16": Scheme(4, group_size=128),
}
_ASCEND_SCHEMES = {
    **NAMED_SCHEMES,
    "w8a8s": Scheme(8, "static"),  # pruned, but stored whole
    "w8a8_mix": Scheme(8, "mixed"),
    "w8a8_pdmix": Scheme(8, "mixed"),
}

Word = Annotated[str, BeforeValidator(as_word)]
GroupSize = Annotated[int, Field(ge=-1)]  # -1 and 0 stand for a whole channel


def in_all_layers(scheme: Scheme | None) -> SchemeOf:
    return lambda module: None if module == "lm_head" else scheme


def _weight_only(bits: int, group_size: int, zero_point: bool, reordered: bool = False) -> Scheme:
    if bits not in (4, 8):
        raise InputError(f"weights of {bits} bits are not simulated, only those of 4 and 8")
    if group_size > 0 and group_size % 32:
        raise InputError(f"group_size is {group_size}, but Ascend's kernels need a multiple of 32")
    return Scheme(bits, "float", max(group_size, 0), zero_point, reordered and group_size > 0)


def _pattern(expressions: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern that matches where any of the expressions does."""
    try:
        return re.compile("|".join(f"(?:{expression})" for expression in expressions) or "(?!)")
    except re.error as error:
        raise InputError(f"{', '.join(expressions):.200} is not a valid regular expression: {error.msg}") from None


def _any_part(names: Sequence[str]) -> re.Pattern[str]:
    """A name stands for whole parts of a module's, so that mlp.gate does not take mlp.gate_proj along."""
    return _pattern([rf"(^|\.){name.strip('.')}(\.|$)" for name in names])


class _Format(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def schemes(self) -> SchemeOf:
        raise NotImplementedError

    def cache_type(self) -> str:
        """Return the type of the KV cache, or "float" for that of the activations."""
        return "float"


class _Awq(_Format):
    bits: int = 4
    group_size: GroupSize = 128
    zero_point: bool = True
    sym: bool = True  # transformers 5 writes it, but zero_point decides
    desc_act: bool = False
    modules_to_not_convert: tuple[str, ...] = ()

    def schemes(self) -> SchemeOf:
        scheme_of = in_all_layers(_weight_only(self.bits, self.group_size, self.zero_point, self.desc_act))
        left_out = _any_part(self.modules_to_not_convert)
        return lambda module: None if left_out.search(module) else scheme_of(module)


class _Gptq(_Format):
    bits: int
    group_size: GroupSize = 128
    sym: bool = True
    desc_act: bool = False
    static_groups: bool = False
    lm_head: bool = False
    modules_in_block_to_quantize: tuple[tuple[str, ...], ...] = ()
    modules_to_not_convert: tuple[str, ...] = ()
    dynamic: dict[str, dict[str, object]] = {}  # a pattern after "-:" leaves modules out, and any other changes keys

    def scheme(self) -> Scheme:
        return _weight_only(self.bits, self.group_size, not self.sym, self.desc_act and not self.static_groups)

    def schemes(self) -> SchemeOf:
        usual, left_out = self.scheme(), _any_part(self.modules_to_not_convert)
        listed = _any_part([name for names in self.modules_in_block_to_quantize for name in names] or ["layers"])
        rules = [
            (
                _pattern([rule.removeprefix("-:").removeprefix("+:")]),
                None if rule.startswith("-:") else validated(_Gptq, self.model_dump() | changes).scheme(),
            )
            for rule, changes in self.dynamic.items()
        ]

        def scheme_of(module: str) -> Scheme | None:
            if left_out.search(module) or not (self.lm_head if module == "lm_head" else listed.search(module)):
                return None
            return next((scheme for pattern, scheme in rules if pattern.match(module)), usual)

        return scheme_of


class _Numbers(BaseModel):
    """How compressed-tensors stores weights or activations."""

    num_bits: int = 8
    type: Word = "int"
    strategy: Word | None = None
    group_size: GroupSize | None = None
    symmetric: bool = True
    dynamic: Word = "false"
    actorder: Word | None = None

    def check(self, what: str, strategies: Sequence[str]) -> None:
        if self.type != "int":
            raise InputError(f"the {what} are fp{self.num_bits}, which these chips cannot multiply")
        if (self.strategy or ("group" if (self.group_size or 0) > 0 else "tensor")) not in strategies:
            raise InputError(f"{what} with the strategy '{self.strategy or 'group'}' are not simulated here")


class _ConfigGroup(BaseModel):
    targets: tuple[str, ...]
    weights: _Numbers | None = None
    input_activations: _Numbers | None = None
    output_activations: _Numbers | None = None

    def scheme(self) -> Scheme | None:
        weights, inputs = self.weights, self.input_activations
        if self.output_activations or (inputs and not weights):
            raise InputError("output_activations, and input_activations without weights, are not simulated")
        if weights is None:
            return None
        weights.check("weights", ("tensor", "channel", *["group"] * (inputs is None or weights.num_bits != 8)))
        if inputs is None:
            reordered = weights.actorder in ("group", "dynamic", "true")
            return _weight_only(weights.num_bits, weights.group_size or 0, not weights.symmetric, reordered)
        inputs.check("activations", ("tensor", "token"))
        if (weights.num_bits, inputs.num_bits) != (8, 8):
            raise InputError(f"W{weights.num_bits}A{inputs.num_bits} is not simulated")
        dynamic = inputs.dynamic != "false"
        if not weights.symmetric or (dynamic and not inputs.symmetric):
            raise InputError("W8A8 with asymmetric weights, or asymmetric dynamic activations, is not simulated")
        return Scheme(8, "dynamic" if dynamic else "static")


class _CompressedTensors(_Format):
    config_groups: dict[str, _ConfigGroup] = {}
    ignore: tuple[str, ...] = ()
    kv_cache_scheme: _Numbers | None = None
    sparsity_config: dict[str, object] = {}

    def cache_type(self) -> str:
        cache = self.kv_cache_scheme
        return f"{'int' if cache.type == 'int' else 'fp'}{cache.num_bits}" if cache else "float"

    def schemes(self) -> SchemeOf:
        if self.sparsity_config.get("format", "dense") != "dense":
            raise InputError("sparsity_config stores the weights sparsely, which is not simulated")
        groups = [(group.targets, group.scheme()) for group in self.config_groups.values()]
        # A module that is ignored or named comes before one that only its class selects.
        rules = [(self._named(targets), scheme) for targets, scheme in [(self.ignore, None), *groups]]
        by_class = {name: scheme for targets, scheme in groups for name in targets if name not in self.ignore}

        def scheme_of(module: str) -> Scheme | None:
            usual = by_class.get("Embedding" if module.endswith("embed_tokens") else "Linear")
            return next((scheme for pattern, scheme in rules if pattern.match(module)), usual)

        if scheme_of("model.embed_tokens"):
            raise InputError("a quantised embed_tokens is not simulated")
        return scheme_of

    @staticmethod
    def _named(names: Sequence[str]) -> re.Pattern[str]:
        return _pattern([name[3:] if name.startswith("re:") else re.escape(name) + "$" for name in names])


class _Ascend(_Format):
    """msModelSlim's, which MindIE and vllm-ascend read."""

    model_quant_type: Word = ""
    group_size: GroupSize | None = None
    disable_names: tuple[str, ...] = ()
    is_dynamic: bool = False
    kv_cache_type: Word = ""
    kv_quant_type: Word = ""
    fa_quant_type: Word = ""
    tensor_types: dict[str, Word]

    def scheme(self, name: str) -> Scheme | None:
        if name == "float":
            return None
        if name not in _ASCEND_SCHEMES:
            raise InputError(f"the type '{name}' is not simulated, only {', '.join(_ASCEND_SCHEMES)}")
        scheme = _ASCEND_SCHEMES["w8a8_dynamic" if name == "w8a8" and self.is_dynamic else name]
        group_size = scheme.group_size if self.group_size is None else self.group_size
        return _weight_only(scheme.bits, group_size, True) if scheme.activations == "float" else scheme

    def cache_type(self) -> str:
        named = self.kv_cache_type or self.kv_quant_type or self.fa_quant_type or "float"
        return "int8" if named in ("c8", "faquant", "fakquant") else named

    def schemes(self) -> SchemeOf:
        if not (self.model_quant_type or self.tensor_types):
            raise InputError(
                "no type is given by quant_method, quantize, model_quant_type or quant_model_description.json"
            )
        if self.tensor_types.get("model.embed_tokens.weight", "float") != "float":
            raise InputError("a quantised embed_tokens is not simulated")
        usual, left_out = in_all_layers(self.scheme(self.model_quant_type or "float")), _any_part(self.disable_names)

        def scheme_of(module: str) -> Scheme | None:
            fused = re.sub(r"\.(gate|up)_proj$", ".gate_up_proj", re.sub(r"\.[qkv]_proj$", ".qkv_proj", module))
            if name := self.tensor_types.get(f"{module}.weight") or self.tensor_types.get(f"{fused}.weight"):
                return self.scheme(name)
            return None if left_out.search(module) else usual(module)

        return scheme_of


_FORMATS: dict[str, type[_Format]] = {
    "awq": _Awq,
    "gptq": _Gptq,
    "compressed-tensors": _CompressedTensors,
    "ascend": _Ascend,
}


class Quantisation(NamedTuple):
    scheme_of: SchemeOf
    cache_type: str = "float"
    unknown_keys: Sequence[str] = ()


def read_quantisation(config: Mapping[str, object], quantize: str) -> Quantisation:
    """Take a file's `quantization_config` and `quantize`."""
    values = {key.strip().lower(): value for key, value in config.items() if value is not None}
    if not (values or quantize):
        return Quantisation(in_all_layers(None))
    method = as_word(values.pop("quant_method", quantize if quantize in _FORMATS else "ascend")).replace("_", "-")
    if "fp8" in method or "fp4" in method:
        raise InputError(f"the weights are {method}, which these chips cannot multiply")
    if method not in _FORMATS:
        raise InputError(f"the quant_method '{method}' is not simulated, only {', '.join(_FORMATS)}")
    if method == "ascend":
        tensor_types = {key: values.pop(key) for key in list(values) if "." in key}
        values = {"model_quant_type": quantize, **values, "tensor_types": tensor_types}
    stated = validated(_FORMATS[method], values)
    return Quantisation(stated.schemes(), stated.cache_type(), unread_keys(values, _FORMATS[method].model_fields))
