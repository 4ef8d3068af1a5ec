"""The tile layer: one move or one multiplication, for every type and layout. It sets no flags."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, LocalTensor
from npusim.ir.builder import current
from npusim.isa.op import round_up
from npusim.isa.structures import LoadData3DParamsV2
from npusim.ops.matmul import strips
from npusim.ops.stages import global_tensor

MAX_PITCH = 65535  # of one copy into L1


class PanelSource(Protocol):
    """What a block needs of an operand: a Matrix, or anything else that can fill a panel in L1."""

    def at(self, row: int, column: int, /) -> "PanelSource": ...
    @property
    def fetch(self) -> Callable[..., "Panel"]: ...  # called as Matrix.fetch is


class Transposable(Protocol):
    @property
    def T(self) -> PanelSource: ...


class Matrix(NamedTuple):
    """The corner of a matrix in global memory.

    `pitch` counts the elements of a stored row; for NZ it counts the stored rows, padded to 16.
    A `transposed` matrix is stored column by column.
    """

    tensor: GlobalTensor
    pitch: int
    transposed: bool = False
    nz: bool = False
    result: bool = False  # in NZ, results keep the cube's strips of 16 whatever their type

    @staticmethod
    def over(address: GlobalAddress, pitch: int, transposed: bool = False, nz: bool = False) -> "Matrix":
        return Matrix(global_tensor(address), pitch, transposed, nz)

    @property
    def T(self) -> "Matrix":
        return self._replace(transposed=not self.transposed)

    def skip(self, elements: int) -> "Matrix":
        return self._replace(tensor=self.tensor[elements:])

    def at(self, row: int, column: int) -> "Matrix":
        """Return the part that starts here. In NZ, a stored column must start a fractal."""
        if self.transposed:
            row, column = column, row
        if self.nz:
            return self.skip(_product(column, self.pitch) + _product(row, self.strip))
        return self.skip(_product(row, self.pitch) + column)

    @property
    def strip(self) -> int:
        return 16 if self.result else self.tensor.dtype.per_block

    @property
    def _is_transposed_in_ub(self) -> bool:
        return self.transposed and self.strip == 32 and current().chip.architecture == 200

    def _height_in_l1(self, rows: int, depth: int) -> int:
        if self._is_transposed_in_ub:
            return round_up(rows, 32)
        return round_up(depth, max(16, self.strip)) if self.transposed else round_up(rows, 16)

    def panel(self, l1: LocalTensor, rows: int, depth: int) -> "Panel":
        """Return what `fetch` leaves in L1."""
        transposed = self.transposed and not self._is_transposed_in_ub
        return Panel(
            l1, self._height_in_l1(rows, depth), round_up(rows if transposed else depth, self.strip), transposed
        )

    @asc.jit
    def fetch(self, l1: LocalTensor, rows: int, depth: int) -> "Panel":
        """Copy rows x depth elements to L1, where the second axis is the one that the product sums over.

        On the 310P, ND goes through the part of UB that TPipe has not handed out.
        """
        c0, stride = self.strip, self._height_in_l1(rows, depth)
        height, width = (depth, rows) if self.transposed else (rows, depth)
        if self._is_transposed_in_ub:
            strips.transpose_bytes(l1, self.tensor, height, width, self.pitch, self.nz, stride)
        elif current().chip.architecture == 200 and not self.nz:
            self.fetch_through_ub(l1, height, width, stride, asc.pop_stack_buffer(asc.uint8))
        elif self.pitch > MAX_PITCH:
            self._fetch_piecewise(l1, height, width, stride)
        elif self.nz:
            gaps = self.pitch - height, stride - height
            asc.data_copy(l1, self.tensor, asc.DataCopyParams(asc.ceildiv(width, c0), height, *gaps))
        else:
            self._fetch_rows(l1, height, width, stride)
        return self.panel(l1, rows, depth)

    @asc.jit
    def fetch_through_ub(
        self, l1: LocalTensor, height: int, width: int, stride: int, ub: LocalTensor, overlaps: bool = True
    ) -> None:
        """Every type travels as int16, unless its rows start between two of them."""
        bits, words = l1.dtype.bits, self.tensor.reinterpret_cast(asc.int16)
        if bits < 16 and self.pitch % (16 // bits):
            strips.copy_rows(l1, self.tensor, height, width, self.pitch, stride)
        else:
            in_words = height, asc.ceildiv(width * bits, 16), self.pitch * bits // 16, stride
            strips.copy_through_ub(l1.reinterpret_cast(asc.int16), words, *in_words, ub, overlaps)

    @asc.jit
    def _fetch_rows(self, l1: LocalTensor, height: int, width: int, stride: int) -> None:
        """ND to NZ counts bytes at the least. Narrower types travel as those."""
        packed = 8 // l1.dtype.bits
        if packed <= 1:
            asc.data_copy(l1, self.tensor, asc.Nd2NzParams(1, height, width, 0, self.pitch, stride, 1, 0))
        elif self.pitch % packed == 0:
            in_bytes = asc.Nd2NzParams(1, height, asc.ceildiv(width, packed), 0, self.pitch // packed, stride, 1, 0)
            asc.data_copy(l1.reinterpret_cast(asc.int8), self.tensor.reinterpret_cast(asc.int8), in_bytes)
        else:
            strips.copy_rows(l1, self.tensor, height, width, self.pitch, stride)

    @asc.jit
    def _fetch_piecewise(self, l1: LocalTensor, height: int, width: int, stride: int) -> None:
        if self.nz:
            for column in range(0, width, self.strip):
                one_strip = asc.DataCopyParams(1, height * self.strip // l1.dtype.per_block)
                asc.data_copy(l1[column * stride :], self.tensor[column * self.pitch :], one_strip)
        else:
            for row in range(height):
                one_row = Matrix(self.tensor[row * self.pitch :], round_up(width, 4))
                one_row._fetch_rows(l1[row * self.strip :], 1, width, stride)


class Panel(NamedTuple):
    """An operand in L1: an NZ matrix of `height` x `width`, both padded. If `transposed`, K runs down it."""

    tensor: LocalTensor
    height: int
    width: int
    transposed: bool = False

    @asc.jit
    def load_a(self, l0a: LocalTensor, row: int, start: int, m: int, k: int) -> None:
        """Load m rows from `row` on, and k columns from `start` on."""
        dtype = self.tensor.dtype
        c0 = dtype.per_block
        if self.transposed and dtype.bits <= 8:
            squares = asc.ceildiv(k, c0)
            for top in range(0, m, c0):
                squared = asc.LoadData2dTransposeParams(0, squares, 1, 0, squares - 1)
                asc.load_data_with_transpose(l0a[top * squares * c0 :], self._at(start, row + top), squared)
        elif self.transposed:
            asc.load_data(l0a, self.tensor, self._window(start, row, round_up(k, c0), m, True))
        elif dtype.bits < 8:
            for top in range(0, m, 16):
                where = asc.LoadData2DParams(0, asc.ceildiv(k, c0), self.height // 16)
                asc.load_data(l0a[top * round_up(k, c0) :], self._at(row + top, start), where)
        else:
            asc.load_data(l0a, self.tensor, self._window(row, start, round_up(m, 16), k, False))

    @asc.jit
    def load_b(self, l0b: LocalTensor, column: int, start: int, n: int, k: int) -> None:
        """Load n columns from `column` on, and k rows from `start` on."""
        c0 = self.tensor.dtype.per_block
        if self.transposed and c0 > 16:
            width = round_up(n, 16)
            squared = asc.LoadData2dTransposeParams(0, asc.ceildiv(n, c0), self.height // c0, c0 // 16 - 1)
            for top in range(0, k, c0):
                asc.load_data_with_transpose(l0b[top * width :], self._at(start + top, column), squared)
                if width % c0:  # the next load overwrites the spare part of the last square
                    asc.pipe_barrier(asc.PipeID.PIPE_MTE1)
        elif self.transposed:
            asc.load_data(l0b, self.tensor, self._window(start, column, round_up(k, c0), n, False))
        elif round_up(n, 16) == self.height:
            whole = asc.LoadData2DParams(0, asc.ceildiv(k, c0) * (self.height // 16), 1)
            asc.load_data(l0b, self._at(0, start), whole)
        else:
            for top in range(0, k, c0):
                where = asc.LoadData2DParams(0, asc.ceildiv(n, 16), 1)
                asc.load_data(l0b[top * round_up(n, 16) :], self._at(column, start + top), where)

    def _at(self, row: int, column: int) -> LocalTensor:
        return self.tensor[_product(column, self.height) + _product(row, self.tensor.dtype.per_block) :]

    def _window(self, row: int, column: int, rows: int, columns: int, transpose: bool) -> LoadData3DParamsV2:
        """An NZ matrix is a feature map of one row, so one 3D load moves any part of it."""
        return asc.LoadData3DParamsV2(
            l1_w=self.height, channel_size=self.width, m_start_pt=row, k_start_pt=column, m_extension=rows,
            k_extension=round_up(columns, self.tensor.dtype.per_block), en_transpose=transpose,
        )  # fmt: skip


def _product(a: int, b: int) -> int:
    return 0 if isinstance(a, int) and a == 0 else a * b


def accumulator_of(dtype: asc.DataType) -> asc.DataType:
    return asc.float32 if dtype.is_float() else asc.int32


def quantisation_mode(sums: asc.DataType, output: asc.DataType, scales: int | LocalTensor | None) -> asc.QuantModes:
    """`scales` is a quantisation word, or a tensor of them in L1."""
    modes = asc.QuantModes
    if scales is None:
        return {"float16": modes.F322F16, "bfloat16": modes.F322BF16}.get(output.name, modes.NoQuant)
    name = "DEQF16" if output.is_float() else "QF322B8_PRE" if sums.is_float() else "REQ8"
    return modes["V" + name if isinstance(scales, LocalTensor) else name]
