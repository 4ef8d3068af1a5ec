"""The headers that npusim puts in the place of Huawei's: those in include/, and the generated ones."""

import functools
import json
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from npusim.cpp.cache import cached, cached_folder_of, content_key

_STATIC = Path(__file__).with_name("include")
_INCLUDE = re.compile(r'#include [<"](.+?)[>"]')
_CONDITION = re.compile(r"#(?:if|elif)(?:n?def)? (.*)")


@functools.cache
def _static() -> dict[str, str]:
    files = sorted(file for file in _STATIC.rglob("*") if file.is_file())
    return {file.relative_to(_STATIC).as_posix(): file.read_text(encoding="utf-8") for file in files}


@functools.cache
def _generated() -> dict[str, str]:
    """Generating them takes longer than a compile, so they are kept until any of npusim's code changes."""

    def generate(target: Path) -> None:
        from npusim.cpp.api.headers import generated_headers
        from npusim.cpp.operators.headers import operator_headers

        target.write_text(json.dumps(generated_headers() | operator_headers()), encoding="utf-8")

    walk = os.walk(Path(__file__).parents[1])
    code = [os.path.join(folder, name) for folder, _, names in walk for name in names if name.endswith(".py")]
    versions = [(file, status.st_size, status.st_ctime_ns) for file, status in zip(code, map(os.stat, code))]
    return dict(json.loads(cached([repr(versions)], ".json", generate).read_bytes()))


@functools.cache
def own_header_names() -> frozenset[str]:
    return frozenset([*_static(), *_generated()])


@functools.cache
def own_headers_key() -> str:
    return content_key([part for header in (_static() | _generated()).items() for part in header])


def own_header_folders() -> list[Path]:
    return [_STATIC, cached_folder_of({name: text.encode() for name, text in _generated().items()})]


def headers_reached_from(names: Iterable[str]) -> set[str]:
    """Return these names, and those of all headers that our own among them include."""
    reached, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            for included in _INCLUDE.findall(_text_of(name)):
                beside = posixpath.normpath(posixpath.join(posixpath.dirname(name), included))
                waiting.append(beside if beside in own_header_names() else included)
    return reached


def macros_tested_by(name: str) -> set[str]:
    """Return the names in the conditions of a header, and of those that it includes."""
    conditions = [line for header in headers_reached_from([name]) for line in _CONDITION.findall(_text_of(header))]
    return set(re.findall(r"\w+", " ".join(conditions)))


def _text_of(name: str) -> str:
    return _static().get(name) or _generated().get(name, "")
