"""Finding a chip by name or path, and changing its keys."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

from npusim.errors import InputError, unknown_name
from npusim.files import shipped
from npusim.hardware.chip import Chip
from npusim.hardware.documents import Document, read_document, validate

DEFAULT_CHIP = "910b3"
_ALIASES = {"910b": "910b3", "310p": "310p3"}
# Each with the key that took its place, and a factor. A queue call makes about ten accesses to the stack.
_FORMER_KEYS = {
    "launch.cold_code_per_core_us": ("instruction_cache.turn_us", 1),
    "scalar.queue_call_cycles": ("scalar.stack_cycles", 0.1),
}

ChipLike = Chip | str | os.PathLike[str]


def chip_names() -> list[str]:
    return sorted(path.stem for path in shipped("hwconfigs").glob("*.yaml"))


def load_chip(chip: ChipLike = DEFAULT_CHIP, hw: Mapping[str, object] | None = None) -> Chip:
    """Return a chip by name or YAML path, with the dotted keys of `hw` changed."""
    if not isinstance(chip, Chip):
        path = _locate(os.fspath(chip), Path())
        chip = _read_shipped(path) if path.parent == shipped("hwconfigs") else _read(path)
    if not hw:
        return chip
    document = Document(chip.model_dump(exclude={"provenance"}, exclude_none=True), dict(chip.provenance))
    document.override(hw, "chip override")
    return _build(document, "chip override")


def _locate(name: str, folder: Path) -> Path:
    if name.lower().endswith((".yaml", ".yml")) or os.sep in name:
        return folder / Path(name).expanduser()
    short = name.strip().lower().removeprefix("ascend").strip(" _-").replace("_", "-")
    short = _ALIASES.get(short, short)
    if short not in chip_names():
        raise InputError(unknown_name("chip", name, chip_names()) + " A chip file's name ends in .yaml.")
    return shipped("hwconfigs") / f"{short}.yaml"


def _read(path: Path) -> Chip:
    return _build(read_document(path, _locate), str(path))


_read_shipped = functools.cache(_read)


def _replace_former_keys(document: Document) -> None:
    for former, (key, factor) in _FORMER_KEYS.items():
        section, name = former.split(".")
        values = document.values.get(section)
        if isinstance(values, dict) and isinstance(value := values.get(name), int | float):
            del values[name]
            document.provenance.pop(former, None)
            document.override({key: value * factor}, former)


def _build(document: Document, origin: str) -> Chip:
    _replace_former_keys(document)
    provenance = {key: p for key, p in document.provenance.items() if key not in ("name", "description")}
    return validate(Chip, document.values | {"provenance": provenance}, origin)
