"""How long a copy takes and which links it holds, by where its arrays lie."""

from npusim.engine.links import LinkName, link_between, link_names
from npusim.engine.pipes import Process
from npusim.errors import InputError
from npusim.runtime.arrays import HostArray
from npusim.runtime.cards import BaseCluster


def copy_process(cluster: BaseCluster, dst: HostArray, src: HostArray, size_bytes: int) -> tuple[str, Process]:
    """Return a copy's name and its process."""
    to, source = cluster.card_of(dst), cluster.card_of(src)
    system, host = cluster.system, cluster.system.host
    links: list[LinkName] = []
    if to and to is source:
        name, latency_us, gb_s = "device copy", system.dma.copy_latency_us, system.dma.copy_gb_s
    elif to and source:
        link = link_between(system, source.index, to.index)
        name, latency_us, gb_s = "device to device", link.latency_us, min(link.link_gb_s, link.card_gb_s)
        links = link_names(link, source.index, to.index)
    elif to:
        name, latency_us, gb_s = "host to device", host.copy_latency_us, host.to_device_gb_s
        links = [("pcie", "in", to.index)]
    elif source:
        name, latency_us, gb_s = "device to host", host.copy_latency_us, host.to_host_gb_s
        links = [("pcie", "out", source.index)]
    else:
        raise InputError("both arrays of the copy lie on the host; get one of them from a device's malloc")
    cycles = latency_us * cluster.chip.clock_mhz + size_bytes / cluster.chip.bytes_per_cycle(gb_s)
    traffic = [(card.memory, size_bytes) for card in (to, source) if card]
    return name, cluster.links.carry(links, cycles, traffic)
