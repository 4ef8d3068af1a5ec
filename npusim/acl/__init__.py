"""pyACL's names for devices, memory, streams and events. Calls return an error code, after their result if any."""

import logging
from typing import Unpack

from npusim.acl import rt, util
from npusim.acl.buffers import (
    create_data_buffer,
    destroy_data_buffer,
    get_data_buffer_addr,
    get_data_buffer_size,
    get_data_buffer_size_v2,
    update_data_buffer,
)
from npusim.acl.codes import REPEATED_INIT, AclError, get_recent_err_msg, returns_code
from npusim.acl.session import Session, session
from npusim.hardware.system import DEFAULT_SYSTEM, SystemLike
from npusim.isa.dtypes import DataTypeLike
from npusim.runtime.arrays import HostArray, Placeholder, ShapeLike
from npusim.runtime.cards import BaseCluster
from npusim.system.cluster import Cluster, ClusterOptions

__all__ = [
    "app_log", "as_array", "cluster", "create_data_buffer", "destroy_data_buffer", "finalize", "get_data_buffer_addr",
    "get_data_buffer_size", "get_data_buffer_size_v2", "get_recent_err_msg", "get_soc_name", "init", "rt",
    "update_data_buffer", "util",
]  # fmt: skip


@returns_code
def init(
    config_path: str | None = None, *, system: SystemLike | None = None, **options: Unpack[ClusterOptions]
) -> None:
    """Start on `system`, with the options of Cluster; by default on the open Device, or else on 8x910b.

    The configuration file, which sets up dumps and profiling on a real card, is not read.
    """
    if Session.current:
        raise AclError(REPEATED_INIT, "acl.init has been called already; call acl.finalize first")
    if system or options:
        Session.current = Session(Cluster(system or DEFAULT_SYSTEM, **options).devices)
    else:
        session()


@returns_code
def finalize() -> None:
    session().select(None)
    Session.current = None


def get_soc_name() -> str:
    return "Ascend" + session().cluster.chip.name.upper()


def app_log(log_level: int, message: str) -> None:
    """Write to Python's logger `npusim.acl`. The levels are 0 for debug, 1 for info, 2 for warning and 3 for error."""
    logging.getLogger(__name__).log(logging.DEBUG * (log_level + 1), message)


def as_array(ptr: int, shape: ShapeLike, dtype: DataTypeLike = "float16") -> HostArray:
    """Not in pyACL: the memory at a pointer as an array, which a kernel can take."""
    like = Placeholder(shape, dtype)
    raw = session().bytes_at(ptr, like.nbytes)
    if isinstance(raw, Placeholder):
        return Placeholder(like.shape, like.dtype, raw.base)
    return raw.view(like.dtype).reshape(like.shape)


def cluster() -> BaseCluster:
    """Not in pyACL: the simulated cards, with their timeline."""
    return session().cluster
