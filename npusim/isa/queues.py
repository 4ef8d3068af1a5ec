"""TPipe and its queues: scalar bookkeeping that hands out buffers and turns into flags."""

from npusim.errors import Fault
from npusim.isa import sync
from npusim.isa.context import Context, need_range
from npusim.isa.op import BLOCK_BYTES, WAIT, Memory, Op, Pipe, round_up
from npusim.isa.state import CoreState, Event, Pool, Queue, Slot, with_entry

MAX_BUFFERS = 64
_ALIGNMENT = {Memory.L0A: 512, Memory.L0B: 512, Memory.L0C: 1024, Memory.BIAS: 64}


def buffer_alignment(memory: Memory) -> int:
    return _ALIGNMENT.get(memory, BLOCK_BYTES)


def reserve(ctx: Context, memory: Memory, count: int, size_bytes: int, pool: int = 0) -> list[tuple[int, int]]:
    """Take `count` consecutive buffers from the bump pointer of a memory, or of the TBufPool of that number."""
    need_range("init_buffer", 0, 2**32 - 1, len=size_bytes)
    size, alignment = round_up(size_bytes, BLOCK_BYTES), buffer_alignment(memory)
    pitch = round_up(size, alignment)
    whole = Pool(memory, 0, dict(ctx.state.tops).get(memory, 0), ctx.chip.buffer_bytes(memory))
    space = _pool(ctx, pool) if pool else whole
    if space.memory is not memory:
        raise Fault("queue", f"a TBufPool in {space.memory} cannot hold a buffer in {memory}")
    taken, available, top = space.top - space.base, space.end - space.base, space.top + count * pitch
    if top > space.end:
        raise Fault(
            "capacity",
            f"{'the TBufPool' if pool else memory} overflows: {top - space.base} bytes needed, {available} available. "
            f"{taken} are taken and this asks for {count} x {size}; "
            f"at most {(available - taken) // count // alignment * alignment} bytes each would fit",
        )
    if pool:
        _store_pool(ctx, pool, space._replace(top=top))
    else:
        ctx.update(tops=with_entry(ctx.state.tops, memory, top))
    ctx.scalar_cycles += ctx.chip.scalar.queue_call_cycles
    return [(space.top + i * pitch, space.top + i * pitch + size) for i in range(count)]


def init_queue(
    ctx: Context, number: int, memory: Memory, forward: Event, depth: int, count: int, size: int, pool: int = 0
) -> None:
    need_range("init_buffer", 1, MAX_BUFFERS, num=count)
    slots = tuple(Slot(*extent) for extent in reserve(ctx, memory, count, size, pool))
    _add(ctx, number, Queue(memory, forward, depth, slots), pool)


def init_plain_buffer(ctx: Context, number: int, memory: Memory, size: int, pool: int = 0) -> None:
    """A TBuf is a queue of one buffer that is held for good."""
    (extent,) = reserve(ctx, memory, 1, size, pool)
    _add(ctx, number, Queue(memory, (Pipe.S, Pipe.S), 0, (Slot(*extent, "held"),)), pool)


def _add(ctx: Context, number: int, queue: Queue, pool: int) -> None:
    _store(ctx, number, queue)
    if sum(len(known.slots) for _, known in ctx.state.queues) > MAX_BUFFERS:
        raise Fault("queue", f"a kernel can have at most {MAX_BUFFERS} buffers")
    if pool:
        space = _pool(ctx, pool)
        _store_pool(ctx, pool, space._replace(queues=(*space.queues, number)))


def init_pool(ctx: Context, number: int, memory: Memory, size: int, shares: int, parent: int) -> None:
    """Give a TBufPool bytes of its own, or the same bytes as the pool that it `shares`."""
    if shares:
        other = _pool(ctx, shares)
        base, end = other.base, other.base + round_up(size, BLOCK_BYTES)
        if other.memory is not memory or end > other.end:
            raise Fault(
                "capacity",
                f"a TBufPool of {size} bytes of {memory} cannot share one of {other.end - base} of {other.memory}",
            )
    else:
        ((base, end),) = reserve(ctx, memory, 1, size, parent)
    _store_pool(ctx, number, Pool(memory, base, base, end))


