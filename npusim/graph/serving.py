"""Runs a language model: fits it in memory, batches the requests, and times each distinct step."""

import functools
import itertools

from npusim.errors import InputError
from npusim.graph.batching import Step, merge_alike, plan_steps
from npusim.graph.config import Architecture
from npusim.graph.layouts import pack_weights
from npusim.graph.planning import Memory
from npusim.graph.result import ModelRun, does_not_fit, in_units
from npusim.graph.settings import ServingSettings
from npusim.graph.timing import Phase, Timer
from npusim.graph.transformer import Shard, step_graph
from npusim.hardware.system import System


def run_serving(name: str, model: Architecture, system: System, settings: ServingSettings) -> ModelRun:
    chip, shard, timer = system.chip, Shard(model, settings), Timer(system, settings)
    if settings.dtype == "float32":
        raise InputError("dtype=float32: attention takes 16-bit floats; use float16, bfloat16 or int8")
    length, tokens = settings.input + settings.output, min(settings.chunk, settings.batch * settings.input)
    largest = Step(tokens, min(settings.batch, tokens), 0, 0, 1, tokens, tokens)
    needs = {
        "weights": shard.weight_bytes,
        "activations": Memory(*step_graph(shard, largest), reuse=True).peak_bytes,
        "kv_cache": shard.cache_bytes_per_token * length,
    }
    if not settings.reuse_memory:
        needs["activations"] = _without_reuse(shard, largest)
    spare = chip.dram.size_gib * 2**30 * settings.memory_share - needs["weights"] - needs["activations"]
    room = min(settings.batch, int(spare // needs["kv_cache"]))
    if room < 1:
        raise does_not_fit(name, needs, chip, settings.memory_share, "Raise tp, or use dtype=int8 or shorter requests")

    # PyTorch leaves floats row by row, except on chips whose copies are slow to convert them.
    usual = settings.layout and (settings.dtype == "int8" or chip.coupled)
    nz_weights = usual if settings.nz_weights is None else settings.nz_weights

    @functools.cache
    def time_step(step: Step) -> Phase:
        graph, stages = step_graph(shard, step)
        if nz_weights:
            pack_weights(graph)
        tasks = timer.tasks(stages, Memory(graph, stages, settings.reuse_memory))
        return Phase("prefill" if step.prompts else "decode", timer.play(tasks, system.host.serving_step_us))

    steps, firsts = plan_steps(settings.batch, settings.input, settings.output, settings.chunk, room)
    phases = [time_step(step) for step in merge_alike(steps)]
    run = ModelRun(name, system, settings.model_dump(), phases, needs | {"kv_cache": needs["kv_cache"] * room})
    ends = itertools.accumulate(phase.played.time_us for phase in phases)
    decodes = sum(step.decodes for step in steps)
    waited = sum(phase.played.time_us * step.decodes for phase, step in zip(phases, steps))
    run.figures |= {
        "time_to_first_token_us": sum(end * count for end, count in zip(ends, firsts)) / settings.batch,
        "time_per_output_token_us": waited / decodes if decodes else None,
        "tokens_per_s": settings.batch * settings.output / run.time_us * 1e6,
    }
    if room < settings.batch:
        run.notes.append(
            f"The KV cache of the whole batch does not fit, by {in_units(needs['kv_cache'] * settings.batch - spare)} "
            f"a card. {room:,} of the {settings.batch:,} requests run at a time, and the others wait."
        )
    if length > (model.max_position_embeddings or length):
        run.notes.append(f"Requests of {length:,} tokens are longer than the model's max_position_embeddings.")
    if model.quantization_config and settings.dtype != "int8":
        run.notes.append(f"The file's quantization_config is not used: the weights are taken to be {settings.dtype}.")
    return run


def _without_reuse(shard: Shard, step: Step) -> int:
    stages = step_graph(shard, step)[1]
    return sum(
        stage.repeats * x.size_bytes
        for stage in stages
        for node in stage.nodes
        if node.op != "view"
        for x in node.outputs
    )
