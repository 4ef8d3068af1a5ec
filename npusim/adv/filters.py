"""Functions that keep or replace elements by a mask. The mask has a row for each row of the source."""

from collections.abc import Callable

from npusim import asc
from npusim.adv import lanewise
from npusim.adv.scratch import Elements, claim_all
from npusim.adv.steps import barrier, check_types, library_function, refuse_if, step
from npusim.asc import DataType, LocalTensor
from npusim.errors import Fault
from npusim.isa.op import BLOCK_BYTES
from npusim.ops.vector import Expr, expr

__all__ = ["dropout", "select"]

_BYTES_PADDED, _BYTES, _BITS, _BITS_PADDED = 1, 2, 3, 4  # the modes of dropout


def selection(scalar: float, where_set: bool) -> Callable[[Expr, Expr], Expr]:
    """Return the expression that gives the scalar where the mask is set, or where it is not."""
    return lambda x, mask: expr.where((expr.equal if where_set else expr.not_equal)(mask, 0), x, scalar)


def dropping(factor: float) -> Callable[[Expr, Expr], Expr]:
    return lambda x, mask: mask.astype(x.dtype) * x * factor


@asc.jit
def _by_bytes(
    name: str, function: Callable[[Expr, Expr], Expr], dst: LocalTensor, src: LocalTensor, mask: LocalTensor,
    shape: tuple[int, int], mask_pitch: int, temp_buffer: LocalTensor | None,
) -> None:  # fmt: skip
    rows, columns = shape
    refuse_if(mask_pitch < columns, f"adv.{name} needs rows of the mask that are as long as those of the source")
    if mask_pitch == columns:
        rows, columns = 1, rows * columns
    for row in range(rows):
        sources = [src[row * columns :], mask[row * mask_pitch :]]
        lanewise.apply(name, function, dst[row * columns :], sources, columns, temp_buffer, True)


def select(
    dst: LocalTensor, src0: LocalTensor | float, src1: LocalTensor | float, mask: LocalTensor, shape: tuple[int, int],
    mask_pitch: int, temp_buffer: LocalTensor | None = None, reuse_mask: bool = True,
) -> None:  # fmt: skip
    """Take src0 where the mask's element is 0, and else src1. One of the two is a number."""
    src, scalar = (src0, src1) if isinstance(src0, LocalTensor) else (src1, src0)
    if not isinstance(src, LocalTensor) or isinstance(scalar, LocalTensor):
        raise Fault("unsupported", "adv.select takes one tensor and one number")
    check_types("select", dst, src)
    check_types("select", mask, dtypes=("int8", "uint8", "int16", "uint16", "int32", "uint32"))
    signed = mask.reinterpret_cast(DataType(f"int{mask.dtype.bits}"))
    _by_bytes("select", selection(scalar, src is src0), dst, src, signed, shape, mask_pitch, temp_buffer)


@library_function
def dropout(
    dst: LocalTensor, src: LocalTensor, mask: LocalTensor, keep_prob: float, shape: tuple[int, int], mask_pitch: int,
    temp_buffer: LocalTensor | None = None, mode: int = 0,
) -> None:  # fmt: skip
    """Write src / keep_prob where the mask is set, and else 0.

    The mask has a byte for each element in modes 1 and 2, and a bit in modes 3 and 4. Its rows are padded in modes 1
    and 4. Mode 0 tells those apart by `mask_pitch`, the bytes of a row.
    """
    check_types("dropout", dst, src)
    check_types("dropout", mask, dtypes=("uint8",))
    asc.static_assert(0 <= mode <= _BITS_PADDED, "adv.dropout has the modes 0 to 4")
    (rows, columns), factor = shape, 1.0 / keep_prob
    if mode in (_BYTES_PADDED, _BYTES) or (mode == 0 and mask_pitch >= columns):
        pitch = columns if mode == _BYTES else mask_pitch
        _by_bytes("dropout", dropping(factor), dst, src, mask, shape, pitch, temp_buffer)
    else:
        parts, length = rows, columns
        if mode == _BITS or mask_pitch * 8 == columns:
            parts, length = 1, rows * columns
        scratch = claim_all("dropout", temp_buffer, [Elements(dst, rows * columns)], BLOCK_BYTES)
        block = scratch.take(asc.uint8, BLOCK_BYTES)
        for part in range(parts):
            lanewise.select_or(dst[part * length :], mask[part * mask_pitch :], src[part * length :], 0, length, block)
        barrier()
        step("muls", dst, dst, factor, rows * columns)
