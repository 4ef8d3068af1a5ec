"""Adjusts what Huawei's compiler accepts, since it is built on an older clang than ours."""

import re

# Older versions of catlass end the recursion that builds an integer sequence with one of two partial specialisations.
# Our clang cannot rank them while their packs have another type than that of the template that they match.
_MISTYPED_PACK = re.compile(r"\bsize_t(?=\.\.\. Ns>\s*struct MakeIntegerSequenceImpl<IntegerSequence<T, )")


def for_newer_clang(text: str) -> str:
    return _MISTYPED_PACK.sub("T", text) if "MakeIntegerSequenceImpl" in text else text
