"""Runs a language model: fits it in memory, batches the requests, and times each distinct step."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from npusim.errors import InputError
from npusim.graph.batching import BatchStep, merge_similar, plan_steps
from npusim.graph.config import Architecture
from npusim.graph.layouts import pack_weights
from npusim.graph.planning import MemoryPlan, Segment
from npusim.graph.result import ModelRun, does_not_fit, in_units
from npusim.graph.settings import ServingSettings
from npusim.graph.timing import GraphTimer, TimedStep
from npusim.graph.transformer import Shard, step_graph
from npusim.hardware.system import System


def run_serving(name: str, model: Architecture, system: System, settings: ServingSettings) -> ModelRun:
    if settings.dtype == "float32":
        raise InputError("dtype=float32: attention takes 16-bit floats; use float16, bfloat16 or int8")
    chip, shard = system.chip, Shard(model, settings)
    needs = _memory_for_one_request(shard)
    spare = chip.dram.size_gib * 2**30 * settings.memory_share - needs["weights"] - needs["activations"]
    room = min(settings.batch, int(spare // needs["kv_cache"]))
    if room < 1:
        raise does_not_fit(name, needs, chip, settings.memory_share, "Raise tp, or use dtype=int8 or shorter requests")

    steps, firsts = plan_steps(settings.batch, settings.input, settings.output, settings.chunk, room)
    timed = _time_steps(shard, system, merge_similar(steps))
    run = ModelRun(name, system, settings.model_dump(), timed, needs | {"kv_cache": needs["kv_cache"] * room})
    ends = itertools.accumulate(step.time_us for step in timed)
    decodes = sum(step.decodes for step in steps)
    waited = sum(one.time_us * step.decodes for one, step in zip(timed, steps))
    run.metrics |= {
        "time_to_first_token_us": sum(end * count for end, count in zip(ends, firsts)) / settings.batch,
        "time_per_output_token_us": waited / decodes if decodes else None,
        "tokens_per_s": settings.batch * settings.output / run.time_us * 1e6,
    }
    run.notes += _notes(shard, room, needs["kv_cache"] * settings.batch - spare)
    return run


def _memory_for_one_request(shard: Shard) -> dict[str, int]:
    """The activations are those of the largest step."""
    settings = shard.settings
    tokens = min(settings.chunk, settings.batch * settings.input)
    graph, segments = step_graph(shard, BatchStep(tokens, min(settings.batch, tokens), 0, 0, 1, tokens, tokens))
    return {
        "weights": shard.weight_bytes,
        "activations": MemoryPlan(graph, segments, True).peak_bytes if settings.reuse_memory else _all_bytes(segments),
        "kv_cache": shard.cache_bytes_per_token * (settings.input + settings.output),
    }


def _time_steps(shard: Shard, system: System, steps: Sequence[BatchStep]) -> list[TimedStep]:
    settings, timer = shard.settings, GraphTimer(system, shard.settings)
    # PyTorch leaves floats row by row, except on chips whose copies are slow to convert them.
    usual = settings.layout and (settings.dtype == "int8" or system.chip.coupled)
    nz_weights = usual if settings.nz_weights is None else settings.nz_weights

    @functools.cache
    def time_step(step: BatchStep) -> TimedStep:
        graph, segments = step_graph(shard, step)
        if nz_weights:
            pack_weights(graph)
        tasks = timer.tasks(segments, MemoryPlan(graph, segments, settings.reuse_memory))
        return timer.dispatch("prefill" if step.prompts else "decode", tasks, system.host.serving_step_us)

    return [time_step(step) for step in steps]


def _notes(shard: Shard, room: int, lacking_bytes: float) -> Iterator[str]:
    model, settings = shard.model, shard.settings
    length = settings.input + settings.output
    if room < settings.batch:
        yield (
            f"The KV cache of the whole batch does not fit, by {in_units(lacking_bytes)} a card. "
            f"{room:,} of the {settings.batch:,} requests run at a time, and the others wait."
        )
    if length > (model.max_position_embeddings or length):
        yield f"Requests of {length:,} tokens are longer than the model's max_position_embeddings."
    if model.quantization_config and settings.dtype != "int8":
        yield f"The file's quantization_config is not used: the weights are taken to be {settings.dtype}."


def _all_bytes(segments: Sequence[Segment]) -> int:
    return sum(
        segment.repeats * x.size_bytes
        for segment in segments
        for node in segment.nodes
        if node.op != "view"
        for x in node.outputs
    )