def reset_pool(ctx: Context, number: int) -> None:
    pool = _pool(ctx, number)
    for queue in pool.queues:
        free_all_events(ctx, queue, "reset")
    ctx.update(queues=tuple(entry for entry in ctx.state.queues if entry[0] not in pool.queues))
    _store_pool(ctx, number, pool._replace(top=pool.base, queues=()))


def _pool(ctx: Context, number: int) -> Pool:
    pool: Pool | None = dict(ctx.state.pools).get(number)
    if pool is None:
        raise Fault("queue", "this TBufPool has no memory yet; pass it to init_buf_pool first")
    return pool


def _store_pool(ctx: Context, number: int, pool: Pool) -> None:
    ctx.update(pools=with_entry(ctx.state.pools, number, pool))


def plain_buffer(ctx: Context, number: int) -> tuple[int, int]:
    return _load(ctx, number, "get", cost=False).slots[0][:2]


def buffer_part(ctx: Context, number: int, offset: int, size: int) -> tuple[int, int]:
    base, end = plain_buffer(ctx, number)
    if offset < 0 or base + offset + size > end:
        raise Fault(
            "out_of_bounds", f"get_with_offset asks for bytes {offset} to {offset + size} of a TBuf of {end - base}"
        )
    return base + offset, min(end, round_up(base + offset + size, BLOCK_BYTES))


def alloc_tensor(ctx: Context, number: int) -> tuple[int, int]:
    queue = _load(ctx, number, "alloc_tensor")
    count = len(queue.slots)
    for index in [(queue.cursor + step) % count for step in range(count)]:
        slot = queue.slots[index]
        if slot.status == "free":
            _wait(ctx, _reverse(queue), slot.event_id, "alloc_tensor")
            _change(ctx, number, queue._replace(cursor=(index + 1) % count), index, "held", None)
            return slot[:2]
    raise Fault(
        "queue",
        f"alloc_tensor finds none of the queue's {count} buffers free, and would spin for ever on the chip; "
        "call free_tensor first, or give init_buffer more buffers",
    )


def enque(ctx: Context, number: int, base: int) -> None:
    queue = _load(ctx, number, "enque")
    index = _held(queue, base, "enque")
    if len(queue.fifo) >= (queue.depth or len(queue.slots)):
        raise Fault("queue", f"enque on a full queue of depth {queue.depth}; deque first, or raise the depth")
    event_id = _set(ctx, queue.forward, "enque")
    _change(ctx, number, queue._replace(fifo=(*queue.fifo, index)), index, "queued", event_id)


def deque(ctx: Context, number: int) -> tuple[int, int]:
    queue = _load(ctx, number, "deque")
    if not queue.fifo:
        raise Fault(
            "queue",
            "deque on an empty queue: each enque allows one deque. To use a tensor twice, keep the one "
            "that the first deque returned",
        )
    index = queue.fifo[0]
    _wait(ctx, queue.forward, queue.slots[index].event_id, "deque")
    _change(ctx, number, queue._replace(fifo=queue.fifo[1:]), index, "held", None)
    return queue.slots[index][:2]


def free_tensor(ctx: Context, number: int, base: int) -> None:
    queue = _load(ctx, number, "free_tensor")
    index = _held(queue, base, "free_tensor")
    _change(ctx, number, queue, index, "free", _set(ctx, _reverse(queue), "free_tensor"))


def free_all_events(ctx: Context, number: int, name: str = "free_all_event") -> None:
    for index, slot in enumerate(_load(ctx, number, name, cost=False).slots):
        if slot.status == "free" and slot.event_id is not None:
            queue = _load(ctx, number, name, cost=False)
            _wait(ctx, _reverse(queue), slot.event_id, name)
            _change(ctx, number, queue, index, "free", None)


