"""npusim chips and npusim workloads."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from npusim.cli import options
from npusim.hardware import Chip, chip_names, load_chip
from npusim.replay.fitting import chip_parameters
from npusim.workload.catalog import find_workload, workload_names

_CHIP_COLUMNS = (
    "chip", "cores", "MHz", "UB KiB", "L1 KiB", "L2 MiB", "DRAM GB/s", "DRAM", "fp16 TFLOPS", "int8 TOPS",
    "vector TFLOPS",
)  # fmt: skip


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def _peaks(chip: Chip) -> dict[str, float]:
    peaks = {f"cube_{dtype}_tflops": chip.cube_tflops(dtype) for dtype in chip.cube.inputs}
    return peaks | {"vector_float16_tflops": chip.vector_tflops(2), "vector_float32_tflops": chip.vector_tflops(4)}


def _values(chip: Chip) -> dict[str, object]:
    return chip.model_dump(exclude={"provenance"}) | {"peaks": _peaks(chip)}


def chips(
    name: Annotated[str | None, typer.Argument(help="Show this chip, given by its name or its YAML file.")] = None,
    hw: options.Hw = None,
    json: options.Json = False,
) -> None:
    """List the chips, or show every parameter of one with its source."""
    changes = options.parse_assignments("--hw", hw)
    if name is not None:
        show = _print_json if json else _print_parameters
        show(load_chip(name, changes))
        return
    loaded = [load_chip(known, changes) for known in chip_names()]
    if json:
        options.print_json({chip.name: _values(chip) for chip in loaded})
        return
    print_table(_CHIP_COLUMNS, map(_row, loaded))


def _row(chip: Chip) -> tuple[str, ...]:
    cores = f"{chip.cube_cores} coupled" if chip.coupled else f"{chip.cube_cores} cube + {chip.vector_cores} vector"
    sizes = (chip.clock_mhz, chip.buffers.ub_kib, chip.buffers.l1_kib, chip.l2.size_mib, chip.dram.bandwidth_gb_s)
    peaks = (chip.cube_tflops(), chip.cube_tflops("int8"), chip.vector_tflops())
    return (
        chip.name,
        cores,
        *(f"{size:.0f}" for size in sizes),
        chip.dram.kind or "",
        *(f"{peak:.1f}" for peak in peaks),
    )


def _print_json(chip: Chip) -> None:
    provenance = {key: origin._asdict() for key, origin in chip.provenance.items()}
    options.print_json(_values(chip) | {"provenance": provenance})


def _print_parameters(chip: Chip) -> None:
    sources = list(dict.fromkeys(origin.source for origin in chip.provenance.values()))
    values = chip_parameters(chip)
    rows = [
        (key, origin.confidence, f"[{sources.index(origin.source) + 1}]", _value_text(values[key]))
        for key, origin in chip.provenance.items()
        if values.get(key) is not None
    ]
    print(f"{chip.name}: {chip.description}\n" if chip.description else f"{chip.name}\n")
    print_table(("key", "confidence", "source", "value"), rows)
    print("", *(f"[{number}] {source}" for number, source in enumerate(sources, 1)), "", sep="\n")
    print_table(("derived peak", "value"), ((name, f"{peak:.1f}") for name, peak in _peaks(chip).items()))


def _value_text(value: object) -> str:
    return " ".join(value) if isinstance(value, tuple) else f"{value:g}" if isinstance(value, float) else str(value)


def workloads(json: options.Json = False) -> None:
    """List the shipped workloads, with their parameters and defaults."""
    found = [find_workload(name) for name in workload_names()]
    if json:
        options.print_json({w.name: {"description": w.description, "params": w.defaults} for w in found})
        return
    for workload in found:
        settings = " ".join(f"{name}={'auto' if value is None else value}" for name, value in workload.defaults.items())
        print(f"{workload.name}: {workload.description}\n    {settings}")
