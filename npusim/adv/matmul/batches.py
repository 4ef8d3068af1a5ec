"""A Matmul's calls that compute a batch of products, and where each matrix of a batch lies."""

from typing import NamedTuple

from npusim import asc
from npusim.adv.matmul import messages
from npusim.adv.matmul.config import MatmulFormat, MatmulType
from npusim.adv.matmul.cube import Product
from npusim.adv.matmul.l1 import Input
from npusim.adv.matmul.plan import Plan
from npusim.adv.matmul.store import StoringCube
from npusim.adv.matmul.tiles import AnyTensor, Result, TileCalls
from npusim.adv.matmul.variables import fail_if
from npusim.adv.requests import Share, Turn
from npusim.asc import BatchMode, GlobalTensor, IterateMode, LayoutMode, LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.op import Memory, round_up

_ADD = 1  # as en_atomic


class Layout(NamedTuple):
    """The axes of a tensor of B x N x G matrices, each of S rows and D columns."""

    kind: MatmulType
    b: int
    s: int
    n: int
    g: int
    d: int

    @property
    def interleaves(self) -> bool:
        """Whether a row of memory holds one row of several matrices."""
        return self.kind.layout in (LayoutMode.BSNGD, LayoutMode.SBNGD)

    @property
    def width(self) -> int:
        return round_up(self.d, self.kind.dtype.per_block) if self.kind.format == MatmulFormat.ND_ALIGN else self.d

    @property
    def pitch(self) -> int:
        return self.n * self.g * self.width * (self.b if self.kind.layout is LayoutMode.SBNGD else 1)

    def start_of(self, matrix: int) -> int:
        if self.kind.layout is LayoutMode.BSNGD:
            return matrix // (self.n * self.g) * self.s * self.pitch + matrix % (self.n * self.g) * self.width
        return matrix * self.width * (1 if self.interleaves else self.s)


class Batch(NamedTuple):
    """The operands of iterate_batch."""

    a: int
    b: int
    packed: bool
    strides: tuple[int, int]
    atomic: int = 0


