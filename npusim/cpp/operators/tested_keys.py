"""Reads from a kernel's text which tiling keys it tests. CANN builds the kernel for those keys and for no other."""

import re
from collections.abc import Collection

from npusim.cpp.source import Source

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_TEST = re.compile(r"\bTILING_KEY_IS\s*\(([^)]*)\)")
_OTHER_USE = re.compile(r"\b(TILING_KEY_VAR|ASCENDC_TPL_ARGS_DECL)\b")
_NUMBER = re.compile(r"\(?\s*(0x[\da-f]+|[1-9]\d*|0)[ul]*\s*\)?", re.I)


class TestedKeys:
    def __init__(self, source: Source) -> None:
        self._text = _COMMENT.sub(" ", "\n".join(source.texts().values()))
        self._replaced = [name.rpartition("::")[2] for name, _ in (*source.defines, *source.constants)]

    @property
    def key_matters(self) -> bool:
        return bool(_TEST.search(self._text) or _OTHER_USE.search(self._text) or "KERNEL_TASK_TYPE(" in self._text)

    def all_keys(self) -> Collection[int]:
        """Return none if only the compiler could tell them all."""
        if _OTHER_USE.search(self._text):
            return ()
        keys = set()
        for argument in set(_TEST.findall(self._text)):
            for value in self._values_of(argument.strip()):
                if not (number := _NUMBER.fullmatch(value.strip())):
                    return ()
                keys.add(int(number[1], 0))
        return sorted(keys)

    def _values_of(self, argument: str) -> list[str]:
        """A macro or a constant stands for the text of each of its definitions."""
        if not argument.isidentifier() or argument in self._replaced:
            return [argument]
        definitions = re.findall(rf"define[ \t]+{argument}[ \t]+(.+)|\b{argument}\s*=([^=;,]+)[;,]", self._text)
        return [macro or constant for macro, constant in definitions] or [argument]
