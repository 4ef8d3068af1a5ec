"""Rewrites `kernel<<<blocks, ...>>>(arguments)`, which is no C++, as a call after `npusim::configure`."""

from collections.abc import Iterator, Sequence

from npusim.cpp.tokens import Edit, Token, closing_bracket, edited, tokenize

_KEYWORDS_BEFORE_A_CALL = ("return", "else", "do")


def rewrite_launches(text: str, drop: bool = False) -> str:
    """Write `(::npusim::configure(blocks, ...), kernel(arguments))`. What is malformed is left for clang to report.

    With `drop`, the kernel is left out. An operator's build takes no host code from the kernel's file.
    """
    if "<<<" not in text:
        return text
    code, directives = tokenize(text)
    bodies = [_macro_body(directive) for directive in directives if directive[1:] and directive[1].text == "define"]
    untyped = {c.text for a, b, c in zip(code, code[1:], code[2:]) if (a.text, b.text, c.kind) == ("void", "*", "name")}
    forks = [directive[0].start for directive in directives]  # where an #if may split the code
    return edited(text, [edit for tokens in (code, *bodies) for edit in _edits(text, tokens, untyped, forks, drop)])


def _macro_body(directive: list[Token]) -> list[Token]:
    has_parameters = len(directive) > 3 and directive[3].text == "(" and directive[3].start == directive[2].end
    return directive[(closing_bracket(directive, 3) or 0) + 1 if has_parameters else 3 :]


def _edits(text: str, tokens: Sequence[Token], untyped: set[str], forks: list[int], drop: bool) -> Iterator[Edit]:
    done, wrapped = 0, set[Edit]()  # the branches of an #if may share arguments
    for opening, token in enumerate(tokens):
        if token.text != "<<<" or opening <= done or tokens[opening - 1].text == "operator":
            continue
        first, closing = _start_of_kernel(tokens, opening), _end_of_configuration(tokens, opening)
        if first is None or closing is None or first < done:
            continue
        done = closing + 3
        kernel = text[tokens[first].start : token.start]
        kernel = "[](auto...) {}" + "\n" * kernel.count("\n") if drop else kernel
        configuration = text[token.end : tokens[closing].start]
        launch = f"::npusim::configure({configuration}), {kernel}"
        # In a macro, the arguments may come from outside. The launch is then a statement, and needs no brackets.
        # It gets none either if an #if splits it, since the closing bracket could be in another branch.
        last = closing_bracket(tokens, done) if done < len(tokens) and tokens[done].text == "(" else None
        if last is not None:
            wrapped.update(_untyped_arguments(tokens[done : last + 1], untyped))
            if not any(tokens[closing].start < fork < tokens[last].start for fork in forks):
                launch = f"({launch}"
                yield Edit(tokens[last].end, tokens[last].end, ")")
        yield Edit(tokens[first].start, tokens[closing + 2].end, launch)
    yield from wrapped


def _untyped_arguments(bracketed: Sequence[Token], untyped: set[str]) -> Iterator[Edit]:
    """Let each variable that the file declares as a `void*` stand for a pointer of any type."""
    depth = 0
    for before, token, after in zip(bracketed, bracketed[1:], bracketed[2:]):
        depth += (before.text in ("(", "[", "{")) - (before.text in (")", "]", "}"))
        if depth == 1 and token.text in untyped and before.text in ("(", ",") and after.text in (",", ")"):
            yield Edit(token.start, token.end, f"::npusim::as_argument({token.text})")


def _start_of_kernel(tokens: Sequence[Token], end: int) -> int | None:
    """Walk back over such as `ops::scale<half, (N > 1)>`, `name##_kernel`, `NAME(half)` or `table[i]`."""
    index: int | None = end - 1
    while index is not None and index >= 0:
        if tokens[index].text in (">", ")", "]"):
            opening = _opening_bracket(tokens, index)
            if opening is not None and tokens[index].text == ")" and not _is_name(tokens, opening - 1):
                return opening
            index = None if opening is None else opening - 1
        elif tokens[index].kind not in ("name", "number"):
            return None
        elif index == 0 or tokens[index - 1].text not in ("::", "##", ".", "->"):
            return index
        elif tokens[index - 1].text == "::" and not _is_name(tokens, index - 2) and tokens[index - 2].text != ">":
            return index - 1
        else:
            index -= 2
    return None


def _is_name(tokens: Sequence[Token], index: int) -> bool:
    keywords = (*_KEYWORDS_BEFORE_A_CALL, "if", "for", "while", "constexpr")
    return index >= 0 and tokens[index].kind == "name" and tokens[index].text not in keywords


def _opening_bracket(tokens: Sequence[Token], closing: int) -> int | None:
    """Inside round and square brackets, `<` and `>` are taken for operators."""
    brackets = angles = 0
    for index in range(closing, -1, -1):
        text = tokens[index].text
        brackets += (text in (")", "]")) - (text in ("(", "["))
        if brackets == 0:
            angles += (text == ">") - (text == "<")
        if brackets < 0 or text == ";":
            return None
        if brackets == angles == 0:
            return index
    return None


def _end_of_configuration(tokens: Sequence[Token], opening: int) -> int | None:
    """Return the index of `>>>`. If more `>` touch it, the first of them close templates."""
    brackets = 0
    for index in range(opening + 1, len(tokens) - 2):
        text = tokens[index].text
        brackets += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
        if brackets < 0 or (text == ";" and brackets == 0):
            return None
        closers = [token.text == ">" for token in tokens[index : index + 4]]
        if brackets == 0 and closers in ([True] * 3, [True] * 3 + [False]) and not _goes_on(tokens, index + 3):
            return index
    return None


def _goes_on(tokens: Sequence[Token], index: int) -> bool:
    return index < len(tokens) and tokens[index].text in ("::", ",")
