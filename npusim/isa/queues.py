"""TPipe and its queues: scalar bookkeeping that hands out buffers and turns into flags."""

import itertools

from npusim.errors import Fault
from npusim.isa import leftovers, sync, unit_flags
from npusim.isa.context import Context
from npusim.isa.dtypes import int32, int64
from npusim.isa.enums import HardEvent, PipeID, TPosition
from npusim.isa.op import BLOCK_BYTES, CoreKind, Memory, Op, Pipe, round_up
from npusim.isa.operands import need_range
from npusim.isa.positions import lies_in_global_memory, memory_of, queue_position, queue_route
from npusim.isa.scalar_code import ScalarCode
from npusim.isa.state import Event, Pool, Queue, Slot, Status, with_entry
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

MAX_BUFFERS = 64
KEPT_IDS = 3  # of M_MTE1, by a TPipe on a cube core
_EXTENT = (int32, int32)  # the first byte of a buffer, and the one past its last
_ONE_PIPE = "A kernel has one TPipe at a time: pass it on, or call destroy() before you make another"
_ALIGNMENT = {Memory.L0A: 512, Memory.L0B: 512, Memory.L0C: 1024, Memory.BIAS: 64, Memory.FIXBUF: 128}
# TPipe also hands out Fixpipe's other three buffers, which follow that of the quantisation words and are not simulated.
_UNUSABLE_BYTES = {Memory.FIXBUF: 5 * 1024}
_IN_GLOBAL_MEMORY = Queue(Memory.GM, (Pipe.FIX, Pipe.FIX), 0, ())

# The library's code, without the flags. The queues and their buffers' records live on the stack.
_CLEAR_PIPE = ScalarCode(integer=6, issue=4, stack=45)
_RESERVE = ScalarCode(integer=5, stack=6)
_RECORD_BUFFER = ScalarCode(integer=2, stack=6)
_RETIRE_BUFFER = ScalarCode(integer=3, branch=2, stack=2)
_ALLOCATE = ScalarCode(integer=7, branch=3, stack=14)
_PASS_ON = ScalarCode(integer=4, stack=7)  # enque and free_tensor
_TAKE = ScalarCode(integer=4, branch=1, stack=10)
_LOOK_UP = ScalarCode(integer=1, stack=2)


def buffer_alignment(memory: Memory) -> int:
    return _ALIGNMENT.get(memory, BLOCK_BYTES)


def _reserve(ctx: Context, memory: Memory, count: int, size_bytes: int, pool: int = 0) -> list[tuple[int, int]]:
    """Take `count` consecutive buffers from the bump pointer of a memory, or of the TBufPool of that number.

    A negative `pool` numbers the TPipe that asks.
    """
    # A later TPipe that has handed out nothing does no harm, except by the flags that it sets on a cube core.
    if pool < 0 and -pool == ctx.state.unused_pipe and not ctx.state.tops and ctx.core is not CoreKind.CUBE:
        ctx.update(pipe=-pool, unused_pipe=0)
    if pool < 0 and ctx.state.pipe not in (0, -pool):
        raise Fault("queue", f"this TPipe has been replaced by a later one, but is still used. {_ONE_PIPE}")
    pool = max(pool, 0)
    need_range("init_buffer", 0, 2**32 - 1, len=size_bytes)
    size, alignment = round_up(size_bytes, BLOCK_BYTES), buffer_alignment(memory)
    pitch = round_up(size, alignment)
    usable = ctx.chip.buffer_bytes(memory)
    whole = Pool(memory, 0, ctx.state.top(memory), usable + _UNUSABLE_BYTES.get(memory, 0), MAX_BUFFERS)
    space = _pool(ctx, pool) if pool else whole
    if space.memory is not memory:
        raise Fault("queue", f"a TBufPool in {space.memory} cannot hold a buffer in {memory}")
    taken, available, top = space.top - space.base, space.end - space.base, space.top + count * pitch
    if top > space.end:  # the chip does not check this, so a kernel that never uses the excess can go on
        ctx.report(
            "capacity",
            f"{'the TBufPool' if pool else memory} overflows: {top - space.base} bytes needed, {available} available. "
            f"{taken} are taken and this asks for {count} x {size}; "
            f"at most {(available - taken) // count // alignment * alignment} bytes each would fit",
        )
    if pool:
        _store_pool(ctx, pool, space._replace(top=top))
    else:
        ctx.update(tops=with_entry(ctx.state.tops, memory, top))
    ctx.code = sum([_RECORD_BUFFER] * count, ctx.code + _RESERVE)
    starts = [space.top + i * pitch for i in range(count)]
    ctx.reserved = tuple((memory, start, start + size) for start in starts)
    if memory in _UNUSABLE_BYTES:
        return [(start, max(start, min(start + size, usable))) for start in starts]
    return [(start, start + size) for start in starts]


