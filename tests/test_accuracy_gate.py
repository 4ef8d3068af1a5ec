"""Agreement with the measured times of the known tilings. `make gate` adds slow cases and the vendor's operators."""

from validation import gate
from validation.cases import read_cases


def test_no_series_or_trust_class_is_predicted_worse_than_recorded():
    errors = gate.tiling_errors(case for case in read_cases() if not case.slow)
    assert gate.regressions(errors) == []
    assert errors.keys() == {group for group in gate.recorded_errors() if not group.startswith(("case", "family"))}


def test_the_gate_notices_a_slower_launch():
    cases = [case for case in read_cases() if case.series == "cannbot_relu"]
    errors = gate.tiling_errors(cases, hw={"launch.task_us": 1.5})
    assert any(line.startswith("series cannbot_relu: the mean error rose") for line in gate.regressions(errors))


def test_a_group_without_a_record_does_not_pass():
    assert "no error is recorded" in gate.regressions({"series new": 0.0})[0]
