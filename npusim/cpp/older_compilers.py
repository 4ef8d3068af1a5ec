"""Adjusts what CANN's compilers accept and ours does not. They are an older clang, and GCC for host code."""

import re

# Older versions of catlass end the recursion that builds an integer sequence with one of two partial specialisations.
# Our clang cannot rank them while their packs have another type than that of the template that they match.
_MISTYPED_PACK = re.compile(r"\bsize_t(?=\.\.\. Ns>\s*struct MakeIntegerSequenceImpl<IntegerSequence<T, )")
_NUMBER_TYPE = r"(?:u?int(?:\d+_t)?|size_t|long|float|double|bool)"
_ZEROED_ARRAY = re.compile(rf"^([ \t]+{_NUMBER_TYPE} (\w+)\[(\w+)\]) *= *{{ *0? *}};", re.M)


def for_newer_clang(text: str) -> str:
    text = _MISTYPED_PACK.sub("T", text) if "MakeIntegerSequenceImpl" in text else text
    return _ZEROED_ARRAY.sub(_zeroed_by_memset, text)


def _zeroed_by_memset(array: re.Match[str]) -> str:
    """Only GCC initialises an array whose length is a variable."""
    declaration, name, length = array.groups()
    function = array.string[: array.start()].rpartition("\n}")[2]
    if not re.search(rf"^[ \t]+{_NUMBER_TYPE} {length} *=", function, re.M):
        return array[0]
    return f"{declaration}; __builtin_memset({name}, 0, sizeof({name}));"
