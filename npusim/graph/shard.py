"""One card's share of a language model: its layers, and the tensors that they store."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npusim.errors import InputError
from npusim.graph.config import Architecture
from npusim.graph.ir import GraphTensor, Shape
from npusim.graph.schemes import NAMED_SCHEMES, Scheme, SchemeOf, in_all_layers, read_schemes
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


class Layer(NamedTuple):
    window: int | None  # None if no request outgrows it
    qkv: Linear
    output: Linear
    mlp: Mlp | None  # the dense one, or the shared expert
    experts: Mlp | None


class Shard:
    """Key heads are copied where there are fewer than cards."""

    def __init__(self, model: Architecture, settings: ServingSettings, chip: Chip) -> None:
        self.model, self.settings, self.chip, tp = model, settings, chip, settings.tp
        if model.num_attention_heads % tp or (model.key_heads % tp and tp % model.key_heads):
            raise InputError(
                f"tp={tp} cannot share out {model.num_attention_heads} query heads and {model.key_heads} key heads"
            )
        self.heads, self.key_heads = model.num_attention_heads // tp, max(1, model.key_heads // tp)
        self.vocabulary = ceil_div(model.vocab_size, tp)
        self.router = Linear("gate", model.num_experts, model.hidden_size)
        self.request_tokens = settings.input + settings.output
        try:
            self._scheme_of, self.unknown_keys = self._schemes()
            self.layers = [self._layer(number) for number in range(model.num_hidden_layers)]
            self.lm_head = Linear("lm_head", self.vocabulary, model.hidden_size, self._scheme(["lm_head"]))
        except InputError as error:
            advice = f"Set quantization to none, {', '.join(NAMED_SCHEMES)} to time another form of the model"
            raise InputError(f"the model's quantisation: {error}. {advice}") from None

    def _schemes(self) -> tuple[SchemeOf, list[str]]:
        if self.settings.scheme_name == "auto":
            return read_schemes(self.model.quantization_config, self.model.quantize)
        return in_all_layers(NAMED_SCHEMES.get(self.settings.scheme_name)), []

    def _scheme(self, modules: Sequence[str]) -> Scheme | None:
        """Return the scheme of modules that run as one product."""
        scheme = self._scheme_of(modules[0])
        for module in modules[1:]:
            if self._scheme_of(module) != scheme:
                raise InputError(f"{modules[0]} and {module} run as one product, but are quantised differently")
        if scheme and self.chip.coupled and (scheme.bits == 4 or scheme.group_size):
            raise InputError(f"{scheme} is not simulated on the {self.chip.name}, only int8 weights by channel")
        return scheme

    def _layer(self, number: int) -> Layer:
        model, prefix = self.model, f"model.layers.{number}"
        hidden, size = model.hidden_size, model.head_size
        scheme = self._scheme([f"{prefix}.self_attn.{name}_proj" for name in "qkv"])
        width = (self.heads + 2 * self.key_heads) * size
        qkv = Linear("qkv_proj", width, hidden, scheme, model.qkv_bias or model.attention_bias)
        scheme = self._scheme([f"{prefix}.self_attn.o_proj"])
        output = Linear("o_proj", hidden, self.heads * size, scheme, model.attention_bias and not model.qkv_bias)
        window = model.window(number)
        window = window if window and window < self.request_tokens else None
        if not model.has_experts(number):
            return Layer(window, qkv, output, self._mlp([f"{prefix}.mlp"], model.intermediate_size), None)
        shared = self._mlp([f"{prefix}.mlp.shared_expert"], model.shared_expert_intermediate_size)
        owners = [f"{prefix}.mlp.experts.{expert}" for expert in range(model.num_experts)]
        return Layer(window, qkv, output, shared, self._mlp(owners, model.moe_intermediate_size, model.num_experts))

    def _mlp(self, owners: Sequence[str], whole_width: int, experts: int = 0) -> Mlp | None:
        if not whole_width:
            return None
        hidden, width = self.model.hidden_size, ceil_div(whole_width, self.settings.tp)
        prefix, biased = "experts." if experts else "", self.model.mlp_bias
        first = self._scheme([f"{owner}.{name}_proj" for owner in owners for name in ("gate", "up")])
        second = self._scheme([f"{owner}.down_proj" for owner in owners])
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

    def _linears(self) -> Iterator[Linear]:
        for layer in self.layers:
            yield from (layer.qkv, layer.output, *(layer.mlp or ()))
            if layer.experts:
                yield from (self.router, *layer.experts)
        yield self.lm_head

    @property
    def schemes(self) -> Counter[Scheme | None]:
        """How many linear modules have each scheme."""
        return Counter(linear.scheme for linear in self._linears())

    @property
    def weight_only(self) -> bool:
        """Whether any module has integer weights under 16-bit activations."""
        return any(scheme.activations == "float" for scheme in self.schemes if scheme)

    @property
    def weight_bytes(self) -> int:
        model, linears = self.model, Counter(self._linears())
        if model.tie_word_embeddings and not self.lm_head.scheme:
            del linears[self.lm_head]
        matrices = sum(
            count * x.size_bytes for linear, count in linears.items() for x in self.stored(linear, "matmul").values()
        )
        norms = 2 * model.hidden_size + 2 * model.head_size * model.family.qk_norm
        others = len(self.layers) * norms + (self.vocabulary + 1) * model.hidden_size
        return matrices + int(DataType(self.settings.float_type).bytes(others))

    @property
    def cache_bytes(self) -> int:
        """The 16-bit keys and values of one request. A layer with a window drops those that have left it."""
        tokens = sum(layer.window or self.request_tokens for layer in self.layers)
        return 2 * 2 * tokens * self.key_heads * self.model.head_size
