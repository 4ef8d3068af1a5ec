"""Compiles a user's source to LLVM IR that no pass has touched."""

import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npusim.cpp import diagnostics
from npusim.cpp.cache import cached, content_key
from npusim.cpp.constants import Constant, constants_in, definitions_of, replacement
from npusim.cpp.diagnostics import Diagnostic, parse_diagnostics
from npusim.cpp.gm_variables import with_gm_variables_marked
from npusim.cpp.launches import rewrite_launches
from npusim.cpp.older_compilers import for_newer_clang
from npusim.cpp.own_headers import headers_reached_from, own_header_folders, own_headers_key
from npusim.cpp.precompiled import Precompiled
from npusim.cpp.qualifiers import without_qualifiers
from npusim.cpp.source import Source
from npusim.cpp.tokens import edited
from npusim.cpp.toolchain import TARGET, ClangError, LimitPassed, library_flags, run_clang
from npusim.cpp.user_files import UserFiles, canonical
from npusim.errors import InputError, decode_source

# A small source gets little time, so that a template that runs away is refused soon.
MAX_SMALL_FILE_SECONDS = 5
_BYTES_FOR_A_SECOND_MORE = 2**15
_SECONDS_TO_FIND_THE_PLACE = 2

_LANGUAGE_FLAGS = (
    *(f"--target={TARGET}", "-std=c++17", "-O2", "-Xclang", "-disable-llvm-passes", "-fPIC", "-ffp-contract=off"),
    *("-fno-strict-aliasing", "-fno-math-errno", "-fno-threadsafe-statics", "-fno-discard-value-names"),
    *("-fno-delete-null-pointer-checks", "-fno-strict-return", "-fdebug-compilation-dir=/"),
    "-Wno-everything",  # -w would leave the warnings that are errors by default
)
_REPORT_FLAGS = (
    *("-Wundef", "-Wmacro-redefined", "-Wcomment", "-Wsystem-headers", "-Wc++11-narrowing"),
    *(f"-W{flag}" for flag in diagnostics.LIKELY_BUGS),
    *("-Wno-error=c++11-narrowing", "-fno-caret-diagnostics", "-ferror-limit=12", "-ftemplate-backtrace-limit=64"),
    *("-H", "-fshow-skipped-includes"),
)
_SUSPECT_DEPTH = 20  # templates that each ask for two more cannot pass a limit at a smaller depth
NPU_ARCH = {220: 2201, 200: 2002, 300: 3002}  # by the architecture, as __CCE_AICORE__ counts
_CORE_TEST = re.compile(rb"ASCEND_IS_|g_coreType|__DAV_|SPLIT_CORE")

_printed_warnings: set[str] = set()


@dataclass(frozen=True)
class Unit:
    """A compiled source. File names in its debug information are absolute, but may have `..` in them."""

    key: str  # a hash of all that went in
    path: Path  # of the IR
    files: list[Path] = field(compare=False)  # the user's, with the main one first
    tells_cores_apart: bool  # so the cube core's compile would differ

    @functools.cached_property
    def ir(self) -> str:
        return self.path.read_text(encoding="utf-8")


def compile_unit(
    source: Source, version: int | None, cube: bool = False, appended: str = "", debug_types: bool = False
) -> Unit:
    """Compile for a chip's architecture `version`, or with None for the host alone.

    `appended` is C++ that follows the main file.
    """
    compilation = _Compilation(source, _target_macros(version, cube) if version else {}, appended, debug_types)
    files = compilation.files
    while files.include_by_macro and compilation.add_files_that_macros_name():
        pass
    key_parts = compilation.key_parts()
    folder = cached(key_parts, ".unit", compilation.make)
    warnings = (folder / "warnings.txt").read_text(encoding="utf-8")
    if warnings and warnings not in _printed_warnings:
        _printed_warnings.add(warnings)
        print(warnings, file=sys.stderr)
    return Unit(content_key(key_parts), folder / "unit.ll", list(files.contents), files.mention(_CORE_TEST))


def _target_macros(version: int, cube: bool) -> dict[str, str]:
    """Return what Huawei's compiler defines, and the kind of core for our own headers."""
    common = {"__CCE__": "1", "__NPU_ARCH__": str(NPU_ARCH[version]), "__CCE_AICORE__": str(version)}
    if version != 220:
        return {**common, f"__DAV_M{version}__": "1", "NPUSIM_CUBE": "0"}
    core = "CUBE" if cube else "VEC"
    marks = {f"__DAV_C220_{core}__": "1", f"__DAV_{core}__": "1", "NPUSIM_CUBE": str(int(cube))}
    return {**common, **marks}


@functools.cache
def own_code_key() -> str:
    """The rewriting and the messages are part of an entry, and change without a new version in a checkout."""
    return content_key([file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))])


