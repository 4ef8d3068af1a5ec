"""Marks the variables that are declared `__gm__`. That word is an empty macro, so the IR would not show them."""

from collections.abc import Sequence
from itertools import takewhile

from npusim.cpp.tokens import Edit, edited, tokenize

GM_SECTION = "npusim.gm"

_ENDS_OF_A_NAME = (";", "=", "[", "{", "(", ")")


def with_gm_variables_marked(text: str) -> str:
    if "__gm__" not in text:
        return text
    code, _ = tokenize(text)
    words, mark = [token.text for token in code], f'__attribute__((section("{GM_SECTION}")))'
    marked = (code[index] for index, word in enumerate(words) if word == "__gm__" and _declares_variable(words, index))
    return edited(text, [Edit(token.start, token.end, mark) for token in marked])


def _declares_variable(words: Sequence[str], index: int) -> bool:
    """A pointer to global memory does not itself lie there, and a constant may as well be copied."""
    before = list(takewhile(str.isidentifier, (words[each] for each in range(index - 1, -1, -1))))
    after = list(
        takewhile(lambda word: word not in _ENDS_OF_A_NAME, (words[each] for each in range(index, len(words))))
    )
    start, end = index - len(before), index + len(after)
    is_statement = start == 0 or words[start - 1] in (";", "{", "}")
    is_plain = {"*", "&", "&&", "typedef", "const", "constexpr"}.isdisjoint([*before, *after])
    return is_statement and is_plain and end < len(words) and words[end] not in ("(", ")")