@instruction("unused_queue_number", results=(int64,))
def unused_queue_number(ctx: Context, first: int) -> tuple[int]:
    """Number the queue or pool that one place in a loop sets up, which in C++ can be another one each time."""
    used = {number for number, _ in (*ctx.state.queues, *ctx.state.pools)}
    return (next(number for number in itertools.count(first, 2**32) if number not in used),)


@instruction("init_queue", traits=Trait.HANDS_OUT_MEMORY)
def init_queue(
    ctx: Context, number: int, src: TPosition, dst: TPosition, depth: int, count: int, size: int, pool: int
) -> None:
    if lies_in_global_memory(ctx.chip, queue_position(src, dst)):
        _store(ctx, number, _IN_GLOBAL_MEMORY)
        return
    memory, forward = memory_of(ctx.chip, queue_position(src, dst)), queue_route(ctx.chip, src, dst)
    need_range("init_buffer", 1, MAX_BUFFERS, num=count)
    slots = tuple(Slot(*extent) for extent in _reserve(ctx, memory, count, size, pool))
    _add(ctx, number, Queue(memory, forward, depth, slots), pool)


@instruction("init_plain_buffer", traits=Trait.HANDS_OUT_MEMORY)
def init_plain_buffer(ctx: Context, number: int, position: TPosition, size: int, pool: int) -> None:
    """A TBuf is a queue of one buffer that is held for good."""
    if lies_in_global_memory(ctx.chip, position):
        _store(ctx, number, _IN_GLOBAL_MEMORY)
        return
    memory = memory_of(ctx.chip, position)
    (extent,) = _reserve(ctx, memory, 1, size, pool)
    _add(ctx, number, Queue(memory, queue_route(ctx.chip, position, position), 0, (Slot(*extent, "held"),)), pool)


@instruction("place_buffer", op_name="init_buffer", traits=Trait.HANDS_OUT_MEMORY)
def place_buffer(
    ctx: Context, number: int, src: TPosition, dst: TPosition, depth: int, base: int, size: int, pool: int,
    status: Status,
) -> None:  # fmt: skip
    """Give a queue or a TBuf one more buffer, at the address that a kernel's own kind of pool has chosen."""
    space, end = _pool(ctx, pool), base + round_up(size, BLOCK_BYTES)
    if not space.base <= base <= end <= space.end:
        raise Fault("capacity", f"bytes {base} to {end} lie outside their pool, at bytes {space.base} to {space.end}")
    empty = Queue(memory_of(ctx.chip, queue_position(src, dst)), queue_route(ctx.chip, src, dst), depth, ())
    queue = dict(ctx.state.queues).get(number, empty)
    _add(ctx, number, queue._replace(slots=(*queue.slots, Slot(base, end, status))), pool)


@instruction("pool_start", results=(int32,))
def pool_start(ctx: Context, number: int) -> tuple[int]:
    return (_pool(ctx, number).base,)


def _add(ctx: Context, number: int, queue: Queue, pool: int) -> None:
    _store(ctx, number, queue)
    if sum(len(known.slots) for _, known in ctx.state.queues) > MAX_BUFFERS:
        raise Fault("queue", f"a kernel can have at most {MAX_BUFFERS} buffers")
    if pool > 0:
        space = _pool(ctx, pool)
        queues = (*space.queues, number)
        if sum(len(known.slots) for own, known in ctx.state.queues if own in queues) > space.max_buffers:
            ctx.report("queue", f"this TBufPool holds at most {space.max_buffers} buffers; raise its buf_id_size")
        _store_pool(ctx, pool, space._replace(queues=queues))


@instruction("init_buf_pool", traits=Trait.HANDS_OUT_MEMORY)
def init_pool(
    ctx: Context, number: int, position: TPosition, size: int, shares: int, parent: int, buffers: int
) -> None:
    """Give a TBufPool bytes of its own, or the same bytes as the pool that it `shares`."""
    need_range("TBufPool", 1, 16, buf_id_size=buffers)
    memory = memory_of(ctx.chip, position)
    if shares:
        other = _pool(ctx, shares)
        base, end = other.base, other.base + round_up(size, BLOCK_BYTES)
        if other.memory is not memory or end > other.end:
            raise Fault(
                "capacity",
                f"a TBufPool of {size} bytes of {memory} cannot share one of {other.end - base} of {other.memory}",
            )
    else:
        ((base, end),) = _reserve(ctx, memory, 1, size, parent)
    _store_pool(ctx, number, Pool(memory, base, base, end, buffers))


