"""Hardware files as YAML documents: parsing, `extends`, and where each parameter comes from."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, get_args, get_origin

import pydantic
import yaml

from npusim.errors import InputError, unknown_name
from npusim.files import read_text
from npusim.hardware.chip import Confidence, Provenance
from npusim.hardware.migration import is_removed, successor

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
MAX_NESTING = 16
MAX_EXTENDS = 32

_CONFIDENCES: dict[str, Confidence] = {name: name for name in get_args(Confidence)}

Model = TypeVar("Model", bound=pydantic.BaseModel)


@dataclass
class Document:
    """Plain values, and the provenance of each by its dotted key."""

    values: dict[str, object] = field(default_factory=dict)
    provenance: dict[str, Provenance] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    removed: dict[str, object] = field(default_factory=dict)  # what it sets of the keys that chips no longer have

    def override(self, tree: Mapping[str, object], origin: str) -> None:
        """Merge nested or dotted keys into the values. A null removes an entry."""
        seen = set()
        for key, value, provenance in self._leaves(tree, "", Provenance("assumed", origin), origin):
            if key in seen:
                raise InputError(f"{origin}: the key '{key}' is given twice")
            seen.add(key)
            if is_removed(key):
                self.removed[key] = value
                continue
            *parents, last = key.split(".")
            section = self.values
            for parent in parents:
                inner = section.setdefault(parent, {})
                if not isinstance(inner, dict):
                    raise InputError(f"{origin}: '{parent}' is a single value, so it has no key '{last}'")
                section = inner
            if value is not None:
                section[last] = value
                self.provenance[key] = provenance
            elif section.pop(last, None) is None:
                raise InputError(f"{origin}: " + unknown_name("key to remove", last, section))
        # A present key wins over the removed one that would be converted to it.
        self.removed |= {key: None for key in self.removed if successor(key) in seen}

    def _leaves(
        self, node: object, key: str, provenance: Provenance, origin: str
    ) -> Iterator[tuple[str, object, Provenance]]:
        if not isinstance(node, Mapping):
            yield key, node, provenance
            return
        entries = {str(name).strip().lower(): value for name, value in node.items()}
        if len(entries) < len(node):
            raise InputError(f"{origin}: two keys under '{key}' differ only in letter case")
        confidence = str(entries.pop("confidence", provenance.confidence)).lower()
        if confidence not in _CONFIDENCES:
            raise InputError(f"{origin}: {key}: " + unknown_name("confidence", confidence, _CONFIDENCES))
        source = str(entries.pop("source", provenance.source))
        provenance = Provenance(_CONFIDENCES[confidence], self.sources.get(source, source))
        for name, value in entries.items():
            child = key if name == "value" and key else f"{key}.{name}".lstrip(".")
            yield from self._leaves(value, child, provenance, origin)


def read_document(path: Path, locate: Callable[[str, Path], Path], chain: tuple[Path, ...] = ()) -> Document:
    """Read a file and all that it extends. `locate` turns the name after `extends` into a path."""
    if path.resolve() in chain:
        raise InputError("'extends' goes in a cycle: " + " -> ".join(p.name for p in (*chain, path)))
    if len(chain) >= MAX_EXTENDS:
        raise InputError(f"{path}: 'extends' goes deeper than the limit of {MAX_EXTENDS} files")
    tree = copy.copy(_parse(read_text(path, MAX_FILE_BYTES).replace("\xa0", " "), str(path)))
    version = tree.pop("format_version", FORMAT_VERSION)
    if str(version) not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        raise InputError(f"{path}: format_version {version} is not one that this npusim reads ({FORMAT_VERSION})")
    base = tree.pop("extends", None)
    if base is None:
        document = Document()
    else:
        try:
            base_path = locate(str(base), path.parent)
        except InputError as error:
            raise InputError(f"{path}: extends: {error}") from None
        document = read_document(base_path, locate, (*chain, path.resolve()))
    sources = tree.pop("sources", {})
    if not isinstance(sources, dict):
        raise InputError(f"{path}: 'sources' must map short names to citations")
    document.sources.update({str(name): str(text) for name, text in sources.items()})
    document.override(
        tree | {"name": str(tree.get("name") or path.stem), "description": str(tree.get("description") or "")},
        str(path),
    )
    return document


class _Loader(yaml.CSafeLoader):
    """YAML 1.1 would read 0400 as octal, and 12:30 in base 60."""

    def number(self, node: yaml.ScalarNode) -> str | float:
        if ":" in node.value:
            return node.value
        if node.value.lstrip("+-").replace("_", "").isdecimal():
            return int(node.value.replace("_", ""))
        return yaml.CSafeLoader.yaml_constructors[node.tag](self, node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.number)


@functools.lru_cache(maxsize=32)
def _parse(text: str, origin: str) -> dict[str, object]:
    try:
        _check_structure(text, origin)
        tree = yaml.load(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces, not tabs" if "\t" in text else "; remove the Markdown fence" * ("```" in text)
        raise InputError(f"{origin}, line {line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{origin}: expected lines of 'key: value', such as 'extends: 910b3'")
    return {str(key).strip().lower(): value for key, value in tree.items()}


def _check_structure(text: str, origin: str) -> None:
    """Refuse what YAML would accept silently or slowly: repeated keys, aliases and deep nesting."""
    open_nodes: list[tuple[set[str] | None, list[int]]] = []
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        where = f"{origin}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.AliasEvent):
            raise InputError(f"{where}: YAML aliases are not read; use 'extends' to share values")
        if isinstance(event, yaml.NodeEvent) and open_nodes:
            keys, children = open_nodes[-1]
            if keys is not None and children[0] % 2 == 0 and isinstance(event, yaml.ScalarEvent):
                if event.value.lower() in keys:
                    raise InputError(f"{where}: the key '{event.value}' is given twice")
                keys.add(event.value.lower())
            children[0] += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((set() if isinstance(event, yaml.MappingStartEvent) else None, [0]))
            if len(open_nodes) > MAX_NESTING:
                raise InputError(f"{where}: nested deeper than the limit of {MAX_NESTING} levels")
        elif isinstance(event, yaml.CollectionEndEvent):
            open_nodes.pop()


def validate(model: type[Model], values: dict[str, object], origin: str) -> Model:
    """Build `model`, turning each complaint into one line that names the key."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        problems = error.errors()
    # A mistyped key also makes the right one missing; name the cause only.
    unknown = [p for p in problems if p["type"] == "extra_forbidden" or p["loc"][-1:] == ("[key]",)]
    lines = []
    for problem in (unknown or problems)[:8]:
        key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        if unknown:
            lines.append(unknown_name("key", key, _keys(model, "")))
        elif problem["type"] == "missing":
            lines.append(f"the key '{key}' is missing; give it, or inherit it with 'extends'")
        else:
            lines.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}; got {problem['input']!r}")
    raise InputError("\n".join(f"{origin}: {line}" for line in lines))


def _keys(annotation: object, prefix: str) -> Iterator[str]:
    children = {}
    if get_origin(annotation) is dict:
        names, entry = get_args(annotation)
        children = dict.fromkeys(get_args(names), entry)
    elif get_origin(annotation) is None and hasattr(annotation, "model_fields"):
        children = {name: info.annotation for name, info in annotation.model_fields.items()}
    if not prefix:
        yield from ("extends", "borrows")
    for name, child in children.items():
        yield prefix + name
        yield from _keys(child, f"{prefix}{name}.")
