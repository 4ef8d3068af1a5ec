"""The finding that ends a launch."""

import pytest

from npusim import KernelError


def only_finding(launch):
    with pytest.raises(KernelError) as caught:
        launch()
    (finding,) = caught.value.findings
    return finding
