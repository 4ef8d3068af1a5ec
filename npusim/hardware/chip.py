"""The schema of a chip file. docs/chips.md and docs/timing-model.md explain the keys."""

from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _whole(value: object) -> object:
    # YAML reads 1.6e3 as text.
    return float(value) if isinstance(value, str) else _not_a_truth_value(value)


Positive = Annotated[float, BeforeValidator(_not_a_truth_value), Field(ge=1e-6, le=1e9)]
Amount = Annotated[float, BeforeValidator(_not_a_truth_value), Field(ge=0, le=1e9)]
Whole = Annotated[int, BeforeValidator(_whole)]
Count = Annotated[Whole, Field(gt=0, le=65536)]
CountOrZero = Annotated[Whole, Field(ge=0, le=65536)]

Confidence = Literal["documented", "measured", "fitted", "assumed"]
Feature = Literal["data_copy_pad", "fixpipe", "cross_core_flags", "l2_bypass"]
if TYPE_CHECKING:  # the code looks these keys up by computed names; only chip files are held to the lists
    DTypeName = str
    Rounding = str
    PathName = str
    VectorName = str
else:
    DTypeName = Literal[
        "int4", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
        "float16", "bfloat16", "float32", "hfloat32",
    ]  # fmt: skip
    Rounding = Literal["none", "rint", "floor", "ceil", "round", "trunc", "odd"]
    PathName = Literal[
        "gm_to_ub", "gm_to_l1", "gm_to_l0a", "gm_to_l0b", "ub_to_gm", "l1_to_gm", "l0c_to_gm",
        "l1_to_l0a", "l1_to_l0b", "l1_to_bias", "l1_to_fixbuf", "l1_to_ub", "l0c_to_l1", "l0c_to_ub",
        "ub_to_ub", "ub_to_l1", "ub_to_l0c",
    ]  # fmt: skip
    VectorName = Literal[
        "add", "sub", "mul", "div", "max", "min", "and", "or", "not", "add_relu", "sub_relu",
        "adds", "muls", "maxs", "mins", "leaky_relu", "shift", "axpy", "mul_add_dst", "fused_mul_add",
        "abs", "relu", "exp", "ln", "sqrt", "rsqrt", "reciprocal", "cast", "compare", "select",
        "duplicate", "copy", "brcb", "gather", "gatherb", "gather_mask", "transpose", "trans_data_to_5hd",
        "repeat_sum", "repeat_max", "block_sum", "block_max", "pair_sum", "sort",
    ]  # fmt: skip


class Provenance(NamedTuple):
    confidence: Confidence
    source: str


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Cores(Section):
    ai_cores: Annotated[Count, Field(le=1024)]
    vector_cores_per_ai_core: Annotated[CountOrZero, Field(le=8)]
    extra_vector_cores: CountOrZero
    extra_vector_bytes_per_cycle: Positive | None = None
    queue_entries: Count
    vector_queue_entries: Annotated[float, Field(ge=1)] | None = None
    event_ids: Count


class Buffers(Section):
    ub_kib: Count
    l1_kib: Count
    l0a_kib: Count
    l0b_kib: Count
    l0c_kib: Count
    bias_kib: CountOrZero
    fixbuf_kib: CountOrZero = 0


class LaunchCosts(Section):
    task_us: Amount
    per_core_us: Amount
    core_start_cycles: Amount
    argument_word_cycles: Amount
    mixed_start_cycles: Amount
    block_dispatch_cycles: Amount


class InstructionCache(Section):
    size_kib: Count
    fill_bytes: Count
    fill_cycles: Amount
    cold_fill_cycles: Amount
    turn_us: Amount


class ScalarUnit(Section):
    integer_cycles: Amount
    float_cycles: Amount
    division_cycles: Amount
    branch_cycles: Amount
    issue_cycles: Positive
    stack_cycles: Amount
    access_cycles: Amount
    store_cycles: Amount
    cache_kib: Count
    cache_hit_cycles: Amount
    cache_miss_cycles: Amount
    cold_miss_cycles: Amount
    cache_line_bytes: Count


