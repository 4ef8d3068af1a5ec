"""Which memory a TPosition is on a chip, and which pipes fill and drain a queue."""

from npusim.errors import Fault
from npusim.hardware import Chip
from npusim.isa.enums import HardEvent, TPosition
from npusim.isa.op import Memory, Pipe
from npusim.isa.state import Event

_EVERYWHERE = {
    TPosition.VECIN: Memory.UB, TPosition.VECOUT: Memory.UB, TPosition.VECCALC: Memory.UB,
    TPosition.A1: Memory.L1, TPosition.B1: Memory.L1, TPosition.A2: Memory.L0A, TPosition.B2: Memory.L0B,
    TPosition.CO1: Memory.L0C,
}  # fmt: skip
_WITH_FIXPIPE = _EVERYWHERE | {TPosition.C1: Memory.L1, TPosition.C2: Memory.BIAS, TPosition.C2PIPE2GM: Memory.FIXBUF}
_WITHOUT_FIXPIPE = _EVERYWHERE | {
    TPosition.C1: Memory.UB, TPosition.C2: Memory.L0C, TPosition.CO2: Memory.UB, TPosition.C2PIPE2GM: Memory.UB,
}  # fmt: skip


def memory_of(chip: Chip, position: TPosition) -> Memory:
    memories = _WITH_FIXPIPE if "fixpipe" in chip.features else _WITHOUT_FIXPIPE
    if position not in memories:
        raise Fault("unsupported", f"TPosition.{position.name} is not a local buffer on the {chip.name}")
    return memories[position]


def lies_in_global_memory(chip: Chip, position: TPosition) -> bool:
    """With a Fixpipe, CO2 stands for global memory. A buffer there may be initialised, which takes no room."""
    return position is TPosition.CO2 and "fixpipe" in chip.features


def queue_position(src: TPosition, dst: TPosition) -> TPosition:
    """Return where the buffers of a queue from `src` to `dst` lie."""
    at_source = dst is TPosition.GM or src is TPosition.CO1 or (src, dst) == (TPosition.VECIN, TPosition.VECOUT)
    return src if at_source else dst


def queue_route(chip: Chip, src: TPosition, dst: TPosition) -> Event:
    """Return the pipes that fill and drain a queue."""
    if (src, dst) == (TPosition.VECIN, TPosition.VECOUT):
        return Pipe.MTE2, Pipe.MTE3
    position = queue_position(src, dst)
    memory = memory_of(chip, position)
    if memory is Memory.UB:
        fills = Pipe.MTE2 if position in (TPosition.VECIN, TPosition.C1) else Pipe.V
        return fills, Pipe.MTE3 if position in (TPosition.VECOUT, TPosition.CO2) else Pipe.V
    if memory is Memory.L1:
        return Pipe.MTE3 if src is TPosition.VECOUT else Pipe.MTE2, Pipe.MTE1
    if position is TPosition.CO1:
        return Pipe.M, Pipe.FIX if "fixpipe" in chip.features else Pipe.V
    if memory is Memory.FIXBUF:
        return Pipe.FIX, Pipe.FIX
    if memory is Memory.L0C:
        return Pipe.V, Pipe.M
    return Pipe.MTE2 if src is TPosition.GM else Pipe.MTE1, Pipe.M


def stage_event(src: TPosition | None, dst: TPosition | None) -> HardEvent | None:
    """Return the event of an enque or a deque that names its own positions."""
    if src is None and dst is None:
        return None
    places = tuple(Memory.GM if p is TPosition.GM else p and _EVERYWHERE.get(p) for p in (src, dst))
    events = {
        (Memory.GM, Memory.UB): HardEvent.MTE2_V,
        (Memory.UB, Memory.GM): HardEvent.V_MTE3,
        (Memory.UB, Memory.UB): HardEvent.MTE2_MTE3,
    }
    for route, event in events.items():
        if places == route:
            return event
    raise Fault("unsupported", "enque and deque take two positions: one of UB, and GM or another of UB")
