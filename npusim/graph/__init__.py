"""Whole models, as ATC and the Graph Engine run them. docs/models.md describes them."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npusim.errors import InputError
from npusim.graph.config import architecture_of, read_config
from npusim.graph.result import ModelRun
from npusim.graph.serving import run_serving
from npusim.graph.settings import ServingSettings, read_settings
from npusim.hardware import DEFAULT_CHIP, ChipLike
from npusim.hardware.system import System, SystemLike, load_system, system_of
from npusim.runtime.device import without_cycle_collection

__all__ = ["ModelRun", "model"]


def model(
    source: Any, /, chip: ChipLike | None = None, *, system: SystemLike | None = None,
    hw: Mapping[str, Any] | None = None, check: bool = False, **settings: Any,
) -> ModelRun:  # fmt: skip
    """Time an ONNX model or a Hugging Face configuration, given as a file, a ModelProto or a dict.

    `settings` are the sizes, types and passes that docs/models.md lists. `check` also runs an ONNX graph with
    numerics. `hw` changes keys of the chip or of the system, which by default is the chip's usual server.
    """
    return run_model(source, chip, system, hw, check, settings)


@without_cycle_collection()  # every operator's run stays alive, and would be scanned again and again
def run_model(
    source: Any, chip: ChipLike | None, system: SystemLike | None, hw: Mapping[str, Any] | None, check: bool,
    settings: Mapping[str, Any],
) -> ModelRun:  # fmt: skip
    server = load_system(system, chip, hw) if system else system_of(chip or DEFAULT_CHIP, hw=hw)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    path = path / "config.json" if path and path.is_dir() else path
    if isinstance(source, Mapping) or (path and path.suffix.lower() == ".json"):
        architecture = read_config(path) if path else architecture_of(dict(source))
        if check:
            raise InputError("--check needs an ONNX graph: a configuration has no weights to compute with")
        chosen = read_settings(ServingSettings, settings, server.chip)
        if system and chosen.tp > server.cards:
            raise InputError(f"tp={chosen.tp} needs more cards than the {server.cards} of {server.name}")
        name = path.stem if path and path.stem.lower() != "config" else architecture.model_type
        return run_serving(name, architecture, _with_cards(server, chosen.tp), chosen)

    if path and path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: expected an ONNX model (.onnx), a Hugging Face config.json, or a folder with one")
    if not importlib.util.find_spec("onnx"):
        raise InputError("reading ONNX models needs the onnx extra: pip install 'npusim[onnx]'")
    from npusim.graph.network import run_network
    from npusim.graph.onnx_import import Source, read_model

    graph = Source(read_model(path, weights=check) if path else source)
    name = path.stem if path else graph.model.graph.name
    return run_network(name, graph, _with_cards(server, 1), settings, check)


def _with_cards(server: System, cards: int) -> System:
    return load_system(server, hw={"cards": cards})
