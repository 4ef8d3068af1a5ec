"""The tile layer: one move or one multiplication, for every type and layout. It sets no flags."""

from typing import Any, NamedTuple

from npusim import asc
from npusim.errors import Fault
from npusim.isa.op import round_up
from npusim.ops.stages import global_tensor

MAX_PITCH = 65535  # of one copy into L1


class Matrix(NamedTuple):
    """The corner of a matrix in global memory.

    `pitch` counts the elements of a stored row; for NZ it counts the stored rows, padded to 16.
    A `transposed` matrix is stored column by column.
    """

    tensor: Any
    pitch: Any
    transposed: bool = False
    nz: bool = False
    result: bool = False  # in NZ, results keep the cube's strips of 16 whatever their type

    @staticmethod
    def over(address: Any, pitch: Any, transposed: bool = False, nz: bool = False) -> "Matrix":
        return Matrix(global_tensor(address), pitch, transposed, nz)

    @property
    def T(self) -> "Matrix":
        return self._replace(transposed=not self.transposed)

    def skip(self, elements: Any) -> "Matrix":
        return self._replace(tensor=self.tensor[elements:])

    def at(self, row: Any, column: Any) -> "Matrix":
        """Return the part that starts here. In NZ, a stored column must start a fractal."""
        if self.transposed:
            row, column = column, row
        if self.nz:
            return self.skip(_product(column, self.pitch) + _product(row, self.strip))
        return self.skip(_product(row, self.pitch) + column)

    @property
    def strip(self) -> int:
        return 16 if self.result else int(self.tensor.dtype.per_block)

    @asc.jit
    def fetch(self, l1: Any, rows: Any, depth: Any) -> "Panel":
        """Copy rows x depth elements to L1, where the second axis is the one that the product sums over."""
        c0 = self.strip
        height, width = (depth, rows) if self.transposed else (rows, depth)
        stride = round_up(height, max(16, c0) if self.transposed else 16)
        if self.pitch > MAX_PITCH:
            self._fetch_piecewise(l1, height, width, stride)
        elif self.nz:
            gaps = self.pitch - height, stride - height
            asc.data_copy(l1, self.tensor, asc.DataCopyParams(asc.ceildiv(width, c0), height, *gaps))
        else:
            asc.data_copy(l1, self.tensor, asc.Nd2NzParams(1, height, width, 0, self.pitch, stride, 1, 0))
        return Panel(l1, stride, round_up(width, c0), self.transposed)

    @asc.jit
    def _fetch_piecewise(self, l1: Any, height: Any, width: Any, stride: Any) -> None:
        if self.nz:
            for column in range(0, width, self.strip):
                asc.data_copy(l1[column * stride :], self.tensor[column * self.pitch :], height * self.strip)
        else:
            for row in range(height):
                one_row = asc.Nd2NzParams(1, 1, width, 0, width, stride, 1, 0)
                asc.data_copy(l1[row * self.strip :], self.tensor[row * self.pitch :], one_row)


