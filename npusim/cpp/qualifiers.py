"""Removes `[aicore]` and `[host, aicore]`, by which Huawei's compiler is told where a function may run."""

from collections.abc import Iterator, Sequence

from npusim.cpp.tokens import Edit, Token, edited, tokenize

_QUALIFIERS = (["[", "aicore", "]"], ["[", "host", ",", "aicore", "]"], ["[", "aicore", ",", "host", "]"])
_SPECIFIERS = ("inline", "static", "constexpr", "__inline__", "__forceinline__", "__global__")


def without_qualifiers(text: str) -> str:
    """An index or a lambda's capture that is called `aicore` stays."""
    if "aicore" not in text.replace("__aicore__", ""):
        return text
    code, directives = tokenize(text)
    # A macro's body is what follows `#`, `define` and its name.
    bodies = [directive[3:] for directive in directives if directive[1:] and directive[1].text == "define"]
    return edited(text, [edit for tokens in (code, *bodies) for edit in _edits(tokens)])


def _edits(tokens: Sequence[Token]) -> Iterator[Edit]:
    words = [token.text for token in tokens]
    for start in (index for index, word in enumerate(words) if word == "["):
        for qualifier in _QUALIFIERS:
            end = start + len(qualifier)
            starts_declaration = end < len(tokens) and (tokens[end].kind == "name" or words[end] == "~")
            if words[start:end] == qualifier and (start == 0 or words[start - 1] in _SPECIFIERS or starts_declaration):
                yield Edit(tokens[start].start, tokens[end - 1].end, " ")
