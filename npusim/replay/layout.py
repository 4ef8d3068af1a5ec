"""Adapters for the layout operators. A profile records no axes or offsets, so they are inferred from the shapes."""

import math
from collections.abc import Sequence

from npusim.errors import InputError
from npusim.ops import layout
from npusim.ops.layout.boxes import strides_of
from npusim.ops.layout.formats import BLOCKED
from npusim.replay.row import Row
from npusim.runtime.device import Device

# The tiles of the vendor's Transpose and TransData are not known. Of the powers of two, this fits their times best.
_TILE_BYTES = 8192


def infer_permutation(before: Sequence[int], after: Sequence[int]) -> list[int]:
    """Axes of equal size keep their order, unless nothing would move: then the last two that can swap do."""
    if sorted(before) != sorted(after):
        raise InputError(f"{after} is no permutation of {before}")
    perm: list[int] = []
    for size in after:
        perm.append(next(axis for axis, own in enumerate(before) if own == size and axis not in perm))
    alike = [(a, b) for b in range(len(perm)) for a in range(b) if before[a] == before[b] > 1]
    if alike and perm == sorted(perm):
        a, b = alike[-1]
        perm[a], perm[b] = b, a
    return perm


def transpose(row: Row) -> None:
    """The vendor's kernel takes all cores, and its pipe times add up to its duration, so it has one buffer."""
    x = row.inputs[0]
    perm = row.attributes.get("perm") or infer_permutation(x.shape, row.outputs[0].shape)
    layout.transpose(x, perm, cores=row.blocks or Device.current().chip.vector_cores, buffers=1, tile_bytes=_TILE_BYTES)


def trans_data(row: Row) -> None:
    x, y, source = row.inputs[0], row.outputs[0], row.input_formats[0].partition(":")[0]
    inward = source not in ("FRACTAL_NZ", *BLOCKED) and (source != "ND" or y.ndim >= x.ndim)
    plain, blocked = (x, y) if inward else (y, x)
    for plain_format in ("NCHW", "NHWC", "HWCN") if plain.ndim == 4 else ("ND",):
        for blocked_format in BLOCKED[:3] if plain.ndim == 4 else ("NZ",):
            if layout.blocked_shape(plain.shape, plain_format, blocked_format, blocked.shape[-1]) == blocked.shape:
                formats = (plain_format, blocked_format) if inward else (blocked_format, plain_format)
                layout.trans_data(x, *formats, y.shape, c0=blocked.shape[-1], cores=row.blocks, tile_bytes=_TILE_BYTES)
                return
    raise InputError(f"no known formats turn {x.shape} into {y.shape}")


def _first_difference(a: Sequence[int], b: Sequence[int]) -> int:
    return next((axis for axis, (one, other) in enumerate(zip(a, b)) if one != other), 0)


def concat(row: Row) -> None:
    y = row.outputs[0]
    parts = [x for x in row.inputs if x is not None and x.ndim == y.ndim and x.dtype == y.dtype]
    if sum(x.size for x in parts) > y.size:  # the last one is the axis
        parts.pop()
    layout.concat(parts, _first_difference(parts[0].shape, y.shape) if parts else 0, cores=row.blocks)


def pack(row: Row) -> None:
    shape = row.inputs[0].shape
    axis = _first_difference((*shape, 0), row.outputs[0].shape)
    layout.concat([x.reshape(*shape[:axis], 1, *shape[axis:]) for x in row.inputs], axis, cores=row.blocks)


def slices(row: Row) -> None:
    """Each output is taken from the input's leading corner."""
    x = max((x for x in row.inputs if x is not None), key=lambda x: x.nbytes)
    for y in row.outputs:
        shape = list(y.shape)
        while len(shape) < x.ndim:  # axes that the slice dropped
            shape.insert(_first_difference(x.shape, (*shape, 0)), 1)
        layout.as_strided(x, shape, strides_of(x.shape), cores=row.blocks)


def as_strided(row: Row) -> None:
    """The strides are not recorded, so the result's rows are taken to be spread evenly over the input."""
    x, y = row.inputs[0], row.outputs[0]
    width = y.shape[-1] if y.size and y.shape else 1
    rows = max(1, y.size // width)
    pitch = x.size // rows if x.size >= y.size else 0
    layout.as_strided(x, (rows, width), (pitch, int(x.size >= width)), cores=row.blocks)


def gather(row: Row) -> None:
    x, indices = row.inputs[:2]
    for axis in range(x.ndim):
        if (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]) == row.outputs[0].shape:
            layout.gather(x, indices, axis, cores=row.blocks)
            return
    raise InputError(f"no axis of {x.shape} gathers to {row.outputs[0].shape}")


def tile(row: Row) -> None:
    x, y = row.inputs[0], row.outputs[0]
    sizes = (1,) * (y.ndim - x.ndim) + x.shape
    shape = [n for size, total in zip(sizes, y.shape) for n in (total // max(size, 1), size)]
    if math.prod(shape) != y.size:
        raise InputError(f"{y.shape} is no tiling of {x.shape}")
    layout.as_strided(x, shape, [n for stride in strides_of(sizes) for n in (0, stride)], cores=row.blocks)


def copy(row: Row) -> None:
    layout.copy(row.inputs[0], cores=row.blocks)


def fill(row: Row) -> None:
    layout.fill(row.outputs[0].shape, 0, row.outputs[0].dtype, cores=row.blocks)


OPERATORS = {
    "Transpose": transpose,
    "TransData": trans_data,
    "Concat": concat,
    "Pack": pack,
    **dict.fromkeys(("Slice", "StridedSlice", "Split", "SplitV"), slices),
    "AsStrided": as_strided,
    "Gather": gather,
    **dict.fromkeys(("Tile", "BroadcastTo"), tile),
    "Identity": copy,
    **dict.fromkeys(("Fill", "Fills"), fill),
}
