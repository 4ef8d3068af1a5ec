"""Running the host.py of an operator project."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npusim.errors import InputError


def run_host_file(folder: Path) -> dict[str, object]:
    """Return the names that host.py defines."""
    if not (folder / "host.py").is_file():
        raise InputError(f"{folder} is not an operator project: it has no host.py. npusim new starts one")
    with _importing_from(folder):
        return runpy.run_path(str(folder / "host.py"))


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Every project has a kernel.py and a reference.py, so none of its modules may stay imported."""
    own = {path.stem for path in folder.iterdir() if path.suffix == ".py" or (path / "__init__.py").is_file()}
    hidden = {name: sys.modules.pop(name) for name in own & {"kernel", "reference"} & sys.modules.keys()}
    before, skipped_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = skipped_bytecode
        sys.path.remove(str(folder))
        for name in [name for name in sys.modules.keys() - before if name.partition(".")[0] in own]:
            del sys.modules[name]
        sys.modules.update(hidden)
