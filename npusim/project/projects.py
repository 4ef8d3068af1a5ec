"""Operator projects: writing a new one, and loading one as a workload."""

import dataclasses
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from npusim.errors import InputError, unknown_name
from npusim.explore.op_info import LANGUAGES, OpInfo, TensorInfo, python_name
from npusim.workload.definition import Workload

# With two buffers each, these take the eight event ids between two pipes.
_MAX_QUEUES = 4
_ANNOTATIONS = {"int": "int", "float": "float", "bool": "bool", "string": "str"}


def snake_case(name: str) -> str:
    return re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def load_project(folder: Path) -> Workload:
    """Return the workload of a project's host.py."""
    folder = folder.resolve()
    if not (folder / "host.py").is_file():
        raise InputError(f"{folder} is not an operator project: it has no host.py. npusim new starts one")
    # Every project has a kernel.py and a reference.py, so none of them may stay imported.
    own = {path.stem for path in folder.iterdir() if path.suffix == ".py" or (path / "__init__.py").is_file()}
    hidden = {name: sys.modules.pop(name) for name in own & {"kernel", "reference"} & sys.modules.keys()}
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        names = runpy.run_path(str(folder / "host.py"))
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(folder))
        for name in [name for name in sys.modules.keys() - before if name.partition(".")[0] in own]:
            del sys.modules[name]
        sys.modules.update(hidden)
    found = [value for value in names.values() if isinstance(value, Workload)]
    if len(found) != 1:
        raise InputError(f"{folder / 'host.py'} must have one function marked @npusim.workload, but has {len(found)}")
    return found[0]


def new_project(info: OpInfo, folder: Path, language: str | None = None) -> list[Path]:
    """Write a project's files, all of them or none, and return their paths."""
    language = (language or info.language).strip().lower()
    if language not in LANGUAGES:
        raise InputError(unknown_name("language", language, LANGUAGES))
    if language == "dsl" and any("float64" in tensor.types for tensor in (*info.inputs, *info.outputs)):
        raise InputError(f"{info.name} lists float64, which the DSL does not take; remove it, or choose asc or tik")
    files = {folder / name: text for name, text in _render(dataclasses.replace(info, language=language)).items()}
    if taken := [path.name for path in files if path.exists() or path.is_symlink()]:
        raise InputError(f"{folder} already has {', '.join(taken)}; nothing was written. Choose another --out")
    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        raise InputError(f"cannot write the project in {folder}: {error.strerror}") from None
    return written


def _annotation(kind: str) -> str:
    return f"tuple[{_annotation(kind.removeprefix('list_'))}, ...]" if kind.startswith("list_") else _ANNOTATIONS[kind]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _render(info: OpInfo) -> dict[str, str]:
    import jinja2

    def names(parameters: Any) -> list[str]:
        return [python_name(parameter.name) for parameter in parameters]

    def source(output: TensorInfo) -> str | None:
        """Return the input that the placeholder copies to an output."""
        return next((python_name(tensor.name) for tensor in loaded if tensor.types == output.types), None)

    loaded = [tensor for tensor in info.inputs if tensor.param_type == "required"][:_MAX_QUEUES]
    stored, first = info.outputs[:_MAX_QUEUES], (*info.inputs, *info.outputs)[0]
    tensors = names((*info.inputs, *info.outputs))
    function = python_name(snake_case(info.name))
    context = {
        "op": info.name, "function": function, "language": info.language, "info": info, "python_name": python_name,
        "inputs": names(info.inputs), "outputs": names(info.outputs), "loaded": names(loaded), "stored": names(stored),
        "tensors": tensors, "used": names((*loaded, *stored)), "attributes": names(info.attributes),
        "sources": {python_name(t.name): source(t) if t in stored else None for t in info.outputs},
        "defaults": [f"{python_name(a.name)}: {_annotation(a.type)} = {_frozen(a.default)!r}" for a in info.attributes],
        "dtypes": list(dict.fromkeys(dtype.replace("bool", "uint8") for dtype in first.types)),
    }  # fmt: skip
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("npusim.project"), undefined=jinja2.StrictUndefined, trim_blocks=True,
        lstrip_blocks=True, keep_trailing_newline=True,
    )  # fmt: skip
    environment.filters["commas"] = ", ".join
    templates = {
        "kernel.py": f"kernel_{info.language}",
        "host.py": "host",
        "reference.py": "reference",
        f"test_{snake_case(info.name)}.py": "test",
    }
    rendered = {file: environment.get_template(f"{name}.py.jinja").render(context) for file, name in templates.items()}
    return {"op_info.json": info.to_json(), **rendered}
