"""The words of one line of LLVM IR."""

import re

NAME = r'(?:"[^"]*"|[-\w.$]+)'  # after its % or @
_TOKEN = re.compile(rf'[%@]{NAME}|c?"[^"]*"|[-+\w.$#!]+|\S')
_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}


class Unreadable(Exception):
    """The text is outside the part of LLVM IR that kernels compile to."""


class Tokens:
    def __init__(self, text: str) -> None:
        self._words, self._place = [*_TOKEN.findall(text), ""], 0

    def peek(self) -> str:
        """Return the next word, or "" at the end."""
        return self._words[self._place]

    def take(self) -> str:
        word = self._words[self._place]
        if not word:
            raise Unreadable("the line ends early")
        self._place += 1
        return word

    def accept(self, word: str) -> bool:
        found = self._words[self._place] == word
        self._place += found
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise Unreadable(f"expected '{word}', but found '{self.peek()}'")

    def skip(self) -> str:
        """Pass over one word with what it has in brackets, as in `dereferenceable(8)`. Return that word."""
        word = self.take()
        if word in _CLOSING:
            while not self.accept(_CLOSING[word]):
                self.skip()
        elif word == "align":
            self.take()
        elif self.peek() == "(":
            self.skip()
        return word


def unescape(quoted: str) -> bytes:
    """Return the bytes of a string such as "a\\0A"."""
    return re.sub(rb"\\(\\|..)", _escaped_byte, quoted[1:-1].encode())


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])


def unquoted(name: str) -> str:
    """LLVM quotes and escapes a name that has other than ASCII's letters, as a Chinese one has."""
    return unescape(name).decode(errors="replace") if name.startswith('"') else name


def source_name(symbol: str) -> str:
    """Return the names within a mangled one, or else the symbol itself."""
    symbol = unquoted(symbol.removeprefix("@"))
    rest, names = symbol.removeprefix("_Z").lstrip("NKL").removeprefix("St").encode(), []
    while digits := rest[: len(rest) - len(rest.lstrip(b"0123456789"))]:  # which count bytes
        names.append(rest[len(digits) :][: int(digits)].decode(errors="replace"))
        rest = rest[len(digits) + int(digits) :].removeprefix(b"L")  # which marks a static name
    return "::".join(names) or symbol.removeprefix("llvm.")
