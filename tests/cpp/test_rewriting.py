"""The tokenizer, launches and constants, as text. Nothing here runs the compiler."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npusim import InputError
from npusim.cpp.constants import check_expression, definitions_of, find_constants, replacement
from npusim.cpp.launches import rewrite_launches
from npusim.cpp.tokens import edited, line_number, tokenize

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
FILE = Path("/k.cpp")

LITERALS = ['"k<<<1>>>(a)"', r'"\" // "', "'\"'", r"'\''", 'R"x(k<<<1>>>() )" \n /*)x"', 'u8"/*"', '"a\\\nb"']
WORDS = ["name", "R", "u8", "1'000'000", "0x1p-3f", "1e+5", ".5", "<<<", "<<", ">", "::", "(", ")", ";", "/", "长度"]
GAPS = [" ", "\n", "\t", " \\\n ", " /* k<<<1>>>(); \n ' */ ", " // it's k<<<1>>>() \\\n still a comment\n"]


@SEEDED
@given(st.lists(st.tuples(st.sampled_from(LITERALS + WORDS), st.sampled_from(GAPS))))
def test_tokens_come_back_as_they_were_written(pieces):
    text = "".join(token + gap for token, gap in pieces)
    code, directives = tokenize(text)
    assert [token.text for token in code] == [token for token, _ in pieces] and not directives
    assert all(text[token.start : token.end] == token.text for token in code)


def test_a_directive_ends_at_the_first_line_break_outside_splices_and_comments():
    code, directives = tokenize("a # b\n /* */ # define X 1 \\\n 2 /* \n */ 3\n c")
    assert [token.text for token in code] == ["a", "#", "b", "c"]
    assert [[token.text for token in tokens] for tokens in directives] == [["#", "define", "X", "1", "2", "3"]]


KERNELS = ["k", "ns :: k", ":: k", "k < half >", "k < A < B > >", "k < ( 2 > 1 ) , 3 >", "NAME ( half )", "table [ 1 ]"]
CONFIGURATIONS = ["8", "n , nullptr , stream", "n > > 1 , 0", "blocks < A < B > > ( ) , 0", "N < int >", "f ( a , b )"]
ARGUMENTS = ["", "x , y", "f ( x ) , ( int ) y", "\")\" , '('"]
BEFORE = ["", "x = 1 ;", "if ( x )", "{ } else", "case 1 :", "for ( ; ; )"]


@SEEDED
@given(*map(st.sampled_from, (BEFORE, KERNELS, CONFIGURATIONS, ARGUMENTS)), st.booleans(), st.randoms())
def test_a_launch_becomes_two_calls_and_no_line_moves(before, kernel, configuration, arguments, in_macro, random):
    def written(line):
        gaps = [gap for gap in GAPS if not (in_macro and gap.endswith("\n"))]
        return "#define GO(x) " * in_macro + "".join(word + random.choice(gaps) for word in line.split())

    def words(text):
        return [token.text for token in (tokenize(text).directives[0] if in_macro else tokenize(text).code)]

    text = written(f"{before} {kernel} <<< {configuration} >>> ( {arguments} ) ; end")
    expected = written(f"{before} ( :: npusim :: configure ( {configuration} ) , {kernel} ( {arguments} ) ) ; end")
    rewritten = rewrite_launches(text)
    assert words(rewritten) == words(expected)
    assert line_number(rewritten, rewritten.rindex("end")) == line_number(text, text.rindex("end"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k<A<B>><<<N<int>>>>(a);", "(::npusim::configure(N<int>), k<A<B>>(a));"),
        ("#define GO(k) k##_f<<<1>>>", "#define GO(k) ::npusim::configure(1), k##_f"),
        ("#define GO (k)<<<1>>>()", "#define GO (::npusim::configure(1), (k)())"),
        (
            "#if A\nk<<<1>>>\n#else\nk<<<2>>>\n#endif\n(a);",
            "#if A\n::npusim::configure(1), k\n#else\n::npusim::configure(2), k\n#endif\n(a);",
        ),
        (
            "#if A\nk<<<1>>>(a,\n#else\nk<<<2>>>(b,\n#endif\nc);",
            "#if A\n::npusim::configure(1), k(a,\n#else\n::npusim::configure(2), k(b,\n#endif\nc);",
        ),
        ("k<<<1>>>([] { j<<<2>>>(); }());", "(::npusim::configure(1), k([] { (::npusim::configure(2), j()); }()));"),
        (
            "k<<<1>>>(a\n#if A\n)\n#else\n, b)\n#endif\n;",
            "::npusim::configure(1), k(a\n#if A\n)\n#else\n, b)\n#endif\n;",
        ),
        ("friend S& operator<<<T>(S&, A<B<C<T>>>);", None),
        ("<<<<<<< HEAD\nint a;\n>>>>>>> theirs", None),
        ("k<<<1>>(a);", None),
    ],
)
def test_launches_in_odd_places(text, expected):
    assert rewrite_launches(text) == (expected or text)


@SEEDED
@given(
    st.lists(st.sampled_from([*WORDS, *GAPS, *"{}[]<,=#'\"*", "define", "const", "struct", "namespace", "if", "else"]))
)
def test_no_text_breaks_the_rewriting(pieces):
    text = " ".join(pieces)
    assert rewrite_launches(text).count("\n") == text.count("\n")
    assert all(text[each.start : each.end].strip() for each in find_constants(FILE, text))


CONSTANTS = """
#define A 1 // a comment
#define NOT_A_CONSTANT(x) x
#define GUARD
constexpr int B = A + 1, C = Pair<1, 2>::first, D{4};
static const unsigned E(5);
int variable = 0;
const char* pointer = "moves";
const Config<int, 3> F = {1, {2}};
const int table[] = {1, 2};
constexpr int function(int x = 1) { constexpr int G = 7; const int plain = 8; return x; }
template <class T = int> constexpr int of_a_type = 1;
namespace outer::inner { extern "C" { inline constexpr float H = 0.5f; } }
template <class T, int N = 2> class __attribute__((packed)) Kernel final : public Base<T> {
public:
    Kernel() : a{1}, b(2) {}
    bool operator<(const Kernel&) const { return true; }
    virtual int f() const = 0;
    static constexpr int I = 9;
    const int member = 1;
};
#if X
void run(int) {
#else
void run() {
#endif
    if constexpr (B == 2) { constexpr int J = 10; }
}
constexpr auto K = [] { return 11; }();
"""


def test_constants_are_found_where_they_are_defined():
    assert {each.full_name: each.value for each in find_constants(FILE, CONSTANTS)} == {
        **{"::A": "1", "::B": "A + 1", "::C": "Pair<1, 2>::first", "::D": "4", "::E": "5", "::F": "{1, {2}}"},
        **{"function::G": "7", "outer::inner::H": "0.5f", "Kernel::I": "9", "run::J": "10"},
        "::K": "[] { return 11; }()",
    }


def replaced(text, name, value):
    new = edited(text, [replacement(each, value) for each in definitions_of(name, {FILE: text})])
    return {each.full_name: each.value for each in find_constants(FILE, new)}


@pytest.mark.parametrize(
    ("old", "value", "new"),
    [
        ("#define N 0.5f", "2", "2.0f"),
        ("#define N 8UL", "16", "16UL"),
        ("#define N (0.5f)", "2", "2.0f"),
        ("#define N (1ULL << 20)", "0x10", "0x10ULL"),
        ("#define N (1 << 20u)", "16", "16"),
        ("#define N (4u * 1'024L)", "16", "16L"),
        ("constexpr auto N = 1.f / 2;", "2", "2.0f"),
        ("constexpr auto N = 1.f / 2.0;", "2", "2.0"),
        ("constexpr uint16_t N = 2;", "64 * 1024", "{64 * 1024}"),  # so that clang refuses what does not fit
        ("[[maybe_unused]] constexpr int N __attribute__((used)) = 8;", "M", "M"),
        ("#define N 8", "4 + 4", "(4 + 4)"),
        ("constexpr auto N = 8u;", "16", "16u"),
        ("#define N 8", "-1", "(-1)"),
        ("#define N half", "Vector<unsigned char, 2>*", "Vector<unsigned char, 2>*"),
        ("constexpr int N = 8;", "1, M = 2", "(1, M = 2)"),
        ("constexpr P N = {8, 9};", "{1, 2}", "{1, 2}"),
    ],
)
def test_a_new_value_keeps_the_type_and_stays_one_value(old, value, new):
    assert replaced(old, "N", value) == {"::N": new}


@pytest.mark.parametrize("rest", ["table[2] = {1, 2}", "*pointer = nullptr", "other(3)"])
def test_a_new_value_leaves_the_next_variable_of_its_statement(rest):
    text = f"constexpr int N = f(1, 2), {rest};"
    (constant,) = definitions_of("N", {FILE: text})
    assert text[: constant.start] + text[constant.end :] == f"constexpr int N = , {rest};"


def test_which_definitions_a_name_stands_for():
    text = "namespace a { constexpr int N{1}; } namespace b { constexpr int N{2}; } void f() { constexpr int N{3}; }"
    assert replaced(text, "b::N", "7") == {"a::N": "1", "b::N": "7", "f::N": "3"}
    assert replaced(text, "f::N", "7") == {"a::N": "1", "b::N": "2", "f::N": "7"}
    assert replaced(text.replace("2", "1"), "N", "7") == {"a::N": "7", "b::N": "7", "f::N": "3"}
    with pytest.raises(InputError, match=r"a::N = 1 \(k.cpp:1\), b::N = 2"):
        replaced(text, "N", "7")


@pytest.mark.parametrize(
    "value",
    [
        "",
        "1; int x",
        "1) + (2",
        "(1",
        "{1)",
        "1 // c",
        "1 /* c",
        "1\n#define A",
        "1 \\",
        '"open',
        "a ## b",
        "1 %>",
        "# 1",
    ],
)
def test_a_value_cannot_leave_its_definition(value):
    with pytest.raises(InputError, match=r"one C\+\+ expression"):
        check_expression("N", value)
