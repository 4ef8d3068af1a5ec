"""Writing a new operator project from its description."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from pydantic import JsonValue

from npusim.errors import InputError, unknown_name
from npusim.names import snake_case
from npusim.project.description import (
    LANGUAGES,
    AttributeInfo,
    OperatorDescription,
    TensorInfo,
    python_name,
)

# With two buffers each, these take the eight event ids between two pipes.
_MAX_QUEUES = 4
_ANNOTATIONS = {"int": "int", "float": "float", "bool": "bool", "string": "str"}


def new_project(info: OperatorDescription, folder: Path, language: str | None = None) -> list[Path]:
    """Write a project's files, all of them or none, and return their paths."""
    language = (language or info.language).strip().lower()
    if language not in LANGUAGES:
        raise InputError(unknown_name("language", language, LANGUAGES))
    if language == "dsl" and any("float64" in tensor.types for tensor in info.tensors):
        raise InputError(f"{info.name} lists float64, which the DSL does not take; remove it, or choose asc or tik")
    if language == "cpp":
        from npusim.project import cpp_project  # here, since it loads the C++ front end

        return _write_all(folder, _render(cpp_project.templates(info), cpp_project.context(info)))
    info = dataclasses.replace(info, language=language)
    return _write_all(folder, {"op_info.json": info.to_json(), **_render(_templates(info), _context(info))})


def _write_all(folder: Path, texts: Mapping[str, str]) -> list[Path]:
    try:
        if taken := [name for name in texts if os.path.lexists(folder / name)]:
            raise InputError(f"{folder} already has {', '.join(taken)}; nothing was written. Choose another --out")
        with ExitStack() as undo:
            for name, text in texts.items():
                _write(folder / name, text, undo)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"cannot write the project in {folder}: {error.strerror}") from None
    return [folder / name for name in texts]


def _write(path: Path, text: str, undo: ExitStack) -> None:
    for parent in reversed(path.parents):
        if not parent.is_dir():
            parent.mkdir()
            undo.callback(parent.rmdir)
    with path.open("x", encoding="utf-8") as file:
        undo.callback(path.unlink)
        file.write(text)
    if text.startswith("#!"):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it


def _render(templates: Mapping[str, str], context: Mapping[str, object]) -> dict[str, str]:
    """Return each file's text, by its name."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("npusim.project"), undefined=jinja2.StrictUndefined, trim_blocks=True,
        lstrip_blocks=True, keep_trailing_newline=True,
    )  # fmt: skip
    environment.filters["commas"] = ", ".join
    return {file: environment.get_template(f"{name}.jinja").render(context) for file, name in templates.items()}


def _templates(info: OperatorDescription) -> dict[str, str]:
    """Return the template of each file of a project in Python."""
    return {
        "kernel.py": f"kernel_{info.language}.py",
        "host.py": "host.py",
        "reference.py": "reference.py",
        f"test_{snake_case(info.name)}.py": "test.py",
    }


def _context(info: OperatorDescription) -> dict[str, object]:
    """Return the variables of the templates."""
    loaded = [tensor for tensor in info.inputs if tensor.param_type == "required"][:_MAX_QUEUES]
    stored = info.outputs[:_MAX_QUEUES]

    def source(output: TensorInfo) -> str | None:
        """Return the input that the placeholder copies to an output."""
        return next((python_name(tensor.name) for tensor in loaded if tensor.types == output.types), None)

    return {
        "info": info,
        "op": info.name,
        "language": info.language,
        "function": python_name(snake_case(info.name)),
        "python_name": python_name,
        "inputs": _names(info.inputs),
        "outputs": _names(info.outputs),
        "tensors": _names(info.tensors),
        "attributes": _names(info.attributes),
        "loaded": _names(loaded),
        "stored": _names(stored),
        "used": _names((*loaded, *stored)),
        "sources": {python_name(t.name): source(t) if t in stored else None for t in info.outputs},
        "defaults": [f"{python_name(a.name)}: {_annotation(a.type)} = {_literal(a.default)}" for a in info.attributes],
        "dtypes": list(dict.fromkeys(dtype.replace("bool", "uint8") for dtype in info.tensors[0].types)),
    }


def _names(parameters: Iterable[TensorInfo | AttributeInfo]) -> list[str]:
    return [python_name(parameter.name) for parameter in parameters]


def _annotation(kind: str) -> str:
    return f"tuple[{_annotation(kind.removeprefix('list_'))}, ...]" if kind.startswith("list_") else _ANNOTATIONS[kind]


def _literal(value: JsonValue) -> str:
    """Write a value as Python, with tuples for lists."""
    if not isinstance(value, list):
        return repr(value)
    return "(" + ", ".join(map(_literal, value)) + (",)" if len(value) == 1 else ")")
