"""Where to set flags: straight after the last access to a buffer before another pipe takes it over."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from npusim.isa.op import Pipe
from npusim.tik.script import Step, Use

Path = tuple[tuple[list[Step], int], ...]  # from the outermost list of steps inwards


def leaves(steps: list[Step], path: Path = ()) -> Iterator[tuple[Step, Path]]:
    for place, step in enumerate(steps):
        here = (*path, (steps, place))
        yield step, here
        yield from leaves(step.body or [], here)
        yield from leaves(step.otherwise, here)


@functools.lru_cache(maxsize=4096)
def _users(step: Step) -> dict[Any, list[tuple[Step, Use]]]:
    """Return each buffer's uses in a step and its bodies, in order."""
    found = defaultdict(list)
    for inner, _ in leaves([step]):
        for use in inner.uses:
            found[use.buffer].append((inner, use))
    return dict(found)


def _takers(own: Use, path: Path) -> Iterator[tuple[Step, Pipe, int]]:
    """Yield the steps on other pipes that have to wait for a use, and the depth at which to set their flag."""
    seen: set[Pipe] = set()
    for depth in reversed(range(len(path))):
        steps, place = path[depth]
        around = path[depth - 1][0][path[depth - 1][1]] if depth else None
        next_iteration = steps[: place + 1] if around and around.repeats else []
        for later in (steps[place + 1 :], next_iteration):
            for step, user, use in ((s, *pair) for s in later for pair in _users(s).get(own.buffer, ())):
                if use.pipe is own.pipe:
                    done = user is step and use.write >= own.write  # its flag will do for both
                else:
                    # A write waits for those that have taken the buffer since, and so for this use too.
                    if (use.write and not seen) or (own.write and not use.write and use.pipe not in seen):
                        seen.add(use.pipe)
                        yield user, use.pipe, depth
                    done = use.write and user is step
                if done and later is not next_iteration:
                    return
                if done:
                    break


def _end_of_stage(steps: list[Step], place: int) -> int:
    """Return the last of the vector steps that follow without a break. Like a queue's, inputs are held until then."""
    for later in range(place + 1, len(steps)):
        pipes = {use.pipe for users in _users(steps[later]).values() for _, use in users}
        if pipes - {Pipe.V}:
            break
        place = later if pipes else place
    return place


def plan(steps: list[Step]) -> dict[Step, list[tuple[Pipe, Pipe]]]:
    """Return the (source, target) of each flag to set after a step."""
    wanted: dict[Step, dict[tuple[Pipe, Pipe], set[Step]]] = defaultdict(lambda: defaultdict(set))
    latest: dict[Any, tuple[Step, int]] = {}
    for step, path in leaves(steps):
        for use in step.uses:
            for taker, target, depth in _takers(use, path):
                siblings, place = path[depth]
                if use.pipe is Pipe.V and not use.write:
                    place = _end_of_stage(siblings, place)
                # A step that needs several of one pipe's results takes one flag, after the last of them.
                key = (id(siblings), use.pipe, target, taker)
                earlier, earlier_place = latest.get(key, (None, 0))
                if earlier and not any(taker is inner for inner, _ in leaves(siblings[earlier_place + 1 : place + 1])):
                    wanted[earlier][use.pipe, target].discard(taker)
                latest[key] = siblings[place], place
                wanted[siblings[place]][use.pipe, target].add(taker)
    _users.cache_clear()
    return {step: [event for event, takers in events.items() if takers] for step, events in wanted.items()}
