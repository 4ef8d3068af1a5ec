"""Turns what clang prints into messages at the user's lines, without the insides of the headers."""

import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npusim.cpp.cache import cache_folder
from npusim.cpp.own_headers import own_header_folders
from npusim.cpp.tokens import Token, line_number, tokenize
from npusim.cpp.toolchain import zig_path
from npusim.cpp.user_files import canonical
from npusim.errors import Line, decode_source

_MOST_ERRORS = 3
_MOST_NOTES = 3
_MOST_CHARACTERS = 400  # the name of a type can fill a screen

_DIAGNOSTIC = re.compile(
    r"(?:(.+?):(\d+):\d+: )?(?:zig: )?(?:fatal )?(error|warning|note): (.*?)(?: \[-W([\w+#-]+)\])?"
)
_TRUTH_OPERATORS = ("(", ")", "!", "&&", "||", "?")
# Switches of Huawei's tools and marks of other compilers, which correct code expects to be undefined.
# CANN has no DT_FLOAT32 either. Operators that test for it work, since DT_FLOAT is 0.
_RIGHTLY_UNDEFINED = re.compile(r"_[_A-Z]\w*|ASCENDC_(CPU_DEBUG|DEBUG|DUMP|OOM)|DT_FLOAT32")
_UNKNOWN_MACRO = re.compile(r"(?:use of undeclared identifier|unknown type name) '([A-Z][A-Z\d_]+)'(?:; did you .*)?")
_HEADERS_OF_MACROS = {
    "cmath": r"INFINITY|NAN|HUGE_VAL[FL]?|M_(E|PI|PI_[24]|[12]_PI|2_SQRTPI|LN2|LN10|LOG2E|LOG10E|SQRT2|SQRT1_2)",
    "cfloat": r"(FLT|L?DBL)_(MAX|MIN|TRUE_MIN|EPSILON|DIG|MANT_DIG|(MAX|MIN)_(10_)?EXP)",
    "climits": r"(U?(CHAR|SHRT|INT|L?LONG)|SCHAR)_(MAX|MIN)|CHAR_BIT",
}


LIKELY_BUGS = ("constant-conversion", "return-type", "uninitialized")  # clang's warnings that are shown


@dataclass
class Diagnostic:
    severity: str
    message: str
    line: Line | None
    flag: str = ""  # of a warning, without its -W
    notes: list["Diagnostic"] = field(default_factory=list)

    @property
    def is_users(self) -> bool:
        return self.line is not None and is_users_file(self.line.file)


def is_users_file(file: str) -> bool:
    return not file.startswith(_other_folders(cache_folder()))


@functools.cache
def _other_folders(_cache: Path) -> tuple[str, ...]:
    folders = [zig_path().parent, *own_header_folders()]
    return "<", *(str(each) + os.sep for folder in folders for each in (folder, folder.resolve()))


def parse_diagnostics(output: str) -> list[Diagnostic]:
    """Return the errors and warnings, each with its notes."""
    found: list[Diagnostic] = []
    absolute = functools.cache(lambda file: file if file.startswith("<") else str(canonical(Path(file))))
    for match in filter(None, map(_DIAGNOSTIC.fullmatch, output.splitlines())):
        file, number, severity, message, flag = match.groups()
        message = message.replace("_Float16", "half").replace("__bf16", "bfloat16_t")
        diagnostic = Diagnostic(severity, message, Line(absolute(file), int(number)) if file else None, flag or "")
        (found[-1].notes if severity == "note" and found else found).append(diagnostic)
    return found


def at_line(line: Line, message: str) -> str:
    return f"{line}: {_shortened(message)}" + (f"\n    {_shortened(line.text)}" if line.text else "")


def _shortened(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} ... {text[-half:]}"


def describe_errors(diagnostics: Sequence[Diagnostic], main: Path) -> str:
    """Describe the first errors, one for each line, since the later ones mostly follow from them."""
    by_line: dict[Line | None, str] = {}
    for error in diagnostics:
        if error.severity == "error" and not error.message.startswith("too many errors"):
            line = next((part.line for part in (error, *error.notes) if part.is_users), None)
            by_line.setdefault(line, _describe(error, line, main))
    shown = list(by_line.values())
    return "\n".join(shown[:_MOST_ERRORS] + ["and more errors"] * (len(shown) > _MOST_ERRORS))


def _describe(error: Diagnostic, line: Line | None, main: Path) -> str:
    message = re.sub(r"^static assertion failed due to requirement '.*': (?=.)", "", error.message)
    message = re.sub(r"; did you mean '_[_A-Z]\w*'\?$", "", message)  # a name from inside the C library
    message = _shortened(message) + _advice(message)
    notes = [note for note in error.notes if note.is_users and note.line != line]
    parts = [at_line(line, message) if line else f"{main.name}: {message}"]
    parts += list(dict.fromkeys(f"  {note.line}: {_shortened(note.message)}" for note in notes))[:_MOST_NOTES]
    return "\n".join(parts + [f"  {_shortened(reason)}" for reason in _why_no_overload_fits(error)])


