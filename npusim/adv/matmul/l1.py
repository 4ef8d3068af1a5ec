"""A or B on its way through L1, where Huawei's library keeps some of it from one base tile to the next."""

from collections.abc import Callable
from typing import NamedTuple

from npusim import asc
from npusim.adv.matmul.config import MatmulConfig
from npusim.adv.matmul.plan import L1Plan
from npusim.adv.matmul.rotation import Rotation, drop_preload
from npusim.adv.matmul.variables import KernelState, Setting
from npusim.adv.requests import Share, Turn
from npusim.asc import GlobalTensor, LocalTensor
from npusim.ir.builder import current
from npusim.isa.op import round_up
from npusim.ops.matmul import Matrix, Panel, strips

_WANTED, _UNWANTED = 1, 2  # the panel that a preload has copied; 0 is none


class Input(NamedTuple):
    """A or B, seen as rows of K. `pitches` are for K along the stored rows, and for K down the stored columns."""

    tensor: GlobalTensor | LocalTensor
    pitches: tuple[int, int]
    nz: bool
    k_runs_down: Setting

    def matrix(self, k_runs_down: int) -> Matrix:
        # One in L1 only lends its layout to a Panel.
        return Matrix(self.tensor, self.pitches[k_runs_down], bool(k_runs_down), self.nz)  # type: ignore[arg-type]

    def skip(self, elements: int) -> "Input":
        return self._replace(tensor=self.tensor[elements:])

    @asc.jit
    def from_k(self, start: int) -> "Input":
        along_rows = start * self.pitches[0] if self.nz else start
        down_columns = start * (self.tensor.dtype.per_block if self.nz else self.pitches[1])
        return self.skip(down_columns if self.k_runs_down.value else along_rows)


class Visit(NamedTuple):
    """What one tile needs of an operand."""

    source: Input
    first: int  # the row at which its panels start
    rows: int  # of its panels
    row: int  # the tile's, within them
    is_kept: bool  # whether an earlier tile has fetched what L1 can keep
    cache: tuple[int, int] = (0, 0)  # the place of the tile's first step, and the number of places
    ahead: tuple[int, int] = (0, 0)  # the first row and the rows of the panel to preload


class Held(NamedTuple):
    """A panel in L1, which starts at `start` along K."""

    tensor: LocalTensor
    start: int
    depth: int


class Side(NamedTuple):
    """The sizes of one operand. `axis` is 0 for A and 1 for B."""

    axis: int
    plan: L1Plan
    base: int
    base_k: int
    fetch_cycles: int
    config: MatmulConfig
    ub_for_nz: Callable[[], LocalTensor]  # gives the memory in which a 310P turns ND into NZ


class L1Operand:
    """One that the kernel has put in L1 itself. The subclasses copy theirs."""

    def __init__(self, side: Side) -> None:
        self.side, self.panel_depth = side, side.plan.k_step * side.base_k

    def visit(self, source: Input, share: Share, turn: Turn, may_keep: bool) -> Visit:
        axis = self.side.axis
        return Visit(source, 0, (share.m, share.n)[axis], share.indices(turn)[axis] * self.side.base, True)

    def obtain(self, visit: Visit, start: int, depth: int, k: int) -> Held:
        assert isinstance(visit.source.tensor, LocalTensor)
        return Held(visit.source.tensor, 0, k)

    def _moves_along(self, share: Share) -> bool:
        """Whether a sweep goes through this operand's rows. The other operand stays the same all along it."""
        return self.side.axis == share.by_rows

    @asc.jit
    def _fetch(self, visit: Visit, l1: LocalTensor, start: int, depth: int) -> None:
        asc.scalar_work(self.side.fetch_cycles)
        setting = visit.source.k_runs_down
        for choice in setting.choices:
            if setting.value == choice:
                self._copy(visit.source.matrix(choice).at(visit.first, start), l1, visit.rows, depth)

    @asc.jit
    def _copy(self, matrix: Matrix, l1: LocalTensor, rows: int, depth: int) -> None:
        """The 310P turns ND into NZ in UB. Without en_vec_nd2nz, whole strips skip UB and are copied one by one."""
        config = self.side.config
        if current().chip.architecture != 200 or matrix.nz or (matrix.transposed and matrix.strip == 32):
            matrix.fetch(l1, rows, depth)
            return
        height, width = (depth, rows) if matrix.transposed else (rows, depth)
        stride = matrix.panel(l1, rows, depth).height
        if not config.en_vec_nd2nz and width % matrix.strip == 0:
            strips.copy_rows(l1, matrix.tensor, height, width, matrix.pitch, stride)
        else:
            matrix.fetch_through_ub(l1, height, width, stride, self.side.ub_for_nz(), bool(config.enable_ub_reuse))

    @asc.jit
    def load(self, l0: LocalTensor, visit: Visit, held: Held, start: int, rows: int, depth: int) -> None:
        setting = visit.source.k_runs_down
        for choice in setting.choices:
            if setting.value == choice:
                panel = visit.source.matrix(choice).panel(held.tensor, visit.rows, held.depth)
                (Panel.load_a, Panel.load_b)[self.side.axis](panel, l0, visit.row, start - held.start, rows, depth)