@instruction("reset_pool", op_name="reset")
def reset_pool(ctx: Context, number: int) -> None:
    pool = _pool(ctx, number)
    for queue in pool.queues:
        free_all_events(ctx, queue)
    ctx.update(queues=tuple(entry for entry in ctx.state.queues if entry[0] not in pool.queues))
    _store_pool(ctx, number, pool._replace(top=pool.base, queues=()))


def _pool(ctx: Context, number: int) -> Pool:
    pool: Pool | None = dict(ctx.state.pools).get(number)
    if pool is None:
        raise Fault("queue", "this TBufPool has no memory yet; pass it to init_buf_pool first")
    return pool


def _store_pool(ctx: Context, number: int, pool: Pool) -> None:
    ctx.update(pools=with_entry(ctx.state.pools, number, pool))


@instruction("get_buffer", op_name="get", results=_EXTENT)
def plain_buffer(ctx: Context, number: int) -> tuple[int, int]:
    return _load(ctx, number, _LOOK_UP).slots[0][:2]


@instruction("alloc_plain_buffer", op_name="alloc_tensor", results=_EXTENT)
def alloc_plain_buffer(ctx: Context, number: int) -> tuple[int, int]:
    queue = _load(ctx, number, _ALLOCATE)
    _wait(ctx, _reverse(queue), queue.slots[0].event_id)
    _change(ctx, number, queue, 0, "held", None)
    return queue.slots[0][:2]


@instruction("free_plain_buffer", op_name="free_tensor")
def free_plain_buffer(ctx: Context, number: int, base: int) -> None:
    """The next alloc_tensor waits for this use, as with a queue. `get` still reaches the buffer."""
    queue = _load(ctx, number, _PASS_ON)
    slot = queue.slots[_held(queue, base, "free_tensor")]
    if slot.event_id is None:
        _change(ctx, number, queue, 0, "held", _set(ctx, _reverse(queue)))


@instruction("get_with_offset", results=_EXTENT)
def buffer_part(ctx: Context, number: int, offset: int, size: int) -> tuple[int, int]:
    base, end = plain_buffer(ctx, number)
    if offset < 0 or base + offset + size > end:
        raise Fault(
            "out_of_bounds", f"get_with_offset asks for bytes {offset} to {offset + size} of a TBuf of {end - base}"
        )
    return base + offset, min(end, round_up(base + offset + size, BLOCK_BYTES))


@instruction("alloc_tensor", results=_EXTENT)
def alloc_tensor(ctx: Context, number: int) -> tuple[int, int]:
    queue = _load(ctx, number, _ALLOCATE)
    count = len(queue.slots)
    for index in [(queue.cursor + step) % count for step in range(count)]:
        slot = queue.slots[index]
        if slot.status == "free":
            _wait(ctx, _reverse(queue), slot.event_id)
            _change(ctx, number, queue._replace(cursor=(index + 1) % count), index, "held", None)
            return slot[:2]
    raise Fault(
        "queue",
        f"alloc_tensor finds none of the queue's {count} buffers free, and would spin for ever on the chip; "
        "call free_tensor first, or give init_buffer more buffers",
    )


@instruction("enque", traits=Trait.PASSES_BUFFER)
def enque(ctx: Context, number: int, base: int, event: HardEvent | None = None) -> None:
    """`event` replaces the queue's own, for a buffer that goes through it once for each stage."""
    queue = _load(ctx, number, _PASS_ON)
    index = _held(queue, base, "enque")
    if len(queue.fifo) >= (queue.depth or len(queue.slots)):
        raise Fault("queue", f"enque on a full queue of depth {queue.depth}; deque first, or raise the depth")
    event_id = _set(ctx, event.pipes if event else queue.forward)
    _change(ctx, number, queue._replace(fifo=(*queue.fifo, index)), index, "queued", event_id)


@instruction("deque", traits=Trait.PASSES_BUFFER, results=_EXTENT)
def deque(ctx: Context, number: int, event: HardEvent | None = None) -> tuple[int, int]:
    queue = _load(ctx, number, _TAKE)
    if not queue.fifo:
        raise Fault(
            "queue",
            "deque on an empty queue: each enque allows one deque. To use a tensor twice, keep the one "
            "that the first deque returned",
        )
    index = queue.fifo[0]
    _wait(ctx, event.pipes if event else queue.forward, queue.slots[index].event_id)
    _change(ctx, number, queue._replace(fifo=queue.fifo[1:]), index, "held", None)
    return queue.slots[index][:2]


