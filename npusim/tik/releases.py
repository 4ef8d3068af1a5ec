"""Where to set flags: straight after the last access to a buffer before another pipe takes it over."""

import functools
from collections import defaultdict
from collections.abc import Iterator

from npusim.isa.op import Pipe
from npusim.tik.script import TikStatement, Use
from npusim.tik.tensors import Buffer

Path = tuple[tuple[list[TikStatement], int], ...]  # from the outermost list of statements inwards


def leaves(statements: list[TikStatement], path: Path = ()) -> Iterator[tuple[TikStatement, Path]]:
    for place, statement in enumerate(statements):
        here = (*path, (statements, place))
        yield statement, here
        yield from leaves(statement.body, here)
        yield from leaves(statement.otherwise, here)


@functools.lru_cache(maxsize=4096)
def _users(statement: TikStatement) -> dict[Buffer, list[tuple[TikStatement, Use]]]:
    """Return each buffer's uses in a statement and its bodies, in order."""
    found = defaultdict(list)
    for inner, _ in leaves([statement]):
        for use in inner.uses:
            found[use.buffer].append((inner, use))
    return dict(found)


def _takers(own: Use, path: Path) -> Iterator[tuple[TikStatement, Pipe, int]]:
    """Yield the statements on other pipes that have to wait for a use, and the depth at which to set their flag."""
    seen: set[Pipe] = set()
    for depth in reversed(range(len(path))):
        statements, place = path[depth]
        around = path[depth - 1][0][path[depth - 1][1]] if depth else None
        next_iteration = statements[: place + 1] if around and around.loop and around.loop.repeats else []
        for later in (statements[place + 1 :], next_iteration):
            for statement, user, use in ((s, *pair) for s in later for pair in _users(s).get(own.buffer, ())):
                if use.pipe is own.pipe:
                    done = user is statement and use.write >= own.write  # its flag will do for both
                else:
                    # A write waits for those that have taken the buffer since, and so for this use too.
                    if (use.write and not seen) or (own.write and not use.write and use.pipe not in seen):
                        seen.add(use.pipe)
                        yield user, use.pipe, depth
                    done = use.write and user is statement
                if done and later is not next_iteration:
                    return
                if done:
                    break


def _end_of_stage(statements: list[TikStatement], place: int) -> int:
    """Return the last of the vector statements that follow in a row. Like a queue's, inputs are held until then."""
    for later in range(place + 1, len(statements)):
        pipes = {use.pipe for users in _users(statements[later]).values() for _, use in users}
        if pipes - {Pipe.V}:
            break
        place = later if pipes else place
    return place


def plan(statements: list[TikStatement]) -> dict[TikStatement, list[tuple[Pipe, Pipe]]]:
    """Return the (source, target) of each flag to set after a statement."""
    wanted: dict[TikStatement, dict[tuple[Pipe, Pipe], set[TikStatement]]] = defaultdict(lambda: defaultdict(set))
    latest: dict[tuple[int, Pipe, Pipe, TikStatement], tuple[TikStatement, int]] = {}
    for statement, path in leaves(statements):
        for use in statement.uses:
            for taker, target, depth in _takers(use, path):
                siblings, place = path[depth]
                if use.pipe is Pipe.V and not use.write:
                    place = _end_of_stage(siblings, place)
                # A statement that needs several of one pipe's results takes one flag, after the last of them.
                key = (id(siblings), use.pipe, target, taker)
                earlier, earlier_place = latest.get(key, (None, 0))
                if earlier and not any(taker is inner for inner, _ in leaves(siblings[earlier_place + 1 : place + 1])):
                    wanted[earlier][use.pipe, target].discard(taker)
                latest[key] = siblings[place], place
                wanted[siblings[place]][use.pipe, target].add(taker)
    _users.cache_clear()
    return {statement: [event for event, takers in events.items() if takers] for statement, events in wanted.items()}
