"""Whole models, as ATC and the Graph Engine run them. See docs/models.md and docs/language-models.md."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from npusim.collector import without_cycle_collection
from npusim.errors import InputError
from npusim.graph.config import Architecture, architecture_of, read_config
from npusim.graph.result import ModelRun
from npusim.graph.serving import run_serving
from npusim.graph.settings import OnnxSettings, ServingSettings, read_settings
from npusim.graph.timing import SimulatedOperators
from npusim.hardware import DEFAULT_CHIP, ChipLike
from npusim.hardware.system import System, SystemLike, load_system, system_of
from npusim.tolerance import Tolerance

if TYPE_CHECKING:
    from onnx import ModelProto

    from npusim.graph.onnx_import import OnnxModel

__all__ = ["ModelRun", "model"]

ModelLike: TypeAlias = "str | os.PathLike[str] | Mapping[str, object] | ModelProto"


def model(
    source: ModelLike, /, chip: ChipLike | None = None, *, system: SystemLike | None = None,
    hw: Mapping[str, object] | None = None, check: bool = False, rtol: float | None = None,
    atol: float | None = None, **settings: object,
) -> ModelRun:  # fmt: skip
    """Time an ONNX model or a Hugging Face configuration, given as a file, a ModelProto or a dict.

    `settings` are the sizes, types and passes that docs/models.md lists. `check` also runs an ONNX graph with
    numerics, and judges each element by `rtol` and `atol`. `hw` changes keys of the chip or of the system, which by
    default is the chip's usual server.
    """
    return run_model(source, chip, system, hw, check, settings, rtol, atol)


@without_cycle_collection()  # every operator's run stays alive, and would be scanned again and again
def run_model(
    source: ModelLike, chip: ChipLike | None, system: SystemLike | None, hw: Mapping[str, object] | None, check: bool,
    settings: Mapping[str, object], rtol: float | None = None, atol: float | None = None,
    earlier: SimulatedOperators | None = None,
) -> ModelRun:  # fmt: skip
    if not check and (rtol, atol) != (None, None):
        raise InputError("--rtol and --atol are the tolerances of --check, which is not given")
    allowed = Tolerance(rtol, atol) if check else None
    server = load_system(system, chip, hw) if system else system_of(chip or DEFAULT_CHIP, hw=hw)
    name, opened = open_model(source, weights=check)
    if not isinstance(opened, Architecture):
        from npusim.graph.network import run_network

        return run_network(name, opened, _with_cards(server, 1), settings, allowed, earlier)
    if check:
        raise InputError("--check needs an ONNX graph: a configuration has no weights to compute with")
    serving = read_settings(ServingSettings, settings, server.chip)
    if system and serving.cards > server.cards:
        shares = f"tp={serving.tp}, dp={serving.replicas} and pp={serving.pp}"
        raise InputError(f"{shares} need {serving.cards} cards, more than the {server.cards} of {server.name}")
    return run_serving(name, opened, _with_cards(server, serving.cards), serving, earlier)


def open_model(source: ModelLike, weights: bool = False) -> tuple[str, "Architecture | OnnxModel"]:
    """Return a model's name, and what was read."""
    if isinstance(source, Mapping):
        architecture = architecture_of(dict(source))
        return architecture.model_type, architecture
    if not isinstance(source, str | os.PathLike):
        return _open_onnx(source, weights)
    path = Path(source).expanduser()
    path = path / "config.json" if path.is_dir() else path
    if path.suffix.lower() == ".json":
        architecture = read_config(path)
        return architecture.model_type if path.stem.lower() == "config" else path.stem, architecture
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: expected an ONNX model (.onnx), a Hugging Face config.json, or a folder with one")
    return _open_onnx(path, weights)


def setting_names(opened: "Architecture | OnnxModel") -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the settings that a model takes, and its own names for sizes."""
    if isinstance(opened, Architecture):
        return (*ServingSettings.model_fields, "fusion"), ()
    return (*OnnxSettings.model_fields, "fusion"), opened.size_names


def _open_onnx(source: "Path | ModelProto", weights: bool) -> tuple[str, "OnnxModel"]:
    if not importlib.util.find_spec("onnx"):
        raise InputError("ONNX models need onnx; install npusim with its onnx extra, as in: pip install '.[onnx]'")
    from npusim.graph.onnx_import import OnnxModel, read_model

    opened = OnnxModel(read_model(source, weights) if isinstance(source, Path) else source)
    return source.stem if isinstance(source, Path) else opened.proto.graph.name, opened


def _with_cards(server: System, cards: int) -> System:
    return load_system(server, hw={"cards": cards})