def panel_elements(source: Input, rows: int, depth: int) -> int:
    """Return the room for a panel, however it is stored."""
    c0 = source.tensor.dtype.per_block
    sizes = round_up(rows, 16) * round_up(depth, c0), round_up(rows, c0) * round_up(depth, max(16, c0))
    return max(sizes[choice] for choice in source.k_runs_down.choices)


class MdlOperand(L1Operand):
    """A panel of `step` x `k_step` base tiles stays for as long as tiles need it, if it has all of K."""

    def __init__(self, side: Side, l1: LocalTensor, elements: int, buffers: Rotation) -> None:
        super().__init__(side)
        self._l1, self._elements, self._buffers = l1, elements, buffers

    @asc.jit
    def visit(self, source: Input, share: Share, turn: Turn, may_keep: bool) -> Visit:
        side, has_all_of_k = self.side, share.k <= self.panel_depth
        index, extent = share.indices(turn)[side.axis], (share.m, share.n)[side.axis]
        covers_pair = side.config.do_special_mdl and side.axis == 1 and not share.by_rows
        step = side.plan.step if side.plan.step > 1 and (covers_pair or has_all_of_k) else 1
        if self._moves_along(share):
            is_same = turn.beside > 0 or index % step > 0 or (turn.sweep > 0 and extent <= step * side.base)
        else:
            is_same = turn.beside > 0 or turn.along > 0 or index % step > 0
        first = (index - index % step) * side.base if side.plan.step > 1 else index * side.base
        row = index * side.base - first if side.plan.step > 1 else 0
        return Visit(source, first, min(step * side.base, extent - first), row, is_same and has_all_of_k and may_keep)

    @asc.jit
    def obtain(self, visit: Visit, start: int, depth: int, k: int) -> Held:
        if not visit.is_kept:
            self._buffers.advance()
            self._fetch(visit, self._buffers.slot(self._l1, self._elements), start, depth)
        return Held(self._buffers.slot(self._l1, self._elements), start, depth)


class PreloadedOperand(MdlOperand):
    """Copies the next panel along M or N into its other buffer, before the present one is multiplied."""

    @asc.jit
    def visit(self, source: Input, share: Share, turn: Turn, may_keep: bool) -> Visit:
        own, height = MdlOperand.visit(self, source, share, turn, may_keep), self.side.plan.step * self.side.base
        rows = min(height, (share.m, share.n)[self.side.axis] - own.first - height) if may_keep else 0
        return own._replace(ahead=(own.first + height, rows))

    @asc.jit
    def obtain(self, visit: Visit, start: int, depth: int, k: int) -> Held:
        preload = KernelState.current().scalars("preload")
        if not visit.is_kept:
            self._buffers.advance()
            if preload[0] != _WANTED:
                drop_preload()
                self._fetch(visit, self._buffers.slot(self._l1, self._elements), start, depth)
            preload[0] = 0
        return Held(self._buffers.slot(self._l1, self._elements), start, depth)

    @asc.jit
    def preload(self, visit: Visit, held: Held, k: int) -> None:
        """Follows the wait for `held`, and comes before its first load into L0."""
        if not visit.is_kept and visit.ahead[1] > 0:
            self._fetch_early(visit._replace(first=visit.ahead[0], rows=visit.ahead[1]), 0, k, _WANTED)

    def _fetch_early(self, visit: Visit, start: int, depth: int, state: int) -> None:
        self._buffers.drain()
        self._fetch(visit, self._l1[(1 - self._buffers.stage) * self._elements :], start, depth)
        KernelState.current().scalars("preload")[0] = state


class PreloadedAlongK(PreloadedOperand):
    """After a tile's last whole panel the library copies the next column's first, and then frees it unused."""

    @asc.jit
    def visit(self, source: Input, share: Share, turn: Turn, may_keep: bool) -> Visit:
        own, base = MdlOperand.visit(self, source, share, turn, may_keep), self.side.base
        first = own.first + base if own.first + base < share.n else 0
        return own._replace(ahead=(first, min(base, share.n - first)))

    @asc.jit
    def preload(self, visit: Visit, held: Held, k: int) -> None:
        stop, base_k = held.start + self.panel_depth, self.side.base_k
        if stop < k:
            self._fetch_early(visit, stop, min(self.panel_depth, k - stop), _WANTED)
        elif held.start > 0 and stop < k + base_k:
            following = visit._replace(first=visit.ahead[0], rows=visit.ahead[1])
            self._fetch_early(following, 0, self.panel_depth, _UNWANTED)


