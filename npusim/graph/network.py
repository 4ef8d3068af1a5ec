"""Runs an ONNX model: imports it, applies the passes, plans and times it, and checks its values."""

from collections.abc import Mapping
from typing import Any

from npusim.errors import InputError
from npusim.graph import fusion, layouts, planning
from npusim.graph.ir import Graph
from npusim.graph.onnx_import import Source
from npusim.graph.quantise import quantise
from npusim.graph.result import ModelRun, does_not_fit
from npusim.graph.settings import OnnxSettings, read_settings
from npusim.graph.timing import Phase, Timer
from npusim.hardware import Chip
from npusim.hardware.system import System

MAX_TASKS = 500_000


def compile_graph(graph: Graph, settings: OnnxSettings, chip: Chip, ranges: Mapping[str, float]) -> Graph:
    # Without Fixpipe every sum leaves the cube through the vector unit, whose time is therefore scarce.
    if settings.half_maths and settings.float_type == "float16" and "fixpipe" not in chip.features:
        fusion.use_half_maths(graph)
        if settings.layout and settings.dtype == "float16":
            layouts.choose_fractal_matmuls(graph)
    if settings.fuse_matmul or settings.fuse_elementwise:
        fusion.recognise_activations(graph)
    if settings.fuse_conv:
        fusion.fuse_convolutions(graph)
    if settings.fuse_matmul:
        fusion.fuse_matmuls(graph)
    if settings.fuse_elementwise:
        fusion.fuse_elementwise(graph)
    layouts.assign_layouts(graph, settings.layout, settings.small_channel, settings.aipp)
    layouts.assign_fractals(graph)
    if settings.dtype == "int8":
        quantise(graph, ranges)
    layouts.pack_weights(graph)
    return graph


def run_network(name: str, source: Source, system: System, given: Mapping[str, Any], check: bool) -> ModelRun:
    chip, sizes = system.chip, (*source.symbols, *(value.name for value in source.inputs))
    settings = read_settings(OnnxSettings, given, chip, sizes)
    shapes = source.input_shapes(given, settings.batch)
    graph = compile_graph(source.graph(shapes, settings.batch, settings.float_type), settings, chip, {})
    if all(node.op == "view" for node in graph.nodes):
        raise InputError(f"{name}: the graph computes nothing from its inputs")
    stages = planning.slice_batch(graph, chip) if settings.slice_batch else [planning.Stage(graph.nodes)]
    memory = planning.Memory(graph, stages, settings.reuse_memory)
    needs = {"weights": memory.constant_bytes, "activations": memory.peak_bytes}
    if sum(needs.values()) > chip.dram.size_gib * 2**30:
        raise does_not_fit(name, needs, chip, 1, "Use a smaller batch")
    if sum(len(stage.nodes) * (stage.batch // stage.samples) for stage in stages if stage.samples) > MAX_TASKS:
        raise InputError(f"{name}: this batch takes more than the limit of {MAX_TASKS:,} tasks; use a smaller one")
    comparison = None
    if check:
        from npusim.graph.check import compare

        comparison = compare(source, shapes, settings, chip, compile_graph)

    timer = Timer(system, settings)
    played = timer.play(timer.tasks(stages, memory, settings.cache == "warm"))
    batch = next((x.shape[0] for x in graph.inputs if x.shape), 1)
    params = settings.model_dump() | {"batch": batch} | {key: given[key] for key in sizes if key in given}
    run = ModelRun(name, system, params, [Phase("inference", played)], needs)
    run.figures["samples_per_s"] = batch / run.time_us * 1e6
    if comparison:
        run.max_error, run.correct, run.mismatch = comparison
    return run
