"""pyasc's flags and barriers, and what a core can ask about its place in the launch."""

from enum import Enum
from typing import Any

from npusim.asc.enums import CacheLine, HardEvent, PipeID
from npusim.asc.tensors import GlobalAddress, GlobalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa import scalar, sync
from npusim.isa.dtypes import uint8
from npusim.isa.op import BLOCK_BYTES
from npusim.isa.state import Modes


def _member(value: Any, example: Enum) -> Any:
    if not isinstance(value, type(example)):
        kind = type(example).__name__
        raise Fault("unsupported", f"expected a {kind}, such as asc.{kind}.{example.name}, but got {value!r}")
    return value


def set_flag(event: HardEvent, event_id: Any = 0) -> None:
    current().call(sync.set_flag, _member(event, HardEvent.MTE2_V).pipes, event_id)


def wait_flag(event: HardEvent, event_id: Any = 0) -> None:
    current().call(sync.wait_flag, _member(event, HardEvent.MTE2_V).pipes, event_id)


def pipe_barrier(pipe: PipeID) -> None:
    current().call(sync.pipe_barrier, _member(pipe, PipeID.PIPE_V).pipe)


def cross_core_set_flag(flag_id: Any, mode_id: Any, pipe: PipeID) -> None:
    current().call(sync.cross_core_set_flag, flag_id, mode_id, _member(pipe, PipeID.PIPE_FIX).pipe)


def cross_core_wait_flag(flag_id: Any, mode_id: Any = 0, pipe: PipeID = PipeID.PIPE_S) -> None:
    """Stop issuing until the flag comes. The chip goes by the id alone."""
    current().call(sync.cross_core_wait_flag, flag_id)


def sync_all(gm_workspace: Any = None, ub_workspace: Any = None, used_cores: Any = 0, is_aiv_only: Any = True) -> None:
    """Wait for all vector cores, or for all cores. With workspaces it is the software form, which every chip has."""
    if isinstance(gm_workspace, bool):
        gm_workspace, is_aiv_only = None, gm_workspace
    if not isinstance(used_cores, int) or used_cores:
        with current().branch((get_block_num() * get_task_ratio() != used_cores) & (used_cores != 0)):
            current().call(scalar.fail, "sync_all among only some of the cores is not simulated")
    current().call(sync.sync_all, is_aiv_only, gm_workspace is not None)


def data_cache_clean_and_invalid(entire_type: Any = None, *target: Any, **named: Any) -> None:
    """Flush the scalar data cache, or the one line at which a global tensor starts."""
    tensor = next((value for value in (*target, *named.values()) if isinstance(value, GlobalTensor)), None)
    if entire_type is CacheLine.SINGLE_CACHE_LINE and tensor:
        current().call(scalar.flush_data_cache, tensor.operand(), data=[tensor.address])
    else:
        current().call(scalar.flush_data_cache)


def init_soc_state() -> None:
    current().call(scalar.set_modes, *Modes()._asdict().items())


def get_block_idx() -> Any:
    return current().block_index


def get_block_num() -> Any:
    return current().place["block_num"]


def get_sub_block_idx() -> Any:
    return current().place["sub_block"]


def get_task_ratio() -> Any:
    return current().place["task_ratio"]


get_sub_block_num = get_task_ratio


def _is_kind(register: str) -> Any:
    builder = current()
    builder.asks_core_kind = True
    return builder.chip.coupled or builder.place[register]


def ascend_is_aic() -> Any:
    """Whether this core has a cube. On a chip with coupled cores, both this and ascend_is_aiv are true."""
    return _is_kind("is_aic")


def ascend_is_aiv() -> Any:
    return _is_kind("is_aiv")


def get_data_block_size_in_bytes() -> int:
    return BLOCK_BYTES


def set_sys_workspace(workspace: GlobalAddress) -> None:
    current().notes["workspace"] = GlobalAddress(workspace.array, workspace.address, uint8)


def get_sys_workspace() -> GlobalAddress:
    """Return what set_sys_workspace was given, or else 16 MiB of zeroed bytes that the launch provides."""
    builder = current()
    given: GlobalAddress | None = builder.notes.get("workspace")
    if given:
        return given
    if builder.workspace is None:
        builder.workspace = builder.array()
    return GlobalAddress(builder.workspace, 0, uint8)


def trap() -> None:
    current().call(scalar.fail, "the kernel calls trap")


def scalar_work(cycles: Any) -> None:
    """State scalar work that the Python does not show. This call is npusim's own."""
    current().call(scalar.work, cycles)
