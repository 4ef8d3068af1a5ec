"""The Matmul object, and the call that sets one up."""

from npusim import asc
from npusim.adv.matmul.batches import BatchCalls
from npusim.adv.tiling import TCubeTiling
from npusim.asc import GlobalAddress
from npusim.asc.unsupported import Unsupported
from npusim.errors import Fault, unknown_name

_NOT_SIMULATED = ("set_self_define_data", "set_user_def_info", "get_offset_c")


class Matmul(BatchCalls):
    """C = A B + bias for one core's share."""

    def __getattr__(self, name: str) -> Unsupported:
        if name in _NOT_SIMULATED:
            return Unsupported(f"adv.Matmul.{name}")
        raise AttributeError("Matmul: " + unknown_name("method", name, [n for n in dir(Matmul) if n[0] != "_"]))


def register_matmul(
    pipe: asc.TPipe, workspace: GlobalAddress | Matmul | None = None, matmul: Matmul | TCubeTiling | None = None,
    tiling: TCubeTiling | None = None,
) -> None:  # fmt: skip
    """Take (pipe, workspace, matmul, tiling), or pyasc's older form without the workspace."""
    if isinstance(workspace, Matmul):
        workspace, matmul, tiling = None, workspace, matmul if isinstance(matmul, TCubeTiling) else tiling
    if not isinstance(matmul, Matmul):
        raise Fault("unsupported", "register_matmul takes (pipe, workspace, matmul, tiling)")
    matmul.pipe, matmul.workspace = pipe, workspace
    if tiling is not None or matmul.static.is_complete:
        matmul.take_tiling(tiling, registers=True)