class Panel(NamedTuple):
    """An operand in L1: an NZ matrix of `height` x `width`, both padded. If `transposed`, K runs down it."""

    tensor: Any
    height: Any
    width: Any
    transposed: bool = False

    @asc.jit
    def load_a(self, l0a: Any, row: Any, start: Any, m: Any, k: Any) -> None:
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
    def load_b(self, l0b: Any, column: Any, start: Any, n: Any, k: Any) -> Any:
        """Load n columns from `column` on, and k rows from `start` on. Return the n that the cube must be told."""
        c0 = self.tensor.dtype.per_block
        if self.transposed and c0 > 16:
            n = round_up(n, c0)
            for top in range(0, k, c0):
                squared = asc.LoadData2dTransposeParams(0, n // c0, self.height // c0, 1, 0)
                asc.load_data_with_transpose(l0b[top * n :], self._at(start + top, column), squared)
        elif self.transposed:
            asc.load_data(l0b, self.tensor, self._window(start, column, round_up(k, c0), n, False))
        elif round_up(n, 16) == self.height:
            whole = asc.LoadData2DParams(0, asc.ceildiv(k, c0) * (self.height // 16), 1)
            asc.load_data(l0b, self._at(0, start), whole)
        else:
            for top in range(0, k, c0):
                where = asc.LoadData2DParams(0, asc.ceildiv(n, 16), 1)
                asc.load_data(l0b[top * round_up(n, 16) :], self._at(column, start + top), where)
        return n

    def _at(self, row: Any, column: Any) -> Any:
        return self.tensor[_product(column, self.height) + _product(row, self.tensor.dtype.per_block) :]

    def _window(self, row: Any, column: Any, rows: Any, columns: Any, transpose: bool) -> Any:
        """An NZ matrix is a feature map of one row, so one 3D load moves any part of it."""
        return asc.LoadData3DParamsV2(
            l1_w=self.height, channel_size=self.width, m_start_pt=row, k_start_pt=column, m_extension=rows,
            k_extension=round_up(columns, self.tensor.dtype.per_block), en_transpose=transpose,
        )  # fmt: skip


def _product(a: Any, b: Any) -> Any:
    return 0 if isinstance(a, int) and a == 0 else a * b


def accumulator_of(dtype: asc.DataType) -> asc.DataType:
    return asc.float32 if dtype.is_float() else asc.int32


def fetch_vector(l1: Any, tensor: Any, count: Any) -> None:
    """Copy exactly `count` elements, which a plain copy would round down to whole blocks."""
    asc.data_copy(l1, tensor, asc.Nd2NzParams(1, 1, count, 0, count, 1, 1, 0))


@asc.jit
def mmad(c: Any, a: Any, b: Any, size: Any, first: Any, bias: Any = None, unit_flag: Any = 0) -> None:
    """Add a product of `size` (m, n, k) to C. The `first` starts from zero, or from `bias` in the bias table."""
    m, n, k = size
    if asc.ceildiv(m, 16) * asc.ceildiv(n, 16) < 10:
        asc.pipe_barrier(asc.PipeID.PIPE_M)
    # One row would make the cube read A as a plain vector.
    fields = asc.MmadParams(max(m, 2), n, k, unit_flag=unit_flag, cmatrix_init_val=first)
    if bias and first:
        asc.mmad(c, a, b, bias, fields)
    else:
        asc.mmad(c, a, b, fields)


def fixpipe(out: Matrix, c: Any, m: Any, n: Any, relu: bool = False, scales: Any = None, unit_flag: int = 0) -> None:
    """Write m x n of L0C out, in the type of `out`. `scales` is a quantisation word, or a tensor of them in L1."""
    dtype, modes, by_column = out.tensor.dtype, asc.QuantModes, isinstance(scales, asc.LocalTensor)
    if scales is None:
        mode = {"float16": modes.F322F16, "bfloat16": modes.F322BF16}.get(dtype.name, modes.NoQuant)
    else:
        mode = modes[
            "V" * by_column + ("DEQF16" if dtype.is_float() else "QF322B8_PRE" if c.dtype.is_float() else "REQ8")
        ]
    if out.transposed or (out.nz and out.strip != 16) or (out.nz and dtype.bits < 16):
        raise Fault("unsupported", "a product is stored row by row, or as NZ in strips of 16")
    pitch = out.pitch * (dtype.bits // 16) if out.nz else out.pitch
    fields = asc.FixpipeParamsV220(
        round_up(n, 16) if out.nz else n, m, round_up(m, 16), pitch, mode, relu_en=relu, unit_flag=unit_flag
    )
    if scales is not None and not by_column:
        fields.deq_scalar = scales
    layout = asc.FixpipeConfig(asc.CO2Layout.NZ if out.nz else asc.CO2Layout.ROW_MAJOR)
    asc.fixpipe(out.tensor, c, *[scales] * by_column, fields, layout)
