"""From files on disk to LLVM IR. A value is read from the IR, where a global's first value is written out."""

import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from npusim import InputError
from npusim.cpp import cache, compiler, toolchain
from npusim.cpp.compiler import compile_unit
from npusim.cpp.source import Source, constant_names
from npusim.errors import Line


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def answer(source, version=220, **options):
    return int(re.search(r"@answer = .*global i32 (-?\d+)", compile_unit(source, version, **options).ir)[1])


def refusal(*arguments, **options):
    with pytest.raises(InputError) as caught:
        compile_unit(Source(*arguments, **options), 220)
    return str(caught.value)


def test_each_chip_and_core_has_its_macros(write):
    source = Source(
        write("k.cpp", "#ifdef __DAV_C220_CUBE__\nint answer = 1;\n#else\nint answer = __NPU_ARCH__;\n#endif")
    )
    assert [answer(source), answer(source, cube=True), answer(source, 200)] == [2201, 1, 2002]
    assert compile_unit(source, 220).tells_cores_apart
    assert "the chip decides" in refusal(source.path, {"__NPU_ARCH__": 3510})


def test_appended_text_follows_a_file_that_ends_in_a_comment(write):
    assert answer(Source(write("k.cpp", "constexpr int N = 3; // \\")), appended="int answer = N;") == 3


def test_a_launch_in_a_header_compiles_under_its_own_name_and_line(write):
    header = write("go.h", "inline void go() {\n  k<int><<<8,\n  nullptr>>>(1);\n  static_assert(__LINE__ == 4);\n}")
    main = write("k.asc", 'template <class T> __global__ void k(T) {}\n#include "go.h"\nint main() { go(); }')
    unit = compile_unit(Source(main), 220)
    assert unit.files == [main, header] and f'filename: "{header}"' in unit.ir and "<<<" in header.read_text()


@pytest.mark.parametrize("include", ['#include "n.h"', "#define TEXT(x) #x\n#include TEXT(n.h)"])
def test_the_cache_runs_no_process_until_a_file_changes_or_is_shadowed(write, tmp_path, monkeypatch, include):
    write("second/n.h", "#include <deep.h>")
    write("second/deep.h", "#define N 1")
    write("first/other.h", "")
    source = Source(write("k.cpp", f"{include}\nint answer = N;"), include=[tmp_path / "first", tmp_path / "second"])
    assert answer(source) == 1
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "Popen")
        assert answer(source) == 1
    for number, name in enumerate(["second/deep.h", "first/deep.h", "first/n.h", "n.h"], 2):
        write(name, f"#define N {number}")
        assert answer(source) == number


def test_the_cache_notices_a_header_that_was_only_asked_for(write):
    source = Source(write("k.cpp", '#if __has_include("n.h")\nint answer = 2;\n#else\nint answer = 1;\n#endif'))
    assert answer(source) == 1
    write("n.h", "")
    assert answer(source) == 2


def test_an_entry_is_made_once_and_never_in_part(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUSIM_CACHE", str(tmp_path))
    made = []

    def make(path):
        path.write_text("whole")
        made.append(path)
        1 / (len(made) - 1)

    with pytest.raises(ZeroDivisionError):
        cache.cached(["key"], ".txt", make)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: cache.cached(["key"], ".txt", make).read_text(), range(8)))
    assert found == ["whole"] * 8 and len(made) == 2


def test_pruning_takes_what_has_gone_unused_for_longest(write, tmp_path):
    for days, name in enumerate(["new", "older/inside", "oldest"]):
        write(name, "x" * 100)
        os.utime(tmp_path / name.partition("/")[0], (time.time() - days * 86400,) * 2)
    cache.prune(tmp_path, 250)
    assert sorted(os.listdir(tmp_path)) == ["new", "older"]
    cache.prune(tmp_path, 0)
    assert os.listdir(tmp_path) == ["new"]


def test_a_cache_that_cannot_be_written_names_the_variable(write, monkeypatch):
    monkeypatch.setenv("NPUSIM_CACHE", str(write("a file", "")))
    assert "NPUSIM_CACHE" in refusal(write("k.cpp", ""))


def test_a_pickled_source_compiles_where_its_files_are_missing(write, tmp_path):
    write("project/common/n.h", "constexpr int N = 1;")
    main = write("project/src/k.cpp", '#include "../common/n.h"\n#include <m.h>\nint answer = N + M;')
    source = Source(main, include=write("project/more/m.h", "#define M 10").parent, constants={"N": 2})
    packed = pickle.dumps(source)
    assert pickle.loads(packed) == source
    shutil.rmtree(tmp_path / "project")
    assert answer(pickle.loads(packed)) == 12


