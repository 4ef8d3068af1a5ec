"""One collective on an otherwise idle system, timed and checked as hccl_test does."""

import dataclasses
import math
import re
from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np
from pydantic import JsonValue

from npusim.errors import InputError
from npusim.hardware import ChipLike
from npusim.hardware.system import DEFAULT_SYSTEM, SystemLike, load_system
from npusim.isa.dtypes import DataType, DataTypeLike
from npusim.runtime.arrays import Placeholder
from npusim.runtime.cards import BaseCluster
from npusim.runtime.device import Device
from npusim.system.collectives.communicator import MAX_BYTES, Communicator
from npusim.system.collectives.plans import ALGORITHMS, CollectivePlan, canonical_name
from npusim.system.collectives.values import REDUCTIONS, exchange

MAX_CHECKED_BYTES = 2**30  # of all ranks together

_DTYPES = ("int8", "int16", "int32", "int64", "float16", "bfloat16", "float32")
_SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "bfp16": "bfloat16", "fp32": "float32"}
_IN_BLOCKS = ("all_gather", "reduce_scatter", "all_to_all")


@dataclasses.dataclass(frozen=True)
class CollectiveResult:
    collective: str
    system: str
    ranks: int
    size_bytes: int
    dtype: str
    algorithm: str
    mode: str
    device_us: float
    host_us: float
    correct: bool | None  # None if it was not checked

    @property
    def time_us(self) -> float:
        """The mean of calls made back to back, in which the host dispatches one while the devices run another."""
        return max(self.device_us, self.host_us)

    @property
    def bandwidth_gb_s(self) -> float:
        """Size over time, which hccl_test calls the algorithm bandwidth."""
        return self.size_bytes / self.time_us / 1e3 if self.time_us else math.inf

    def summary(self) -> dict[str, JsonValue]:
        return {"time_us": self.time_us, "bandwidth_gb_s": self.bandwidth_gb_s} | dataclasses.asdict(self)

    def __repr__(self) -> str:
        what = f"{self.collective} of {self.size_bytes:,} bytes over {self.ranks} ranks of {self.system}"
        return f"<{what}, by {self.algorithm}: {self.time_us:,.2f} us>"


def parse_bytes(size: int | float | str) -> int:
    """Read 4096, 1.6e3, 64MiB or 64M, which is the same, or 64MB, which is 64 million."""
    found = re.fullmatch(
        r"((?:\d+\.?\d*|\.\d+)(?:e\+?\d{1,2})?)(?:([kmgt])(i?b|i)?|b)?", re.sub(r"[\s_]", "", str(size).lower())
    )
    if found:
        count = float(found[1]) * (1000 if found[3] == "b" else 1024) ** " kmgt".index(found[2] or " ")
        if 1 <= count <= MAX_BYTES:
            return round(count)
    raise InputError(f"a size is from 1 byte to {MAX_BYTES // 2**30} GiB, written as 4096 or 64MiB, but got '{size}'")


def collective(
    name: str, size_bytes: int | str, system: SystemLike = DEFAULT_SYSTEM, *, ranks: int | None = None,
    dtype: DataTypeLike = "float32", op: str = "sum", root: int = 0, algorithm: str | None = None, mode: str = "eager",
    check: bool = False, chip: ChipLike | None = None, hw: Mapping[str, object] | None = None,
) -> CollectiveResult:  # fmt: skip
    """Time all_reduce, all_gather, reduce_scatter, broadcast, all_to_all or send on a system's first `ranks` cards.

    The size is that of the whole buffer, rounded up to whole elements. A send goes from `root` to the last other
    rank. With `check`, the transfers also move random data, which is compared with NumPy's result.
    """
    name, op = canonical_name("collective", name, list(ALGORITHMS)), canonical_name("reduction", op, list(REDUCTIONS))
    element, mode = _element_type(dtype), canonical_name("mode", mode, ("eager", "graph"))
    cluster = BaseCluster(load_system(system, chip, hw), like_cards=True)
    n = cluster.system.cards if ranks is None else ranks
    if n not in range(1, cluster.system.cards + 1):
        raise InputError(f"{cluster.system.name} has room for 1 to {cluster.system.cards} ranks, not {n!r}")
    blocks = n if name in _IN_BLOCKS else 1
    count = math.ceil(parse_bytes(size_bytes) / element.itemsize / blocks) * blocks
    size_bytes, array = count * element.itemsize, Placeholder(count // n if name == "all_gather" else count, element)
    if check:
        _check_size(size_bytes, n)

    device = Device(cluster.chip, timing_only=True, cluster=cluster)
    device.malloc(size_bytes, "uint8")  # which fails if the buffer does not fit on a card
    communicator, graph = Communicator([device], list(range(n))), mode == "graph"
    peer = (n - 1 if root < n - 1 else 0) if name == "send" else 0
    plan, _ = communicator.prepare(name, size_bytes, algorithm, graph, communicator.rank(root), peer)
    with cluster.graph() if graph else nullcontext():
        if name == "send":
            communicator.send(array, root, peer)
        else:
            communicator.call(name, array, None, algorithm, op, root)
    host, device_us = cluster.system.host, cluster.activities[-1].time_us
    return CollectiveResult(
        name, cluster.system.name, n, size_bytes, element.name, plan.algorithm, mode,
        device_us + host.task_gap_us, 0.0 if graph else host.collective_us,
        _is_correct(plan, n, array, op, root, peer) if check else None,
    )  # fmt: skip


def _element_type(dtype: DataTypeLike) -> np.dtype:
    name = _SHORT_DTYPES.get(dtype.lower(), dtype) if isinstance(dtype, str) else DataType(dtype).name
    return DataType(canonical_name("element type", name, _DTYPES)).numpy


def _check_size(size_bytes: int, ranks: int) -> None:
    if size_bytes * ranks > MAX_CHECKED_BYTES:
        raise InputError(
            f"a check holds the buffers of all {ranks} ranks, {size_bytes * ranks / 2**20:,.0f} MiB, "
            f"which is past the limit of {MAX_CHECKED_BYTES // 2**20:,} MiB; check a smaller size"
        )


def _is_correct(plan: CollectivePlan, n: int, like: Placeholder, op: str, root: int, peer: int) -> bool:
    """Values are small whole numbers, so that every order of reducing them gives the same bits."""
    reduces = plan.collective in ("all_reduce", "reduce_scatter")
    largest = max(128 // n, 1) if reduces else 126
    values = np.random.default_rng(0).integers(-largest, largest, (n, like.size), np.int16, endpoint=True)
    inputs = (np.sign(values) | 1 if reduces and op == "prod" else values).astype(like.dtype)
    actual = exchange(plan, list(inputs), op)
    if plan.collective == "send":
        return bool((actual[peer] == inputs[root]).all())
    if plan.collective == "all_to_all":
        expected = inputs.reshape(n, n, -1).swapaxes(0, 1).reshape(n, -1)
    elif reduces:
        expected = REDUCTIONS[op].reduce(inputs, dtype=like.dtype).reshape(-1, actual.shape[1])
    else:
        expected = inputs[root] if plan.collective == "broadcast" else inputs.ravel()
    return bool((actual == expected).all())
