"""Finds what a user would set to bring a change about: a workload's parameter, or a name in the source."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from npusim.errors import Line
from npusim.ir.program import USES_MDL, MatmulTiling
from npusim.isa.op import Memory
from npusim.result.advice.source_names import SourceName, Sources
from npusim.views.advice.cores import available_cores
from npusim.views.advice.cube import USUAL_BASE_TILE, usual_product
from npusim.views.advice.diagnosis import Buffers, Diagnosis, Remedy, is_python, listed, spelled
from npusim.views.advice.evidence import Evidence
from npusim.views.exploration_text import value_text

# What parameters are usually called, in lower case and without underscores.
_BUFFER_COUNT = re.compile(r"buf|stages|pingpong")
_TILE = re.compile(r"tile|chunk|slice|split|ubfactor|ubsize|step|basek|^bk$|blockk")
_A_NUMBER_OF = re.compile(r"num|count|cnt|tiles$|chunks$")
_CORES = re.compile(r"cores?(num)?$|blockdim|blocks$|blocknum")
_SLOTS = re.compile(r"slots|stages|ring")
_ORDER = re.compile(r"band|swizzle|groupm")
_BYPASS = re.compile(r"bypass")
_BASE_SIDES = re.compile(r"^(b|base|tile|block)m$"), re.compile(r"^(b|base|tile|block)n$")
_MEMORY_WORDS = {"l1": {Memory.L1}, "l0c": {Memory.L0C}, "l0": {Memory.L0A, Memory.L0B}, "ub": {Memory.UB}}


class Knob(NamedTuple):
    settings: dict[str, object]  # new values by name, where they are known
    action: str


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


class Knobs:
    """`params` are the workload's, and `values` those of the kernel's arguments and constants."""

    def __init__(self, facts: Evidence, params: Mapping[str, object], values: Mapping[str, object]) -> None:
        self._facts, self._params, self._values = facts, params, {**params, **values}
        self._numbers = {name: value for name, value in params.items() if type(value) is int}
        self._sources = Sources(op.line for op in facts.counts if not op.in_library)

    def parameters(self, diagnosis: Diagnosis, candidates: Sequence[Mapping[str, object]]) -> Iterator[Knob]:
        """Yield guesses at the parameters behind a diagnosis. `candidates` are whole tilings, the best first."""
        for settings in self._guesses(diagnosis, candidates):
            if changed := {name: value for name, value in settings.items() if value != self._params.get(name)}:
                yield Knob(changed, f"Set {_assignments(changed)}.")

    def _named(self, pattern: re.Pattern[str]) -> dict[str, int]:
        return {name: value for name, value in self._numbers.items() if pattern.search(_plain(name))}

    def _guesses(
        self, diagnosis: Diagnosis, candidates: Sequence[Mapping[str, object]]
    ) -> Iterator[Mapping[str, object]]:
        facts, remedy = self._facts, diagnosis.remedy
        if remedy is Remedy.MORE_BUFFERS:
            yield {} if self._is_shared_too_widely(diagnosis) else self._buffer_counts(diagnosis)
        elif remedy is Remedy.LARGER_TILES:
            yield self._tile_size(diagnosis, diagnosis.factor)
        elif remedy in (Remedy.MORE_CORES, Remedy.EVEN_SPLIT, Remedy.FEWER_BLOCKS):
            yield from ({name: available_cores(facts)} for name in self._named(_CORES))
        elif remedy is Remedy.CUBE_AHEAD:
            yield from ({name: value + 1} for name, value in self._named(_SLOTS).items())
        elif remedy is Remedy.TILE_ORDER:
            yield from ({name: width} for name in self._named(_ORDER) for width in (8, 4))
        elif remedy is Remedy.BYPASS_L2:
            yield {
                name: True for name, value in self._params.items() if value is False and _BYPASS.search(_plain(name))
            }
        elif remedy is Remedy.LARGER_BASE_TILE and (product := usual_product(facts)):
            sides = zip(_BASE_SIDES, (product.m, product.n), USUAL_BASE_TILE)
            yield {name: new for side, old, new in sides for name, value in self._named(side).items() if value == old}
        if remedy in (Remedy.CUBE_TILING, Remedy.LARGER_BASE_TILE):
            yield from candidates[:1]

    def _buffer_parameters(self, memories: set[Memory]) -> dict[str, int]:
        """A name that mentions a memory, as l1_buffers does, is for that one alone."""

        def is_for_these(name: str) -> bool:
            own = next(
                (own for word, own in _MEMORY_WORDS.items() if word in re.split("buf", _plain(name))[0]), memories
            )
            return bool(own & memories)

        return {name: value for name, value in self._named(_BUFFER_COUNT).items() if is_for_these(name)}

    def _buffer_counts(self, diagnosis: Diagnosis) -> dict[str, object]:
        if diagnosis.in_library:
            filled = {access.memory for access in diagnosis.ops[0].accesses if access.write}
            return {name: 2 for name, value in self._buffer_parameters(filled).items() if value == 1}
        number, in_source = diagnosis.buffers[0].number, {_plain(n.last_part) for n in self._count_names(diagnosis)}
        names = [name for name in self._numbers if _plain(name) in in_source]
        names = names or list(self._buffer_parameters({own.memory for own in diagnosis.buffers}))
        counts: dict[str, object] = {name: 2 * number for name in names if self._numbers[name] == number}
        is_halved = diagnosis.factor == 1 or self.halves_the_tile(diagnosis)
        return counts if is_halved or not counts else counts | self._tile_size(diagnosis, diagnosis.factor)

    def _tile_size(self, diagnosis: Diagnosis, factor: float) -> dict[str, object]:
        in_source = {_plain(name.last_part): name.divides for name in self._size_names(diagnosis)}
        names = sorted(self._named(_TILE), key=lambda name: _plain(name) not in in_source)
        for name in names[:1]:
            divides = in_source.get(_plain(name), bool(_A_NUMBER_OF.search(_plain(name))))
            return {name: max(round(self._numbers[name] * (1 / factor if divides else factor)), 1)}
        return {}

    def _declarations(self, buffers: Iterable[Buffers]) -> dict[Line, list[str]]:
        return {own.declared: self._sources.arguments(own.declared) for own in buffers if own.declared}

    def _count_names(self, diagnosis: Diagnosis) -> list[SourceName]:
        return self._names_of_counts(diagnosis.buffers)

    def _names_of_counts(self, buffers: Iterable[Buffers]) -> list[SourceName]:
        """Return, for each queue, the name that its number of buffers comes from in the end."""
        counts = [arguments[1] for arguments in self._declarations(buffers).values() if len(arguments) == 3]
        return list(dict.fromkeys(name for count in counts for name in list(self._sources.names_behind(count))[-1:]))

    def _is_shared_too_widely(self, diagnosis: Diagnosis) -> bool:
        """Whether the names also count the buffers of other queues, with which the change would not fit."""
        names = set(self._count_names(diagnosis))
        alike = [own for own in self._facts.buffers if names.intersection(self._names_of_counts([own]))]
        return diagnosis.factor == 1 and not self._facts.has_room((own.memory, own.size_bytes) for own in alike)

    def _size_names(self, diagnosis: Diagnosis) -> list[SourceName]:
        sizes = [arguments[-1] for arguments in self._declarations(diagnosis.buffers).values() if arguments]
        return [name for size in sizes for name in self._sources.names_behind(size)]

    def halves_the_tile(self, diagnosis: Diagnosis) -> bool:
        """Whether the tile's length is divided by the number of buffers, as in Huawei's samples."""
        counts = {name.text for name in self._count_names(diagnosis)}
        return any(name.divides and name.text in counts for name in self._size_names(diagnosis))

    def in_source(self, diagnosis: Diagnosis) -> Knob:
        """Return the change in the source's own names, or else in general terms."""
        if diagnosis.remedy is Remedy.MORE_BUFFERS and (lines := list(self._declarations(diagnosis.buffers))):
            number, names = 2 * diagnosis.buffers[0].number, self._count_names(diagnosis)
            if self._is_shared_too_widely(diagnosis):
                return Knob({}, f"Use {number} buffers at {listed(lines)} only, since the other queues have no room.")
            what = (
                listed(map(_with_place, names))
                or f"the number in {spelled('init_buffer', lines[0])} at {listed(lines)}"
            )
            knob = Knob(dict.fromkeys((name.text for name in names), number), f"Set {what} to {number}.")
            if diagnosis.factor == 1 or self.halves_the_tile(diagnosis):
                return knob
            tile = self._tile_in_source(diagnosis)
            return Knob(knob.settings | tile.settings, f"{diagnosis.action} {knob.action} {tile.action}".strip())
        if diagnosis.remedy is Remedy.LARGER_TILES and (tile := self._tile_in_source(diagnosis)).action:
            return tile
        return Knob({}, diagnosis.action)

    def _tile_in_source(self, diagnosis: Diagnosis) -> Knob:
        """Take the name that says it is a tile's, and of several the one that the others come from."""
        counts = {name.text for name in self._count_names(diagnosis)}
        first = diagnosis._replace(buffers=diagnosis.buffers[:1])
        names = [name for name in self._size_names(first) if name.text not in counts]
        tiles = [name for name in names if _TILE.search(_plain(name.last_part)) and name.text != "tiling"]
        tiles = [name for name in tiles if name.last_part.lower().endswith("k")] or tiles
        numbers = [name for name in names if name.value or name.text in self._values] or names
        if not (tiles or len(numbers) == 1):
            return Knob({}, "")
        name = (tiles or numbers)[-1]
        factor = 1 / diagnosis.factor if name.divides else diagnosis.factor
        value = self._values.get(name.text) or name.value
        if isinstance(value, int) and value * factor >= 1:
            return Knob({name.text: round(value * factor)}, f"Set {_with_place(name)} to {round(value * factor)}.")
        how = (
            f"Multiply {_with_place(name)} by {factor:g}."
            if factor > 1
            else f"Divide {_with_place(name)} by {1 / factor:g}."
        )
        return Knob({}, how)


def _with_place(name: SourceName) -> str:
    return f"{name.text} ({name.line})" if name.line else name.text


def cube_tiling_knob(matmul: MatmulTiling, fields: Mapping[str, int]) -> Knob:
    names = {} if is_python(matmul.line) else matmul.cpp_names
    tiling: dict[str, object] = {names.get(name, name): value for name, value in fields.items() if name != USES_MDL}
    action = f"In its TCubeTiling, set {_assignments(tiling)}." if tiling else ""
    if USES_MDL not in fields:
        return Knob(tiling, action)
    config = "CFG_MDL" if names else "get_mdl_config()"
    change = f"Give the Matmul {config}, whose template copies many base tiles at once."
    return Knob({"matmul_config": config} | tiling, f"{change} {action}".strip())


def _assignments(settings: Mapping[str, object]) -> str:
    return listed((f"{name}={value_text(value)}" for name, value in settings.items()), len(settings))