@pytest.mark.parametrize(
    "text",
    [
        "struct half {}; int y1, answer = 1;",
        "#ifdef LOUD\n#include <iostream>\n#include <kernel_operator.h>\n#endif\nstruct half {}; int y1, answer = 1;",
        "#ifdef LOUD\n#include <vector>\n#endif\ntemplate <class T> constexpr int round(T) { return 1; }\n"
        "int answer = round(7.0);",
    ],
)
def test_precompiled_headers_do_not_change_what_compiles(write, text):
    assert answer(Source(write("k.cpp", text))) == 1


def test_constants_are_replaced_in_headers_and_in_every_branch(write):
    write("n.h", "#if __CCE_AICORE__ == 220\n#define N 1\n#else\n#define N 2\n#endif")
    text = '#include "n.h"\nstruct K { static constexpr int M =\n 3; };\n\nint answer = N * K::M + __LINE__;'
    source = Source(write("k.cpp", text), constants={"N": "2 + 3", "M": 100})
    assert answer(source) == answer(source, 200) == 505
    assert constant_names(source) == {"M": "3", "N": "1"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"constants": {"BUFFER_NUMS": 1}}, "unknown constant 'BUFFER_NUMS'; did you mean 'BUFFER_NUM'?"),
        ({"constants": {"BUFFER_NUM": 300}}, "k.cpp:1: BUFFER_NUM cannot be 300"),
        ({"constants": {"BUFFER_NUM": 1.5}}, "k.cpp:1: BUFFER_NUM cannot be 1.5"),
        ({"constants": {"BUFFER_NUM": [1]}}, "give a finite number"),
        ({"constants": {"TILE": 1}, "defines": ["TILE=4"]}, "k.cpp:3: TILE is set, but an #if leaves"),
        ({"constants": ["TILE"]}, "constants is a dict"),
        ({"defines": {"A B": 1}}, "not the name of a macro"),
        ({"defines": {"A": "1\nint x;"}}, "on one line"),
        ({"include": "nowhere"}, "-I nowhere: no such folder"),
    ],
)
def test_bad_options(write, options, expected):
    path = write("k.cpp", "constexpr unsigned char BUFFER_NUM = 2;\n#ifndef TILE\n#define TILE 8\n#endif")
    assert expected in refusal(path, **options)


def test_an_asc_file_needs_no_include_for_the_keywords(write):
    assert answer(Source(write("k.asc", "__global__ __aicore__ void k(GM_ADDR) {}\nint answer = sizeof(half);"))) == 2


def test_a_call_that_fits_no_overload_of_the_api_gets_a_short_message(write):
    text = '#include "kernel_operator.h"\nusing namespace AscendC;\n'
    message = refusal(write("k.cpp", text + "void f(LocalTensor<half> a, LocalTensor<float> b) { Add(a, a, b, 64); }"))
    assert message.startswith("k.cpp:3: no matching function for call to 'Add'") and "('half' vs. 'float')" in message
    assert ".h:" not in message and len(message.splitlines()) <= 4


def test_errors_in_the_library_are_placed_at_the_users_line(write):
    text = "#include <algorithm>\nstruct S {};\nvoid f(S* s) {\n  std::sort(s, s + 2);\n  std::max(1, 2.0);\n}"
    message = refusal(write("k.cpp", text))
    assert "k.cpp:4: invalid operands to binary expression" in message and "\n    std::sort(s, s + 2);" in message
    assert "k.cpp:5: no matching function for call to 'max'" in message and "conflicting types" in message
    assert "libcxx" not in message and len(message.splitlines()) < 12


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('\n#include "mine.h"', r"k.cpp:2: 'mine.h' file not found.* -I"),
        ("\nint n = TILE_NUM;", r"k.cpp:2: use of undeclared identifier 'TILE_NUM'.* -D TILE_NUM="),
        ('\n#include "k.cpp"\n#include "k.cpp"', r"k.cpp:2: #include nested too deeply"),
        ('\n#include "/dev/null"', r"k.cpp:2: /dev/null is a pipe or a device"),
        ("\ntemplate <int N> struct A : A<N + 1> {};\nA<0> a;", r"k.cpp:2: recursive template instantiation"),
        ("\n#if (MODE) == 1\n#endif", r"k.cpp:2: #if needs the value of MODE.* -D MODE=0"),
        ("#define IS_TWO (MODE == 2)\n#if IS_TWO\n#else\n#error no\n#endif", r"k.cpp:2: #if needs the value of MODE"),
        ("int a;".encode("utf-16"), "is in UTF-16"),
        (b"\x7fELF\0\0", "is not text"),
    ],
)
def test_bad_source_is_refused_at_its_line(write, text, expected):
    assert re.search(expected, refusal(write("k.cpp", text)))


