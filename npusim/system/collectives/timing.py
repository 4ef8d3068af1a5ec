"""A collective's plan on the links: staging copies, and for each step two handshakes around its transfers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.engine.links import LinkName, link_names, links_between
from npusim.engine.pipes import Process
from npusim.hardware.system import Link
from npusim.runtime.cards import BaseCluster
from npusim.system.collectives.algorithms import TransferStep
from npusim.system.collectives.plans import CollectivePlan

_MAX_TRANSFERS = 2**12


class _Transfer(NamedTuple):
    links: list[LinkName]
    time_us: float
    traffic: list[tuple[int, float]]  # bytes through the memory of each card


class _TimedStep(NamedTuple):
    handshake_us: float
    transfers: list[_Transfer]


class CollectiveTiming:
    """Ranks go through the steps together. With `like_cards`, the busiest card of each step stands for all."""

    def __init__(self, cluster: BaseCluster, cards: Sequence[int], plan: CollectivePlan, size_bytes: int) -> None:
        self._cluster, self._cards = cluster, np.array(cards)
        system, alignment = cluster.system, cluster.system.hccl.slice_alignment_bytes
        # What does not fit in HCCL's buffer goes in further rounds, cut on aligned addresses.
        self._rounds = max(math.ceil(size_bytes / (system.hccl.buffer_mib * 2**20)), 1)
        slice_bytes = size_bytes / plan.slices
        # The caller's own blocks lie where they lie. HCCL aligns the slices that it cuts itself.
        given = plan.collective in ("all_gather", "reduce_scatter", "all_to_all")
        self._at_once = plan.by_vector_cores
        self._unaligned = given and slice_bytes % alignment != 0 and not self._at_once
        self._slice_bytes = slice_bytes / self._rounds
        steps = [self._time_step(step) for step in plan.steps]
        before, after = ([self._copies(count)] if count and steps else [] for count in plan.staged)
        self._steps = before + steps + after

    def run(self) -> Process:
        cluster, env = self._cluster, self._cluster.env
        # Rounds are alike, so a long collective takes several in each pass.
        each_round = sum(len(step.transfers) for step in self._steps)
        passes = min(self._rounds, _MAX_TRANSFERS // (each_round + 1) + 1)
        scale = self._rounds / passes
        cycles_per_us = cluster.chip.clock_mhz * scale
        for handshake_us, transfers in self._steps * passes:
            carried = [
                cluster.links.carry(
                    links, us * cycles_per_us, [(cluster.cards[c].memory, size * scale) for c, size in traffic]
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

    def _copies(self, count: int) -> _TimedStep:
        dma = self._cluster.system.dma
        time_us = count * (dma.copy_latency_us + self._slice_bytes / dma.copy_gb_s / 1e3)
        cards = [0] if self._cluster.like_cards else self._cards.tolist()
        return _TimedStep(0, [_Transfer([], time_us, [(card, 2 * count * self._slice_bytes) for card in cards])])

    def _time_step(self, step: TransferStep) -> _TimedStep:
        system, transfers, handshake_us = self._cluster.system, [], 0.0
        all_src, all_dst = self._cards[step.src], self._cards[step.dst]
        for link, chosen in links_between(system, all_src, all_dst):
            src, dst, size = all_src[chosen], all_dst[chosen], step.slices[chosen] * self._slice_bytes
            peers = np.maximum(np.bincount(src)[src], np.bincount(dst)[dst])
            time_us = size / self._rate_gb_s(link, peers, step.reduce) / 1e3
            if self._at_once:  # the latencies overlap, so one is shared between the two handshakes
                handshake_us = max(handshake_us, link.handshake_us + link.latency_us / 2)
            else:
                handshake_us = max(handshake_us, link.handshake_us * int(peers.max()))
                time_us += link.latency_us
            transfers += self._transfers(link, src, dst, size, time_us, step.reduce)
        return _TimedStep(handshake_us, transfers)

    def _rate_gb_s(self, link: Link, peers: np.ndarray, reduce: bool) -> np.ndarray:
        """A card's links to its peers share its rate. A port to a switch carries one transfer at a time instead."""
        sharing = peers if link.point_to_point else np.ones(len(peers))
        ratio = (link.reduce_rate_ratio if reduce else 1) * (link.unaligned_rate_ratio if self._unaligned else 1)
        return np.minimum(link.link_gb_s, link.card_gb_s / sharing) * ratio

    def _transfers(
        self, link: Link, src: np.ndarray, dst: np.ndarray, size: np.ndarray, time_us: np.ndarray, reduce: bool
    ) -> list[_Transfer]:
        touches = 2 if reduce else 1  # of the receiver's memory
        if not self._cluster.like_cards:
            return [
                _Transfer(link_names(link, a, b), us, [(a, n), (b, touches * n)])
                for a, b, us, n in zip(src.tolist(), dst.tolist(), time_us.tolist(), size.tolist())
            ]
        queued_us = max(np.bincount(ends, time_us).max() for ends in (src, dst))
        moved = np.bincount(src, size).max() + touches * np.bincount(dst, size).max()
        longest_us = float(time_us.max() if link.point_to_point else queued_us)
        return [_Transfer(link_names(link, 0, 0), longest_us, [(0, float(moved))])]
