"""npusim chips and npusim workloads."""

import functools
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from npusim.cli import options
from npusim.hardware import Chip, chip_names, load_chip
from npusim.workload.catalog import find_workload, workload_names


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def _peaks(chip: Chip) -> dict[str, float]:
    peaks = {f"cube_{dtype}_tflops": chip.cube_tflops(dtype) for dtype in chip.cube.inputs}
    return peaks | {"vector_float16_tflops": chip.vector_tflops(2), "vector_float32_tflops": chip.vector_tflops(4)}


def chips(
    name: Annotated[str | None, typer.Argument(help="A chip's name, or a YAML file.")] = None,
    hw: options.Hw = None,
    json: options.Json = False,
) -> None:
    """List the chips, or show every figure of one with its source."""
    changes = options.parse_assignments("--hw", hw)
    if name is not None:
        _show(load_chip(name, changes), json)
        return
    loaded = [load_chip(known, changes) for known in chip_names()]
    if json:
        options.print_json(
            {chip.name: chip.model_dump(exclude={"provenance"}) | {"peaks": _peaks(chip)} for chip in loaded}
        )
        return
    header = (
        "chip",
        "cores",
        "MHz",
        "UB KiB",
        "L1 KiB",
        "L2 MiB",
        "DRAM GB/s",
        "fp16 TFLOPS",
        "int8 TOPS",
        "vector TFLOPS",
    )
    print_table(header, map(_row, loaded))


def _row(chip: Chip) -> tuple[Any, ...]:
    cores = f"{chip.cube_cores} coupled" if chip.coupled else f"{chip.cube_cores} cube + {chip.vector_cores} vector"
    sizes = (chip.clock_mhz, chip.buffers.ub_kib, chip.buffers.l1_kib, chip.l2.size_mib, chip.dram.bandwidth_gb_s)
    peaks = (chip.cube_tflops(), chip.cube_tflops("int8"), chip.vector_tflops())
    return chip.name, cores, *(f"{size:.0f}" for size in sizes), *(f"{peak:.1f}" for peak in peaks)


def _show(chip: Chip, as_json: bool) -> None:
    values = chip.model_dump(exclude={"provenance"})
    if as_json:
        provenance = {key: origin._asdict() for key, origin in chip.provenance.items()}
        options.print_json(values | {"peaks": _peaks(chip), "provenance": provenance})
        return
    sources = {
        source: number for number, source in enumerate(dict.fromkeys(p.source for p in chip.provenance.values()), 1)
    }
    rows = []
    for key, origin in chip.provenance.items():
        value = functools.reduce(lambda section, part: (section or {}).get(part), key.split("."), values)  # type: ignore[arg-type,return-value]
        if value is not None:
            text = " ".join(value) if isinstance(value, tuple) else f"{value:g}" if isinstance(value, float) else value
            rows.append((key, origin.confidence, f"[{sources[origin.source]}]", text))
    print(f"{chip.name}: {chip.description}\n" if chip.description else f"{chip.name}\n")
    print_table(("key", "confidence", "source", "value"), rows)
    print("", *(f"[{number}] {source}" for source, number in sources.items()), "", sep="\n")
    print_table(("derived peak", "value"), ((name, f"{peak:.1f}") for name, peak in _peaks(chip).items()))


def workloads(json: options.Json = False) -> None:
    """List the shipped workloads, with their parameters and defaults."""
    found = [find_workload(name) for name in workload_names()]
    defaults = {w.name: {name: parameter.default for name, parameter in w.parameters.items()} for w in found}
    if json:
        options.print_json({w.name: {"description": w.description, "params": defaults[w.name]} for w in found})
        return
    for workload in found:
        settings = " ".join(
            f"{name}={'auto' if value is None else value}" for name, value in defaults[workload.name].items()
        )
        print(f"{workload.name}: {workload.description}\n    {settings}")