class BatchCalls(TileCalls):
    def _layout(self, operand: int) -> Layout:
        return Layout(self.types[operand], *(self.layouts[5 * operand + axis] for axis in range(5)))

    @asc.jit
    def _products_per_result(self) -> int:
        """A C without the G axis is the sum over that axis."""
        a, b, c = self._layout(0), self._layout(1), self._layout(2)
        return max(a.g, b.g, 1) if c.g == 1 else 1

    @asc.jit
    def _result_count(self, batch_a: int, batch_b: int) -> int:
        return max(batch_a, batch_b) // self._products_per_result()

    @asc.jit
    def _matrices(self, source: Input, operand: int, share: Share, stride: int) -> tuple[Input, int]:
        """Return A or B with the pitches of its layout, and the distance from one matrix to the next."""
        layout, rows, k = self._layout(operand), (share.m, share.n)[operand], share.k
        height, width = (k, rows) if source.k_runs_down.value else (rows, k)
        if layout.interleaves:
            return source._replace(pitches=(layout.pitch, layout.pitch)), stride if stride else width
        if source.nz or isinstance(source.tensor, LocalTensor):
            size = round_up(height, 16) * round_up(width, source.tensor.dtype.per_block)
            return source._replace(pitches=(round_up(rows, 16), round_up(k, 16))), stride if stride else size
        return source._replace(pitches=(k, rows)), stride if stride else rows * k

    def _results(self, tensor: AnyTensor, share: Share, for_ub: bool) -> tuple[Result, int]:
        """Return the first result, and the distance from one to the next."""
        layout = self._layout(2)
        result = self.result(tensor, share.m, share.n, in_blocks=for_ub or self.types.c.is_nz)
        if layout.interleaves and not for_ub:
            return result._replace(pitch=layout.pitch), result.pitch
        if layout.interleaves:
            return result._replace(pitch=result.pitch * layout.n * layout.g), result.pitch
        return result, result.pitch * (round_up(share.n, result.strip) if result.strip else share.m)

    @asc.jit
    def _compute_batch(self, cube: StoringCube, whole: Product, batch: Batch, tensor: AnyTensor, for_ub: bool) -> None:
        share, count, summed = whole.share, max(batch.a, batch.b), self._products_per_result()
        a, a_stride = self._matrices(whole.a, 0, share, batch.strides[0])
        b, b_stride = self._matrices(whole.b, 1, share, batch.strides[1])
        first, c_stride = self._results(tensor, share, for_ub)
        for number in range(count):
            place, adds = number // summed, number % summed > 0
            bias = whole.bias[place * share.n :] if self.config.is_bias_batch else whole.bias
            own_a, own_b = a.skip(number * batch.a // count * a_stride), b.skip(number * batch.b // count * b_stride)
            product = Product(share, own_a, own_b, bias, whole.biased and not adds)
            result = first._replace(tensor=first.tensor[place * c_stride :], atomic=_ADD if adds else batch.atomic)
            if adds:
                asc.pipe_barrier(asc.PipeID.PIPE_ALL)
            if batch.packed:
                self._compute_packed(cube, product, result, for_ub)
            else:
                self.compute_into(cube, product, result)

    def _compute_packed(self, cube: StoringCube, product: Product, result: Result, for_ub: bool) -> None:
        """Write the tiles one after another."""
        offset = current().variable(asc.int64)

        def write(turn: Turn) -> None:
            tile = self.packed(result.tensor[offset.load() :], product.share, turn, for_ub, result.atomic)
            cube.store(product, turn, tile.at(0, 0))
            _, _, rows, columns = product.share.rectangle(turn)
            offset.store(offset.load() + tile.pitch * (round_up(columns, tile.strip) if tile.strip else rows))

        self.each_tile(cube, product, write)

    @asc.jit
    def _check(self, batch: Batch) -> None:
        if self.types.a.layout is LayoutMode.NONE or self.types.a.layout is not self.types.b.layout:
            current().call("fail", "a batch needs an A and a B whose MatmulTypes have the same layout, other than NONE")
        fewer, more = min(batch.a, batch.b), max(batch.a, batch.b)
        fail_if(fewer < 1 or more % max(fewer, 1) != 0, "one of batch_a and batch_b must be a multiple of the other")
        if not self.config.is_mdl and self.config.batch_mode == BatchMode.BATCH_LESS_THAN_L1:
            self._need_room(batch.a, batch.b, "a whole batch", BatchMode.BATCH_LARGE_THAN_L1)
        elif not self.config.is_mdl and self.config.batch_mode == BatchMode.BATCH_LARGE_THAN_L1:
            self._need_room(1, 1, "one A and one B", BatchMode.SINGLE_LARGE_THAN_L1)

    @asc.jit
    def _need_room(self, a_count: int, b_count: int, what: str, larger: BatchMode) -> None:
        dtype, (m, n, k) = self.types.a.dtype, [round_up(self.single[axis], 16) for axis in range(3)]
        if dtype.bytes((a_count * m + b_count * n) * k) > current().chip.buffer_bytes(Memory.L1):
            message = f"this batch_mode needs room in L1 for {what}; use {larger.name}"
            current().call("fail", message, "capacity")

    def iterate_batch(
        self, tensor: AnyTensor, batch_a: int | None = None, batch_b: int | None = None,
        en_sequential_write: bool = False, matrix_stride_a: int = 0, matrix_stride_b: int = 0,
        matrix_stride_c: int = 0, en_partial_sum: bool = False, en_atomic: int = 0, sync: bool = True,
        wait_iterate_batch: bool = False,
    ) -> None:  # fmt: skip
        """Without batch_a and batch_b, those of set_batch_num apply. The library reserves matrix_stride_c."""
        fail_if(
            en_partial_sum, "iterate_batch with en_partial_sum is part of Ascend C, but npusim does not simulate it"
        )
        self.need_mode(IterateMode.ITERATE_MODE_BATCH, "iterate_batch")
        counts = self.batches[0] if batch_a is None else batch_a, self.batches[1] if batch_b is None else batch_b
        batch = Batch(*counts, en_sequential_write, (matrix_stride_a, matrix_stride_b), en_atomic)
        self._check(batch)
        target = self.result_slot("iterate_batch") if isinstance(tensor, LocalTensor) else tensor
        for choice in self.plans():
            with choice as plan, self.whole_request(plan) as cube:
                self._compute_batch(cube, self.product(plan), batch, target, target is not tensor)
        if sync or isinstance(tensor, LocalTensor):
            self.wait_iterate_batch()
        if isinstance(tensor, LocalTensor):
            self._bring_batch(tensor, target, self._result_count(*counts))

    def _bring_batch(self, ub: LocalTensor, source: GlobalTensor, results: int) -> None:
        m, n, c = self.single[0], self.single[1], self.types.c
        size = results * (round_up(m, 16) * round_up(n, 16) if c.is_nz else m * round_up(n, c.dtype.per_block))
        messages.bring_to_ub(ub, source, 1, size, size)

    def wait_iterate_batch(self) -> None:
        self.wait_iterate_all()

    def iterate_n_batch(
        self, batch_loop: int, batch_a: int, batch_b: int, en_sequential_write: bool, matrix_stride_a: int = 0,
        matrix_stride_b: int = 0, matrix_stride_c: int = 0, sync: bool = True, wait_iterate_batch: bool = False,
        en_atomic: int = 0,
    ) -> None:  # fmt: skip
        """Compute `batch_loop` batches into the tensor of set_workspace."""
        builder, batch = (
            current(),
            Batch(batch_a, batch_b, en_sequential_write, (matrix_stride_a, matrix_stride_b), en_atomic),
        )
        self._check(batch)
        self.need_mode(IterateMode.ITERATE_MODE_N_BATCH, "iterate_n_batch")
        self.need_switch("is_n_batch", "iterate_n_batch")
        fail_if(self.results.is_missing, "iterate_n_batch writes to the tensor of set_workspace, but there is none")
        replies = 1 if sync or wait_iterate_batch else builder.binary("min", batch_loop, messages.MOST_UNREAD)
        self.taken.store(0)
        for choice in self.plans():
            with choice as plan, self.whole_request(plan, replies) as cube, builder.range(0, batch_loop) as number:
                self._compute_nth_batch(cube, plan, batch, number)
                with builder.branch(number < replies - 1):
                    self.link.reply()
        if sync:
            self.wait_iterate_batch()

    def _compute_nth_batch(self, cube: StoringCube, plan: Plan, batch: Batch, number: int) -> None:
        share, a, b, bias, biased = self.product(plan)
        done, c = number * self._result_count(batch.a, batch.b), self._layout(2)
        a, b = a.skip(self._layout(0).start_of(number * batch.a)), b.skip(self._layout(1).start_of(number * batch.b))
        product = Product(share, a, b, bias[done * c.d :], biased)
        self._compute_batch(cube, product, batch, self.results.get()[c.start_of(done) :], False)

    def take_batch(self, batch_a: int, batch_b: int) -> int:
        """Wait for the next batch of iterate_n_batch, and return where it starts in the workspace."""
        number = self.taken.load()
        self.taken.store(number + 1)
        self.link.wait_for_part(number)
        return self._layout(2).start_of(number * self._result_count(batch_a, batch_b))

    def get_batch_tensor_c(
        self, *operands: LocalTensor | int, en_sequential_write: bool = False, sync: bool = True
    ) -> GlobalTensor | None:
        """Take (tensor, batch_a, batch_b), or (batch_a, batch_b) to get the batch's place in the workspace."""
        ub = operands[0] if isinstance(operands[0], LocalTensor) else None
        batch_a, batch_b, *_ = (operand for operand in operands if not isinstance(operand, LocalTensor))
        place = self.results.get()[self.take_batch(batch_a, batch_b) :]
        if ub is None:
            return place
        if self._layout(2).interleaves:
            raise Fault("unsupported", "get_batch_tensor_c into UB is simulated for the NORMAL and BNGS1S2 layouts")
        self._bring_batch(ub, place, self._result_count(batch_a, batch_b))
        return None
