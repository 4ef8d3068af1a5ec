"""One output tile of a matrix product: GM to L1 to L0 to the cube, with ping-pong buffers and raw flags."""

from dataclasses import dataclass
from typing import Any

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.isa.op import round_up

Tile = tuple[int, int, int]
_MAX_PITCH = 65535  # of one ND to NZ copy, in elements


@dataclass(frozen=True)
class MatmulTiling:
    l1_tile: Tile
    l0_tile: Tile
    l1_buffers: int
    l0_buffers: int
    has_fixpipe: bool
    long_rows: bool

    @staticmethod
    def choose(
        chip: Chip, m: int, n: int, k: int, dtype: asc.DataType, l1_tile: Tile | None, l0_tile: Tile | None,
        l1_buffers: int, l0_buffers: int,
    ) -> "MatmulTiling":  # fmt: skip
        """Fill in tiles that were left open: 128 x 256, with 512 B of K in L1 and 128 B in L0."""
        unit, depth = max(16, dtype.per_block), 4 * dtype.per_block
        if l1_tile is None and l0_tile is None:
            l1_tile = (min(128, round_up(m, 16)), min(256, round_up(n, unit)), min(4 * depth, round_up(k, unit)))
        elif l1_tile is None:
            assert l0_tile
            l1_tile = (l0_tile[0], l0_tile[1], l0_tile[2] * max(1, 4 * depth // l0_tile[2]))
        l0_tile = l0_tile or (l1_tile[0], l1_tile[1], min(depth, l1_tile[2]))
        for name, tile in (("l1_tile", l1_tile), ("l0_tile", l0_tile)):
            if tile[0] % 16 or tile[1] % unit or tile[2] % unit:
                raise InputError(f"{name}={tile}: m must be a multiple of 16, and n and k of {unit}, for {dtype}")
        if any(inner > outer for inner, outer in zip(l0_tile, l1_tile)):
            raise InputError(f"l0_tile={l0_tile} is larger than l1_tile={l1_tile}")
        return MatmulTiling(
            l1_tile, l0_tile, l1_buffers, l0_buffers, "fixpipe" in chip.features, max(n, k) > _MAX_PITCH
        )

    @property
    def parts(self) -> list[tuple[int, int]]:
        """The corners of the L0 tiles within an L1 tile. Each has its own place in L0C."""
        return [
            (i, j)
            for i in range(0, self.l1_tile[0], self.l0_tile[0])
            for j in range(0, self.l1_tile[1], self.l0_tile[1])
        ]


@asc.jit
def swizzle(task: Any, rows: Any, columns: Any, band: int = 3) -> tuple[Any, Any]:
    """Walk the grid of tiles in bands of rows, snaking along them, so that neighbours share operands in L2."""
    number, place = task // (band * columns), task % (band * columns)
    height = min(band, rows - number * band)
    column = place // height
    return number * band + place % height, columns - 1 - column if number % 2 else column


def _buffer(pipe: asc.TPipe, position: TPosition, elements: int, dtype: asc.DataType) -> asc.LocalTensor:
    buffer = asc.TBuf(position)
    pipe.init_buffer(buffer, dtype.bytes(elements))
    return buffer.get(dtype)


class BlockMmad:
    @asc.jit
    def __init__(self, pipe: asc.TPipe, tiling: MatmulTiling, dtype: asc.DataType, output: asc.DataType) -> None:
        self.tiling, self.dtype = tiling, dtype
        (m1, n1, k1), (m0, n0, k0) = tiling.l1_tile, tiling.l0_tile
        self.a1 = _buffer(pipe, TPosition.A1, tiling.l1_buffers * m1 * k1, dtype)
        self.b1 = _buffer(pipe, TPosition.B1, tiling.l1_buffers * k1 * n1, dtype)
        self.a2 = _buffer(pipe, TPosition.A2, tiling.l0_buffers * m0 * k0, dtype)
        self.b2 = _buffer(pipe, TPosition.B2, tiling.l0_buffers * k0 * n0, dtype)
        self.c = _buffer(
            pipe, TPosition.CO1, len(tiling.parts) * m0 * n0, asc.float32 if dtype.is_float() else asc.int32
        )
        self.l1_stage = self.l0_stage = 0
        if not tiling.has_fixpipe:
            self.nz = _buffer(pipe, TPosition.VECCALC, m0 * n0, output)
            self.nd = _buffer(pipe, TPosition.VECCALC, m0 * n0, output)
        self._on_release_flags(asc.set_flag)

    @asc.jit
    def finish(self) -> None:
        self._on_release_flags(asc.wait_flag)

    def _on_release_flags(self, action: Any) -> None:
        for stage in range(self.tiling.l1_buffers):
            action(HardEvent.MTE1_MTE2, stage)
        for stage in range(self.tiling.l0_buffers):
            action(HardEvent.M_MTE1, stage)
        for event in [HardEvent.FIX_M] if self.tiling.has_fixpipe else [HardEvent.V_M, HardEvent.MTE3_V]:
            action(event, 0)

    @asc.jit
    def multiply(self, a: Any, a_pitch: Any, b: Any, b_pitch: Any, rows: Any, columns: Any, k: Any) -> None:
        """Leave the product of a[:rows, :k] and b[:k, :columns] in L0C."""
        tiling = self.tiling
        (m1, n1, k1), (m0, n0, k0) = tiling.l1_tile, tiling.l0_tile
        asc.wait_flag(HardEvent.FIX_M if tiling.has_fixpipe else HardEvent.V_M, 0)
        for start in range(0, k, k1):
            depth = min(k1, k - start)
            a1, b1 = self.a1[self.l1_stage * (m1 * k1) :], self.b1[self.l1_stage * (k1 * n1) :]
            asc.wait_flag(HardEvent.MTE1_MTE2, self.l1_stage)
            self._fetch(a1, a[start:], rows, depth, a_pitch, m1)
            self._fetch(b1, b[start * b_pitch :], depth, columns, b_pitch, k1)
            asc.set_flag(HardEvent.MTE2_MTE1, self.l1_stage)
            asc.wait_flag(HardEvent.MTE2_MTE1, self.l1_stage)
            for inner in range(0, depth, k0):
                for part, (i, j) in enumerate(tiling.parts):
                    if (i == 0 or i < rows) and (j == 0 or j < columns):
                        size = min(m0, rows - i), min(n0, columns - j), min(k0, depth - inner)
                        self._step(self.c[part * m0 * n0 :], a1, b1, (i, j, inner), size, start + inner == 0)
            asc.set_flag(HardEvent.MTE1_MTE2, self.l1_stage)
            self.l1_stage = (self.l1_stage + 1) % tiling.l1_buffers

    @asc.jit
    def _fetch(self, l1: Any, gm: Any, rows: Any, columns: Any, pitch: Any, l1_rows: int) -> None:
        if not self.tiling.long_rows:
            asc.data_copy(l1, gm, asc.Nd2NzParams(1, rows, columns, 0, pitch, l1_rows, 1, 0))
        else:
            for row in range(rows):
                asc.data_copy(
                    l1[row * self.dtype.per_block :],
                    gm[row * pitch :],
                    asc.Nd2NzParams(1, 1, columns, 0, columns, l1_rows, 1, 0),
                )

    @asc.jit
    def _step(self, c: Any, a1: Any, b1: Any, corner: Any, size: Any, first: Any) -> None:
        (m1, n1, k1), (m0, n0, k0) = self.tiling.l1_tile, self.tiling.l0_tile
        (i, j, inner), (m, n, k), stage = corner, size, self.l0_stage
        a2, b2 = self.a2[stage * (m0 * k0) :], self.b2[stage * (k0 * n0) :]
        asc.wait_flag(HardEvent.M_MTE1, stage)
        asc.load_data(a2, a1, self._window(m1, k1, i, inner, round_up(m, 16), k))
        if self.dtype.bits > 8:
            asc.load_data(b2, b1, self._window(k1, n1, inner, j, round_up(k, self.dtype.per_block), n))
        else:
            # Squares of 32 x 32 become two fractals; the cube then sees n rounded up to 32.
            n = round_up(n, 32)
            for square in range(asc.ceildiv(k, 32)):
                where = asc.LoadData2dTransposeParams(
                    j // 32 * (k1 // 32) + inner // 32 + square, n // 32, k1 // 32, 1, 0
                )
                asc.load_data_with_transpose(b2[square * n * 32 :], b1, where)
        asc.set_flag(HardEvent.MTE1_M, stage)
        asc.wait_flag(HardEvent.MTE1_M, stage)
        if asc.ceildiv(m, 16) * asc.ceildiv(n, 16) < 10:
            asc.pipe_barrier(asc.PipeID.PIPE_M)
        # One row would make the cube read A as a plain vector.
        asc.mmad(c, a2, b2, asc.MmadParams(max(m, 2), n, k, cmatrix_init_val=first))
        asc.set_flag(HardEvent.M_MTE1, stage)
        self.l0_stage = (stage + 1) % self.tiling.l0_buffers

    def _window(self, l1_rows: int, l1_columns: int, row: Any, column: Any, rows: Any, columns: Any) -> Any:
        """An NZ matrix is a feature map of one row, so one 3D load moves any part of it."""
        return asc.LoadData3DParamsV2(
            l1_w=l1_rows, channel_size=l1_columns, m_start_pt=row, k_start_pt=column, m_extension=rows,
            k_extension=round_up(columns, self.dtype.per_block),
        )  # fmt: skip

    @asc.jit
    def store(self, out: Any, pitch: Any, rows: Any, columns: Any, epilogue: Any = None) -> None:
        """Write the tile out. Without Fixpipe it goes through UB, where `epilogue(tensor, count)` can work on it."""
        tiling, (m0, n0, _) = self.tiling, self.tiling.l0_tile
        ready = HardEvent.M_FIX if tiling.has_fixpipe else HardEvent.M_V
        asc.set_flag(ready, 0)
        asc.wait_flag(ready, 0)
        for part, (i, j) in enumerate(tiling.parts):
            if (i == 0 or i < rows) and (j == 0 or j < columns):
                c, corner, m, n = (
                    self.c[part * m0 * n0 :],
                    out[i * pitch + j :],
                    min(m0, rows - i),
                    min(n0, columns - j),
                )
                if tiling.has_fixpipe:
                    mode = {"float16": asc.QuantModes.F322F16, "bfloat16": asc.QuantModes.F322BF16}.get(
                        out.dtype.name, asc.QuantModes.NoQuant
                    )
                    asc.fixpipe(corner, c, asc.FixpipeParamsV220(n, m, round_up(m, 16), pitch, mode))
                else:
                    self._store_through_ub(corner, pitch, c, m, round_up(n, 16), epilogue)
        asc.set_flag(HardEvent.FIX_M if tiling.has_fixpipe else HardEvent.V_M, 0)

    @asc.jit
    def _store_through_ub(self, out: Any, pitch: Any, c: Any, m: Any, n: Any, epilogue: Any) -> None:
        rows, blocks = round_up(m, 16), 16 // out.dtype.per_block  # blocks in one row of a fractal
        matrix_mode = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX)
        asc.data_copy(self.nz, c, asc.DataCopyParams(1, rows * n // 256), matrix_mode)
        asc.wait_flag(HardEvent.MTE3_V, 0)
        for strip in range(0, n, 16):
            asc.data_copy(
                self.nd[strip:], self.nz[strip * rows :], asc.DataCopyParams(m, blocks, 0, (n // 16 - 1) * blocks)
            )
        if epilogue:
            epilogue(self.nd, m * n)
        asc.set_flag(HardEvent.V_MTE3, 0)
        asc.wait_flag(HardEvent.V_MTE3, 0)
        asc.data_copy(out, self.nd, asc.DataCopyParams(m, n // 16 * blocks, 0, (pitch - n) // 16 * blocks))
        asc.set_flag(HardEvent.MTE3_V, 0)
