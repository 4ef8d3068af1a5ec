"""Runs a language model: fits it in memory, batches the requests, and times each distinct step."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from npusim.errors import InputError
from npusim.graph.batching import BatchStep, merge_similar, plan_steps
from npusim.graph.config import Architecture
from npusim.graph.ir import Graph
from npusim.graph.layouts import pack_weights
from npusim.graph.parallelism import pipeline_starts
from npusim.graph.planning import MemoryPlan, Segment
from npusim.graph.result import ModelRun, PlacedStep, does_not_fit, in_units
from npusim.graph.settings import ServingSettings
from npusim.graph.shard import Shard
from npusim.graph.timing import GraphTimer, Round, SimulatedOperators, TimedStep
from npusim.graph.transformer import step_graph
from npusim.hardware.system import System
from npusim.isa.op import ceil_div

_Stages = Sequence[TimedStep]  # of one step


def run_serving(
    name: str, model: Architecture, system: System, settings: ServingSettings, earlier: SimulatedOperators | None
) -> ModelRun:
    if settings.dtype == "float32":
        raise InputError("dtype=float32: attention takes 16-bit floats; use float16, bfloat16 or int8")
    if settings.dtype == "int8" and settings.quantization not in ("auto", settings.scheme_name):
        raise InputError(f"dtype=int8 stands for quantization=w8a8_dynamic, but quantization={settings.quantization}")
    chip, notes = system.chip, list(model.notes)
    if "dtype" not in settings.model_fields_set and model.dtype != "auto":
        if model.dtype == "float32" or model.dtype not in chip.cube.inputs:
            notes.append(f"The file's dtype is {model.dtype}, but attention on the {chip.name} runs in float16.")
        else:
            settings = settings.model_copy(update={"dtype": model.dtype})
    shard = Shard(model, settings, chip)
    batch, pp = ceil_div(settings.batch, settings.replicas), settings.pp
    needs = min(
        (_memory_for_one_request(shard, batch, stage) for stage in range(pp)), key=lambda own: _room(shard, own)
    )
    room = min(batch, int(_room(shard, needs)))
    if room < 1:
        advice = "Use more cards, quantization or shorter requests"
        raise does_not_fit(name, needs, chip, settings.memory_share, advice)

    # As in vLLM, a pipeline works on as many micro-batches as it has stages.
    count = min(pp, room)
    plans = [
        plan_steps(
            _share(batch, number, count), settings.input, settings.output, settings.chunk, _share(room, number, count)
        )
        for number in range(count)
    ]
    timed = _time_steps(shard, GraphTimer(system, settings, earlier), [steps for steps, _ in plans])
    starts = pipeline_starts([[[part.time_us for part in stages] for stages in own] for own in timed])
    params = settings.model_dump() | {"dp": settings.replicas}
    memory = needs | {"kv_cache": needs["kv_cache"] * room}
    run = ModelRun(name, system, params, _placed(shard, timed, starts), memory)
    ends = [[start[-1] + stages[-1].time_us for stages, start in zip(*own)] for own in zip(timed, starts)]
    run.metrics |= _latencies(plans, ends) | {"tokens_per_s": settings.batch * settings.output / run.time_us * 1e6}
    lacking_bytes = (batch - _room(shard, needs)) * needs["kv_cache"]
    run.notes += [*_notes(shard, batch, room, lacking_bytes), *_scheme_notes(shard), *notes]
    return run


def _share(total: int, number: int, count: int) -> int:
    return ceil_div(total - number, count)


def _room(shard: Shard, needs: Mapping[str, int]) -> float:
    """Return how many requests a card has room for."""
    usable = shard.chip.dram.size_gib * 2**30 * shard.settings.memory_share
    return (usable - needs["weights"] - needs["activations"]) / needs["kv_cache"]


def _memory_for_one_request(shard: Shard, batch: int, stage: int) -> dict[str, int]:
    """The activations are those of the largest step."""
    settings = shard.settings
    tokens = min(settings.chunk, batch * settings.input)
    graph, segments = step_graph(shard, BatchStep(tokens, min(batch, tokens), 0, 0, 1, tokens, tokens), stage)
    return {
        "weights": shard.weight_bytes(stage),
        "activations": MemoryPlan(graph, segments, True).peak_bytes if settings.reuse_memory else _all_bytes(segments),
        "kv_cache": shard.cache_bytes(stage),
    }


def _time_steps(shard: Shard, timer: GraphTimer, plans: Sequence[Sequence[BatchStep]]) -> list[list[_Stages]]:
    """Return each stage's part of each step of each micro-batch."""
    settings, system = shard.settings, timer.system
    # PyTorch leaves floats row by row, except on chips whose copies are slow to convert them.
    int8 = any(scheme.activations != "float" for scheme in shard.schemes if scheme)
    usual = settings.layout and (int8 or system.chip.coupled)
    nz_weights = usual if settings.nz_weights is None else settings.nz_weights

    def rounds(step: BatchStep, stage: int) -> list[Round]:
        graph, segments = step_graph(shard, step, stage)
        if nz_weights:
            # Integer weights under 16-bit activations have the layout that their operator needs.
            pack_weights(Graph([node for node in graph.nodes if "weight_scale" not in node.inputs], [], []))
        return timer.rounds(segments, MemoryPlan(graph, segments, settings.reuse_memory))

    merged = merge_similar([step for steps in plans for step in steps], few_rows_alike=not shard.weight_only)
    parts = Counter(itertools.product(merged, range(settings.pp)))
    timed: defaultdict[BatchStep, list[TimedStep]] = defaultdict(list)
    for (step, stage), tasks in zip(parts, timer.tasks([(rounds(*part), runs) for part, runs in parts.items()])):
        host_us = 0 if stage else system.host.serving_step_us
        timed[step].append(timer.dispatch("prefill" if step.prompts else "decode", tasks, host_us))
    in_order = iter(merged)
    return [[timed[step] for step in itertools.islice(in_order, len(steps))] for steps in plans]


