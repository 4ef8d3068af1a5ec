"""What the blocks of a matrix product and of a convolution share: buffers, flags, the bias and the way out of L0C."""

import functools
from collections.abc import Callable

from npusim import asc
from npusim.asc import GlobalTensor, HardEvent, LocalTensor, TPosition
from npusim.isa.op import round_up
from npusim.isa.queues import KEPT_IDS
from npusim.isa.structures import FixpipeParamsV220, MmadParams
from npusim.ops.matmul.rows import has
from npusim.ops.matmul.shapes import MAX_STAGES, BlockShape, TileShape
from npusim.ops.matmul.tiles import accumulator_of, quantisation_mode
from npusim.ops.stages import Stages, local_buffer

Allocator = Callable[[TPosition, int, asc.DataType], LocalTensor]
_BIAS_ID = MAX_STAGES  # the event id after those of the stages


def allocator_of(pipe: asc.TPipe) -> Allocator:
    return functools.partial(local_buffer, pipe)


class CubePipeline:
    """A subclass fills L1 and L0. `l1_elements` are those of A's and of B's buffers there."""

    padded_vectors = False  # whether the bias and the scales fill whole blocks in global memory

    def __init__(
        self, allocate: Allocator, shape: BlockShape, l1_elements: tuple[int, int], dtype: asc.DataType,
        bias: asc.DataType | None, scaled: bool,
    ) -> None:  # fmt: skip
        (m0, n0, k0), n1, sums = shape.l0_tile, shape.l1_tile[1], accumulator_of(dtype)
        self.shape, self.unit_flag = shape, shape.unit_flag and has("fixpipe")
        self.a1 = allocate(TPosition.A1, l1_elements[0], dtype)
        self.b1 = allocate(TPosition.B1, l1_elements[1], dtype)
        self.a2 = allocate(TPosition.A2, shape.l0_buffers * m0 * k0, dtype)
        self.b2 = allocate(TPosition.B2, shape.l0_buffers * k0 * n0, dtype)
        self.c = allocate(TPosition.CO1, shape.l0c_buffers * len(shape.parts) * m0 * n0, sums)
        self.every: list[Stages] = []
        self.l1 = self._stages(HardEvent.MTE2_MTE1, shape.l1_buffers)
        if shape.deep_side is not None:
            self.deep_l1 = self._stages(HardEvent.MTE2_MTE1, shape.buffers_of(shape.deep_side), shape.l1_buffers)
        self.l0 = self._stages(HardEvent.MTE1_M, shape.l0_buffers, KEPT_IDS)
        self.l0c = self._stages(HardEvent.M_FIX if has("fixpipe") else HardEvent.M_V, shape.l0c_buffers)
        if bias:
            self.bias1 = allocate(TPosition.C1, round_up(n1, 32), bias)
            self.bias2 = allocate(TPosition.C2, round_up(n1, 32), sums)
            self.bias_l1 = self._stages(HardEvent.MTE2_MTE1, 1, _BIAS_ID)
            self.bias_table = self._stages(HardEvent.MTE1_M, 1, KEPT_IDS + shape.l0_buffers)
        if scaled:
            self.scales1 = allocate(TPosition.C1, 2 * n1, asc.uint64)
            self.scales_l1 = self._stages(HardEvent.MTE2_FIX, 2)

    def _stages(self, filled: HardEvent, count: int, first_id: int = 0) -> Stages:
        self.every.append(Stages(filled, count, first_id))
        return self.every[-1]

    def finish(self) -> None:
        for stages in self.every:
            stages.finish()

    def _sums(self, part: int) -> LocalTensor:
        elements = self.shape.l0_tile[0] * self.shape.l0_tile[1]
        return self.l0c.slot(self.c, len(self.shape.parts) * elements)[part * elements :]

    def _fetch_vector(self, stages: Stages, l1: LocalTensor, vector: GlobalTensor, count: int) -> None:
        stages.acquire()
        # A plain copy would round the count down to whole blocks.
        asc.data_copy(l1, vector, count if self.padded_vectors else asc.Nd2NzParams(1, 1, count, 0, count, 1, 1, 0))
        stages.commit()

    def _load_bias(self, bias: GlobalTensor, columns: int) -> None:
        """Release `bias_table` after the first multiplication."""
        self._fetch_vector(self.bias_l1, self.bias1, bias, columns)
        self.bias_table.acquire()
        asc.data_copy(self.bias2, self.bias1, asc.DataCopyParams(1, asc.ceildiv(columns, 2 * bias.dtype.per_block)))
        self.bias_l1.release()
        self.bias_table.commit()

    def _load_scales(self, scales: GlobalTensor, columns: int) -> LocalTensor:
        """Release `scales_l1` after Fixpipe."""
        words = self.scales_l1.slot(self.scales1, self.shape.l1_tile[1])
        halves = words.reinterpret_cast(asc.uint32), scales.reinterpret_cast(asc.uint32)  # ND to NZ has no 64 bits
        self._fetch_vector(self.scales_l1, *halves, 2 * columns)
        return words

    @asc.jit
    def _mmad(
        self, c: LocalTensor, a: LocalTensor, b: LocalTensor, size: TileShape, first: bool, last: bool,
        bias: LocalTensor | None, transposed: bool = False,
    ) -> None:  # fmt: skip
        """Add a product to C. The `first` starts from zero or from the bias. `last` matters under the unit flag.

        `transposed` says that A was transposed on its way into L0, which pads its rows to 16 elements.
        """
        (m, n, k), unit_flag = size, 2 + last if self.unit_flag else 0
        if asc.ceildiv(m, 16) * asc.ceildiv(n, 16) < 10:
            asc.pipe_barrier(asc.PipeID.PIPE_M)
        # One row would make the cube read A as a plain vector.
        m = max(m, 2)
        if bias and first:
            fields = asc.MmadParams(m, n, k, unit_flag=unit_flag, cmatrix_init_val=False, k_direction_align=transposed)
            self._issue_mmad(c, a, b, bias, fields)
        else:
            fields = asc.MmadParams(m, n, k, unit_flag=unit_flag, cmatrix_init_val=first, k_direction_align=transposed)
            self._issue_mmad(c, a, b, None, fields)
        self.l0.release()

    def _issue_mmad(
        self, c: LocalTensor, a: LocalTensor, b: LocalTensor, bias: LocalTensor | None, fields: MmadParams
    ) -> None:
        if bias:
            asc.mmad(c, a, b, bias, fields)
        else:
            asc.mmad(c, a, b, fields)

    def _fixpipe(
        self, out: GlobalTensor | LocalTensor, c: LocalTensor, fields: FixpipeParamsV220,
        scales: int | LocalTensor | None, nz: bool,
    ) -> None:  # fmt: skip
        """Write sums out in the type of `out`. `scales` is a quantisation word, or a tensor of them in L1."""
        fields.quant_pre, fields.unit_flag = quantisation_mode(c.dtype, out.dtype, scales), 3 * self.unit_flag
        layout = asc.FixpipeConfig(asc.CO2Layout.NZ if nz else asc.CO2Layout.ROW_MAJOR)
        if isinstance(scales, LocalTensor):
            asc.fixpipe(out, c, scales, fields, layout)
        else:
            fields.deq_scalar = 0 if scales is None else scales
            asc.fixpipe(out, c, fields, layout)
