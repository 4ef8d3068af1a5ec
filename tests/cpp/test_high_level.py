"""The C++ spellings of the high-level API. tests/test_adv_*.py test what the functions compute."""

import inspect
import operator
import re
from pathlib import Path

import numpy as np
from scipy import special

import npusim
from npusim import adv, cpp
from npusim.cpp.high_level.headers import high_level_headers
from npusim.cpp.host import run_program
from npusim.cpp.source import Source

FILE = Path(__file__).with_name("programs") / "high_level.cpp"


def test_each_form_fits_its_python_function_and_each_function_has_a_form():
    text = "".join(high_level_headers().values())
    calls = {tuple(call.split()) for call in re.findall(r'(?:"high_level", |"HighLevel", text\()"([\w. ]+)"', text)}
    for name, *keywords in calls:
        inspect.signature(operator.attrgetter(name)(adv)).bind(**dict.fromkeys(keywords))
    functions = {name for name, value in vars(adv).items() if inspect.isfunction(value) and name[0] != "_"}
    unreached = {
        name for name in functions - {call[0] for call in calls} if not re.search("matmul|config|unknown", name)
    }
    assert unreached == {"concat", "extract"}  # which go with the basic API's Sort


def test_a_kernel_gives_what_numpy_does():
    x, y = np.random.default_rng(0).uniform(-4, 4, (4, 32)).astype(np.float32), np.zeros((16, 128), np.float32)
    with npusim.Device("910b3"):
        assert cpp.load(FILE).spellings[1](x, y, 4).findings == []
    places, centred, halves = np.arange(128).reshape(4, 32), x - x.mean(1, keepdims=True), x.astype(np.float16)
    expected = [
        special.expit(x), 2**x, x * x * special.expit(x), x * special.expit(1.702 * x), x[:, :30].mean(1), x.sum(0),
        x[0, :4].repeat(32), 1 + places / 2, special.softmax(x, 1), np.exp(x - x.max(1, keepdims=True)),
        centred / np.sqrt(x.var(1, keepdims=True) + 0.5), x.cumsum(1), np.sort(x), places * x[0], places / 4,
        (np.rint(halves * halves[0] + 1) + 2) / 2,
    ]  # fmt: skip
    for part, (result, values) in enumerate(zip(y, expected, strict=True)):
        np.testing.assert_allclose(result[: values.size], values.ravel(), 1e-5, 1e-5, err_msg=f"part {part}")


def test_the_host_functions_give_the_librarys_sizes(capsys):
    assert run_program(Source(FILE), [], npusim.Device("910b3")) == ""
    expected = [(3 * 20 * 256 * 4, 3 * 256), (4, 0), (16 * 256 * 4, (16 + 256 + 64) * 4), (8, 4), (0.1, 2)]
    assert capsys.readouterr().out.splitlines() == [f"{first} {second}" for first, second in expected]
