"""Collectives over HCCS, RoCE and PCIe: `collective` times one, and a Communicator puts them on streams."""

from npusim.system.collectives.benchmark import CollectiveResult, collective

__all__ = ["CollectiveResult", "collective"]
