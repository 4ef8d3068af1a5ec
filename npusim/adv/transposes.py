"""Transposes, and changes between the plain and the fractal formats, within UB."""

from enum import IntEnum

from npusim import asc
from npusim.adv.rows import from_row
from npusim.adv.scratch import Elements, claim_all, need_apart, whole
from npusim.adv.steps import barrier, check_types, library_function, need_910b, refuse_if, step
from npusim.asc import LocalTensor, Struct, uint16
from npusim.errors import Fault
from npusim.ops.vector.instructions import MAX_REPEATS, UbRows

__all__ = ["TransposeKind", "trans_data", "transpose"]

WORDS = ("float16", "bfloat16", "float32", "int16", "uint16", "int32", "uint32")
_SIDE = 16  # of a fractal


class TransposeKind(IntEnum):
    """The members of Ascend C's TransposeType that adv.transpose takes."""

    NZ2ND_0213, NZ2NZ_0213, NZ2NZ_012_WITH_N, NZ2ND_012_WITH_N = range(1, 5)
    NZ2ND_012_WITHOUT_N, NZ2NZ_012_WITHOUT_N, ND2ND_ONLY = range(5, 8)


@asc.jit
def transpose_matrix(dst: UbRows, src: UbRows, rows: int, columns: int) -> None:
    """The source has a multiple of 16 rows, of whole blocks."""
    per_block = src.tensor.dtype.per_block
    parts = _SIDE // per_block  # the blocks that 16 elements take
    for top in range(0, rows, _SIDE):
        for left in range(0, columns, MAX_REPEATS * per_block):
            repeats = min(MAX_REPEATS, (columns - left) // per_block)
            sources = [from_row(src, top + row).tensor[left:] for row in range(_SIDE)]
            targets = [from_row(dst, left + n // parts).tensor[top + n % parts * per_block :] for n in range(_SIDE)]
            moves = repeats > 1  # a single repeat would start one stride on
            params = asc.TransDataTo5HDParams(False, False, repeats, dst.pitch * moves, int(moves))
            asc.trans_data_to_5hd(targets, sources, params)
    barrier()


def _copy_pieces(dst: UbRows, src: UbRows, count: int, length: int) -> None:
    """Copy `count` pieces of whole blocks."""
    per_block = dst.tensor.dtype.per_block
    gaps = [(operand.pitch - length) // per_block for operand in (src, dst)]
    asc.data_copy(dst.tensor, src.tensor, asc.DataCopyParams(count, length // per_block, *gaps))


@library_function
def transpose(
    dst: LocalTensor, src: LocalTensor, kind: TransposeKind, tiling: Struct,
    temp_buffer: LocalTensor | None = None,
) -> None:  # fmt: skip
    """Transpose a matrix, or regroup the heads of an NZ tensor. The tiling comes from host_tilings.transpose."""
    check_types("transpose", dst, src, dtypes=WORDS)
    refuse_if(tiling.param17 != kind, "adv.transpose needs the host's tiling for this kind of transpose")
    batch, heads, rows, size = tiling.param0, tiling.param1, tiling.param2, tiling.param3
    count = batch * heads * rows * size
    need_apart("transpose", "src and dst", Elements(src, count), Elements(dst, count))
    is_ragged = (rows % _SIDE != 0) | (size % _SIDE != 0)
    refuse_if(is_ragged, "adv.transpose is simulated only where the last two sizes are multiples of 16")
    if src.dtype.bits == 16:
        dst, src = dst.reinterpret_cast(uint16), src.reinterpret_cast(uint16)
    if kind == TransposeKind.ND2ND_ONLY:
        transpose_matrix(UbRows(dst, rows), UbRows(src, size), rows, size)
    else:
        for head in range(batch * heads):
            for left in range(0, size, _SIDE):
                start, pitch = _place_of_strip(kind, head, left, heads, rows, size)
                _copy_pieces(UbRows(dst[start:], pitch), UbRows(src[(head * size + left) * rows :], _SIDE), rows, _SIDE)
        barrier()


@asc.jit
def _place_of_strip(kind: TransposeKind, head: int, left: int, heads: int, rows: int, size: int) -> tuple[int, int]:
    """Return where a strip of 16 columns starts in the result, and how far apart its rows lie there."""
    image, within = head // heads, head % heads
    start, pitch = (head * size + left) * rows, _SIDE  # as in the source
    if (kind == TransposeKind.NZ2ND_0213) | (kind == TransposeKind.NZ2ND_012_WITHOUT_N):
        pitch = heads * size
        start = image * rows * pitch + within * size + left
    elif kind == TransposeKind.NZ2NZ_0213:
        pitch = whole(heads, _SIDE) * size
        start = image * rows * pitch + left * whole(heads, _SIDE) + within * _SIDE
    elif kind == TransposeKind.NZ2ND_012_WITH_N:
        start, pitch = head * rows * size + left, size
    return start, pitch


def trans_data_bytes(pixels: int) -> int:
    return 2 * _SIDE * whole(pixels, _SIDE) * 2


@library_function
def trans_data(
    dst: LocalTensor, src: LocalTensor, shape: tuple[int, int, int, int, int], src_format: str, dst_format: str,
    temp_buffer: LocalTensor | None = None,
) -> None:  # fmt: skip
    """Turn NCDHW into NDC1HWC0 or FRACTAL_Z_3D, or back. `shape` is that of NCDHW, where each H * W is padded to 16."""
    name, fractal = "trans_data", dst_format if src_format == "NCDHW" else src_format
    need_910b(name)
    check_types(name, dst, src, dtypes=("float16", "bfloat16", "int16", "uint16"))
    if fractal not in ("NDC1HWC0", "FRACTAL_Z_3D") or "NCDHW" not in (src_format, dst_format):
        raise Fault("unsupported", f"adv.{name} does not turn {src_format} into {dst_format}")
    images, channels, depth, height, width = shape
    pixels, groups = height * width, asc.ceildiv(channels, _SIDE)
    plane, slots = whole(pixels, _SIDE), whole(images, _SIDE) if fractal == "FRACTAL_Z_3D" else images
    plain, packed = [x.reinterpret_cast(uint16) for x in ((src, dst) if src_format == "NCDHW" else (dst, src))]
    used = [Elements(plain, images * channels * depth * plane), Elements(packed, slots * depth * groups * pixels * 16)]
    need_apart(name, "src and dst", used[0], used[1])
    scratch = claim_all(name, temp_buffer, used, trans_data_bytes(pixels))
    by_channel = UbRows(scratch.take(uint16, _SIDE * plane), plane)
    by_pixel = UbRows(scratch.take(uint16, _SIDE * plane), _SIDE)
    if src_format == "NCDHW" and slots != images:
        step("duplicate", packed, 0, used[1].length)
    for image in range(images):
        for tile in range(depth * groups):
            layer, channel = tile // groups, tile % groups * _SIDE
            present = min(_SIDE, channels - channel)
            planes = UbRows(plain[((image * channels + channel) * depth + layer) * plane :], depth * plane)
            if fractal == "FRACTAL_Z_3D":
                blocks = UbRows(packed[(tile * pixels * slots + image) * _SIDE :], slots * _SIDE)
            else:
                blocks = UbRows(packed[(image * depth * groups + tile) * pixels * _SIDE :], _SIDE)
            if src_format == "NCDHW":
                if present < _SIDE:
                    asc.duplicate(from_row(by_channel, present).tensor, 0, (_SIDE - present) * plane)
                _copy_pieces(by_channel, planes, present, plane)
                barrier()
                transpose_matrix(by_pixel, by_channel, _SIDE, plane)
                _copy_pieces(blocks, by_pixel, pixels, _SIDE)
            else:
                _copy_pieces(by_pixel, blocks, pixels, _SIDE)
                barrier()
                transpose_matrix(by_channel, by_pixel, plane, _SIDE)
                _copy_pieces(planes, by_channel, present, plane)
            barrier()
