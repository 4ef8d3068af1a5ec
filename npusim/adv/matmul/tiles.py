"""A Matmul's calls that compute one product: all of it, or tile by tile."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from npusim import asc
from npusim.adv.matmul import messages
from npusim.adv.matmul.config import MatmulFormat
from npusim.adv.matmul.cube import Product
from npusim.adv.matmul.plan import Plan
from npusim.adv.matmul.rotation import leave_cube
from npusim.adv.matmul.settings import MatmulSettings
from npusim.adv.matmul.store import StoringCube, Target, result_strip, working
from npusim.adv.matmul.variables import fail_if
from npusim.adv.requests import Share, Turn
from npusim.asc import GlobalTensor, IterateMode, LocalTensor
from npusim.asc.tensors import BaseTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.op import round_up

AnyTensor = GlobalTensor | LocalTensor


class Result(NamedTuple):
    """A matrix that tiles are written into. `strip` is 0 for ND."""

    tensor: AnyTensor
    pitch: int
    strip: int
    atomic: int = 0
    is_packed: bool = False  # in rows without padding

    def offset(self, top: int, left: int) -> int:
        return left * self.pitch + top * self.strip if self.strip else top * self.pitch + left

    def at(self, top: int, left: int) -> Target:
        return Target(
            self.tensor[self.offset(top, left) :], self.pitch, self.atomic, self.tensor if self.is_packed else None
        )

    def bring_to(self, ub: LocalTensor, top: int, left: int, rows: int, columns: int, is_ahead: bool = False) -> None:
        """Copy a rectangle to the same place in a tensor in UB, unless Fixpipe has written it there."""
        if isinstance(self.tensor, LocalTensor):
            messages.take_ub_from_fixpipe()
            return
        start, strip = self.offset(top, left), self.strip
        runs = (asc.ceildiv(columns, strip), rows * strip, self.pitch * strip) if strip else (rows, columns, self.pitch)
        messages.bring_to_ub(ub[start:], self.tensor[start:], *runs, is_ahead)


class TileCalls(MatmulSettings):
    def product(self, plan: Plan) -> Product:
        return Product(self.share(plan), *self.inputs(), self.bias.get(), self.biased.value != 0)

    def result(self, tensor: AnyTensor, rows: int, width: int, atomic: int = 0, in_blocks: bool = False) -> Result:
        """Lay a result of this size out in C's format."""
        c = self.types.c
        if tensor.dtype is not c.dtype:
            raise Fault("unsupported", f"the Matmul gives {c.dtype}, but this tensor is {tensor.dtype}")
        if c.is_nz:
            rounds = in_blocks or self.config.is_enable_channel_split
            return Result(tensor, round_up(rows, 16) if rounds else rows, result_strip(self), atomic)
        rounds = in_blocks or c.format == MatmulFormat.ND_ALIGN
        return Result(tensor, round_up(width, c.dtype.per_block) if rounds else width, 0, atomic, not rounds)

    def _place_for(self, call: str, tensor: BaseTensor | None, share: Share, atomic: int) -> Result:
        """Return where the cube writes a whole share that is meant for a tensor."""
        if isinstance(tensor, GlobalTensor):
            return self.result(tensor, self.whole[0], self.whole[4], atomic)
        if not isinstance(tensor, LocalTensor):
            raise Fault("unsupported", f"{call} is simulated for one GlobalTensor or LocalTensor")
        if self._goes_to_ub(tensor) and messages.fixpipe_reaches_ub():
            messages.open_ub_to_fixpipe()
            return self.result(tensor, share.m, share.n, in_blocks=True)
        if self._goes_to_ub(tensor):
            return self.result(self.result_slot(call), share.m, share.n, in_blocks=True)
        if self.link.served or not self.types.c.is_nz:
            raise Fault("unsupported", f"{call}: a result in L1 needs the NZ format, and a cube core's own Matmul")
        return self.result(tensor, share.m, share.n, in_blocks=True)

    @staticmethod
    def _goes_to_ub(tensor: BaseTensor | None) -> bool:
        return isinstance(tensor, LocalTensor) and messages.is_in_ub(tensor)

    @asc.jit
    def each_tile(self, cube: StoringCube, product: Product, write: Callable[[Turn], None]) -> None:
        share = product.share
        cube.take_over(True)
        for sweep in range(share.sweeps):
            for along in range(share.sweep_length):
                for beside in range(share.width_of(sweep)) if share.sweep_width > 1 else (0,):
                    cube.multiply(product, Turn(sweep, along, beside))
                    write(Turn(sweep, along, beside))

    def compute_into(self, cube: StoringCube, product: Product, result: Result) -> None:
        self.each_tile(cube, product, lambda t: cube.store(product, t, result.at(*product.share.rectangle(t)[:2])))

    @contextmanager
    def whole_request(self, plan: Plan, replies: int = 1) -> Iterator[StoringCube]:
        """Stage a request after which a cube core turns to its other vector core."""
        self.check_inputs(plan)
        with self.link.request(replies=replies):
            with working(self, plan) as cube:
                yield cube
            if self.link.served:
                leave_cube()

    def iterate_all(
        self, tensor: AnyTensor, en_atomic: int = 0, sync: bool = True, en_sequential_write: bool = False,
        wait_iterate_all: bool = False, fake_msg: bool = False,
    ) -> None:  # fmt: skip
        """Compute the whole share. With sync=False the vector core goes on, until wait_iterate_all or end.

        As in the library, en_sequential_write changes nothing here.
        """
        fail_if(fake_msg, "iterate_all with fake_msg is part of Ascend C, but npusim does not simulate it")
        self.need_mode(IterateMode.ITERATE_MODE_ALL, "iterate_all")
        if self.config.is_partial_output:
            raise Fault("unsupported", "a Matmul with is_partial_output gives its results through iterate")
        for choice in self.plans():
            with choice as plan:
                if self.types.c.position is asc.TPosition.CO1 and isinstance(tensor, LocalTensor):
                    self._iterate_all_in_l0c(plan, tensor)
                else:
                    self._iterate_all(plan, tensor, en_atomic, sync)

    def _iterate_all(self, plan: Plan, tensor: AnyTensor, atomic: int, sync: bool) -> None:
        share = self.share(plan)
        result = self._place_for("iterate_all", tensor, share, atomic)
        with self.whole_request(plan) as cube:
            self.compute_into(cube, self.product(plan), result)
        if sync or isinstance(tensor, LocalTensor):
            self.wait_iterate_all()
        if isinstance(tensor, LocalTensor) and self._goes_to_ub(tensor):
            result.bring_to(tensor, 0, 0, share.m, share.n)

    @asc.jit
    def _iterate_all_in_l0c(self, plan: Plan, sums: LocalTensor) -> None:
        offset = 0
        for number in range(self.share(plan).count):
            self._multiply(plan, number, False, sums[offset:])
            _, _, rows, columns = self.share(plan).tile(number)
            offset += round_up(rows, 16) * round_up(columns, 16)

    def wait_iterate_all(self) -> None:
        self.link.wait_for_all()

    def end(self) -> None:
        self.wait_iterate_all()
        self.release()

    def release(self) -> None:
        """C++'s End, which does not wait for the cube."""
        if not self.config.enable_end:
            self.need_switch(
                "enable_end", "end after iterate", (self.next_tile.load() > 0) & (self.is_ahead.value == 0)
            )
        self.next_tile.store(0)
        with self.link.unasked():
            leave_cube()

    def iterate(
        self, en_partial_sum: bool = False, sync: bool = True, local_c_matrix: LocalTensor | None = None
    ) -> "_Tiles":
        """`with matmul.iterate() as count` loops over the base tiles."""
        self.gives_tiles = True
        return _Tiles(self, en_partial_sum, sync, local_c_matrix)

    def iterate_once(
        self, en_partial_sum: bool = False, sync: bool = True, local_c_matrix: LocalTensor | None = None
    ) -> bool:
        """C++'s Iterate: go on to the next tile, and return whether there is one."""
        self.gives_tiles = True
        number, more = self.next_tile.load(), current().variable(asc.int32)
        for choice in self.plans():
            with choice as plan:
                more.store(number < self.count(plan))
                with current().branch(more.load()):
                    self.start_tile(plan, number, en_partial_sum, sync, local_c_matrix)
        return more.load() != 0

    def count(self, plan: Plan) -> int:
        return self.share(plan).count * self._parts(plan)

    def _parts(self, plan: Plan) -> int:
        """Return how many results a tile has. With partial output, each step along K gives one."""
        return asc.ceildiv(self.single[2], plan.base[2]) if self.config.is_partial_output else 1

    @asc.jit
    def start_tile(self, plan: Plan, number: int, adds: bool, sync: bool, sums: LocalTensor | None) -> None:
        self.need_mode(IterateMode.ITERATE_MODE_NORMAL, "iterate")
        if self.config.is_outer_product and self.config.is_mdl:
            fail_if(True, "under the MDL template, OUTER_PRODUCT works with iterate_all, but not with iterate")
        self.accumulates.set(adds != 0)
        self.next_tile.store(number + 1)
        ahead = self.link.served and not sync and self.has_results.value != 0
        self.is_ahead.set(ahead)
        if not ahead:
            self._multiply(plan, number, adds, sums)
        elif number == 0:
            fail_if(adds, "iterate with sync=False cannot take en_partial_sum")
            self._compute_ahead(plan)

    def _numbered(self, plan: Plan, number: int) -> tuple[Product, Turn]:
        product = self.product(plan)
        if not self.config.is_partial_output:
            return product, product.share.turn(number)
        parts, share, base_k = self._parts(plan), product.share, plan.base[2]
        start = number % parts * base_k
        part = dataclasses.replace(share, k=current().binary("min", base_k, share.k - start))
        a, b = (source.from_k(start) for source in (product.a, product.b))
        return Product(part, a, b, product.bias, product.biased & (start == 0)), share.turn(number // parts)

    def _multiply(self, plan: Plan, number: int, adds: bool, sums: LocalTensor | None) -> None:
        if (sums is not None) != (self.types.c.position is asc.TPosition.CO1) or (sums and self.link.served):
            raise Fault("unsupported", "a result in L0C needs a C at CO1, its tensor, and a cube core's own Matmul")
        self.check_inputs(plan)
        with self.link.request(holds=True), working(self, plan) as cube:
            cube.need_own_sums(sums is None and adds)
            cube.take_over(number == 0)
            cube.multiply(*self._numbered(plan, number), adds, sums)

    @asc.jit
    def _compute_ahead(self, plan: Plan) -> None:
        """Have all tiles put in the workspace. The cube reports the first ones singly, and the rest together."""
        count = self.count(plan)
        self.taken.store(0)
        self._request_ahead(plan, count, min(count, messages.MOST_UNREAD))

    def _request_ahead(self, plan: Plan, count: int, replies: int) -> None:
        builder = current()
        with self.whole_request(plan, replies) as cube:
            cube.take_over(True)
            with builder.range(0, count) as number:
                product, turn = self._numbered(plan, number)
                cube.multiply(product, turn)
                slot = self.results.get()[number * (plan.base[0] * plan.base[1]) :]
                cube.store(product, turn, self.packed(slot, product.share, turn, True).at(0, 0))
                with builder.branch(number < replies - 1):
                    self.link.reply()

    def packed(self, tensor: AnyTensor, share: Share, turn: Turn, for_ub: bool, atomic: int = 0) -> Result:
        _, _, rows, columns = share.rectangle(turn)
        return self.result(tensor, rows, columns, atomic, in_blocks=for_ub or self.types.c.is_nz)

    def take_tile_computed_ahead(self, ub: LocalTensor | None = None) -> int:
        """Wait for the next tile in the workspace, and return where it starts there."""
        self.need_switch("enable_get_tensor_c", "get_tensor_c")
        number, offset = self.taken.load(), current().variable(asc.int64)
        self.taken.store(number + 1)
        for choice in self.plans():
            with choice as plan:
                fail_if(number >= self.count(plan), "the Matmul has no tile left to give")
                self.link.wait_for_part(number)
                offset.store(number * (plan.base[0] * plan.base[1]))
                if ub:
                    product, turn = self._numbered(plan, number)
                    tile = self.packed(self.results.get()[offset.load() :], product.share, turn, True)
                    tile.bring_to(ub, 0, 0, *product.share.rectangle(turn)[2:], is_ahead=True)
        return offset.load()

    @asc.jit
    def get_tensor_c(
        self, tensor: AnyTensor | None = None, en_atomic: int = 0, en_sequential_write: bool = False,
        sync: bool = True, optional_tensor: BaseTensor | None = None,
    ) -> GlobalTensor | None:  # fmt: skip
        """Put the current tile in its place in `tensor`, or at the start with en_sequential_write.

        A tile that was computed ahead always comes to the start. Without a tensor, its place is returned.
        """
        self.need_switch("enable_get_tensor_c", "get_tensor_c")
        if optional_tensor is not None:
            current().call("fail", "get_tensor_c is simulated for one GlobalTensor or LocalTensor")
        if tensor is None:
            fail_if(self.is_ahead.value == 0, "get_tensor_c without a tensor needs iterate(sync=False) and a workspace")
            return self.results.get()[self.take_tile_computed_ahead() :]
        if not self.is_ahead.value:
            fail_if(self.next_tile.load() == 0, "get_tensor_c must follow iterate")
            if en_sequential_write:
                self._store_tile(tensor, en_atomic, True, sync)
            else:
                self._store_tile(tensor, en_atomic, False, sync)
        elif isinstance(tensor, LocalTensor):
            self.take_tile_computed_ahead(tensor)
        else:
            current().call("fail", "after iterate with sync=False and a workspace, get_tensor_c takes a tensor in UB")
        return None

    def async_get_tensor_c(self, c: LocalTensor) -> None:
        self.get_tensor_c(c, en_sequential_write=True, sync=False)

    def wait_get_tensor_c(self) -> None:
        """async_get_tensor_c has waited already."""

    def _store_tile(self, tensor: AnyTensor, atomic: int, packed: bool, sync: bool) -> None:
        if self.types.c.position is asc.TPosition.CO1:
            return  # it is where it was asked for
        for choice in self.plans():
            with choice as plan:
                product, turn = self._numbered(plan, self.next_tile.load() - 1)
                result = self._place_for("get_tensor_c", tensor, product.share, atomic)
                top, left, rows, columns = product.share.rectangle(turn)
                if packed:
                    result = self.packed(result.tensor, product.share, turn, isinstance(tensor, LocalTensor), atomic)
                    top = left = 0
                with self.link.request(holds=True), working(self, plan) as cube:
                    cube.need_own_sums(True)
                    cube.store(product, turn, result.at(top, left))
                if sync or isinstance(tensor, LocalTensor):
                    self.wait_iterate_all()
                if isinstance(tensor, LocalTensor) and self._goes_to_ub(tensor):
                    result.bring_to(tensor, top, left, rows, columns)


class _Tiles(NamedTuple):
    matmul: TileCalls
    adds: bool
    sync: bool
    sums: LocalTensor | None

    @contextmanager
    def loop(self) -> Iterator[int]:
        matmul, count = self.matmul, current().variable(asc.int32)
        for choice in matmul.plans():
            with choice as plan:
                count.store(matmul.count(plan))
        with current().range(0, count.load()) as number:
            for choice in matmul.plans():
                with choice as plan:
                    matmul.start_tile(plan, number, self.adds, self.sync, self.sums)
            yield number
