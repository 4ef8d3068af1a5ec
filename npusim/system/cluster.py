"""The devices of a system on one clock."""

from collections.abc import Iterable, Mapping
from typing import Unpack

from npusim.hardware import ChipLike
from npusim.hardware.system import DEFAULT_SYSTEM, SystemLike, load_system
from npusim.runtime.cards import BaseCluster
from npusim.runtime.device import Device, DeviceOptions
from npusim.system.collectives.communicator import Communicator


class ClusterOptions(DeviceOptions, total=False):
    """The keywords of Cluster."""

    chip: ChipLike | None
    like_cards: bool
    hw: Mapping[str, object] | None


class Cluster(BaseCluster):
    """The devices of a system, such as "8x910b". Other options are those of Device.

    With `like_cards`, every card is taken to do the same work at the same time. Only the first is simulated,
    so `devices` has one entry, and nothing is computed.
    """

    def __init__(
        self, system: SystemLike = DEFAULT_SYSTEM, *, chip: ChipLike | None = None, like_cards: bool = False,
        hw: Mapping[str, object] | None = None, **options: Unpack[DeviceOptions],
    ) -> None:  # fmt: skip
        super().__init__(load_system(system, chip, hw), like_cards=like_cards)
        if like_cards:
            options["timing_only"] = True
        self.devices = [Device(self.chip, cluster=self, **options) for _ in range(self.simulated_cards)]

    def communicator(self, cards: Iterable[int] | None = None) -> Communicator:
        """Return a group for collectives, of all cards or of those given in the order of their ranks."""
        return Communicator(self.devices, list(range(self.system.cards) if cards is None else cards))