def _advice(message: str) -> str:
    if message.endswith("' file not found"):
        return "; if it is yours, name its folder with -I, or with include= in Python"
    if macro := _UNKNOWN_MACRO.fullmatch(message):
        headers = [header for header, names in _HEADERS_OF_MACROS.items() if re.fullmatch(names, macro[1])]
        advice = f"it needs #include <{headers[0]}>" if headers else f"if your build defines it, give -D {macro[1]}=..."
        return f" Or {advice}" if message.endswith("?") else f"; {advice}"
    if message.startswith("clang frontend command failed"):
        return "; the compiler crashed, as it does on an expression of many thousand terms"
    if message == "#include nested too deeply":
        return "; files that include each other need #pragma once"
    return ""


def _why_no_overload_fits(error: Diagnostic) -> list[str]:
    """Return the reasons of the likeliest of the headers' overloads. clang lists those first."""
    candidates = [note.message for note in error.notes if not note.is_users and note.message.startswith("candidate")]
    reasons = [candidate.partition(": ")[2] for candidate in candidates if ": " in candidate]
    of_right_length = [reason for reason in reasons if not reason.startswith("requires ")]
    return [f"one overload does not fit: {reason}" for reason in list(dict.fromkeys(of_right_length or reasons))[:2]]


def undefined_macros(diagnostics: Sequence[Diagnostic], texts: Mapping[Path, str]) -> Iterator[tuple[str, str]]:
    """Yield a severity and a message for each macro that an #if of the user's tests and nobody has defined.

    To test a switch that is off is common. To compare a number that is missing picks a branch by accident.
    """
    first_uses: dict[str, tuple[bool, Line]] = {}
    for warning in diagnostics:
        if warning.flag == "undef" and warning.line and warning.is_users:
            name = warning.message.split("'")[1]
            lines = [part.line for part in (warning, *warning.notes) if part.line]
            is_number = any(_is_operand(name, _directive_at(line, texts)) for line in lines)
            if not _RIGHTLY_UNDEFINED.fullmatch(name) and (name not in first_uses or is_number > first_uses[name][0]):
                first_uses[name] = is_number, warning.line
    for name, (is_number, line) in first_uses.items():
        if is_number:
            advice = f"give its value with -D {name}=..., or -D {name}=0 to go on as a compiler would"
            yield "error", at_line(line, f"#if needs the value of {name}, which nobody has defined; {advice}")
        else:
            yield "warning", at_line(line, f"#if takes {name} as false, since nobody has defined it; -D {name} sets it")


def _directive_at(line: Line, texts: Mapping[Path, str]) -> list[Token]:
    text = texts.get(Path(line.file), "")
    earlier = [tokens for number, tokens in _numbered_directives(text) if number <= line.number]
    return earlier[-1] if earlier else []


@functools.lru_cache(maxsize=16)
def _numbered_directives(text: str) -> list[tuple[int, list[Token]]]:
    return [(line_number(text, tokens[0].start), tokens) for tokens in tokenize(text).directives]


def _is_operand(name: str, directive: list[Token]) -> bool:
    """Whether the name stands beside a comparison or an arithmetic operator, brackets aside."""
    tokens = [token for token in directive[1:] if token.text not in ("(", ")")]
    beside = [token for i, own in enumerate(tokens) if own.text == name for token in tokens[max(i - 1, 0) : i + 2]]
    return any(token.kind == "symbol" and token.text not in (*_TRUTH_OPERATORS, ",") for token in beside)


def overridden_defines(diagnostics: Sequence[Diagnostic], defined: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield a warning for each -D that a #define of the user's replaces."""
    for warning in diagnostics:
        name = warning.message.split("'")[1] if warning.flag == "macro-redefined" else ""
        if name in defined and warning.line and warning.is_users:
            advice = f"to change it, use --set {name}=..., or constants= in Python"
            yield "warning", at_line(warning.line, f"this #define replaces -D {name}; {advice}")


def likely_bugs(diagnostics: Sequence[Diagnostic]) -> Iterator[tuple[str, str]]:
    """Yield the first few warnings about what leaves no trace in the compiled code, so that no check could find it."""
    found = {}
    for warning in diagnostics:
        loses_bits = warning.flag == "c++11-narrowing" and warning.message.startswith("constant expression")
        if warning.line and warning.is_users and (warning.flag in LIKELY_BUGS or loses_bits):
            found[warning.line] = at_line(warning.line, warning.message)
    for text in list(found.values())[:3]:
        yield "warning", text


def comments_that_end_in_a_backslash(contents: Mapping[Path, bytes]) -> Iterator[tuple[str, str]]:
    """Yield a warning for each comment whose last character, in GBK, ends in the byte of a backslash."""
    for path, content in contents.items():
        for match in re.finditer(rb"[\x81-\xfe]\\\r?$", content, re.MULTILINE):
            text = decode_source(content[content.rfind(b"\n", 0, match.start()) + 1 : match.end()])
            if "//" in text and not text.rstrip().endswith("\\"):
                line = Line(str(path), content.count(b"\n", 0, match.start()) + 1)
                problem = "a compiler that does not know GBK takes the next line for a part of this comment"
                yield "warning", at_line(line, f"{problem}; end it with a full stop")
