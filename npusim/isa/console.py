"""Where printf and dump_tensor write."""

from collections import Counter, defaultdict

from npusim.isa.op import CoreKind

MAX_CHARACTERS = 2**20  # for each block


class Console:
    """Holds text back, so that it comes out block by block however the cores were grouped."""

    def __init__(self) -> None:
        self._parts: dict[tuple[CoreKind, int], list[str]] = defaultdict(list)
        self._sizes: Counter[tuple[CoreKind, int]] = Counter()

    def write(self, core: CoreKind, block: int, text: str) -> None:
        room = MAX_CHARACTERS - self._sizes[core, block]
        self._sizes[core, block] += len(text)
        if room >= 0:
            cut = f"\n(cut off after {MAX_CHARACTERS:,} characters)"
            self._parts[core, block].append(text if len(text) <= room else text[:room] + cut)

    def show(self) -> None:
        for (core, block), parts in sorted(self._parts.items()):
            for line in "".join(parts).splitlines():
                print(f"[{core} block {block}] {line}")
