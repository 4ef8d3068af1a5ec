"""The schema of a system file, and finding one by name. docs/systems.md explains each key."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from npusim.errors import InputError, unknown_name
from npusim.files import shipped
from npusim.hardware.chip import Amount, Chip, Count, Positive, Provenance, Section
from npusim.hardware.documents import Document, read_document, validate
from npusim.hardware.loader import ChipLike, load_chip

DEFAULT_SYSTEM = "8x910b"
MAX_CARDS = 2048

LinkKind = Literal["hccs", "sio", "hccs_switch", "roce", "pcie"]
Share = Annotated[Positive, Field(le=1)]


class HostCosts(Section):
    launch_us: Amount
    collective_us: Amount
    graph_launch_us: Amount
    task_gap_us: Amount
    framework_op_us: Amount
    serving_step_us: Amount
    to_device_gb_s: Positive
    to_host_gb_s: Positive
    copy_latency_us: Amount


class CardDma(Section):
    copy_gb_s: Positive
    copy_latency_us: Amount


class Link(Section):
    kind: Annotated[LinkKind, BeforeValidator(lambda name: str(name).strip().lower())]
    link_gb_s: Positive
    card_gb_s: Positive
    latency_us: Amount
    handshake_us: Amount
    reduce_rate_ratio: Share
    unaligned_rate_ratio: Share

    @property
    def point_to_point(self) -> bool:
        """Whether each pair of cards has a link of its own. Otherwise each card has one port to a switch."""
        return self.kind in ("hccs", "sio")


class Hccl(Section):
    buffer_mib: Annotated[Positive, Field(ge=1)]
    slice_alignment_bytes: Count
    small_all_reduce_kib: Amount
    small_all_reduce_graph_kib: Amount
    pipeline_all_reduce_kib: Amount
    pipeline_gather_kib: Amount


class System(Section):
    """Cards of one kind, in servers that are filled one after another."""

    name: str
    description: str = ""
    chip: Chip
    cards: Annotated[Count, Field(le=MAX_CARDS)]
    cards_per_server: Annotated[Count, Field(le=64)]
    cards_per_module: Annotated[Count, Field(le=64)] = 1
    host: HostCosts
    dma: CardDma
    module: Link | None = None
    inside: Link
    across: Link | None = None
    hccl: Hccl
    provenance: dict[str, Provenance] = Field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return f"System({self.name!r})"

    @property
    def neighbours(self) -> tuple[int, Link]:
        """The number of cards that are closest to each other, and the link between them."""
        return (self.cards_per_module, self.module) if self.module else (self.cards_per_server, self.inside)


SystemLike = System | str | os.PathLike[str]
_SECTIONS = ("cards", "cards_per_server", "cards_per_module", "host", "module", "inside", "across", "hccl")


def system_names() -> list[str]:
    return sorted(path.stem for path in _folder().glob("*.yaml"))


def load_system(
    system: SystemLike = DEFAULT_SYSTEM, chip: ChipLike | None = None, hw: Mapping[str, object] | None = None
) -> System:
    """Return a system by YAML path, or by a name such as 8x910b, 4x310p or 16x8x910b2 (servers, cards, chip).

    `chip` replaces its chip, and `hw` changes dotted keys of the system or of the chip.
    """
    document = _document_of(system) if isinstance(system, System) else _read(os.fspath(system))
    own = {key: value for key, value in (hw or {}).items() if _is_system_key(key)}
    document.override(own, "system override")
    named = document.values.get("chip")
    chip = chip or (named if isinstance(named, Chip | Path | str) else None)
    if chip:
        document.values["chip"] = load_chip(chip, {key: value for key, value in (hw or {}).items() if key not in own})
    origin = system.name if isinstance(system, System) else os.fspath(system)
    loaded = validate(System, document.values | {"provenance": document.provenance}, origin)
    if loaded.cards > loaded.cards_per_server and loaded.across is None:
        raise InputError(
            f"{origin}: {loaded.cards} cards need several servers of {loaded.cards_per_server}, "
            "and the system has no link between servers (the key 'across')"
        )
    if (loaded.cards_per_module > 1) != (loaded.module is not None):
        raise InputError(
            f"{origin}: the link 'module' and a 'cards_per_module' above 1 go together; give both or neither"
        )
    if loaded.cards > loaded.cards_per_server and loaded.cards_per_server % loaded.cards_per_module:
        raise InputError(
            f"{origin}: a server of {loaded.cards_per_server} cannot hold whole modules of {loaded.cards_per_module}"
        )
    return loaded


def system_of(chip: ChipLike, hw: Mapping[str, object] | None = None) -> System:
    """Return one card of a chip, in its usual server."""
    chip = load_chip(chip)
    system = load_system(_usual_server(chip), chip, {"cards": 1, **(hw or {})})
    return system.model_copy(update={"name": f"1x{chip.name}", "description": ""})


def _is_system_key(key: str) -> bool:
    section, _, rest = key.strip().lower().partition(".")
    return section in _SECTIONS or (section == "dma" and rest in CardDma.model_fields)


def _folder() -> Path:
    return shipped("hwconfigs") / "systems"


def _is_path(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) or os.sep in name


def _locate(name: str, folder: Path, hint: str = "") -> Path:
    if _is_path(name):
        return folder / Path(name).expanduser()
    if name.strip().lower() not in system_names():
        raise InputError(unknown_name("system", name, system_names()) + f" {hint}A system file's name ends in .yaml.")
    return _folder() / f"{name.strip().lower()}.yaml"


def _usual_server(chip: Chip) -> System:
    name = (chip.server or ("4x310p" if chip.coupled else DEFAULT_SYSTEM)).strip().lower()
    if name not in system_names():
        raise InputError(f"{chip.name}: server: " + unknown_name("shipped system", name, system_names()))
    return _shipped_system(name)


@functools.cache
def _shipped_system(name: str) -> System:
    return load_system(_folder() / f"{name}.yaml")


def _document_of(system: System) -> Document:
    values = system.model_dump(exclude={"provenance", "chip"}, exclude_none=True)
    return Document(values | {"chip": system.chip}, dict(system.provenance))


def _read(name: str) -> Document:
    counted = re.fullmatch(r"(?:(\d{1,9})[x×*])?(\d{1,9})[x×*](.+)", name.lower().replace(" ", ""))
    if _is_path(name) or not counted:
        path = _locate(name, Path(), "Any count and chip can be named, as in 64x910b2. ")
        document = read_document(path, _locate)
        if "chip" in document.values:
            named = str(document.values["chip"])
            document.values["chip"] = path.parent / Path(named).expanduser() if _is_path(named) else named
        return document
    servers, per_server, chip = int(counted[1] or 1), int(counted[2]), load_chip(counted[3])
    if not 1 <= servers * per_server <= MAX_CARDS:
        raise InputError(f"{name}: a system has from 1 to {MAX_CARDS:,} cards, not {servers * per_server:,}")
    server = _usual_server(chip)
    if counted[1] and per_server > server.cards_per_server:
        raise InputError(f"{name}: a server holds at most {server.cards_per_server} of these cards")
    document = _document_of(server)
    document.values |= {"name": counted[0], "description": "", "chip": chip, "cards": servers * per_server}
    document.values |= {"cards_per_server": per_server} if counted[1] else {}
    return document
