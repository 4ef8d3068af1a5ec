import json

import pytest
from golden_cycles import GOLDEN_FILE, cases, cycles, label

GOLDEN = json.loads(GOLDEN_FILE.read_text())


@pytest.mark.parametrize("case", cases(), ids=lambda case: label(*case))
def test_the_cycle_count_has_not_moved(case):
    assert cycles(*case) == GOLDEN.get(label(*case)), "if the change is meant, run `make golden` and commit the counts"