def count_slots(ctx: Context, number: int, status: str) -> tuple[int]:
    return (sum(slot.status == status for slot in _load(ctx, number, "this query").slots),)


def reset(ctx: Context, name: str) -> None:
    """Wait for every buffer's release and forget the layout."""
    for number, _ in ctx.state.queues:
        free_all_events(ctx, number, name)
    sync.pipe_barrier(ctx, None, name)
    ctx.update(tops=(), queues=(), pools=(), events=frozenset())


def next_block(ctx: Context) -> None:
    """A core that has finished one block is handed another."""
    ctx.emit(Op("block_dispatch", Pipe.S, busy=ctx.chip.launch.block_dispatch_cycles, takes_turn=True))


def end_block(ctx: Context) -> None:
    for flag in sorted(ctx.state.unit_flags):
        ctx.emit(Op("unit_flag", flag.target, WAIT, flag=flag))
    reset(ctx, "block_end")
    ctx.state = CoreState()


def fetch_event_id(ctx: Context, event: Event) -> tuple[int]:
    for event_id in range(ctx.chip.cores.event_ids):
        if (event, event_id) not in ctx.state.events:
            return (event_id,)
    raise Fault(
        "flag",
        f"all {ctx.chip.cores.event_ids} event ids of {event[0].name}_{event[1].name} are in use; each queued "
        "or freed buffer holds one, so use fewer buffers at this position, or release ids that you allocated",
    )


def alloc_event_id(ctx: Context, event: Event) -> tuple[int]:
    (event_id,) = fetch_event_id(ctx, event)
    ctx.update(events=ctx.state.events | {(event, event_id)})
    return (event_id,)


def release_event_id(ctx: Context, event: Event, event_id: int) -> None:
    if (event, event_id) not in ctx.state.events:
        raise Fault("flag", f"event id {event_id} of {event[0].name}_{event[1].name} is released but not allocated")
    ctx.update(events=ctx.state.events - {(event, event_id)})


def _reverse(queue: Queue) -> Event:
    return queue.forward[1], queue.forward[0]


def _set(ctx: Context, event: Event, name: str) -> int:
    (event_id,) = alloc_event_id(ctx, event)
    sync.set_flag(ctx, event, event_id, name)
    return event_id


def _wait(ctx: Context, event: Event, event_id: int | None, name: str) -> None:
    if event_id is not None:
        sync.wait_flag(ctx, event, event_id, name)
        release_event_id(ctx, event, event_id)


def _held(queue: Queue, base: int, name: str) -> int:
    for index, slot in enumerate(queue.slots):
        if slot.base == base and slot.status == "held":
            return index
        if slot.base == base:
            state = "already free" if slot.status == "free" else "still in the queue; deque it first"
            raise Fault("queue", f"{name} of a tensor that is {state}")
    raise Fault("queue", f"{name} of a tensor that belongs to another queue")


def _load(ctx: Context, number: int, name: str, cost: bool = True) -> Queue:
    queue: Queue | None = dict(ctx.state.queues).get(number)
    if queue is None:
        raise Fault("queue", f"{name} on a queue or TBuf that has no buffers; call init_buffer on it first")
    ctx.scalar_cycles += ctx.chip.scalar.queue_call_cycles if cost else 0
    return queue


def _store(ctx: Context, number: int, queue: Queue) -> None:
    ctx.update(queues=with_entry(ctx.state.queues, number, queue))


def _change(ctx: Context, number: int, queue: Queue, index: int, status: str, event_id: int | None) -> None:
    slots = list(queue.slots)
    slots[index] = Slot(*slots[index][:2], status, event_id)  # type: ignore[arg-type]
    _store(ctx, number, queue._replace(slots=tuple(slots)))