class _Compilation:
    """clang reads rewritten copies of the files, under their own names. So it compiles exactly what was hashed."""

    def __init__(self, source: Source, target_macros: dict[str, str], appended: str, debug_types: bool) -> None:
        self.files: UserFiles = source.files()
        self._source, self._appended, self._defines = source, appended, dict(source.defines)
        self._for_host = not target_macros
        for name, value in target_macros.items():
            if self._defines.get(name, value) != value:
                raise InputError(f"-D {name}={self._defines[name]}: the chip decides that macro, and makes it {value}")
        # Our headers come before those of a CANN that the user's folders may hold, and the library's stay its own.
        own = [f"{flag}{folder}" for folder in own_header_folders() for flag in ("-iquote", "-isystem")]
        self._language_flags = [*_LANGUAGE_FLAGS, *own, *library_flags()]
        self._flags = [
            "-g" if debug_types else "-gline-tables-only",
            *(f"{flag}{folder}" for folder in source.include for flag in ("-iquote", "-idirafter")),
            *(f"-D{name}={value}" for name, value in (target_macros | self._defines).items()),
            *(f"--include={header}" for header in self._implied_headers()),
        ]

    def _implied_headers(self) -> Iterator[str]:
        if self._source.path.suffix == ".asc":
            yield from ("npusim/bridge.h", "npusim/language.h")
        if any(b"<<<" in content for content in self.files.contents.values()):
            yield "npusim/launch.h"
        is_cpu_debug = not self._defines.keys().isdisjoint(["ASCENDC_CPU_DEBUG", "__CCE_KT_TEST__"])
        if is_cpu_debug and "npusim/language.h" in headers_reached_from(self.files.other_headers):
            yield "npusim/cpu_debug_library.h"

    def key_parts(self) -> list[str | bytes]:
        options = [*self._language_flags, *self._flags, repr(self._source.constants), self._appended]
        contents = self.files.contents
        return [own_code_key(), own_headers_key(), *options, *map(str, contents), *contents.values()]

    def add_files_that_macros_name(self) -> bool:
        """Return whether the preprocessor read any file that was not known."""

        def preprocess(target: Path) -> None:
            try:
                output = self._clang(target.parent, Precompiled(), ["-M", "-MF", os.devnull])
            except ClangError as error:
                raise self._explained(str(error)) from None
            target.write_text("\n".join(filter(diagnostics.is_users_file, _included(output))), encoding="utf-8")

        known = len(self.files.contents)
        names = cached(self.key_parts(), ".txt", preprocess).read_text(encoding="utf-8").splitlines()
        self.files.add(canonical(Path(name)) for name in names)
        return len(self.files.contents) > known

    def make(self, folder: Path) -> None:
        folder.mkdir()
        try:
            output = self._compile(folder.parent, ["-S", "-emit-llvm", "-o", str(folder / "unit.ll")])
        except ClangError as error:
            raise self._explained(str(error)) from None
        except LimitPassed as error:
            raise self._placed(error, folder.parent) from None
        found = parse_diagnostics(output)
        reports = [*self._macro_reports(found), *self._constant_reports(found, output)]
        reports += diagnostics.likely_bugs(found)
        reports += diagnostics.comments_that_end_in_a_backslash(self.files.contents)
        if errors := [message for severity, message in reports if severity == "error"]:
            raise InputError("\n".join(errors))
        (folder / "warnings.txt").write_text("\n".join(f"warning: {text}" for _, text in reports), encoding="utf-8")

    def _compile(self, scratch: Path, action: list[str]) -> str:
        """Precompiled headers must not change what compiles. They go if they were not asked for, or may clash."""
        likely = Precompiled.likely_for(self.files, self._defines)
        try:
            output = self._clang(scratch, likely, action)
            needed = likely.within({os.path.basename(name) for name in _included(output)})
        except ClangError as error:
            parts = [part for each in parse_diagnostics(str(error)) for part in (each, *each.notes)]
            if not any(likely) or all(part.is_users for part in parts if part.severity != "warning"):
                raise
            return self._clang(scratch, Precompiled(), action)
        return output if needed == likely else self._clang(scratch, needed, action)

    def _clang(self, scratch: Path, precompiled: Precompiled, action: list[str], seconds: int | None = None) -> str:
        """Return what clang printed."""
        command = [*self._language_flags, *precompiled.flags(self._language_flags), *self._flags, *_REPORT_FLAGS]
        for number, (path, text) in enumerate(self._rewritten().items()):
            if ";" in str(path):
                raise InputError(f"{path}: the compiler cannot take a path that has a semicolon")
            (scratch / str(number)).write_text(text, encoding="utf-8", newline="\n")
            command += ["-Xclang", "-remap-file", "-Xclang", f"{path};{scratch / str(number)}"]
        command += [*action, "-x", "c++", str(self._source.path)]
        allowed = MAX_SMALL_FILE_SECONDS + sum(map(len, self.files.contents.values())) // _BYTES_FOR_A_SECOND_MORE
        return run_clang(command, seconds=seconds or allowed).stderr

    def _texts(self) -> dict[Path, str]:
        return {path: decode_source(content) for path, content in self.files.contents.items()}

    def _rewritten(self) -> dict[Path, str]:
        """Host code that several chips share includes the later ones' kernels, which are built on ATVOSS. They go."""
        texts = self._texts()
        changes: dict[Constant, str] = {}
        for name, value in self._source.constants:
            for constant in definitions_of(name, texts):
                if changes.setdefault(constant, value) != value:
                    raise InputError(f"the constant {constant.full_name} is given two values")
        for path, text in texts.items():
            edits = [replacement(each, value) for each, value in changes.items() if each.line.file == str(path)]
            is_for_later_chips = self._for_host and path.suffix == ".h" and '#include "atvoss/util/' in text
            launching = rewrite_launches(edited(text, edits), drop="NPUSIM_KEY_ARGUMENTS" in self._defines)
            adjusted = for_newer_clang(with_gm_variables_marked(without_qualifiers(launching)))
            texts[path] = "" if is_for_later_chips else adjusted
        texts[self._source.path] += f"\n\n{self._appended}\n"
        return texts

    def _explained(self, output: str) -> InputError:
        """A macro that is missing comes first, as the likely cause of the rest."""
        found = parse_diagnostics(output)
        missing = [message for severity, message in self._macro_reports(found) if severity == "error"]
        errors = diagnostics.describe_errors(found, self._source.path)
        errors = "\n".join([errors, *dict.fromkeys(self._options_to_blame(found))]) if errors else ""
        return InputError("\n".join(missing) or errors or f"{self._source.path.name}: the compiler crashed")

    def _options_to_blame(self, found: Sequence[Diagnostic]) -> Iterator[str]:
        """Name each -D and --set that has changed a line with an error, since the quoted line does not show it."""
        errors = [each for each in found if each.severity == "error"]
        lines, texts = {part.line for each in errors for part in (each, *each.notes) if part.line}, self._texts()
        in_headers = " ".join(each.line.text for each in errors if each.line and not each.is_users)
        for name, value in self._defines.items():
            if own := [each.line for each in constants_in(texts) if each.name == name and not each.is_macro]:
                yield f"-D {name}={value} replaces the name of the constant at {own[0]}; use --set {name}={value}"
            elif name in re.findall(r"\w+", in_headers):
                yield f"-D {name}={value} replaces a name that the headers use; give the macro another name"
        for name, value in self._source.constants:
            for constant in definitions_of(name, texts):
                if constant.line in lines:
                    yield f"{constant.line} was compiled with --set {name}={value}"

    def _placed(self, error: LimitPassed, scratch: Path) -> InputError:
        """clang does not say where it was stopped, but it does say where templates pass a depth."""
        action = ["-fsyntax-only", "-ferror-limit=1", f"-ftemplate-depth={_SUSPECT_DEPTH}"]
        try:
            self._clang(scratch, Precompiled.likely_for(self.files, self._defines), action, _SECONDS_TO_FIND_THE_PLACE)
        except ClangError as failure:
            deep = [each for each in parse_diagnostics(str(failure)) if each.message.startswith("recursive template")]
            for part in (part for each in deep for part in (each, *each.notes)):
                if part.line and part.is_users:
                    return InputError(diagnostics.at_line(part.line, f"{error}; templates nest deeply here"))
        except LimitPassed:
            pass
        return InputError(f"{self._source.path.name}: {error}; look for a macro or a template that multiplies itself")

    def _macro_reports(self, found: Sequence[Diagnostic]) -> Iterator[tuple[str, str]]:
        # An operator gets the macros that CANN's build would give it, so none can have been forgotten.
        if "NPUSIM_OPERATOR" not in self._defines:
            yield from diagnostics.undefined_macros(found, self._texts())
        yield from diagnostics.overridden_defines(found, self._defines)

    def _constant_reports(self, found: Sequence[Diagnostic], output: str) -> Iterator[tuple[str, str]]:
        """Refuse a new value that its type cannot hold, or that the compile has not used."""
        texts = self._texts() if self._source.constants else {}
        for name, value in self._source.constants:
            lines = [constant.line for constant in definitions_of(name, texts)]
            here = [(each.line, each) for each in found if each.line in lines]
            for line, warning in here:
                if line and warning.flag == "c++11-narrowing":
                    yield "error", diagnostics.at_line(line, f"{name} cannot be {value}: {warning.message}")
            if not any(each.flag == "comment" for _, each in here) and not self.files.mention(_CORE_TEST):
                # A header that this source does not read may be read by another source of the same program.
                read = {self._source.path, *(canonical(Path(file)) for file in _included(output))}
                severity = "error" if any(Path(line.file) in read for line in lines) else "warning"
                problem = f"{name} is set, but an #if leaves its definition out of {self._source.path.name}"
                yield severity, diagnostics.at_line(lines[0], problem)


def _included(output: str) -> list[str]:
    """Return the files that -H has listed."""
    return [re.sub(r"\\(.)", r"\1", name) for name in re.findall(r"^\.+ (.+)$", output, re.MULTILINE)]
