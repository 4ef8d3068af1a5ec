"""Checks the attributes that a user has added to a row, so that a mistake in them never becomes an estimate."""

import dataclasses

from npusim.errors import InputError
from npusim.ops.conv.windows import axes_of
from npusim.ops.registry import find_profile_type
from npusim.replay import attention, matmul
from npusim.replay.row import Row
from npusim.replay.sparse import KEY_LENGTHS

_FLAGS = ("causal", "paged", "enable_hf32", *matmul.TRANSPOSE_NAMES[0], *matmul.TRANSPOSE_NAMES[1])
_WINDOWS = ("kernel", "ksize", "strides", "dilations")
_LEAST = {
    "num_heads": 1,
    "groups": 1,
    "sparse_mode": 0,
    "group_sizes": 0,
    "ep_world_size": 2,
    KEY_LENGTHS: 0,
} | dict.fromkeys(_WINDOWS, 1)
_LENGTHS = dict.fromkeys(("num_heads", "groups", "sparse_mode"), (1,)) | dict.fromkeys(_WINDOWS, (1, 2, 4))


def check_attributes(row: Row) -> None:
    """Nothing reads the attributes of an operator that the library lacks, so they may mean anything."""
    if not row.attributes or not (found := find_profile_type(row.op_type)):
        return
    _check_values(row)
    if "attention" in found[0].lower():
        attention.stated_layout(row)
    if row.input_tensors and (first := row.input_tensors[0]) and first.shape and not row.is_dynamic:
        _check_axes(row, first.shape)
        if found[0].lower().endswith("matmul") and found[0] != "TransposeBatchMatMul":
            _check_product(row, first.shape)


def _refusal(row: Row, name: str, demand: str) -> InputError:
    return InputError(f"the attribute '{name}' must {demand}, but is {row.attributes[name]!r:.60}")


def _check_values(row: Row) -> None:
    for name in _FLAGS:
        if row.attributes.get(name, False) not in (True, False):
            raise _refusal(row, name, "be true or false, without quotes")
    for name, least in _LEAST.items():
        if min(row.integers(name), default=least) < least:
            raise _refusal(row, name, f"be at least {least}")
    for name, lengths in _LENGTHS.items():
        if len(row.integers(name)) not in (0, *lengths):
            raise _refusal(row, name, f"have a length of {' or '.join(map(str, lengths))}")
    if pads := row.attributes.get("pads"):
        axes_of((1, 1), 1, 1, 1, pads if isinstance(pads, str) else row.integers("pads"))


def _check_axes(row: Row, shape: tuple[int, ...]) -> None:
    rank = max(len(tensor.shape) for tensor in row.tensors if tensor)  # Pack's axis is one of its output's
    if not all(-rank <= axis < rank for axis in row.integers("axis")):
        raise _refusal(row, "axis", f"be from {-rank} to {rank - 1}")
    if perm := [axis + len(shape) if axis < 0 else axis for axis in row.integers("perm")]:
        if sorted(perm) != list(range(len(shape))):
            raise _refusal(row, "perm", f"list each axis of {shape} once")
        if (output := row.output_tensors[0]) and output.shape not in ((), tuple(shape[axis] for axis in perm)):
            raise _refusal(row, "perm", f"turn {shape} into {output.shape}")


def _check_product(row: Row, shape: tuple[int, ...]) -> None:
    if not matmul.shapes_agree(dataclasses.replace(row, attributes_json="{}")):
        return  # the attributes are not to blame
    if not matmul.shapes_agree(row):
        raise InputError("the transposes in Attributes do not fit the shapes of the inputs and the output")
    sizes, weights, rows = row.integers("group_sizes"), row.input(1).shape, row.output.shape[0]
    if sizes and len(shape) == row.output.ndim == 2 < len(weights) and (len(sizes), sum(sizes)) != (weights[0], rows):
        raise _refusal(row, "group_sizes", f"be {weights[0]} numbers that add up to {rows}")