class NBufferOperand(MdlOperand):
    """A under NBuffer33. Each row of base tiles has a buffer, so the cube starts when the first row is there."""

    @asc.jit
    def visit(self, source: Input, share: Share, turn: Turn, may_keep: bool) -> Visit:
        first = turn.along * self.side.base
        return Visit(source, first, min(self.side.base, share.m - first), 0, turn.sweep > 0, (turn.along, 0))

    @asc.jit
    def obtain(self, visit: Visit, start: int, depth: int, k: int) -> Held:
        l1 = self._l1[visit.cache[0] * self._elements :]
        if not visit.is_kept:
            if visit.cache[0] == 0:
                self._buffers.drain()
            self._fetch(visit, l1, start, depth)
        return Held(l1, start, depth)


class SparseOperand(MdlOperand):
    """B with two of every four elements along K. Its index is NZ in strips of 8 bytes, and follows it in L1."""

    def __init__(
        self, side: Side, l1: LocalTensor, elements: int, buffers: Rotation, index: GlobalTensor, index_rows: int
    ) -> None:
        super().__init__(side._replace(plan=side.plan._replace(step=1)), l1, elements, buffers)
        self._index, self._index_rows = index, round_up(index_rows, 16)

    def visit(self, source: Input, share: Share, turn: Turn, may_keep: bool) -> Visit:
        return super().visit(source, share, turn, may_keep & (share.sweep_width == 1))

    def _index_in(self, l1: LocalTensor) -> LocalTensor:
        return l1[self._elements // 2 :].reinterpret_cast(asc.uint8)

    def _fetch(self, visit: Visit, l1: LocalTensor, start: int, depth: int) -> None:
        kept = visit.source._replace(pitches=(visit.source.pitches[0] // (1 if visit.source.nz else 2), 0))
        super()._fetch(visit._replace(source=kept), l1, start // 2, depth // 2)
        rows = round_up(visit.rows, 16)
        runs = asc.DataCopyParams(asc.ceildiv(depth, 64), rows // 4, (self._index_rows - rows) // 4, 0)
        asc.data_copy(self._index_in(l1), self._index[(start // 64 * self._index_rows + visit.first) * 8 :], runs)

    def load(self, l0: LocalTensor, visit: Visit, held: Held, start: int, rows: int, depth: int) -> None:
        across = asc.ceildiv(rows, 16)
        fractals = asc.LoadData2DParams((start - held.start) // 64 * across, asc.ceildiv(depth, 64) * across)
        asc.load_data_with_sparse(l0, held.tensor, self._index_in(held.tensor), fractals)


class NormOperand(L1Operand):
    """Has `depth` places for base tiles. If they cannot hold all of K, the last two pass the rest through."""

    def __init__(self, side: Side, l1: LocalTensor, elements: int, buffers: Rotation) -> None:
        super().__init__(side)
        self._l1, self._elements, self._buffers = l1, elements, buffers

    @asc.jit
    def visit(self, source: Input, share: Share, turn: Turn, may_keep: bool) -> Visit:
        side, depth = self.side, self.side.plan.depth
        first, steps = share.indices(turn)[side.axis] * side.base, asc.ceildiv(share.k, side.base_k)
        holds_all = steps * side.plan.step <= depth and not (depth == 2 and steps == 1)
        places = depth if holds_all else max(0, depth - 2)
        place, is_same = (0, turn.beside > 0) if self._moves_along(share) else (turn.beside * steps, turn.along > 0)
        rows = min(side.base, (share.m, share.n)[side.axis] - first)
        return Visit(source, first, rows, 0, is_same and may_keep, (place, places))

    @asc.jit
    def visit_whole(self, visit: Visit, share: Share, turn: Turn, may_keep: bool, is_there: bool) -> Visit:
        """Give every base tile a place of its own if there are enough, as an operand with `ib_share` has."""
        side, steps = self.side, asc.ceildiv(share.k, self.side.base_k)
        fits = steps * share.grid[side.axis] <= side.plan.depth
        is_kept = may_keep and (is_there or share.indices(turn)[1 - side.axis] > 0)
        place = share.indices(turn)[side.axis] * steps if fits else visit.cache[0]
        cache = place, side.plan.depth if fits else visit.cache[1]
        return Visit(visit.source, visit.first, visit.rows, 0, is_kept if fits else visit.is_kept, cache)

    @asc.jit
    def obtain(self, visit: Visit, start: int, depth: int, k: int) -> Held:
        buffers, place = self._buffers, visit.cache[0] + start // self.side.base_k
        is_cached = place < visit.cache[1]
        if not is_cached:
            buffers.advance()
        elif place == 0 and not visit.is_kept:
            buffers.drain()
        l1 = self._l1[(place if is_cached else self.side.plan.depth - 1 - buffers.stage) * self._elements :]
        if not (is_cached and visit.is_kept):
            self._fetch(visit, l1, start, depth)
        return Held(l1, start, depth)
