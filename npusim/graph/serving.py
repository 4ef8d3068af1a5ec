"""Runs a language model: fits it in memory, batches the requests, and times each distinct step."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from npusim.errors import InputError
from npusim.graph.batching import BatchStep, merge_similar, plan_steps
from npusim.graph.config import Architecture
from npusim.graph.ir import Graph
from npusim.graph.layouts import pack_weights
from npusim.graph.planning import MemoryPlan, Segment
from npusim.graph.result import ModelRun, does_not_fit, in_units
from npusim.graph.settings import ServingSettings
from npusim.graph.shard import Shard
from npusim.graph.timing import GraphTimer, TimedStep
from npusim.graph.transformer import step_graph
from npusim.hardware.system import System


def run_serving(name: str, model: Architecture, system: System, settings: ServingSettings) -> ModelRun:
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
    needs = _memory_for_one_request(shard)
    spare = chip.dram.size_gib * 2**30 * settings.memory_share - needs["weights"] - needs["activations"]
    room = min(settings.batch, int(spare // needs["kv_cache"]))
    if room < 1:
        raise does_not_fit(
            name, needs, chip, settings.memory_share, "Raise tp, or use quantization or shorter requests"
        )

    steps, firsts = plan_steps(settings.batch, settings.input, settings.output, settings.chunk, room)
    timed = _time_steps(shard, system, merge_similar(steps, few_rows_alike=not shard.weight_only))
    run = ModelRun(name, system, settings.model_dump(), timed, needs | {"kv_cache": needs["kv_cache"] * room})
    ends = itertools.accumulate(step.time_us for step in timed)
    decodes = sum(step.decodes for step in steps)
    waited = sum(one.time_us * step.decodes for one, step in zip(timed, steps))
    run.metrics |= {
        "time_to_first_token_us": sum(end * count for end, count in zip(ends, firsts)) / settings.batch,
        "time_per_output_token_us": waited / decodes if decodes else None,
        "tokens_per_s": settings.batch * settings.output / run.time_us * 1e6,
    }
    run.notes += [*_notes(shard, room, needs["kv_cache"] * settings.batch - spare), *_scheme_notes(shard), *notes]
    return run


def _memory_for_one_request(shard: Shard) -> dict[str, int]:
    """The activations are those of the largest step."""
    settings = shard.settings
    tokens = min(settings.chunk, settings.batch * settings.input)
    graph, segments = step_graph(shard, BatchStep(tokens, min(settings.batch, tokens), 0, 0, 1, tokens, tokens))
    return {
        "weights": shard.weight_bytes,
        "activations": MemoryPlan(graph, segments, True).peak_bytes if settings.reuse_memory else _all_bytes(segments),
        "kv_cache": shard.cache_bytes,
    }


def _time_steps(shard: Shard, system: System, steps: Sequence[BatchStep]) -> list[TimedStep]:
    settings, timer = shard.settings, GraphTimer(system, shard.settings)
    # PyTorch leaves floats row by row, except on chips whose copies are slow to convert them.
    int8 = any(scheme.activations != "float" for scheme in shard.schemes if scheme)
    usual = settings.layout and (int8 or system.chip.architecture == 200)
    nz_weights = usual if settings.nz_weights is None else settings.nz_weights

    @functools.cache
    def time_step(step: BatchStep) -> TimedStep:
        graph, segments = step_graph(shard, step)
        if nz_weights:
            # Integer weights under 16-bit activations have the layout that their operator needs.
            pack_weights(Graph([node for node in graph.nodes if "weight_scale" not in node.inputs], [], []))
        tasks = timer.tasks(segments, MemoryPlan(graph, segments, settings.reuse_memory))
        return timer.dispatch("prefill" if step.prompts else "decode", tasks, system.host.serving_step_us)

    return [time_step(step) for step in steps]


def _notes(shard: Shard, room: int, lacking_bytes: float) -> Iterator[str]:
    model, settings, length = shard.model, shard.settings, shard.request_tokens
    if room < settings.batch:
        yield (
            f"The KV cache of the whole batch does not fit, by {in_units(lacking_bytes)} a card. "
            f"{room:,} of the {settings.batch:,} requests run at a time, and the others wait."
        )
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
    if unknown := ", ".join(shard.unknown_keys):
        yield f"These keys of the quantisation are unknown, and are taken not to change the work: {unknown}."


def _all_bytes(segments: Sequence[Segment]) -> int:
    return sum(
        segment.repeats * x.size_bytes
        for segment in segments
        for node in segment.nodes
        if node.op != "view"
        for x in node.outputs
    )
