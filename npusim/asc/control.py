"""pyasc's flags and barriers, and what a core can ask about its place in the launch."""

from npusim.asc.calls import issue, row
from npusim.asc.tensors import GlobalAddress, GlobalTensor, LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import Value
from npusim.isa.dtypes import uint8
from npusim.isa.enums import CacheLine
from npusim.isa.op import BLOCK_BYTES

set_flag, wait_flag, pipe_barrier = map(row, ("set_flag", "wait_flag", "pipe_barrier"))
cross_core_set_flag, cross_core_wait_flag = map(row, ("cross_core_set_flag", "cross_core_wait_flag"))
init_soc_state, scalar_work = map(row, ("init_soc_state", "scalar_work"))
data_cache_preload, icache_preload = map(row, ("data_cache_preload", "icache_preload"))
set_next_task_start, wait_pre_task_end = map(row, ("set_next_task_start", "wait_pre_task_end"))
data_sync_barrier = row("data_sync_barrier")


def sync_all(
    gm_workspace: GlobalTensor | bool | None = None,
    ub_workspace: LocalTensor | None = None,
    used_cores: int = 0,
    is_aiv_only: bool = True,
) -> None:
    """Wait for all vector cores, or for all cores. With workspaces it is the software form, which every chip has."""
    if isinstance(gm_workspace, bool | None):
        if ub_workspace is not None or not isinstance(used_cores, int) or used_cores:
            raise Fault("unsupported", "sync_all takes ub_workspace and used_cores only with a gm_workspace")
        current().call("sync_all", is_aiv_only if gm_workspace is None else gm_workspace, False)
        return
    builder, cores, is_unused = current(), get_block_num() * get_task_ratio(), False
    if not isinstance(used_cores, int) or used_cores:
        cores = builder.choose(used_cores != 0, used_cores, cores)
        is_unused = get_block_idx() >= cores
    builder.call("check_arrival", used_cores, builder.place["block_stop"], builder.place["block_step"], is_unused)
    builder.call("sync_all", True, True, used_cores)  # the software form never joins cube cores
    issue("count_arrival", gm_workspace, ub_workspace, cores, get_block_idx())


def get_block_idx() -> Value:
    return current().block_index


def get_block_num() -> int:
    return current().place["block_num"]


def get_sub_block_idx() -> int:
    return current().place["sub_block"]


def get_task_ratio() -> int:
    return current().place["task_ratio"]


get_sub_block_num = get_task_ratio


def _is_kind(register: str) -> int:
    builder = current()
    builder.program.asks_core_kind = True
    return builder.chip.coupled or builder.place[register]


def ascend_is_aic() -> int:
    """Whether this core has a cube. On a chip with coupled cores, both this and ascend_is_aiv are true."""
    return _is_kind("is_aic")


def ascend_is_aiv() -> int:
    return _is_kind("is_aiv")


def get_data_block_size_in_bytes() -> int:
    return BLOCK_BYTES


def set_sys_workspace(workspace: GlobalAddress) -> None:
    current().workspace = workspace.array, workspace.address


def get_sys_workspace() -> GlobalAddress:
    """Return what set_sys_workspace was given, or else 16 MiB of zeroed bytes that the launch provides."""
    builder = current()
    if builder.workspace:
        return GlobalAddress(*builder.workspace, uint8)
    if builder.program.workspace is None:
        builder.program.workspace = builder.array()
    return GlobalAddress(builder.program.workspace, 0, uint8)


def data_cache_clean_and_invalid(entire_type: CacheLine | None = None, *target: object, **named: object) -> None:
    """Flush the scalar data cache, or the one line at which a global tensor starts."""
    tensor = next((value for value in (*target, *named.values()) if isinstance(value, GlobalTensor)), None)
    issue("data_cache_clean_and_invalid", tensor if entire_type is CacheLine.SINGLE_CACHE_LINE else None)


def _element_at(addr: GlobalAddress | GlobalTensor) -> GlobalTensor:
    if not isinstance(addr, GlobalAddress):
        return addr
    tensor = GlobalTensor()
    tensor.set_global_buffer(addr)
    return tensor


def read_gm_by_pass_dcache(addr: GlobalAddress | GlobalTensor) -> int:
    """Read one element straight from global memory."""
    return issue("read_gm_by_pass_dcache", _element_at(addr))[0]


def write_gm_by_pass_dcache(addr: GlobalAddress | GlobalTensor, value: float) -> None:
    """Write one element straight to global memory, so that it needs no flush."""
    issue("write_gm_by_pass_dcache", _element_at(addr), value)


def get_icache_preload_status() -> int:
    return issue("get_icache_preload_status")[0]


def get_system_cycle() -> int:
    return issue("get_system_cycle")[0]


def trap() -> None:
    issue("fail", "the kernel calls trap")
