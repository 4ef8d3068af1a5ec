"""The command line: parse, call, print."""

import contextlib
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Annotated

import typer

from npusim.errors import InputError, KernelError, Line
from npusim.progress import Interrupted

# The modules loaded so far live until the end. Walking them in each collection, and at exit, is a fifth of a small run.
gc.freeze()

# Each command, and the module of this package that has a function of its name.
_COMMANDS = {
    "run": "run",
    "sweep": "sweep",
    "tune": "tune",
    "compare": "compare",
    "replay": "replay",
    "calibrate": "calibrate",
    "model": "model",
    "collective": "collective",
    "new": "new",
    "chips": "catalog",
    "workloads": "catalog",
}


def _npusim(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """A cycle-approximate simulator of Huawei's Ascend NPUs."""
    if version:
        from importlib import metadata

        print("npusim", metadata.version("npusim"))
        raise typer.Exit


def _app(arguments: list[str]) -> typer.Typer:
    """Load only the command that is asked for, because start-up is most of a small run."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_npusim)
    for name in [command for command in arguments[:1] if command in _COMMANDS] or _COMMANDS:
        command = getattr(importlib.import_module(f"npusim.cli.{_COMMANDS[name]}"), name)
        app.command(name)(_saying_what_was_done()(command))
    return app


@contextlib.contextmanager
def _saying_what_was_done() -> Iterator[None]:
    """Inside the command, since typer swallows a KeyboardInterrupt."""
    try:
        yield
    except Interrupted as interruption:
        _exit(130, str(interruption))


def main() -> None:
    """Exit with 0 if all is well, 1 if the kernel has errors or wrong results, and 2 for bad usage or input."""
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be Chinese where the terminal is not
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _app(arguments)(arguments or ["--help"], "npusim", standalone_mode=False)
        sys.stdout.flush()
        sys.exit(int(status or 0) if arguments else 2)
    except typer.TyperException as error:
        command = " ".join(["npusim", *(name for name in arguments[:1] if name in _COMMANDS)])
        _exit(2, f"error: {error.format_message().rstrip('.')}; see '{command} --help'")
    except KernelError as error:
        _exit(1, str(error))
    except InputError as error:
        _exit(2, f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        _exit(2, "error: out of memory; use --timing-only, or a smaller problem")
    except Exception as error:
        line = _users_line(error)
        if line is None and isinstance(error, OSError):
            _exit(2, f"error: {error}")
        if line is None:
            raise
        _exit(2, f"error: {type(error).__name__}: {error}\n  {line}: {line.text}")


def _exit(status: int, message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)


def _users_line(error: Exception) -> Line | None:
    """Return the innermost line of the user's own files that the error passed through."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return Line(error.filename, error.lineno)
    installed = (sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__)[1:] if not frame.filename.startswith(installed)
    ]
    return Line(frames[-1].filename, frames[-1].lineno or 0) if frames else None
