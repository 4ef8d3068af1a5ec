"""What npusim raises and reports: bad input, and faults in a kernel."""

import codecs
import difflib
import linecache
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

Kind = Literal[
    "race",
    "deadlock",
    "flag",
    "queue",
    "capacity",
    "out_of_bounds",
    "alignment",
    "uninitialized",
    "state",
    "unsupported",
]


class InputError(ValueError):
    """A name, parameter or file that npusim cannot use. The message says why."""


class Line(NamedTuple):
    """A line of the user's source, and the line that called its function if that is the user's too."""

    file: str
    number: int
    caller: "Line | None" = None

    @property
    def callers(self) -> list["Line"]:
        """From the nearest outwards."""
        return [self.caller, *self.caller.callers] if self.caller else []

    @property
    def with_callers(self) -> str:
        return " <- ".join(map(str, [self, *self.callers]))

    @property
    def text(self) -> str:
        if self.file.endswith(".py") or not os.path.isfile(self.file):
            return linecache.getline(self.file, self.number).strip()
        with suppress(OSError), open(self.file, "rb") as file:  # linecache would take C++ for Python in UTF-8
            return "".join(decode_source(file.read()).split("\n")[self.number - 1 : self.number]).strip()
        return ""

    def __str__(self) -> str:
        folder, name = os.path.split(self.file)
        in_notebook = os.path.basename(folder).startswith("ipykernel_") or name.startswith("<ipython-input")
        return f"{'cell' if in_notebook else name}:{self.number}"


def decode_source(content: bytes) -> str:
    """Return C++ source, in UTF-8 or else GBK, with line feeds. Other bytes, as in an old comment, are replaced."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.removeprefix(codecs.BOM_UTF8).decode("gb18030", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True)
class Finding:
    """Something wrong with a kernel. Errors can fault, hang or give a wrong result on the chip."""

    kind: Kind
    message: str
    lines: tuple[Line, ...] = ()
    severity: Literal["error", "warning"] = "error"

    def unless_allowed(self, allow: Collection[Kind]) -> "Finding":
        """Return the finding, as a warning if its kind is allowed."""
        return replace(self, severity="warning") if self.kind in allow else self

    def __str__(self) -> str:
        text = [f"{self.severity} [{self.kind}]: {self.message}"]
        for line in self.lines:
            text.append(f"  {line}: {line.text}")
            text += [f"    called from {caller}: {caller.text}" for caller in line.callers]
        return "\n".join(text)


class KernelError(Exception):
    """The kernel would fail on the chip. `findings` holds everything found so far."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = list(findings)
        super().__init__("\n".join(map(str, self.findings)))

    def __reduce__(self) -> tuple[type["KernelError"], tuple[list[Finding]]]:
        return KernelError, (self.findings,)


class Fault(Exception):
    """An error raised where the source line is not known. The stager or the tracer adds it."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind: Kind = kind
        self._causes: tuple[Line, ...] = ()

    def add_cause(self, sentence: str, line: Line) -> None:
        """Name an earlier line that may be to blame."""
        self.args = (f"{self}. {sentence}",)
        self._causes += (line,)

    def at(self, *lines: Line) -> Finding:
        return Finding(self.kind, str(self), (*lines, *(line for line in self._causes if line not in lines)))


def allowed_kinds(allow: str | Iterable[str]) -> frozenset[Kind]:
    """Check the kinds of error that a user wants as warnings."""
    kinds: dict[str, Kind] = {kind: kind for kind in get_args(Kind) if kind not in ("deadlock", "state")}
    names = [str(name).strip().lower().replace("-", "_") for name in ([allow] if isinstance(allow, str) else allow)]
    for name in names:
        if name == "deadlock":
            raise InputError("a deadlock cannot be allowed: a kernel that hangs has no time and no result")
        if name == "state":
            raise InputError("there is no need to allow 'state': its findings are always warnings")
        if name not in kinds:
            raise InputError(unknown_name("kind of error", name, kinds))
    return frozenset(kinds[name] for name in names)


def unknown_name(what: str, name: str, valid: Iterable[str]) -> str:
    """Say that `name` is not a valid `what`, and offer one that is, if any is like it."""
    choices = sorted(valid)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.25)
    message = f"unknown {what} '{name}'"
    if nearest:
        message += f"; did you mean '{by_lower_case[nearest[0]]}'?"
    if len(nearest) < len(choices) <= 16:
        message += f"{'' if nearest else '.'} Choose from: {', '.join(choices)}."
    return message