class SyncCosts(Section):
    flag_cycles: Amount
    barrier_cycles: Amount
    cross_core_cycles: Amount


class MatmulApi(Section):
    """The scalar work inside Huawei's Matmul API."""

    init_cycles: CountOrZero
    product_cycles: CountOrZero
    tile_cycles: CountOrZero
    norm_fetch_cycles: CountOrZero
    mdl_fetch_cycles: CountOrZero
    step_cycles: CountOrZero
    constant_init_cycles: CountOrZero
    constant_tile_cycles: CountOrZero
    constant_fetch_cycles: CountOrZero
    constant_step_cycles: CountOrZero
    feature_cycles: CountOrZero
    server_start_cycles: CountOrZero
    message_cycles: CountOrZero


class VectorInstruction(Section):
    dtypes: tuple[DTypeName, ...]
    cycles_per_repeat_16bit: Positive
    cycles_per_repeat_32bit: Positive
    latency_cycles: Amount


class VectorUnit(Section):
    width_bytes: Annotated[Count, Field(ge=32, le=4096, multiple_of=32)] = 256
    saturates: bool
    approximation_bits: Annotated[Count, Field(le=23)]
    min_cycles: Amount
    bank_groups: Count
    bank_span_kib: Count
    read_conflict_cycles: Amount
    write_conflict_cycles: Amount
    read_write_conflict_cycles: Amount
    instructions: dict[VectorName, VectorInstruction]
    casts: dict[DTypeName, dict[DTypeName, tuple[Rounding, ...]]]

    def repeat_cycles(self, timing: VectorInstruction, bits: int) -> float:
        """Return the time of one repeat. It has 256 bytes whatever the unit's width, so kernels stay as they are."""
        cycles = timing.cycles_per_repeat_16bit if bits <= 16 else timing.cycles_per_repeat_32bit
        return cycles * 256 / self.width_bytes


class CubeInput(Section):
    k_per_cycle: Positive
    outputs: tuple[DTypeName, ...]


