"""The way of a tile's sums out of L0C."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from npusim import asc
from npusim.adv.matmul.cube import Cube, Product
from npusim.adv.matmul.drain import PackedRows
from npusim.adv.matmul.plan import Plan
from npusim.adv.matmul.settings import NO_SCALES, ONE_SCALE, SCALE_VECTOR, MatmulSettings
from npusim.adv.matmul.variables import KernelState, fail_if
from npusim.adv.requests import Turn
from npusim.asc import GlobalTensor, LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.op import round_up
from npusim.ops.matmul import Matrix
from npusim.ops.matmul.rows import has
from npusim.ops.matmul.tiles import accumulator_of

_ATOMICS = (asc.set_atomic_add, asc.set_atomic_max, asc.set_atomic_min)


class Target(NamedTuple):
    """Where a tile's corner goes. `pitch` counts the elements of a row, or in NZ the rows of a strip."""

    tensor: GlobalTensor | LocalTensor
    pitch: int
    atomic: int = 0
    packed_in: GlobalTensor | LocalTensor | None = None  # the whole result, if it is ND and its rows have no padding


@contextmanager
def working(matmul: MatmulSettings, plan: Plan) -> Iterator["StoringCube"]:
    cube = StoringCube(matmul, plan)
    cube.set_hf32(True)
    yield cube
    cube.set_hf32(False)
    cube.finish()


class StoringCube(Cube):
    @asc.jit
    def store(self, product: Product, turn: Turn, target: Target) -> None:
        if not self.is_wanted(product.share, turn):
            return
        _, left, rows, columns = product.share.rectangle(turn)
        if not self.unit_flag:
            self.l0c.commit()
        for mode, enable in enumerate(_ATOMICS, 1):
            if target.atomic == mode:
                enable(target.tensor.dtype)
        l0c = self._sums(1 if self._is_second_of_pair(product.share, turn) else 0)
        if has("fixpipe"):
            self._store_by_fixpipe(target, l0c, left, rows, columns)
        else:
            out = Matrix(_in_global_memory(target.tensor), target.pitch, nz=self._matmul.types.c.is_nz, result=True)
            whole = target.packed_in
            self._drain.writer.packed = (
                None if whole is None else PackedRows(_in_global_memory(whole), target.atomic == 1)
            )
            if product.biased:
                bias = _in_global_memory(product.bias)[left:]
                self._biased_drain.store_with_bias(out, l0c, rows, columns, bias)
            else:
                self._drain.store(out, l0c, (0, 0), rows, columns, False, None)
        if target.atomic:
            asc.set_atomic_none()

    @asc.jit
    def _store_by_fixpipe(self, target: Target, l0c: LocalTensor, left: int, rows: int, columns: int) -> None:
        matmul, output, sums = self._matmul, target.tensor.dtype, accumulator_of(self.a2.dtype)
        needs_scales = output.bits == 8 or (sums is asc.int32 and output is not sums)
        for scaling in matmul.scaling.choices if needs_scales else [NO_SCALES]:
            if not needs_scales:
                self._write(target, l0c, rows, columns, None)
            elif matmul.scaling.value == scaling:
                fail_if(scaling == NO_SCALES, f"a result in {output} needs set_quant_scalar or set_quant_vector")
                if scaling == ONE_SCALE:
                    self._write(target, l0c, rows, columns, matmul.scale.load())
                elif scaling == SCALE_VECTOR:
                    self._write(target, l0c, rows, columns, self._fetch_scales(matmul.scales.get()[left:], columns))

    def _fetch_scales(self, scales: GlobalTensor, columns: int) -> LocalTensor:
        KernelState.current().scalars("scales in L1")[0] = 1
        words = self._load_scales(scales, columns)
        self.scales_l1.release()
        return words

    def _write(
        self, target: Target, l0c: LocalTensor, rows: int, columns: int, scales: int | LocalTensor | None
    ) -> None:
        matmul, dtype = self._matmul, target.tensor.dtype
        fields = asc.FixpipeParamsV220(columns, rows, round_up(rows, 16), target.pitch)
        if matmul.types.c.is_nz:
            strip = result_strip(matmul)
            fields.n_size, fields.dst_stride = (
                round_up(columns, min(16, strip)),
                target.pitch * dtype.bytes(strip) // 32,
            )
            fields.is_channel_split = strip == 8
        self._fixpipe(target.tensor, l0c, fields, scales, matmul.types.c.is_nz)


def _in_global_memory(tensor: GlobalTensor | LocalTensor) -> GlobalTensor:
    if isinstance(tensor, LocalTensor):
        raise Fault("unsupported", f"on the {current().chip.name}, a Matmul's bias and result cannot be in L1")
    return tensor


def result_strip(matmul: MatmulSettings) -> int:
    """Return the width of the strips of a result in NZ."""
    return 8 if matmul.config.is_enable_channel_split else 32 if matmul.types.c.dtype.bits == 8 else 16
