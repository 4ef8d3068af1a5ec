"""Pieces for the kernels that the checks are tried on."""

import numpy as np
from on_chip import drain

from npusim import asc
from npusim.asc import TPosition


def ub(address=0, count=128):
    return asc.LocalTensor(asc.float32, TPosition.VECCALC, address, count)


def sync(event, event_id=0):
    asc.set_flag(event, event_id)
    asc.wait_flag(event, event_id)


def load(tensor, source, count=128):
    asc.data_copy(tensor, source, count)
    drain()
    return tensor


def arrays(count=2, size=1024):
    return [np.arange(size, dtype=np.float32) + size * n for n in range(count)]


def marks(finding):
    return [line.text.rpartition("# ")[2] for line in finding.lines]
