"""Bad usage of any command ends with status 2 and one line."""

import errno
import shlex
import sys

import pytest

from npusim.cli import _COMMANDS, main
from npusim.errors import unknown_name


@pytest.fixture
def npusim(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("mine")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["npusim", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *((f"{command} --bogus", "--bogus") for command in _COMMANDS),
        ("nope", "No such command 'nope'"),
        ("run", "Missing argument"),
        ("tune add --trials 0", "see 'npusim tune --help'"),
        ("run matmul --set l1_tile=16x16", "too few numbers"),
        ("run add --hw clock_mhz=1e300", "got 1e+300"),
        ("sweep add --out taken", "taken is a file, not a folder"),
    ],
)
def test_bad_usage_gets_one_line(npusim, line, words):
    status, out, err = npusim(line)
    assert (status, out, len(err.splitlines())) == (2, "", 1) and words in err


def test_a_missing_extra_says_what_to_install(npusim, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, err = npusim("sweep add --cluster nowhere")
    assert status == 2 and "pip install '.[cluster]'" in err


def test_output_that_cannot_be_written_gets_one_line(npusim, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys.stdout, "write", full)
    status, _, err = npusim("chips")
    assert status == 2 and "No space left on device" in err


def test_help_and_version(npusim):
    assert npusim("--version")[1].startswith("npusim 0.")
    assert (npusim("--help")[0], npusim("")[0]) == (0, 2)
    assert "sweep" in npusim("")[1]


def test_a_name_is_suggested_only_if_it_is_like_the_unknown_one():
    assert "did you mean 'block_dim'?" in unknown_name("parameter", "blockdim", ["args", "block_dim"])
    assert unknown_name("parameter", "N", ["block_dim"]) == "unknown parameter 'N'. Choose from: block_dim."
