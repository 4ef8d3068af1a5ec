"""A collective's plan on the links: staging copies, and for each step two handshakes around its transfers."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npusim.engine.pipes import Process
from npusim.hardware.system import Link, System
from npusim.system.collectives.algorithms import Step
from npusim.system.collectives.plans import Plan

if TYPE_CHECKING:
    from npusim.system.cluster import Cluster


_MAX_TRANSFERS = 2**12


class _Transfer(NamedTuple):
    links: list[Hashable]
    time_us: float
    traffic: list[tuple[int, float]]  # bytes through the memory of each card


class _Phase(NamedTuple):
    handshake_us: float
    transfers: list[_Transfer]


def link_between(system: System, src: int, dst: int) -> Link:
    apart = src // system.cards_per_server != dst // system.cards_per_server
    return system.across if apart and system.across else system.inside


def ports(link: Link, src: int, dst: int) -> list[Hashable]:
    """Return the resources that a transfer holds."""
    return [(link.kind, src, dst)] if link.point_to_point else [(link.kind, "out", src), (link.kind, "in", dst)]


class Timing:
    """Ranks go through the steps together. For like cards, the busiest card of each step stands for all."""

    def __init__(self, cluster: "Cluster", cards: Sequence[int], plan: Plan, size_bytes: int) -> None:
        self._cluster, self._cards, self.algorithm = cluster, np.array(cards), plan.algorithm
        system, alignment = cluster.system, cluster.system.hccl.slice_alignment_bytes
        # What does not fit in HCCL's buffer goes in further rounds, cut on aligned addresses.
        self._rounds = max(math.ceil(size_bytes / (system.hccl.buffer_mib * 2**20)), 1)
        slice_bytes = size_bytes / plan.slices
        # The caller's own blocks lie where they lie. HCCL aligns the slices that it cuts itself.
        given = plan.collective in ("all_gather", "reduce_scatter", "all_to_all")
        self._unaligned = given and slice_bytes % alignment != 0
        self._slice_bytes = slice_bytes / self._rounds
        steps = [self._phase(step) for step in plan.steps]
        before, after = ([self._copies(count)] if count and steps else [] for count in plan.staged)
        self._phases = before + steps + after

    def run(self) -> Process:
        cluster, env = self._cluster, self._cluster.env
        # Rounds are alike, so a long collective takes several in each pass.
        each_round = sum(len(phase.transfers) for phase in self._phases)
        passes = min(self._rounds, _MAX_TRANSFERS // (each_round + 1) + 1)
        scale = self._rounds / passes
        cycles_per_us = cluster.chip.clock_mhz * scale
        for handshake_us, transfers in self._phases * passes:
            carried = [
                cluster.links.carry(
                    links, us * cycles_per_us, [(cluster.devices[c].memory, size * scale) for c, size in traffic]
                )
                for links, us, traffic in transfers
            ]
            if handshake_us:
                yield env.timeout(handshake_us * cycles_per_us)
            if len(carried) == 1:
                yield from carried[0]
            else:
                yield env.all_of([env.process(transfer) for transfer in carried])
            if handshake_us:
                yield env.timeout(handshake_us * cycles_per_us)

    def _copies(self, count: int) -> _Phase:
        dma = self._cluster.system.dma
        time_us = count * (dma.copy_latency_us + self._slice_bytes / dma.copy_gb_s / 1e3)
        cards = [0] if self._cluster.like_cards else self._cards.tolist()
        return _Phase(0, [_Transfer([], time_us, [(card, 2 * count * self._slice_bytes) for card in cards])])

    def _phase(self, step: Step) -> _Phase:
        system, transfers, handshake_us = self._cluster.system, [], 0.0
        all_src, all_dst = self._cards[step.src], self._cards[step.dst]
        apart = all_src // system.cards_per_server != all_dst // system.cards_per_server
        for link, chosen in ((system.inside, ~apart), (system.across, apart)):
            if link is None or not chosen.any():
                continue
            src, dst, size = all_src[chosen], all_dst[chosen], step.slices[chosen] * self._slice_bytes
            peers = np.maximum(np.bincount(src)[src], np.bincount(dst)[dst])
            handshake_us = max(handshake_us, link.handshake_us * int(peers.max()))
            gb_s = np.minimum(link.link_gb_s, link.card_gb_s / (peers if link.point_to_point else np.ones(len(src))))
            gb_s *= (link.reduce_rate_ratio if step.reduce else 1) * (
                link.unaligned_rate_ratio if self._unaligned else 1
            )
            time_us = link.latency_us + size / gb_s / 1e3
            touches = 2 if step.reduce else 1  # of the receiver's memory
            if self._cluster.like_cards:
                queued_us = max(np.bincount(ends, time_us).max() for ends in (src, dst))
                moved = np.bincount(src, size).max() + touches * np.bincount(dst, size).max()
                longest_us = float(time_us.max() if link.point_to_point else queued_us)
                transfers.append(_Transfer(ports(link, 0, 0), longest_us, [(0, float(moved))]))
            else:
                for a, b, us, n in zip(src.tolist(), dst.tolist(), time_us.tolist(), size.tolist()):
                    transfers.append(_Transfer(ports(link, a, b), us, [(a, n), (b, touches * n)]))
        return _Phase(handshake_us, transfers)