@instruction("free_tensor")
def free_tensor(ctx: Context, number: int, base: int) -> None:
    queue = _load(ctx, number, _PASS_ON)
    index = _held(queue, base, "free_tensor")
    _change(ctx, number, queue, index, "free", _set(ctx, _reverse(queue)))


@instruction("free_all_event")
def free_all_events(ctx: Context, number: int) -> None:
    for index, slot in enumerate(_load(ctx, number).slots):
        ctx.loop_cycles += _RETIRE_BUFFER.cycles(ctx.chip.scalar)
        if slot.status != "queued" and slot.event_id is not None:
            queue = _load(ctx, number)
            _wait(ctx, _reverse(queue), slot.event_id)
            _change(ctx, number, queue, index, slot.status, None)


@instruction("count_buffers", op_name="this query", results=(int32,))
def count_slots(ctx: Context, number: int, status: Status) -> tuple[int]:
    return (sum(slot.status == status for slot in _load(ctx, number, _LOOK_UP).slots),)


@instruction("make_pipe", op_name="TPipe")
def make_pipe(ctx: Context, number: int) -> None:
    if ctx.state.pipe not in (0, number):
        ctx.warnings.append(("queue", f"this TPipe hands out the bytes of an earlier one again. {_ONE_PIPE}"))
    ctx.update(unused_pipe=0 if ctx.state.tops else ctx.state.pipe)
    if ctx.state.pipe:  # in C++ the earlier one would have gone out of scope by now
        destroy(ctx)
    leftovers.reset_soc_state(ctx)
    ctx.code += _CLEAR_PIPE + ScalarCode(new_lines=1)
    ctx.update(pipe=number, events=_kept_events(ctx))
    for event, event_id in sorted(_kept_events(ctx)):
        sync.emit_set(ctx, event, event_id)


@instruction("assign_pipe", results=(int32,))
def assign_pipe(ctx: Context, target: int, source: int) -> tuple[int]:
    """Return the number of a TPipe after `target = source` in C++. The copy of an unused one is as good as new."""
    is_new = (target, source) == (ctx.state.pipe, ctx.state.unused_pipe) and not ctx.state.tops
    return (target if is_new else source,)


def _kept_events(ctx: Context) -> frozenset[tuple[Event, int]]:
    """On a cube core, a TPipe sets three flags for the Matmul API when it is made, and waits for them when it ends."""
    return frozenset(((Pipe.M, Pipe.MTE1), event_id) for event_id in range(KEPT_IDS * (ctx.core is CoreKind.CUBE)))


@instruction("reset")
def reset(ctx: Context) -> None:
    """Unlike destroy, this has no barrier: only the pipe that fills a freed buffer waits for its last use."""
    _forget_buffers(ctx)
    ctx.code += _CLEAR_PIPE
    leftovers.reset_soc_state(ctx)


@instruction("destroy")
def destroy(ctx: Context) -> None:
    _forget_buffers(ctx)
    for event, event_id in sorted(ctx.state.events):
        sync.emit_wait(ctx, event, event_id)
    sync.pipe_barrier(ctx, PipeID.PIPE_ALL)
    ctx.update(pipe=0, events=frozenset())


@instruction("end_pipe", op_name="destroy")
def end_pipe(ctx: Context, number: int) -> None:
    """A TPipe goes out of scope in C++. It may have been destroyed already."""
    if ctx.state.pipe == number:
        destroy(ctx)


def _forget_buffers(ctx: Context) -> None:
    for number, queue in ctx.state.queues:
        if queue != _IN_GLOBAL_MEMORY:
            free_all_events(ctx, number)
    ctx.update(tops=(), queues=(), pools=(), events=_kept_events(ctx) if ctx.state.pipe else frozenset())


@instruction("block_dispatch", traits=Trait.STARTS_BLOCK)
def next_block(ctx: Context) -> None:
    """A core that has finished one block is handed another."""

    def execute(storage: Storage, *_: object) -> None:
        storage.start_block()

    ctx.emit(Op(ctx.name, Pipe.S, busy=ctx.chip.launch.block_dispatch_cycles, execute=execute, takes_turn=True))