def test_a_test_for_dt_float32_takes_it_as_zero(write):
    assert answer(Source(write("k.cpp", "#if 0 == DT_FLOAT32\nint answer = 1;\n#endif"))) == 1


def test_templates_that_multiply_are_stopped_and_placed(write, monkeypatch):
    monkeypatch.setattr(compiler, "MAX_SMALL_FILE_SECONDS", 1)
    text = """template <int N, long K> constexpr long f = f<N - 1, 2 * K> + f<N - 1, 2 * K + 1>;
    template <long K> constexpr long f<0, K> = 1;
    long all = f<40, 1>;"""
    assert re.match(
        r"k.cpp:1: .* needs more than the limit of .*; templates nest deeply", refusal(write("k.cpp", text))
    )


def test_a_huge_file_is_refused_unread(write):
    os.truncate(write("table.h", ""), 2**33)
    assert "table.h takes the source past the limit of 16 MiB" in refusal(write("k.cpp", '#include "table.h"'))


def test_a_switch_that_nobody_defined_is_a_warning_also_from_the_cache(write, tmp_path, capsys):
    write("common/a.h", "#if !(DEBUG) && 1 < 2\n#endif")
    text = "#include <a.h>\n#if defined(A) && A == 1 || __CCE_KT_TEST__ == 1\n#endif\n#define N 1\nint answer = N;"
    source = Source(write("k.cpp", text), {"N": 2}, tmp_path / "common")
    for _ in range(2):
        compiler._printed_warnings.clear()
        assert answer(source) == 1
        first, second = re.findall(r"^warning: (.*)", capsys.readouterr().err, re.MULTILINE)
        assert (
            first.startswith("a.h:1: #if takes DEBUG as false") and "replaces -D N; to change it, use --set" in second
        )


@pytest.mark.parametrize(("encoding", "line_end"), [("gbk", "\n"), ("gbk", "\r\n"), ("utf-8-sig", "\r\n")])
def test_source_as_windows_saves_it(write, capsys, encoding, line_end):
    compiler._printed_warnings.clear()
    assert "淺".encode("gbk").endswith(b"\\")
    text = '#define N \\\n 1\nconst char* s = "淺"; // 淺\nint answer = N + __LINE__; // 长度\n'
    path = write("核.cpp", text.replace("\n", line_end).encode(encoding))
    assert answer(Source(path, constants={"N": 10})) == 14
    assert Line(str(path), 4).text == "int answer = N + __LINE__; // 长度"
    assert ("核.cpp:3: a compiler that does not know GBK" in capsys.readouterr().err) == (encoding == "gbk")


@pytest.mark.parametrize("missing", [["ziglang", "locket", "platformdirs"], ["locket"]])
def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch, missing):
    monkeypatch.delenv("NPUSIM_CACHE", raising=False)
    for package in missing:
        monkeypatch.setitem(sys.modules, package, None)
    toolchain.zig_path.cache_clear()
    toolchain.toolchain_version.cache_clear()
    (tmp_path / "any.cpp").write_text("int x;")
    with pytest.raises(InputError, match="install npusim with its cpp extra"):
        compile_unit(Source(tmp_path / "any.cpp"), 220)


@pytest.mark.parametrize(
    ("includes", "for_host"),
    [("kernel_operator.h", False), ("kernel_operator.h iostream", False), ("npusim/operator/cann.h", True)],
)
def test_the_precompiled_headers_build_and_are_used(tmp_path, monkeypatch, includes, for_host):
    """A compile falls back on the plain headers without a word, and is then many times slower."""
    commands, run_clang = [], compiler.run_clang
    monkeypatch.setattr(compiler, "run_clang", lambda words, **more: commands.append(words) or run_clang(words, **more))
    (tmp_path / "any.cpp").write_text("".join(f"#include <{name}>\n" for name in includes.split()))
    compile_unit(Source(tmp_path / "any.cpp", {"NEW": time.time_ns()}), None if for_host else 220)
    assert ["-include-pch" in command for command in commands] == [True]
