"""Tells which records of a kernel may be one and the same object when it runs.

A record that an index, a branch or a loop selects at run time is staged as a copy. Each original has a number, and
a copy has the number of its original as a run-time value. Unless a change needs them, numbers are dead code.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from npusim.errors import Fault
from npusim.ir.builder import Builder
from npusim.ir.values import Scope, Variable
from npusim.isa.dtypes import int32


@dataclass(eq=False)
class Identity:
    record: object
    scope: Scope  # in which it is made
    origins: frozenset[int]  # the places, among the originals, of those that it may be
    number: int | None = None


class Aliases:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._identities: dict[int, Identity] = {}
        self._sharers: defaultdict[int, list[Identity]] = defaultdict(list)  # each original, and its copies
        self._last_number: Variable | None = None
        self._changed: list[int] = []  # the origins of each record that has had an attribute set
        self._loaded: list[tuple[frozenset[int], set[int]]] = []  # each copy's origins, and its variable's
        self._stored: list[set[int]] = []  # the origins of each variable that has been given a record

    def identity(self, record: object, scope: Scope) -> Identity:
        """A record that is met for the first time is an original, made in `scope`."""
        if id(record) not in self._identities:
            self._add(Identity(record, scope, frozenset([len(self._sharers)])))
        return self._identities[id(record)]

    def add_copy(self, record: object, number: int, origins: set[int]) -> None:
        """The rest of a loop may still add to `origins`."""
        self._add(Identity(record, self._builder.scope, frozenset(origins), number))
        self._loaded.append((frozenset(origins), origins))

    def _add(self, identity: Identity) -> None:
        self._identities[id(identity.record)] = identity
        for origin in identity.origins:
            self._sharers[origin].append(identity)

    def number(self, identity: Identity) -> int:
        builder = self._builder
        if identity.number is None and (identity.scope is builder.top or not identity.scope.open):
            identity.number = min(identity.origins)
        if identity.number is None:  # a loop makes another object each time round, so these count down from -1
            inner, builder.scope = builder.scope, builder.top
            self._last_number = self._last_number or builder.variable(int32)
            builder.scope = identity.scope
            identity.number = self._last_number.load() - 1
            self._last_number.store(identity.number)
            builder.scope = inner
        return identity.number

    def store(self, identity: Identity, number: Variable, origins: set[int]) -> None:
        number.store(self.number(identity))
        origins |= identity.origins
        self._stored.append(origins)

    def affected_by_change(self, changed: Identity) -> list[Identity]:
        """Return the other records that are still in use and may be this one."""
        self._changed += changed.origins
        affected: dict[Identity, None] = {}
        for origin in changed.origins:
            for other in self._sharers[origin]:
                if other is not changed and other.scope.open:
                    affected[other] = None
        return list(affected)

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Refuse a change that was staged before the loop's body showed every record that it can reach."""
        first_new, changes, loads, stores = map(len, (self._sharers, self._changed, self._loaded, self._stored))
        yield
        # The first copy from each variable knows the least.
        loaded = [*{id(now): (then, now) for then, now in reversed(self._loaded[loads:])}.values()]
        stored = self._stored[stores:]
        while behind := [(target, now) for then, now in loaded for target in stored if then <= target and now - target]:
            for target, now in behind:  # which may have got the copy, and so all that later iterations bring
                target |= now
        changed = {origin for origin in self._changed[changes:] if origin < first_new}
        holders = Counter(origin for then, now in loaded for origin in now - then)
        for then, now in loaded:
            if now & changed and any(origin < first_new or holders[origin] > 1 for origin in now - then):
                raise Fault(
                    "unsupported",
                    "this loop changes a tensor or a structure in place, and also passes it from one name to another; "
                    "keep the objects in a list and index it, as in tensors[i % 2]",
                )