class CubeUnit(Section):
    m_per_cycle: Annotated[Count, Field(le=256)] = 16
    n_per_cycle: Annotated[Count, Field(le=256)] = 16
    issue_cycles: Amount
    latency_cycles: Amount
    inputs: dict[DTypeName, CubeInput]

    def multiply_adds_per_cycle(self, dtype: DTypeName) -> float:
        return self.m_per_cycle * self.n_per_cycle * self.inputs[dtype].k_per_cycle

    def passes(self, m: int, n: int) -> int:
        """Return the pieces of an m x n result that the unit computes one after another."""
        return -(-m // self.m_per_cycle) * -(-n // self.n_per_cycle)


class Path(Section):
    pipe: Literal["MTE1", "MTE2", "MTE3", "Vector", "Fixpipe"]
    bytes_per_cycle: Positive
    issue_cycles: Amount
    latency_cycles: Amount
    request_cycles: Amount = 0
    request_bytes: Count | None = None
    requests_in_flight: Positive | None = None


class Dma(Section):
    sector_bytes: Count
    copies_in_flight: Positive
    img2col_setup_cycles: Amount
    l1_write_stall_ratio: Amount
    l1_read_stall_ratio: Annotated[Amount, Field(le=1)]
    nd2nz_rate_ratio: Positive


class L2(Section):
    size_mib: Positive
    line_bytes: Count
    ways: Annotated[Count, Field(le=4096)]
    read_latency_cycles: Amount
    write_latency_cycles: Amount
    bandwidth_gb_s: Positive
    requests_per_ns: Positive
    merges_per_ns: Positive
    bank_period_kib: Count
    bank_busy_cycles: Amount
    queue_entries: Amount
    same_line_cycles: Amount

    @property
    def size_bytes(self) -> int:
        return int(self.size_mib * 2**20)


class Dram(Section):
    kind: Literal["HBM", "LPDDR"] | None = None
    size_gib: Positive
    bandwidth_gb_s: Positive
    latency_cycles: Amount
    write_latency_cycles: Amount
    channel_busy_cycles: Amount
    burst_overhead_bytes: Amount
    drift_cycles: Amount
    turnaround_cost_ratio: Amount

    @property
    def label(self) -> str:
        return f"DRAM ({self.kind})" if self.kind else "DRAM"


class AiCpu(Section):
    cores: Count
    task_us: Amount
    element_ns: Amount
    elements_per_core: Count


class Dvpp(Section):
    jpeg_decoders: Count
    jpeg_pixels_per_us: Positive
    video_decoders: Count
    video_pixels_per_us: Positive
    resizers: Count
    resize_pixels_per_us: Positive
    aipp_pixels_per_cycle: Positive


class Chip(Section):
    """One chip. Nothing else in npusim knows which chip it is simulating."""

    name: str
    description: str = ""
    server: str | None = None
    clock_mhz: Positive
    cores: Cores
    buffers: Buffers
    features: tuple[Feature, ...]
    atomic_dtypes: tuple[DTypeName, ...]
    launch: LaunchCosts
    instruction_cache: InstructionCache
    scalar: ScalarUnit
    sync: SyncCosts
    matmul_api: MatmulApi
    vector: VectorUnit
    cube: CubeUnit
    paths: dict[PathName, Path]
    dma: Dma
    l2: L2
    dram: Dram
    ai_cpu: AiCpu
    dvpp: Dvpp
    provenance: dict[str, Provenance] = Field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return f"Chip({self.name!r})"

    @property
    def coupled(self) -> bool:
        """Whether one core holds both the cube and the vector unit."""
        return self.cores.vector_cores_per_ai_core == 0

    @property
    def architecture(self) -> int:
        """As __CCE_AICORE__ counts: 220 has separate cores, 200 coupled ones, and 300 coupled ones with a Fixpipe."""
        if not self.coupled:
            return 220
        return 300 if "fixpipe" in self.features else 200

    @property
    def cube_cores(self) -> int:
        return self.cores.ai_cores

    @property
    def vector_cores(self) -> int:
        """The cores that a vector kernel runs on."""
        return self.cores.ai_cores * max(1, self.cores.vector_cores_per_ai_core)

    @property
    def aiv_cores(self) -> int:
        """The cores that have a vector unit and no cube."""
        return self.cores.extra_vector_cores if self.coupled else self.vector_cores

    def as_extra_vector_core(self) -> "Chip":
        """Return the chip as such a core has it: with a narrower port to global memory, and with infinities."""
        paths = dict(self.paths)
        if rate := self.cores.extra_vector_bytes_per_cycle:
            for name in paths.keys() & {"gm_to_ub", "ub_to_gm"}:
                paths[name] = paths[name].model_copy(update={"bytes_per_cycle": rate})
        return self.model_copy(update={"paths": paths, "vector": self.vector.model_copy(update={"saturates": False})})

    def buffer_bytes(self, memory: str) -> int:
        """Return the size of UB, L1, L0A, L0B, L0C, BIAS or FIXBUF."""
        return int(getattr(self.buffers, f"{memory.lower()}_kib")) * 1024

    def bytes_per_cycle(self, gb_s: float) -> float:
        return gb_s * 1000 / self.clock_mhz

    def cube_tflops(self, dtype: DTypeName = "float16") -> float:
        """Return the peak of all cube units; a multiply-add counts as two."""
        return 2 * self.cube_cores * self.cube.multiply_adds_per_cycle(dtype) * self.clock_mhz / 1e6

    def vector_tflops(self, element_bytes: int = 2) -> float:
        """Return the peak of all vector units, at one multiply-add per lane and cycle."""
        return 2 * self.vector_cores * self.vector.width_bytes / element_bytes * self.clock_mhz / 1e6
