"""The calls by which vector cores wait for one another through a workspace in global memory."""

from npusim.asc.calls import issue, set_and_wait, when
from npusim.asc.control import get_block_idx, get_block_num
from npusim.asc.tensors import GlobalAddress, GlobalTensor, LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.context import isa_version
from npusim.isa.enums import HardEvent, PipeID
from npusim.isa.marks import Style
from npusim.isa.op import BLOCK_BYTES
from npusim.staging.records import Record

_ALWAYS = -1
_LINE_BYTES = 512  # each member of a GroupBarrier polls a line of its own


def _drain() -> None:
    issue("pipe_barrier", PipeID.PIPE_ALL)


def _check(call: str, gm: GlobalTensor, size: int, ub: LocalTensor | None, ub_size: int, zeroed: bool) -> None:
    place = current().place
    issue("check_marks", call, gm, size, ub, ub_size, zeroed, place["block_stop"], place["block_step"])


def _set(call: str, slot: GlobalTensor, style: Style, partner: bool = False) -> None:
    issue("set_mark", call, slot.array, slot.address, partner, style, get_block_idx())


def _await(call: str, slot: GlobalTensor, partner: bool = False, once_set: int = _ALWAYS, polls: bool = False) -> None:
    issue("await_mark", call, slot.array, slot.address, partner, once_set, polls, get_block_idx())


def _slot(gm_workspace: GlobalTensor, number: int) -> GlobalTensor:
    return gm_workspace[number * gm_workspace.dtype.per_block :]


def _event_slot(
    call: str, gm_workspace: GlobalTensor, ub_workspace: LocalTensor, block_idx: int, event_id: int, is_aiv_only: bool
) -> GlobalTensor:
    per_block = 1 if is_aiv_only or current().chip.coupled else 2
    slot = _slot(gm_workspace, get_block_num() * per_block * event_id + block_idx)
    _drain()
    _check(call, slot, BLOCK_BYTES, ub_workspace, BLOCK_BYTES, zeroed=True)
    return slot


def ib_set(
    gm_workspace: GlobalTensor, ub_workspace: LocalTensor, block_idx: int, event_id: int, is_aiv_only: bool = True
) -> None:
    """Finish all work, and set the mark of a block and an event, once the last one there has been taken."""
    slot = _event_slot("ib_set", gm_workspace, ub_workspace, block_idx, event_id, is_aiv_only)
    _await("ib_set", slot, partner=True, once_set=slot.address)
    _set("ib_set", slot, "in_turn")
    _drain()


def ib_wait(
    gm_workspace: GlobalTensor, ub_workspace: LocalTensor, block_idx: int, event_id: int, is_aiv_only: bool = True
) -> None:
    """Wait for the ib_set with the same block and event, and take its mark."""
    slot = _event_slot("ib_wait", gm_workspace, ub_workspace, block_idx, event_id, is_aiv_only)
    _await("ib_wait", slot)
    _set("ib_wait", slot, "in_turn", partner=True)
    _drain()


def _check_chain(call: str, gm_workspace: GlobalTensor, ub_workspace: LocalTensor) -> None:
    size = get_block_num() * BLOCK_BYTES
    _drain()
    _check(call, gm_workspace, size, ub_workspace, size + BLOCK_BYTES, zeroed=False)
    _drain()


def init_determine_compute_workspace(gm_workspace: GlobalTensor, ub_workspace: LocalTensor) -> None:
    """Prepare for wait_pre_block and notify_next_block: block 0 zeroes the workspace."""
    _check_chain("init_determine_compute_workspace", gm_workspace, ub_workspace)
    with when(get_block_idx() == 0):
        count = get_block_num() * gm_workspace.dtype.per_block
        issue("duplicate", ub_workspace, 0, count)
        set_and_wait(HardEvent.V_MTE3)
        issue("data_copy", gm_workspace, ub_workspace, count)
    _drain()


def wait_pre_block(gm_workspace: GlobalTensor, ub_workspace: LocalTensor) -> None:
    """Wait for the notify_next_block of the block before. From its second turn on, block 0 waits for the last."""
    _check_chain("wait_pre_block", gm_workspace, ub_workspace)
    block, blocks = get_block_idx(), get_block_num()
    once_set = current().choose(block == 0, gm_workspace.address, _ALWAYS)
    _await("wait_pre_block", _slot(gm_workspace, (block + blocks - 1) % blocks), once_set=once_set, polls=True)


def notify_next_block(gm_workspace: GlobalTensor, ub_workspace: LocalTensor) -> None:
    """Finish all work, and let the next block go on."""
    _check_chain("notify_next_block", gm_workspace, ub_workspace)
    _set("notify_next_block", _slot(gm_workspace, get_block_idx()), "after_all")


class GroupBarrier(Record):
    """So many vector cores arrive, and so many others wait for them, round after round."""

    def __init__(self, group_workspace: GlobalAddress, arrive_size: int, wait_size: int) -> None:
        if isa_version(current().chip) == 200:
            raise Fault("unsupported", f"the {current().chip.name} has no GroupBarrier")
        self.counters, self.arrive_size, self.wait_size = GlobalTensor(), arrive_size, wait_size
        self.counters.set_global_buffer(group_workspace)

    def get_workspace_len(self) -> int:
        """Return the bytes that the workspace needs. They must be zeroed."""
        return current().binary("max", self.arrive_size, self.wait_size) * _LINE_BYTES

    def _check(self, call: str, index: int, size: int) -> None:
        with when((index < 0) | (index >= size)):
            issue("fail", f"{call} is given an index outside its group", "out_of_bounds")
        _check(call, self.counters, self.get_workspace_len(), None, 0, zeroed=True)

    def arrive(self, arrive_index: int) -> None:
        """Arrive once this core's copies out are done, and all that wait have left the round before."""
        self._check("GroupBarrier.arrive", arrive_index, self.arrive_size)
        with current().range(0, self.wait_size):
            _await("GroupBarrier.arrive", self.counters, partner=True, once_set=self.counters.address)
        _set("GroupBarrier.arrive", self.counters, "after_copies")

    def wait(self, wait_index: int) -> None:
        self._check("GroupBarrier.wait", wait_index, self.wait_size)
        with current().range(0, self.arrive_size) as arrival:
            _await("GroupBarrier.wait", self.counters, polls=arrival == self.arrive_size - 1)
        _set("GroupBarrier.wait", self.counters, "after_copies", partner=True)
