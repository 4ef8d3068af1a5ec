"""--allow in each command, and outputs that count as never written."""

import json
import sys

import pytest

import npusim
from npusim import asc, cli
from npusim.ops import layout


@asc.jit(auto_sync=False)
def unordered_copy(x: asc.GlobalAddress, y: asc.GlobalAddress):
    x_gm, y_gm, buffer = asc.GlobalTensor(), asc.GlobalTensor(), asc.TBuf(asc.TPosition.VECCALC)
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    asc.TPipe().init_buffer(buffer, 128)
    local = buffer.get(asc.float16)
    asc.data_copy(local, x_gm, 64)
    asc.data_copy(y_gm, local, 64)


@npusim.workload
def racing(host):
    unordered_copy[1](host.random("x", 64), host.empty("y", 64))


@npusim.workload
def named_alike(host, allow: str = "nothing", races: bool = False):
    if races:
        racing(host)
    layout.copy(host.random("x", 64))


@pytest.mark.parametrize("command", ["run", "sweep", "tune", "compare"])
def test_each_command_gives_a_time_in_spite_of_an_allowed_error(command, monkeypatch, capsys):
    for options, status in (([], 1), (["--allow", "rase"], 2), (["--allow", "flag", "--allow", "race"], 0)):
        capsys.readouterr()
        words = [command, f"{__file__}:named_alike", "--set", "races=true", "--json", *options]
        monkeypatch.setattr(sys, "argv", ["npusim", *words])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert stop.value.code == status
    assert json.loads(capsys.readouterr().out)["time_us"] > 0


def test_the_error_stays_as_a_warning():
    findings = npusim.run(racing, allow=["race"]).findings
    assert {(finding.kind, finding.severity) for finding in findings} == {("race", "warning")}


def test_a_saved_point_is_not_used_for_other_allowed_kinds(tmp_path):
    assert [npusim.sweep(racing, allow=allow, out=tmp_path).status[0] for allow in ("race", ())] == ["ok", "race"]


def test_a_parameter_called_allow_keeps_the_keyword():
    assert npusim.run(named_alike, allow="race").params["allow"] == "race"
    assert list(npusim.sweep(named_alike, allow=["a", "b"]).allow) == ["a", "b"]
    assert npusim.run(named_alike, allow=frozenset(["race"]), races=True).params["allow"] == "nothing"


def test_reading_an_empty_array_is_caught():
    @npusim.workload
    def reads(host):
        host.expect("y", layout.copy(host.empty("x", 64)), lambda: [0.0] * 64)

    with pytest.raises(npusim.KernelError, match="uninitialized"):
        npusim.run(reads)


def test_an_output_that_no_kernel_writes_does_not_match_zeros():
    @npusim.workload
    def skips(host, dtype: str):
        layout.copy(host.random("x", 64))
        host.expect("y", host.empty("y", 64, dtype), lambda: [0] * 64)

    assert not any(npusim.run(skips, dtype=dtype).correct for dtype in ("float16", "int32"))