def _placed(
    shard: Shard, timed: Sequence[Sequence[_Stages]], starts: Sequence[Sequence[Sequence[float]]]
) -> list[PlacedStep]:
    """Steps are numbered in the order in which they enter the pipeline."""
    steps = sorted((step for own in zip(starts, timed) for step in zip(*own)), key=lambda step: step[0][0])
    return [
        PlacedStep(number, part, start_us, shard.parallelism.cards(stage))
        for number, step in enumerate(steps)
        for stage, (start_us, part) in enumerate(zip(*step))
    ]


def _latencies(
    plans: Sequence[tuple[list[BatchStep], list[int]]], ends_us: Sequence[Sequence[float]]
) -> dict[str, float | None]:
    until_first = waited = requests = decodes = 0.0
    for (steps, firsts), ends in zip(plans, ends_us):
        until_first += sum(end * count for end, count in zip(ends, firsts))
        waited += sum((end - before) * step.decodes for before, end, step in zip([0, *ends], ends, steps))
        requests, decodes = requests + sum(firsts), decodes + sum(step.decodes for step in steps)
    return {
        "time_to_first_token_us": until_first / requests,
        "time_per_output_token_us": waited / decodes if decodes else None,
    }


def _notes(shard: Shard, batch: int, room: int, lacking_bytes: float) -> Iterator[str]:
    model, settings, length = shard.model, shard.settings, shard.request_tokens
    if room < batch:
        yield (
            f"The KV cache of the whole batch does not fit, by {in_units(lacking_bytes)} a card. "
            f"{room * settings.replicas:,} of the {settings.batch:,} requests run at a time, and the others wait."
        )
    if settings.batch % settings.replicas:
        yield f"The batch does not divide among dp={settings.replicas} replicas. The fullest has {batch:,}."
    if settings.overlap and settings.tp * settings.ep == 1:
        yield "overlap has no effect without tp or ep."
    if length > (model.max_position_embeddings or length):
        yield f"Requests of {length:,} tokens are longer than the model's max_position_embeddings."
    if sliding := sum(layer.window is not None for layer in shard.layers):
        yield f"{sliding} of the {len(shard.layers)} layers see and keep only the last {model.sliding_window:,} tokens."


def _scheme_notes(shard: Shard) -> Iterator[str]:
    model, settings = shard.model, shard.settings
    if settings.scheme_name != "auto" and (model.quantization_config or model.quantize):
        yield f"The file's quantisation is replaced by quantization={settings.scheme_name}."
    if any(shard.schemes):
        counts = (f"{count} in {scheme or settings.float_type}" for scheme, count in shard.schemes.items())
        yield f"The linear modules, with q, k and v as one and gate and up as one, are: {'; '.join(counts)}."
    if shard.weight_only:
        yield (
            "Products of 16-bit activations and integer weights follow Huawei's two methods, integer digits for few "
            "tokens and widened weights otherwise. No measurement has checked them, and nz_weights does not apply."
        )
    if shard.cache_type == "int8":
        yield "The KV cache is int8, and decoding multiplies it as int8. No measurement has checked that."
    if unknown := ", ".join(shard.quantisation.unknown_keys):
        yield f"These keys of the quantisation are unknown, and are taken not to change the work: {unknown}."


def _all_bytes(segments: Sequence[Segment]) -> int:
    return sum(
        segment.repeats * x.size_bytes
        for segment in segments
        for node in segment.nodes
        if node.op != "view"
        for x in node.outputs
    )