@instruction("block_end", traits=Trait.ENDS_BLOCK)
def end_block(ctx: Context) -> None:
    unit_flags.finish(ctx)
    destroy(ctx)
    leftovers.leave_block(ctx)


@instruction("free_ub_start", results=(int32,))
def free_ub_start(ctx: Context) -> tuple[int]:
    """Return the first byte of UB that TPipe has not handed out."""
    return (ctx.state.top(Memory.UB),)


@instruction("check_scratch")
def check_scratch(ctx: Context, available: int, needed: int) -> None:
    if available < needed:
        raise Fault("capacity", f"this call needs {needed} bytes of scratch memory in UB, but has {available}")


@instruction("fetch_event_id", results=(int32,))
def fetch_event_id(ctx: Context, event: HardEvent) -> tuple[int]:
    ctx.code += _LOOK_UP
    return (_free_event_id(ctx, event.pipes),)


@instruction("alloc_event_id", results=(int32,))
def alloc_event_id(ctx: Context, event: HardEvent) -> tuple[int]:
    ctx.code += _LOOK_UP
    return (_take_event_id(ctx, event.pipes),)


@instruction("release_event_id")
def release_event_id(ctx: Context, event: HardEvent, event_id: int) -> None:
    need_range(ctx.name, 0, ctx.chip.cores.event_ids - 1, id=event_id)
    ctx.code += _LOOK_UP
    if (event.pipes, event_id) in ctx.state.events:
        _release_event_id(ctx, event.pipes, event_id)
    else:  # the library clears a bit that is clear already, as it is after the TPipe's reset
        ctx.warnings.append(("flag", f"event id {event_id} of {event.name} is free already when it is released"))


def _free_event_id(ctx: Context, event: Event) -> int:
    for event_id in range(ctx.chip.cores.event_ids):
        if (event, event_id) not in ctx.state.events:
            return event_id
    raise Fault(
        "flag",
        f"all {ctx.chip.cores.event_ids} event ids of {event[0].name}_{event[1].name} are in use; each queued "
        "or freed buffer holds one, so use fewer buffers at this position, or release ids that you allocated",
    )


def _take_event_id(ctx: Context, event: Event) -> int:
    event_id = _free_event_id(ctx, event)
    ctx.update(events=ctx.state.events | {(event, event_id)})
    return event_id


def _release_event_id(ctx: Context, event: Event, event_id: int) -> None:
    if (event, event_id) not in ctx.state.events:
        raise Fault("flag", f"event id {event_id} of {event[0].name}_{event[1].name} is released but not allocated")
    ctx.update(events=ctx.state.events - {(event, event_id)})


def _reverse(queue: Queue) -> Event:
    return queue.forward[1], queue.forward[0]


def _set(ctx: Context, event: Event) -> int:
    event_id = _take_event_id(ctx, event)
    sync.emit_set(ctx, event, event_id)
    return event_id


def _wait(ctx: Context, event: Event, event_id: int | None) -> None:
    if event_id is not None:
        sync.emit_wait(ctx, event, event_id)
        _release_event_id(ctx, event, event_id)


def _held(queue: Queue, base: int, name: str) -> int:
    """Buffers of 0 bytes share an address, so any of them will do."""
    indices = {slot.status: index for index, slot in enumerate(queue.slots) if slot.base == base}
    if "held" in indices:
        return indices["held"]
    if indices:
        state = "still in the queue; deque it first" if "queued" in indices else "already free"
        raise Fault("queue", f"{name} of a tensor that is {state}")
    raise Fault("queue", f"{name} of a tensor that belongs to another queue")


def _load(ctx: Context, number: int, code: ScalarCode | None = None) -> Queue:
    queue: Queue | None = dict(ctx.state.queues).get(number)
    if queue == _IN_GLOBAL_MEMORY:
        raise Fault("unsupported", f"TPosition.CO2 is not a local buffer on the {ctx.chip.name}; copy from CO1 to GM")
    if queue is None:
        advice = "call init_buffer on it first, and again after its TPipe is reset or replaced"
        raise Fault("queue", f"{ctx.name} on a queue or TBuf that has no buffers; {advice}")
    if code:
        ctx.code += code
    return queue


def _store(ctx: Context, number: int, queue: Queue) -> None:
    ctx.update(queues=with_entry(ctx.state.queues, number, queue))


def _change(ctx: Context, number: int, queue: Queue, index: int, status: Status, event_id: int | None) -> None:
    slots = list(queue.slots)
    slots[index] = slots[index]._replace(status=status, event_id=event_id)
    _store(ctx, number, queue._replace(slots=tuple(slots)))
