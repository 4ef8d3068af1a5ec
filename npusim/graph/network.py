"""Runs an ONNX model: imports it, applies the passes, plans and times it, and checks its values."""

from collections.abc import Mapping

from npusim.errors import InputError
from npusim.graph import fusion, layouts, planning
from npusim.graph.attention_fusion import fuse_attention
from npusim.graph.camera import run_cameras
from npusim.graph.ir import Graph, Shape
from npusim.graph.onnx_import import OnnxModel
from npusim.graph.q_and_dq import simplify_q_and_dq
from npusim.graph.quantise import quantise
from npusim.graph.result import ModelRun, PlacedStep, does_not_fit
from npusim.graph.settings import OnnxSettings, read_settings
from npusim.graph.timing import GraphTimer, SimulatedOperators
from npusim.hardware import Chip
from npusim.hardware.system import System
from npusim.tolerance import Tolerance

MAX_TASKS = 500_000


def compile_graph(graph: Graph, settings: OnnxSettings, chip: Chip, ranges: Mapping[str, float]) -> Graph:
    fusion.drop_copies(graph)
    simplify_q_and_dq(graph)
    if settings.fuse_matmul and settings.dtype == "float16" and "fixpipe" not in chip.features:
        fuse_attention(graph)
    # Without Fixpipe every sum leaves the cube through the vector unit, whose time is therefore scarce.
    if settings.half_maths and settings.float_type == "float16" and "fixpipe" not in chip.features:
        fusion.use_half_maths(graph)
        if settings.layout and settings.dtype == "float16":
            layouts.choose_fractal_matmuls(graph)
    if settings.fuse_conv or settings.fuse_matmul or settings.fuse_elementwise:
        fusion.recognise_activations(graph)
    if settings.fuse_conv:
        fusion.fuse_convolutions(graph)
    if settings.fuse_matmul:
        fusion.fuse_matmuls(graph)
    if settings.fuse_elementwise:
        fusion.fuse_elementwise(graph)
    layouts.assign_layouts(graph, settings.layout, settings.small_channel, settings.aipp)
    if settings.layout:
        layouts.write_into_concats(graph)
    layouts.assign_fractals(graph)
    quantise(graph, ranges, everywhere=settings.dtype == "int8")
    if chip.architecture == 200:
        layouts.transpose_byte_weights(graph)
    layouts.pack_weights(graph)
    return graph


def _plan_segments(name: str, graph: Graph, chip: Chip, settings: OnnxSettings) -> list[planning.Segment]:
    if all(node.op == "view" for node in graph.nodes):
        raise InputError(f"{name}: the graph computes nothing from its inputs")
    if not (chip.coupled if settings.slice_batch is None else settings.slice_batch):
        return [planning.Segment(graph.nodes)]
    # On a 310B, the measured throughput of every network stays level as the batch outgrows L2.
    only_convolutions = settings.slice_batch is None and chip.architecture != 300
    segments = planning.slice_batch(graph, chip, only_convolutions)
    if sum(len(part.nodes) * (part.batch // part.samples) for part in segments if part.samples) > MAX_TASKS:
        raise InputError(f"{name}: this batch takes more than the limit of {MAX_TASKS:,} tasks; use a smaller one")
    return segments


def _with_camera(settings: OnnxSettings) -> OnnxSettings:
    if settings.camera == "none":
        for name in sorted({"frame", "channels"} & settings.model_fields_set):
            raise InputError(f"{name} describes the cameras, so it needs camera=jpeg or camera=video")
        return settings
    return settings if "aipp" in settings.model_fields_set else settings.model_copy(update={"aipp": True})


def _image_shape(name: str, graph: Graph) -> Shape:
    for x in graph.inputs:
        if len(x.shape) == 4 and x.shape[1] <= 4:
            return x.shape
    raise InputError(f"{name}: a camera needs an input of images, as batch x channels x height x width")


def run_network(
    name: str, source: OnnxModel, system: System, given: Mapping[str, object], check: Tolerance | None,
    earlier: SimulatedOperators | None = None,
) -> ModelRun:  # fmt: skip
    """`check` is the tolerance by which to check the values, if they are to be checked."""
    chip, sizes = system.chip, source.size_names
    settings = _with_camera(read_settings(OnnxSettings, given, chip, sizes))
    shapes = source.input_shapes(given, settings.batch)
    imported = source.graph(shapes, settings.batch, settings.float_type, assumed_length=settings.assumed_length)
    graph = compile_graph(imported, settings, chip, {})
    segments = _plan_segments(name, graph, chip, settings)
    memory = planning.MemoryPlan(graph, segments, settings.reuse_memory)
    needs = {"weights": memory.constant_bytes, "activations": memory.peak_bytes}
    if sum(needs.values()) > chip.dram.size_gib * 2**30:
        raise does_not_fit(name, needs, chip, 1, "Use a smaller batch")
    comparison = None
    if check:
        from npusim.graph.check import compare

        comparison = compare(source, shapes, settings, chip, compile_graph, check)

    timer = GraphTimer(system, settings, earlier)
    (tasks,) = timer.tasks([(timer.rounds(segments, memory, settings.cache == "warm"), 1)])
    step = timer.dispatch("inference", tasks)
    params = settings.model_dump() | {"batch": graph.batch} | {key: given[key] for key in sizes if key in given}
    run = ModelRun(name, system, params, [PlacedStep(0, step, 0, range(1))], needs)
    run.metrics["samples_per_s"] = graph.batch / run.time_us * 1e6
    if settings.camera != "none":
        run.camera = run_cameras(system, settings, _image_shape(name, graph), run.time_us)
        run.metrics["frames_per_s"] = run.camera.frames_per_s
    if comparison:
        run.max_error, run.correct, run.mismatch = comparison
    return run
