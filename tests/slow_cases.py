"""Slow kernels of different kinds, each with its known fix, in both languages."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import slow_kernels

import npusim
from npusim import asc, cpp
from npusim.adv.tiling import CPP_FIELD_NAMES

LENGTH = 40 * 2**17


def launch(language, name, blocks, arguments, constants, chip, hw=None):
    if language == "python":
        kernel, keywords = getattr(slow_kernels, name), constants
    else:
        kernel, keywords = cpp.load(Path(__file__).with_name("slow_kernels.cpp"), constants=constants)[name], {}
    with npusim.Device(chip, timing_only=True, hw=hw):
        return kernel[blocks](*arguments, **keywords)


def vector(name, elements=LENGTH, **defaults):
    """Return a function that launches a kernel of x, y and numbers. Settings in capitals are its constants."""

    def run(language, block_dim=40, chip="910b3", hw=None, **settings):
        settings = defaults | settings
        constants = {key: settings.pop(key) for key in list(settings) if key.isupper()}
        arrays = [npusim.placeholder(elements, "float32") for _ in "xy"]
        return launch(language, name, block_dim, [*arrays, *settings.values()], constants, chip, hw)

    return run


def cube(name, rows, n, k, cores, **defaults):
    """Return a function that launches a product, of which each of `cores` has `rows` rows. It takes either spelling."""

    def run(language, chip="910b3", **settings):
        python_names = {cpp_name: name for name, cpp_name in CPP_FIELD_NAMES.items()}
        constants = {key: settings.pop(key) for key in list(settings) if key.startswith("IS_")}
        m = cores * rows
        fields = {"m": m, "n": n, "k_a": k, "k_b": k, "single_core_m": rows, "single_core_n": n, "single_core_k": k}
        fields |= {"used_core_num": cores, "base_m": 128, "base_n": 256, "base_k": 64, "step_m": 1, "step_n": 1}
        fields |= {"step_k_a": 4, "step_k_b": 4, "depth_a1": 8, "depth_b1": 8, "db_l0a": 2, "db_l0b": 2, "db_l0c": 1}
        fields |= defaults | {python_names.get(key, key): value for key, value in settings.items()}
        tiling = asc.adv.TCubeTiling(**fields)
        if language == "cpp":
            tiling = np.array([*(fields.get(key, 0) for key in CPP_FIELD_NAMES), 0], np.int32).tobytes()
        results = [npusim.placeholder((m, n), "float32") for _ in range(1 + (name == "fused"))]
        return launch(
            language,
            name,
            20,
            [npusim.placeholder((m, k)), npusim.placeholder((k, n)), *results, tiling],
            constants,
            chip,
        )

    return run


stream = vector("stream", length=LENGTH, share=0, passes=7, has_barrier=0)
normalise = vector("normalise", rows=32, width=4096, prefetches=0)
doubled = vector("doubled", tiles=32, by_element=0)
in_rectangles = vector("in_rectangles", rows=512, pitch=256, width=256, by_row=0)
first_column = vector("first_column", tiles=100, pitch=17)
weighted = vector("weighted", tiles=32, reloads=0)
in_passes = vector("in_passes", 40 * 160 * 16384, tiles=160, passes=4, part=160)
halved = vector("halved", 40 * 640 * 8192, tiles=16, has_flag=0, joins=0)
passed_on = vector("passed_on", reach=0, has_flag=0)
row_sums = vector("row_sums", tiles=4, by_row=0)
into_l1 = vector("into_l1", 20 * 1024 * 1152, pitch=1152)
product = cube("product", 256, 2048, 2048, 20)
shallow_product = cube(
    "product", 512, 4096, 128, 20, base_n=128, base_k=128, step_k_a=1, step_k_b=1, depth_a1=2, depth_b1=2
)
fused = cube("fused", 128, 2048, 2048, 40, base_n=128, base_k=128)
wide_fused = cube("fused", 128, 16384, 1024, 40, base_n=128, base_k=128)


class Case(NamedTuple):
    """`fix` is what its author would change. None takes the values that the advice gives for the names in `knobs`."""

    run: object
    slow: dict
    change: str
    fix: dict | None = None
    knobs: tuple = ()  # each must be named, in Python's spelling or in C++'s


CASES = {
    "one buffer": Case(stream, {"BUFFER_NUM": 1}, "more buffers", {"BUFFER_NUM": 2}, ("BUFFER_NUM",)),
    "tiny tiles": Case(stream, {"TILE_LENGTH": 128}, "larger tiles", {"TILE_LENGTH": 8192}, ("TILE_LENGTH",)),
    "too few cores": Case(stream, {"block_dim": 8}, "more cores", {"block_dim": 40}, ("block_dim",)),
    "too few cores for a fixed share": Case(
        stream, {"block_dim": 10, "share": LENGTH // 10}, "more cores", {"block_dim": 40, "share": LENGTH // 40}
    ),
    "an uneven split": Case(stream, {"share": LENGTH // 40 - 4096}, "an even split", {"share": LENGTH // 40}),
    "too many blocks": Case(stream, {"block_dim": 1280}, "fewer blocks", {"block_dim": 40}, ("block_dim",)),
    "a block for each tile": Case(
        stream, {"block_dim": 1280, "share": 4096}, "fewer blocks", {"block_dim": 40, "share": LENGTH // 40}
    ),
    "a barrier of all pipes": Case(stream, {"has_barrier": 1}, "no PIPE_ALL barrier", {"has_barrier": 0}),
    "a flag that the queues make needless": Case(halved, {"has_flag": 1}, "no needless wait", {"has_flag": 0}),
    "a needless barrier of all cores": Case(halved, {"joins": 1}, "no needless wait", {"joins": 0}),
    "a scalar read for each row": Case(row_sums, {"by_row": 1}, "no scalar read for each row", {"by_row": 0}),
    "inputs that crowd L2": Case(halved, {"tiles": 128}, "inputs past L2", {"HAS_HINT": True}),
    "misaligned rows into L1": Case(into_l1, {"block_dim": 20, "pitch": 1151}, "aligned rows", {"pitch": 1152}),
    "a scalar read before the next load": Case(normalise, {}, "load ahead", {"prefetches": 1}),
    "a scalar loop": Case(doubled, {"by_element": 1}, "vector instructions", {"by_element": 0}),
    "an instruction for each row": Case(
        in_rectangles, {"pitch": 16, "width": 16, "rows": 8192, "by_row": 1}, "one instruction for many rows",
        {"by_row": 0},
    ),
    "short rows": Case(in_rectangles, {"width": 16}, "longer rows", {"width": 256}),
    "misaligned rows": Case(
        in_rectangles, {"pitch": 264, "width": 128, "rows": 448}, "aligned rows", {"pitch": 256}
    ),
    "bank conflicts": Case(first_column, {"pitch": 16}, "no bank conflicts", {"pitch": 17}),
    "an invariant operand": Case(weighted, {"reloads": 1}, "load once", {"reloads": 0}),
    "an order that misses L2": Case(in_passes, {}, "another tile order", {"part": 20}),
    "a synchronous Matmul": Case(fused, {}, "asynchronous Matmul", {"IS_SYNC": False}),
    "a synchronous Matmul of many tiles": Case(wide_fused, {}, "asynchronous Matmul", {"IS_SYNC": False}),
    "the Norm template": Case(product, {"IS_MDL": False}, "another cube tiling", {"IS_MDL": True}),
    "a small baseK": Case(product, {"base_k": 16}, "another cube tiling", None, ("base_k",)),
    "a small stepK": Case(
        product, {"step_k_a": 1, "step_k_b": 1, "depth_a1": 1, "depth_b1": 1}, "another cube tiling", None,
        ("step_k_a", "depth_a1"),
    ),
    "one buffer in L0C": Case(shallow_product, {}, "another cube tiling", None, ("db_l0c",)),
    "a small base tile": Case(product, {"base_m": 64, "base_n": 64}, "a larger base tile", None, ("base_m", "base_n")),
}  # fmt: skip
