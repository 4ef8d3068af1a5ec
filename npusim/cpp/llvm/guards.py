"""Keeps a kernel's bugs in view of the simulator.

The optimiser assumes that behaviour is never undefined, and deletes the code in which it is. So before it runs, each
such place gets a marker: a call of a function without a body, which the translator turns into a check.
"""

import functools
import re

from npusim.cpp.llvm.tokens import NAME, Tokens
from npusim.cpp.llvm.types import Types

CHECKED_INDEX = "@npusim.index"  # (index, length) gives the index
ONLY_INDEX = "@npusim.only_index"  # (index) of an array of one, where nothing else depends on it
NARROWED = "@npusim.narrowed"  # (value, bits) gives the low bits
# (a place in UNDEFINED_CAUSES, the site, the value to blame). The last two keep it where that value occurs.
UNDEFINED = "@npusim.undefined"
UNDEFINED_CAUSES = (
    "an integer is divided by zero",
    "an integer is shifted by at least its own width, which C++ leaves undefined",
    "this pointer leaves the variable that it points into",
)
UNSET_BYTE = 0x7F  # fills a variable that is not yet set: a huge integer or float, and a NaN in half

_PURE = "nounwind willreturn memory(none) nomerge"
DECLARATIONS = f"""
declare i64 {CHECKED_INDEX}(i64, i64) {_PURE}
declare void {ONLY_INDEX}(i64) nounwind memory(inaccessiblemem: write) nomerge
declare i64 {NARROWED}(i64, i64) {_PURE}
declare i64 {UNDEFINED}(i64, i64, i64) {_PURE}
declare i1 @llvm.is.constant.i32(i32)
declare i1 @llvm.is.constant.i64(i64)
declare i64 @llvm.objectsize.i64.p0(ptr, i1, i1, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
"""

_MAX_FILLED_BYTES = 2**14
_VALUE, _END = rf"(%{NAME}|-?\d+)", r"(, !dbg !\d+)?$"
_INDEXING = re.compile(
    rf"^  (%{NAME}) = (getelementptr [a-z ]*\[([1-9]\d*) x .*\], ptr .*, i64 0, i64) {_VALUE}{_END}", re.M
)
_POINTER_INDEXING = re.compile(rf"^  (%{NAME}) = (getelementptr [a-z ]*\w+, ptr %{NAME}, i64) {_VALUE}{_END}", re.M)
_PARTIAL = re.compile(rf"^  (%{NAME}) = ((?:[su]div|[su]rem|shl|[la]shr) [a-z ]*(i32|i64) \S+,) {_VALUE}{_END}", re.M)
_NARROWING = re.compile(rf"^  (%{NAME}) = trunc (i32|i64) (%{NAME}) to i(8|16){_END}", re.M)
_LIFE_STARTS = re.compile(rf"^  call void @llvm\.lifetime\.start\.p0\(ptr (%(?!ref\.tmp|agg\.tmp){NAME})\).*$", re.M)
_ALLOCA = re.compile(rf"^  (%{NAME}) = alloca (.*)$", re.M)


def guarded(body: str, types: Types, is_users: bool) -> str:
    """Return the body of a function that no pass has touched, with its markers."""
    body = _INDEXING.sub(_array_index, body)
    if is_users:
        body = _POINTER_INDEXING.sub(_pointer_index, body)
        body = _PARTIAL.sub(_second_operand, body)
        body = _NARROWING.sub(_narrowing, body)
        body = _LIFE_STARTS.sub(functools.partial(_filled, dict(_ALLOCA.findall(body)), types), body)
    return body


def _code(location: str, *lines: str) -> str:
    return "\n".join(f"  {line}{location}" for line in lines)


def _array_index(match: re.Match[str]) -> str:
    """An index that turns out to be a constant within the length loses its marker, so that the array can dissolve."""
    result, start, length, index, location = match.groups("")
    if not _is_accessed(result, match.string[match.end() :]):  # &array[length] is the address of the end
        length = str(int(length) + 1)
    if index[0] != "%" and 0 <= int(index) < int(length):
        return match[0]
    if length == "1":
        return _code(location, f"call void {ONLY_INDEX}(i64 {index})", f"{result} = {start} 0")
    own = f"%index.{match.start()}"
    return _code(
        location,
        f"{own}.constant = call i1 @llvm.is.constant.i64(i64 {index})",
        f"{own}.inside = icmp ult i64 {index}, {length}",
        f"{own}.safe = and i1 {own}.constant, {own}.inside",
        f"{own}.checked = call i64 {CHECKED_INDEX}(i64 {index}, i64 {length})",
        f"{own} = select i1 {own}.safe, i64 {index}, i64 {own}.checked",
        f"{result} = {start} {own}",
    )


