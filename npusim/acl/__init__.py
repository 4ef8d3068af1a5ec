"""pyACL's names for devices, memory, streams and events. Calls return an error code, after their result if any."""

from typing import Any

from npusim.acl import rt, util
from npusim.acl.session import REPEATED_INIT, STATE, Failure, call, session, start
from npusim.hardware.system import SystemLike
from npusim.runtime.arrays import Placeholder
from npusim.system.cluster import Cluster

__all__ = ["as_array", "cluster", "finalize", "get_recent_err_msg", "get_soc_name", "init", "rt", "util"]


@call()
def init(config_path: str | None = None, *, system: SystemLike | None = None, **options: Any) -> None:
    """Start on `system`, with the options of Cluster; by default on the open Device, or else on 8x910b.

    The configuration file, which sets up dumps and profiling on a real card, is not read.
    """
    if STATE.session:
        raise Failure(REPEATED_INIT, "acl.init has been called already; call acl.finalize first")
    start(system, **options)


@call()
def finalize() -> None:
    session().select(None)
    STATE.session = None


def get_recent_err_msg() -> str | None:
    """Return, once, why the last call failed."""
    message, STATE.message = STATE.message, None
    return message


def get_soc_name() -> str:
    return "Ascend" + session().cluster.chip.name.upper()


def as_array(ptr: int, shape: Any, dtype: Any = "float16") -> Any:
    """Not in pyACL: the memory at a pointer as an array, which a kernel can take."""
    like = Placeholder(shape, dtype)
    raw = session().bytes_at(ptr, like.nbytes)
    if isinstance(raw, Placeholder):
        return Placeholder(like.shape, like.dtype, raw.base)
    return raw.view(like.dtype).reshape(like.shape)


def cluster() -> Cluster:
    """Not in pyACL: the simulated cards, with their timeline."""
    return session().cluster
