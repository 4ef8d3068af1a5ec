"""One card's share of a language model: its layers, and the tensors that they store."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npusim.errors import InputError
from npusim.graph.config import Architecture
from npusim.graph.ir import GraphTensor, Shape
from npusim.graph.parallelism import Parallelism
from npusim.graph.schemes import NAMED_SCHEMES, Quantisation, Scheme, in_all_layers, read_quantisation
from npusim.graph.settings import ServingSettings
from npusim.hardware import Chip
from npusim.isa.dtypes import DataType
from npusim.isa.op import ceil_div, round_up
from npusim.ops.digit_matmul import suits_digits
from npusim.ops.weight_quant import COLUMN_UNIT


class Linear(NamedTuple):
    name: str
    columns: int
    depth: int
    scheme: Scheme | None = None
    biased: bool = False
    experts: int = 0  # matrices, if there is one for each expert


class Mlp(NamedTuple):
    gate_up: Linear
    down: Linear


class LatentProjections(NamedTuple):
    """MLA makes its queries, and its keys and values, by way of narrow tensors. The second of those is cached."""

    q_down: Linear | None
    q_up: Linear
    kv_down: Linear
    kv_up: Linear


class Layer(NamedTuple):
    window: int | None  # None if no request outgrows it
    qkv: Linear | LatentProjections
    output: Linear
    mlp: Mlp | None  # the dense one, or the shared expert
    experts: Mlp | None


def _is_simulated(scheme: Scheme, chip: Chip) -> bool:
    return not (chip.coupled and (scheme.bits == 4 or scheme.group_size))


class Shard:
    """Key heads are copied where there are fewer than cards, and so is the cache of MLA."""

    def __init__(self, model: Architecture, settings: ServingSettings, chip: Chip) -> None:
        self.model, self.settings, self.chip = model, settings, chip
        tp, _, _, pp = self.parallelism = Parallelism.of(model, settings)
        self.heads, self.key_heads = model.num_attention_heads // tp, max(1, model.key_heads // tp)
        self.vocabulary = ceil_div(model.vocab_size, tp)
        self.router = Linear("gate", model.num_experts, model.hidden_size)
        self.request_tokens = settings.input + settings.output
        try:
            self.quantisation = self._quantisation()
            self.layers = [self._layer(number) for number in range(model.num_hidden_layers)]
            self.lm_head = Linear("lm_head", self.vocabulary, model.hidden_size, self._scheme(["lm_head"]))
        except InputError as error:
            names = [name for name, scheme in NAMED_SCHEMES.items() if _is_simulated(scheme, chip)]
            advice = f"Set quantization to none, {', '.join(names)} to time another form of the model"
            raise InputError(f"the model's quantisation: {error}. {advice}") from None
        self.cache_type = self._cache_type()
        self.stages = [
            [self.layers[i] for i in self.parallelism.layers(stage, len(self.layers))] for stage in range(pp)
        ]

    def _quantisation(self) -> Quantisation:
        if self.settings.scheme_name == "auto":
            return read_quantisation(self.model.quantization_config, self.model.quantize)
        return Quantisation(in_all_layers(NAMED_SCHEMES.get(self.settings.scheme_name)))

    def _cache_type(self) -> str:
        name = self.quantisation.cache_type if self.settings.kv_cache == "auto" else self.settings.kv_cache
        known = ("float",) if self.chip.coupled else ("float", "int8")
        if name not in known:
            raise InputError(
                f"the {name} KV cache is not simulated on the {self.chip.name}; set kv_cache to {' or '.join(known)}"
            )
        return self.settings.float_type if name == "float" else name

    def _scheme(self, modules: Sequence[str]) -> Scheme | None:
        """Return the scheme of modules that run as one product."""
        scheme = self.quantisation.scheme_of(modules[0])
        for module in modules[1:]:
            if self.quantisation.scheme_of(module) != scheme:
                raise InputError(f"{modules[0]} and {module} run as one product, but are quantised differently")
        if scheme and not _is_simulated(scheme, self.chip):
            raise InputError(f"{scheme} is not simulated on the {self.chip.name}, only int8 weights by channel")
        return scheme

    def _layer(self, number: int) -> Layer:
        model, names, (tp, _, ep, _) = self.model, self.model.family.modules, self.parallelism
        attention, mlp = (f"{names.layer.format(number)}.{name}" for name in (names.attention, names.mlp))
        qkv = self._latent_projections(attention) if model.family.latent else self._qkv(attention)
        depth, biased = self.heads * (model.v_head_dim or model.head_size), model.attention_bias and not model.qkv_bias
        output = Linear("o_proj", model.hidden_size, depth, self._scheme([f"{attention}.{names.output}"]), biased)
        window = model.window(number)
        window = window if window and window < self.request_tokens else None
        if not model.has_experts(number):
            return Layer(window, qkv, output, self._mlp("", [mlp], ceil_div(model.intermediate_size, tp)), None)
        shared_size = model.shared_expert_intermediate_size + model.n_shared_experts * model.expert_size
        shared = self._mlp("shared_expert.", [f"{mlp}.{names.shared_expert}"], ceil_div(shared_size, tp))
        owners = [f"{mlp}.experts.{expert}" for expert in range(model.num_experts)]
        width = ceil_div(model.expert_size, max(1, tp // ep))
        return Layer(window, qkv, output, shared, self._mlp("experts.", owners, width, model.num_experts // ep))

    def _qkv(self, attention: str) -> Linear:
        model = self.model
        scheme = self._scheme([f"{attention}.{name}" for name in model.family.modules.qkv])
        width = (self.heads + 2 * self.key_heads) * model.head_size
        return Linear("qkv_proj", width, model.hidden_size, scheme, model.qkv_bias or model.attention_bias)

    def _latent_projections(self, attention: str) -> LatentProjections:
        def linear(name: str, columns: int, depth: int, biased: bool = False) -> Linear:
            return Linear(name, columns, depth, self._scheme([f"{attention}.{name}"]), biased)

        model, hidden, rank = self.model, self.model.hidden_size, self.model.q_lora_rank
        biased, queries = model.qkv_bias or model.attention_bias, model.qk_nope_head_dim + model.qk_rope_head_dim
        return LatentProjections(
            linear("q_a_proj", rank, hidden, biased) if rank else None,
            linear("q_b_proj" if rank else "q_proj", self.heads * queries, rank or hidden),
            linear("kv_a_proj_with_mqa", model.kv_lora_rank + model.qk_rope_head_dim, hidden, biased),
            linear("kv_b_proj", self.heads * (model.qk_nope_head_dim + model.v_head_dim), model.kv_lora_rank),
        )

    def _mlp(self, prefix: str, owners: Sequence[str], width: int, experts: int = 0) -> Mlp | None:
        if not width:
            return None
        hidden, names, biased = self.model.hidden_size, self.model.family.modules, self.model.mlp_bias
        first = self._scheme([f"{owner}.{name}" for owner in owners for name in names.gate_up])
        second = self._scheme([f"{owner}.{names.down}" for owner in owners])
        return Mlp(
            Linear(f"{prefix}gate_up_proj", 2 * width, hidden, first, biased, experts),
            Linear(f"{prefix}down_proj", hidden, width, second, biased, experts),
        )

    def operator(self, linear: Linear, rows: int) -> str:
        """Return the operator that multiplies so many rows. The library's matmul widens only int8, by channel."""
        scheme = linear.scheme
        if scheme is None or scheme.activations != "float" or self.chip.cores.vector_cores_per_ai_core != 2:
            return "matmul"
        if not linear.experts and suits_digits(rows, linear.depth, scheme.bits, scheme.group_size or None):
            return "digit_matmul"
        return "weight_quant_matmul" if scheme.bits == 4 or scheme.group_size else "matmul"

    def stored(self, linear: Linear, operator: str) -> dict[str, GraphTensor]:
        """Return a linear module's constants, under the names and in the layouts that the operator takes."""
        scheme, floats, n, k = linear.scheme, self.settings.float_type, linear.columns, linear.depth
        kinds: dict[str, tuple[Shape, str]] = {"bias": ((n,), "float32")} if linear.biased else {}
        if scheme is None:
            kinds["b"] = (n, k), floats
        elif scheme.activations == "dynamic":
            kinds |= {"b": ((n, k), "int8"), "scale": ((n,), "float32")}
        elif scheme.activations != "float":
            # Fixpipe can scale to float16 by itself. The bias takes in the activations' zero point.
            words = floats == "float16" and "fixpipe" in self.chip.features
            kinds = {"b": ((n, k), "int8"), "scale": ((n,), "uint64" if words else "float32"), "bias": ((n,), "int32")}
        else:
            n = n if operator == "matmul" else round_up(n, COLUMN_UNIT)
            kinds["b"] = (k, n) if operator == "weight_quant_matmul" else (n, k), f"int{scheme.bits}"
            for role in ("weight_scale", "weight_offset")[: 1 + scheme.zero_point]:
                kinds[role] = (ceil_div(k, scheme.group_size or k), n), floats
        stacked = (linear.experts,) if linear.experts else ()
        return {
            role: GraphTensor(linear.name, (*stacked, *shape), dtype, True) for role, (shape, dtype) in kinds.items()
        }

    def _linears(self, layers: Sequence[Layer]) -> Iterator[Linear]:
        for layer in layers:
            yield from [layer.qkv] if isinstance(layer.qkv, Linear) else filter(None, layer.qkv)
            yield from (layer.output, *(layer.mlp or ()))
            if layer.experts:
                yield from (self.router, *layer.experts)

    @functools.cached_property
    def schemes(self) -> Counter[Scheme | None]:
        """How many linear modules have each scheme."""
        return Counter(linear.scheme for linear in (*self._linears(self.layers), self.lm_head))

    @property
    def weight_only(self) -> bool:
        """Whether any module has integer weights under 16-bit activations."""
        return any(scheme.activations == "float" for scheme in self.schemes if scheme)

    def weight_bytes(self, stage: int = 0) -> int:
        model, layers = self.model, self.stages[stage]
        linears, is_last = Counter(self._linears(layers)), stage == len(self.stages) - 1
        if is_last and (stage or self.lm_head.scheme or not model.tie_word_embeddings):
            linears[self.lm_head] += 1
        # Decoding with MLA multiplies by floats, so a quantised kv_b_proj is also kept as those.
        latent = [layer.qkv.kv_up for layer in layers if isinstance(layer.qkv, LatentProjections)]
        linears.update(linear._replace(scheme=None) for linear in latent if linear.scheme)
        matrices = sum(
            count * x.size_bytes for linear, count in linears.items() for x in self.stored(linear, "matmul").values()
        )
        norms = 2 * model.hidden_size * (1 + model.family.norms_outputs) + 2 * model.head_size * model.use_qk_norm
        others = len(layers) * (norms + model.q_lora_rank + model.kv_lora_rank)
        others += (self.vocabulary * (stage == 0) + is_last) * model.hidden_size
        return matrices + int(DataType(self.settings.float_type).bytes(others))

    def cache_bytes(self, stage: int = 0) -> int:
        """Return the keys and values of one request. A layer with a window drops those that have left it."""
        model, tokens = self.model, sum(layer.window or self.request_tokens for layer in self.stages[stage])
        latent_width = model.kv_lora_rank + model.qk_rope_head_dim
        return int(DataType(self.cache_type).bytes(tokens * (latent_width or 2 * self.key_heads * model.head_size)))
