"""Finding a chip by name or path, and changing its keys."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from npusim.errors import InputError, unknown_name
from npusim.files import shipped
from npusim.hardware import migration
from npusim.hardware.chip import Chip, Provenance, Section
from npusim.hardware.documents import Document, read_document, validate

DEFAULT_CHIP = "910b3"
_ALIASES = {
    "910b": "910b3",
    "310p": "310p3",
    "310b": "310b1",
    **dict.fromkeys(("910c", "910-93", "910-9391", "910-9392"), "a3"),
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
    return _migrated(document, "chip override", migration.refuse_removed)


def _locate(name: str, folder: Path) -> Path:
    if name.lower().endswith((".yaml", ".yml")) or os.sep in name:
        return folder / Path(name).expanduser()
    short = name.strip().lower().removeprefix("ascend").strip(" _-").replace("_", "-")
    short = _ALIASES.get(short, short)
    if short.startswith(("950", "a5", "910-95")):
        raise InputError(
            f"the core of the '{name}' is not modelled: it has vector registers and SIMT, which no chip file can "
            f"describe. The chips are {', '.join(chip_names())}."
        )
    if short not in chip_names():
        raise InputError(unknown_name("chip", name, chip_names()) + " A chip file's name ends in .yaml.")
    return shipped("hwconfigs") / f"{short}.yaml"


def _read(path: Path) -> Chip:
    document = read_document(path, _locate)
    if (lender := document.values.pop("borrows", None)) is not None:
        del document.provenance["borrows"]
        _borrow(document, _lender(str(lender), path), lambda key: True)
    elif path.parent != shipped("hwconfigs"):
        cores = document.values.get("cores")
        coupled = isinstance(cores, dict) and cores.get("vector_cores_per_ai_core") == 0
        same_kind = load_chip("310p" if coupled else "910b")
        if _borrow(document, same_kind, migration.is_added):
            _borrow(document, same_kind, migration.is_added_optional)
    return _migrated(document, str(path), migration.note_removed)


def _migrated(document: Document, origin: str, report: Callable[[list[str], str], None]) -> Chip:
    """Convert the removed keys that the document sets, and report those that cannot be."""
    chip = _build(document, origin)
    converted, used = migration.converted(chip, document.removed, origin)
    report([key for key in document.removed if key not in used], origin)
    return load_chip(chip, converted)


def _lender(name: str, path: Path) -> Chip:
    """Only a shipped chip can lend, so that borrowing never goes in a cycle."""
    try:
        found = _locate(name, path.parent)
    except InputError as error:
        raise InputError(f"{path}: borrows: {error}") from None
    if found.parent != shipped("hwconfigs"):
        raise InputError(f"{path}: 'borrows' takes the name of a shipped chip; use 'extends' for a file")
    return _read_shipped(found)


def _borrow(document: Document, lender: Chip, is_wanted: Callable[[str], bool]) -> bool:
    """Fill in the numbers that the document has never set, and return whether there were any.

    One that a null has removed stays out. No instruction, path or type is added to a table.
    """
    lacking = set(filter(is_wanted, lender.provenance.keys() - document.provenance.keys()))
    provenance = Provenance("assumed", f"Borrowed from the {lender.name}")

    def fill(values: object, section: Section | Mapping[str, object], prefix: str) -> None:
        if not isinstance(values, dict):
            return
        for name, value in dict(section).items():
            key = prefix + name
            if isinstance(value, Section) and isinstance(section, Section):
                values.setdefault(name, {})
            if isinstance(value, Section | dict):
                fill(values.get(name), value, f"{key}.")
            elif type(value) in (int, float) and key in lacking and name not in values:
                values[name], document.provenance[key] = value, provenance

    fill(document.values, lender, "")
    return not lacking.isdisjoint(document.provenance)


_read_shipped = functools.cache(_read)


def _build(document: Document, origin: str) -> Chip:
    provenance = {key: p for key, p in document.provenance.items() if key not in ("name", "description", "server")}
    return validate(Chip, document.values | {"provenance": provenance}, origin)
