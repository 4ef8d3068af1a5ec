"""The links between cards and to the host, as SimPy resources."""

from collections.abc import Iterable, Sequence

import numpy as np
import simpy

from npusim.engine.memory import BandwidthUse, MemorySystem
from npusim.engine.pipes import Process
from npusim.hardware import Chip
from npusim.hardware.system import Link, System

LinkName = tuple[str, int | str, int]  # its kind, then two cards, or "in" or "out" and one card


def links_between(system: System, src: np.ndarray, dst: np.ndarray) -> list[tuple[Link, np.ndarray]]:
    """Return each kind of link that these pairs of cards use, with a mask of the pairs that do."""
    apart = src // system.cards_per_server != dst // system.cards_per_server
    joined = (src // system.cards_per_module == dst // system.cards_per_module) & (system.module is not None)
    kinds = ((system.module, joined), (system.inside, ~apart & ~joined), (system.across, apart))
    return [(link, pairs) for link, pairs in kinds if link is not None and pairs.any()]


def link_between(system: System, src: int, dst: int) -> Link:
    return links_between(system, np.array([src]), np.array([dst]))[0][0]


def link_names(link: Link, src: int, dst: int) -> list[LinkName]:
    """Return the links that a transfer between two cards holds."""
    return [(link.kind, src, dst)] if link.point_to_point else [(link.kind, "out", src), (link.kind, "in", dst)]


class Links:
    """A link carries one transfer at a time, in the order of arrival. Each direction is a link of its own."""

    def __init__(self, env: simpy.Environment, chip: Chip) -> None:
        self.env = env
        self._l2_rate = chip.bytes_per_cycle(chip.l2.bandwidth_gb_s)
        self._dram_rate = chip.bytes_per_cycle(chip.dram.bandwidth_gb_s)
        self._resources: dict[LinkName, simpy.Resource] = {}

    def carry(self, links: Sequence[LinkName], cycles: float, traffic: Iterable[tuple[MemorySystem, float]]) -> Process:
        """Hold `links`, outgoing ones first, while each memory system of `traffic` moves its bytes."""
        held = []
        for link in links:
            if link not in self._resources:
                self._resources[link] = simpy.Resource(self.env)
            held.append(self._resources[link].request())
            yield held[-1]
        for memory, size_bytes in traffic:
            if cycles and size_bytes:
                dram = min(size_bytes / cycles / self._dram_rate, 1)
                load = BandwidthUse(size_bytes / cycles / self._l2_rate, dram)
                self.env.process(memory.steady_load(load, cycles))
        yield self.env.timeout(cycles)
        for request in held:
            request.resource.release(request)
