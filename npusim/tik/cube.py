"""TIK's matmul, conv2d and fixpipe, as the loads, mmads and copies that a chip needs for them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from npusim.errors import unknown_name
from npusim.hardware import Chip
from npusim.isa.enums import BlockMode, CO2Layout, DeqScale, QuantModes
from npusim.isa.op import BLOCK_BYTES, FRACTAL_BYTES, Memory, Pipe, ceil_div, round_up
from npusim.isa.structures import (
    DataCopyEnhancedParams,
    DataCopyParams,
    FixpipeParamsV220,
    LoadData2DParams,
    LoadData3DParamsV2,
)
from npusim.tik.moves import MoveCalls
from npusim.tik.scalars import Scalar, minimum, number
from npusim.tik.script import TikStatement, refuse
from npusim.tik.tensors import Tensor, need_memory, record, scope_bt, scope_ca, scope_cb, scope_ubuf

# Loads fractals of the left operand into L0A: (where to, first row, rows, first column, columns).
LoadLeft = Callable[["CubeExpansion", Tensor, int, int, int, int], None]
_QUANTISATION = {
    None: QuantModes.NoQuant,
    "fp322fp16": QuantModes.F322F16,
    "fp322bf16": QuantModes.F322BF16,
    "int322fp16": QuantModes.DEQF16,
}


def _constants(name: str, **fields: int | Sequence[int]) -> None:
    for field, value in fields.items():
        if not all(isinstance(n, int | np.integer) and n > 0 for n in np.ravel(np.array(value, object))):
            raise refuse(f"{name}: {field} must be constant and above zero")


class QuantizeParams(TypedDict, total=False):
    mode: str | None
    mode_param: float | None


class ExtendParams(TypedDict, total=False):
    quantize_params: QuantizeParams | None
    relu: bool | None


class CubeCalls(MoveCalls):
    def matmul(
        self,
        dst: Tensor,
        a: Tensor,
        b: Tensor,
        m: int,
        k: int,
        n: int,
        init_l1out: bool = True,
        bias: Tensor | None = None,
    ) -> None:
        """dst[N1, M, 16] = a[K1, M, K0] times b[K1, N, K0], with M and N rounded up to 16."""
        need_memory("matmul", Memory.L1, a=a, b=b)
        _constants("matmul", m=m, k=k, n=n)
        rows, fractal = ceil_div(m, 16), 16 * a.kind.per_block

        def load_left(e: CubeExpansion, to: Tensor, first_row: int, row_count: int, column: int, columns: int) -> None:
            with e.for_range(0, row_count) as row:
                source = a.shifted((column * rows + first_row + row) * fractal)
                e.load("load_data", to.shifted(row * columns * fractal), source, LoadData2DParams(0, columns, rows))

        self._product("matmul", dst, a, b, bias, load_left, (m, k, n), init_l1out)

    def conv2d(
        self, dst: Tensor, feature_map: Tensor, weight: Tensor, fm_shape: Sequence[int], kernel_shape: Sequence[int],
        stride: Sequence[int], pad: Sequence[int], dilation: Sequence[int], pad_value: float = 0,
        init_l1out: bool = True, bias: Tensor | None = None,
    ) -> None:  # fmt: skip
        """dst[Cout / 16, Ho * Wo, 16] from feature_map[C1, H, W, C0] and weight[C1, Kh, Kw, Cout, C0]."""
        need_memory("conv2d", Memory.L1, feature_map=feature_map, weight=weight)
        _constants("conv2d", fm_shape=fm_shape, kernel_shape=kernel_shape, stride=stride, dilation=dilation)
        if list(map(len, (fm_shape, kernel_shape, stride, pad, dilation))) != [4, 5, 2, 4, 2]:
            raise refuse(
                "conv2d takes fm_shape [C1, H, W, C0], kernel_shape [C1, Kh, Kw, Cout, C0], stride [h, w], "
                "pad [left, right, top, bottom] and dilation [h, w]"
            )
        (c1, height, width, c0), (_, filter_h, filter_w, outputs, _) = fm_shape, kernel_shape
        if (c1, c0, c0) != (kernel_shape[0], kernel_shape[4], feature_map.kind.per_block):
            raise refuse(f"conv2d needs the same C1 in both shapes, and a C0 of {feature_map.kind.per_block}")
        window = LoadData3DParamsV2(
            (pad[0], pad[1], pad[2], pad[3]), height, width, c1 * c0, 0, 0, 0, 0, stride[1], stride[0], filter_w,
            filter_h, dilation[1], dilation[0], False, number(pad_value),
        )  # fmt: skip
        if min(window.output_shape) < 1:
            raise refuse("conv2d: the filter is larger than the padded feature map")

        def load_left(e: CubeExpansion, to: Tensor, first_row: int, row_count: int, column: int, columns: int) -> None:
            part = dataclasses.replace(
                window,
                m_start_pt=16 * first_row,
                m_extension=16 * row_count,
                k_start_pt=c0 * column,
                k_extension=c0 * columns,
            )
            e.load("load_data", to, feature_map, part)

        size = window.output_shape[0] * window.output_shape[1], c1 * filter_h * filter_w * c0, outputs
        self._product("conv2d", dst, feature_map, weight, bias, load_left, size, init_l1out)

    def _product(
        self,
        name: str,
        dst: Tensor,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
        load_left: LoadLeft,
        size: tuple[int, int, int],
        fresh: bool,
    ) -> None:
        need_memory(name, Memory.L0C, dst=dst)
        need_memory(name, Memory.L1, **({} if bias is None else {"bias": bias}))
        fresh = number(fresh) != 0
        self.script.add().expand = lambda e: e.product(dst, a.dtype, b, bias, load_left, size, fresh)

    def fixpipe(
        self, dst: Tensor, src: Tensor, cburst_num: int, burst_len: int, dst_stride: int, src_stride: int,
        extend_params: ExtendParams | None = None,
    ) -> None:  # fmt: skip
        """Move columns of 16 results to GM. `burst_len` and `dst_stride` count blocks, and `src_stride` fractals."""
        need_memory("fixpipe", Memory.GM, dst=dst)
        need_memory("fixpipe", Memory.L0C, src=src)
        _constants("fixpipe", cburst_num=cburst_num, burst_len=burst_len)
        options = extend_params or ExtendParams()
        quantisation, relu = options.get("quantize_params") or QuantizeParams(), bool(options.get("relu"))
        for given, known in ((options, ExtendParams.__annotations__), (quantisation, QuantizeParams.__annotations__)):
            for key in (key for key, value in given.items() if value is not None and key not in known):
                raise refuse(f"fixpipe's '{key}' is not simulated; that dictionary takes {' and '.join(known)}")
        mode, scale = quantisation.get("mode"), quantisation.get("mode_param")
        if mode not in _QUANTISATION:
            raise refuse(unknown_name("quantisation mode", str(mode), filter(None, _QUANTISATION)))
        if not (isinstance(scale, int | float | np.number) if mode == "int322fp16" else scale is None):
            raise refuse("mode_param must be a constant scale for int322fp16, and None for the other modes")
        if mode is None and dst.kind is not src.kind:
            raise refuse(f"fixpipe needs quantize_params to turn {src.dtype} into {dst.dtype}")
        if burst_len % 2:
            raise refuse("fixpipe: burst_len must be even, since a row of 16 results takes two blocks", "alignment")
        word, rows = int(np.float32(scale or 0).view(np.uint32)), burst_len // 2
        fields = FixpipeParamsV220(
            16 * cburst_num, rows, round_up(rows, 16) + 16 * number(src_stride),
            dst.kind.bytes(16 * rows) // BLOCK_BYTES + number(dst_stride), _QUANTISATION[mode], word, relu_en=relu,
        )  # fmt: skip
        self.script.add().expand = lambda e: e.drain(dst, src, fields)


class CubeExpansion(MoveCalls):
    """Records what the cube's calls stand for on one chip. They share L0A and L0B, and take their halves in turn."""

    def __init__(self, chip: Chip) -> None:
        super().__init__()
        self.chip = chip

    @functools.cached_property
    def _shared(self) -> tuple[Tensor, Tensor, Scalar]:
        with self.script.into(self.script.statements):
            left, right = (
                Tensor(self.script, "uint8", [self.chip.buffer_bytes(name)], scope, name)
                for name, scope in (("L0A", scope_ca), ("L0B", scope_cb))
            )
            return left, right, Scalar(self.script, "int32", "half", 0)

    def load(
        self, name: str, to: Tensor, source: Tensor, how: DataCopyParams | LoadData2DParams | LoadData3DParamsV2
    ) -> None:
        record(self.script, Pipe.MTE1, name, to, source, how, writes=[to], reads=[source])

    def product(
        self,
        dst: Tensor,
        dtype: str,
        b: Tensor,
        bias: Tensor | None,
        load_left: LoadLeft,
        size: tuple[int, int, int],
        fresh: bool,
    ) -> None:
        (m, k, n), (l0a, l0b, half), c0 = size, self._shared, b.kind.per_block
        m1, k1, n1 = ceil_div(m, 16), ceil_div(k, c0), ceil_div(n, 16)
        room = min(l0a.size, l0b.size) // 2 // FRACTAL_BYTES
        left = l0a[half * (l0a.size // 2)].reinterpret_cast_to(dtype)
        right = l0b[half * (l0b.size // 2)].reinterpret_cast_to(b.dtype)
        # An mmad fills consecutive fractals, so one that takes only some of the rows can take only one column.
        tall, wide = min(m1, room), min(n1, room) if m1 <= room else 1
        deep = min(k1, room // max(tall, wide))
        table = None if bias is None else Tensor(self.script, dst.dtype, [16 * n1], scope_bt, "bias")
        if bias and table:
            self.load("data_copy", table, bias, DataCopyParams(1, ceil_div(bias.kind.bytes(16 * n1), 64)))
        for row, column in ((i, j) for j in range(0, n1, wide) for i in range(0, m1, tall)):
            rows, columns, c = min(tall, m1 - row), min(wide, n1 - column), dst.shifted((column * m1 + row) * 256)
            with self.for_range(0, ceil_div(k1, deep)) as step:
                depth = minimum(deep, k1 - step * deep)
                load_left(self, left, row, rows, step * deep, depth)
                whole = columns == n1
                with self.for_range(0, 1 if whole else depth) as strip:
                    source = b.shifted(((step * deep + strip) * n1 + column) * 16 * c0)
                    count = depth * n1 if whole else columns
                    self.load(
                        "load_data", right.shifted(strip * columns * 16 * c0), source, LoadData2DParams(0, count, 1)
                    )
                # One row would make the cube read A as a plain vector.
                sizes = max(2, min(16 * rows, m - 16 * row)), 16 * columns, minimum(deep * c0, k - step * deep * c0)
                start = table.shifted(16 * column) if table else None
                record(
                    self.script, Pipe.M, "mmad_step", c, left, right, start, *sizes, (step == 0) & fresh,
                    writes=[c], reads=[left, right, *filter(None, [start])],
                )  # fmt: skip
                half.set_as(1 - half)

    def drain(self, dst: Tensor, src: Tensor, fields: FixpipeParamsV220) -> None:
        strips, blocks = fields.n_size // 16, dst.kind.bytes(16 * fields.m_size) // BLOCK_BYTES
        if "fixpipe" in self.chip.features:
            span = ((strips - 1) * fields.dst_stride + blocks) * BLOCK_BYTES
            record(
                self.script, Pipe.FIX, "fixpipe", dst, src, None, fields, CO2Layout.NZ, writes=[dst], reads=[src],
                span_bytes=span,
            )  # fmt: skip
            return
        fractals = ceil_div(fields.m_size, 16)
        scale = DeqScale.DEQ16 if fields.quant_pre is QuantModes.DEQF16 else DeqScale.DEQ_NONE
        matrix = DataCopyEnhancedParams(BlockMode.BLOCK_MODE_MATRIX, scale, fields.deq_scalar, 0, fields.relu_en)
        with self.for_range(0, strips, thread_num=min(2, strips)) as strip:
            ub = Tensor(self.script, dst.dtype, [256 * fractals], scope_ubuf, "fixpipe's way through UB")
            source = src.shifted(strip * fields.src_stride * 16)
            record(
                self.script, Pipe.V, "data_copy", ub, source, DataCopyParams(1, fractals), matrix,
                writes=[ub], reads=[source],
            )  # fmt: skip
            self.data_move(dst.shifted(strip * fields.dst_stride * dst.kind.per_block), ub, 0, 1, blocks, 0, 0)

    def expanded(self, statements: list[TikStatement]) -> list[TikStatement]:
        """Return a copy of the statements, with the cube's calls written out."""
        written: list[TikStatement] = []
        for statement in statements:
            if statement.expand:
                self.script.line = statement.line
                with self.script.into(written), self.new_stmt_scope():
                    statement.expand(self)
            else:
                body, otherwise = self.expanded(statement.body), self.expanded(statement.otherwise)
                written.append(dataclasses.replace(statement, body=body, otherwise=otherwise))
        return written


def expand(statements: list[TikStatement], chip: Chip) -> list[TikStatement]:
    expansion = CubeExpansion(chip)
    written = expansion.expanded(statements)
    return [*expansion.script.statements, *written]