def _pointer_index(match: re.Match[str]) -> str:
    """The translator checks an offset that is known only at run time. This is for those that the optimiser knows."""
    result, start, index, location = match.groups("")
    if not _is_accessed(result, match.string[match.end() :]):
        return match[0]
    own = f"%pointer.{match.start()}"
    return _code(
        location,
        f"{own}.place = {start.replace(' inbounds', '').replace(' nuw', '')} {index}",
        f"{own}.room = call i64 @llvm.objectsize.i64.p0(ptr {own}.place, i1 false, i1 true, i1 false)",
        f"{own}.outside = icmp eq i64 {own}.room, 0",
        f"{own}.undefined = call i64 {UNDEFINED}(i64 2, i64 {match.start()}, i64 {own}.room)",
        f"{own} = select i1 {own}.outside, i64 {own}.undefined, i64 {index}",
        f"{result} = {start} {own}",
    )


def _second_operand(match: re.Match[str]) -> str:
    """Mark a divisor or a shift that turns out to be a constant for which the operation has no result."""
    result, start, type_, operand, location = match.groups("")
    is_shift, bits = "sh" in start.partition(" ")[0], int(type_[1:])
    if operand[0] != "%" and (0 <= int(operand) < bits if is_shift else int(operand)):
        return match[0]
    own = f"%operand.{match.start()}"
    return _code(
        location,
        f"{own}.constant = call i1 @llvm.is.constant.{type_}({type_} {operand})",
        f"{own}.bad = icmp " + (f"uge {type_} {operand}, {bits}" if is_shift else f"eq {type_} {operand}, 0"),
        f"{own}.known = and i1 {own}.constant, {own}.bad",
        f"{own}.blamed = {'bitcast' if bits == 64 else 'zext'} {type_} {operand} to i64",
        f"{own}.wide = call i64 {UNDEFINED}(i64 {is_shift:d}, i64 {match.start()}, i64 {own}.blamed)",
        f"{own}.undefined = {'bitcast' if bits == 64 else 'trunc'} i64 {own}.wide to {type_}",
        f"{own} = select i1 {own}.known, {type_} {own}.undefined, {type_} {operand}",
        f"{result} = {start} {own}",
    )


def _narrowing(match: re.Match[str]) -> str:
    """Afterwards, a cast to 8 or 16 bits could not be told from those that the optimiser adds."""
    result, type_, value, bits, location = match.groups("")
    stored = re.match(rf"\n  store i{bits} {re.escape(result)}, (ptr %{NAME},)", match.string[match.end() :])
    if stored and f"load i{bits}, {stored[1]}" in match.string[max(0, match.start() - 400) : match.start()]:
        return match[0]  # as in `counter += 2`, which must stay plain for its loop to be counted
    own, half = f"%narrowed.{match.start()}", 1 << int(bits) - 1
    return _code(
        location,
        f"{own}.wide = {'bitcast' if type_ == 'i64' else 'sext'} {type_} {value} to i64",
        f"{own}.constant = call i1 @llvm.is.constant.i64(i64 {own}.wide)",
        f"{own}.moved = add i64 {own}.wide, {half}",
        f"{own}.fits = icmp ult i64 {own}.moved, {3 * half}",  # with either sign
        f"{own}.safe = and i1 {own}.constant, {own}.fits",
        f"{own}.watched = call i64 {NARROWED}(i64 {own}.wide, i64 {bits})",
        f"{own} = select i1 {own}.safe, i64 {own}.wide, i64 {own}.watched",
        f"{result} = trunc i64 {own} to i{bits}",
    )


def _filled(variables: dict[str, str], types: Types, match: re.Match[str]) -> str:
    """The optimiser would give a variable that was never set whichever value suits it best, such as the right one."""
    size = types.read(Tokens(variables[match[1]])).size if match[1] in variables else 0
    if not 0 < size <= _MAX_FILLED_BYTES:
        return match[0]
    return f"{match[0]}\n  call void @llvm.memset.p0.i64(ptr {match[1]}, i8 {UNSET_BYTE}, i64 {size}, i1 false)"


def _is_accessed(address: str, code: str) -> bool:
    """Whether the element at an address is read, written, copied or given to a reference."""
    if re.search(rf"(, ptr|ptr align \d+|dereferenceable\w*\(\d+\)) {re.escape(address)}[,)\n]", code):
        return True
    kept = re.search(rf"store ptr {re.escape(address)}, ptr (%{NAME}),", code)
    return bool(kept and re.search(rf"load ptr, ptr {re.escape(kept[1])},.* !align ", code))  # only a reference has it
