"""The queue at L2 or at DRAM: how long a request waits there, given the transfers under way.

At a utilisation u, a request waits `busy * u / (1 - u)` for its bank or channel. Each transfer has a limited number
of requests in flight, so it slows down as the wait grows, and the two settle where the resource keeps up.

Real cores are out of step by `spread` cycles, while simulated ones move as one. The resource therefore sees their
load averaged over that time: work that arrives in a burst goes into a backlog, which drains in the pause after it.
"""

import math

_NEWTON_STEPS, _PRECISION = 40, 0.02
_IDLE = 1e-9  # a smaller load is what rounding has left


class Queue:
    __slots__ = ("backlog", "busy_cycles", "give", "load", "longest_own_wait", "utilisation", "wait", "wait_integral")

    def __init__(self, busy_cycles: float, entries: float) -> None:
        self.busy_cycles = max(busy_cycles, 1e-3)
        self.longest_own_wait = entries * busy_cycles  # in one bank's queue; past it, all requests wait in one line
        self.wait = 0.0  # by which the transfers are paced
        self.load = 0.0  # the share of the capacity that they take at that pace
        self.give = 0.0  # by how much that falls for each further cycle of waiting
        self.utilisation = 0.0
        self.backlog = 0.0  # cycles of work that has been taken on and not done
        self.wait_integral = 0.0

    def empty(self) -> None:
        self.wait = self.utilisation = self.backlog = 0.0

    def advance(self, cycles: float, spread: float) -> None:
        if self.load > _IDLE:
            backlog = self.backlog + cycles * (self.load - self.utilisation)
            self.backlog = backlog if backlog > 0 else 0.0
        elif self.backlog:
            queued = min(max(self.backlog - spread, 0), cycles)  # which is served at the full rate
            self.backlog = (self.backlog - queued) * math.exp((queued - cycles) / (spread + self.busy_cycles))

    def settle(self, spread: float, horizon: float, scale: float = 1.0) -> float:
        """Set the utilisation for the next `horizon` cycles, with the load scaled. Return the wait that goes with it.

        The backlog at a wait w is `w + spread * u`. It must equal the present one plus what arrives and is not served.
        The load at w is taken to be `free / (1 + damping * w)`, which is exact for transfers that are alike.
        """
        busy, load, wait, backlog = self.busy_cycles, self.load, self.wait, self.backlog
        if load > _IDLE:
            unhindered = max(1 - self.give / load * wait, _IDLE)  # 0 if round trips consist of nothing but this wait
            damping, arriving = self.give / load / unhindered, scale * horizon * load / unhindered
        elif backlog > _IDLE:
            damping = arriving = horizon = 0.0
        else:
            return 0.0
        window = spread + horizon
        for _ in range(_NEWTON_STEPS):
            served, slowed = window / (wait + busy), 1 + damping * wait
            excess = wait + served * wait - backlog - arriving / slowed
            step = excess / (1 + served * busy / (wait + busy) + arriving * damping / (slowed * slowed))
            wait = wait - step if step < wait else 0.0
            if abs(step) < _PRECISION * (wait + busy):
                break
        self.utilisation = wait / (wait + busy)
        return wait

    def relief(self, wait: float) -> float:
        """Return the share of the load that is left at another wait."""
        return self.load / (self.load + self.give * (wait - self.wait)) if self.give > 1e-15 else 1.0

    def straggling(self, in_flight: float, share: float) -> float:
        """Return how much longer than the mean the last of a transfer's requests waits, if this share comes here.

        The queues of the banks differ at random. The longest of n is about the n-th harmonic number times their mean.
        """
        own_wait = self.wait if self.wait < self.longest_own_wait else self.longest_own_wait
        return own_wait * (math.log1p((math.e - 1) * in_flight * share) - share) if share else 0.0
