"""For the host: the tilings of the vector functions, for a shape and the bytes of scratch memory that the call gets.

Each has the shape and how it is split. The fields that only place the library's own buffers stay 0.
"""

import math

from npusim.adv import norms, scratch_sizes, softmaxes, structures
from npusim.adv.batches import Needs
from npusim.adv.scratch import whole
from npusim.adv.scratch_sizes import Shape, as_groups, as_matrix, padded_rows
from npusim.adv.transposes import TransposeKind
from npusim.asc import Struct
from npusim.errors import InputError
from npusim.isa.op import BLOCK_BYTES


def _rows_at_once(needs: Needs, rows: int, pitch: int, scratch_bytes: int) -> int:
    fitting = max(1, min(rows, (scratch_bytes - needs.fixed_bytes) // needs.row_bytes(pitch)))
    return fitting // 8 * 8 if 8 < fitting < rows else fitting


def _softmax(needs: Needs, shape: Shape, type_size: int, scratch_bytes: int) -> Struct:
    (rows, pitch), block = as_matrix(shape), BLOCK_BYTES // type_size
    split = _rows_at_once(needs, rows, pitch, scratch_bytes)
    rounds, tail = divmod(rows, split)
    return structures.SoftmaxTiling(
        src_m=rows, src_k=pitch, src_size=rows * pitch, out_max_m=rows, out_max_k=block, out_max_size=rows * block,
        split_m=split, split_k=pitch, split_size=split * pitch, reduce_m=split, reduce_k=block,
        reduce_size=split * block, range_m=rounds, tail_m=tail, tail_split_size=tail * pitch,
        tail_reduce_size=tail * block,
    )  # fmt: skip


def softmax(shape: Shape, type_size: int, scratch_bytes: int) -> Struct:
    """Also for simple_softmax and log_softmax."""
    return _softmax(softmaxes.softmax_needs(type_size), shape, type_size, scratch_bytes)


def softmax_flash(shape: Shape, type_size: int, scratch_bytes: int, without_brc: bool = False) -> Struct:
    """Also for softmax_flash_v2."""
    return _softmax(softmaxes.flash_needs(type_size, without_brc), shape, type_size, scratch_bytes)


def softmax_flash_v3(shape: Shape, scratch_bytes: int) -> Struct:
    return _softmax(softmaxes.FLASH_V3_NEEDS, shape, 4, scratch_bytes)


def softmax_grad(shape: Shape, type_size: int, scratch_bytes: int, is_front: bool = False) -> Struct:
    return _softmax(softmaxes.grad_needs(type_size, is_front), shape, type_size, scratch_bytes)


def _lengths(shape: Shape, unpadded: Shape | None) -> dict[str, int]:
    if len(shape) not in (3, 4):
        raise InputError(f"the shape must be [B, S, H], or have H without its padding after those, not {tuple(shape)}")
    names = ("b_length", "s_length", "h_length", "original_h_length")
    return dict(zip(names, (*padded_rows(shape), (unpadded or shape)[-1])))


def rmsnorm(shape: Shape, type_size: int, scratch_bytes: int, unpadded: Shape | None = None) -> Struct:
    lengths, (rows, pitch) = _lengths(shape, unpadded), as_matrix(padded_rows(shape))
    split = _rows_at_once(norms.rmsnorm_needs(type_size), rows, pitch, scratch_bytes)
    rounds, tail = divmod(rows, split)
    return structures.RmsNormTiling(
        **lengths, reciprocal_of_h_length=1 / lengths["original_h_length"], main_bsh_length=split * pitch,
        main_bs_length=split, main_bs_length_align=whole(split, 8), loop_round=rounds,
        input_tail_pos=rounds * split * pitch, tail_bsh_length=tail * pitch, tail_bs_length=tail,
    )  # fmt: skip


def _layernorm_rows(rows: int, pitch: int, scratch_bytes: int) -> int:
    """The library keeps three matrices, and two statistics of all rows."""
    return max(1, min(rows, (scratch_bytes - 2 * whole(rows * 4, BLOCK_BYTES)) // (3 * pitch * 4)))


def _batches(rows: int, pitch: int, scratch_bytes: int) -> dict[str, int]:
    split = _layernorm_rows(rows, pitch, scratch_bytes)
    return {"input_x_size": rows * pitch, "mean_var_size": rows, "loop_round": rows // split, "bs_cur_length": split}


def layernorm(shape: Shape, scratch_bytes: int, unpadded: Shape | None = None) -> Struct:
    """Also for deepnorm."""
    lengths, batches = _lengths(shape, unpadded), _batches(*as_matrix(padded_rows(shape)), scratch_bytes)
    return structures.LayerNormTiling(**lengths, **batches, last_dim_value_back=1 / lengths["original_h_length"])


def layernorm_rstd(shape: Shape, scratch_bytes: int) -> Struct:
    rows, columns = as_matrix(shape)
    split = _layernorm_rows(rows, whole(columns, 8), scratch_bytes)
    return structures.LayerNormSeparateTiling(
        a_length=rows, r_length=columns, loop_round=rows // split, a_cur_length=split, r_value_back=1 / columns
    )


def layernorm_grad(shape: Shape, scratch_bytes: int) -> Struct:
    rows, pitch = as_matrix(padded_rows(shape))
    split = _rows_at_once(norms.GRAD_NEEDS, rows, pitch, scratch_bytes)
    return structures.LayerNormGradTiling(
        **_lengths(shape, None), one_cal_size=split * pitch, noh_cal_size=split, loop_num=rows // split
    )


def layernorm_grad_beta(shape: Shape) -> Struct:
    rows, pitch = as_matrix(padded_rows(shape))
    return structures.LayerNormGradBetaTiling(**_lengths(shape, None), bs_length=rows, bsh_length=rows * pitch)


def groupnorm(shape: Shape, type_size: int, scratch_bytes: int, groups: int) -> Struct:
    rows, pitch = as_groups(shape, type_size, groups)
    images, channels, height, width = shape
    return structures.GroupNormTiling(
        n=images, c=channels, hw=height * width, g=groups, d=channels // groups,
        hw_align_size=pitch * groups // channels, dhw_align_size=pitch, **_batches(rows, pitch, scratch_bytes),
    )  # fmt: skip


def batchnorm(shape: Shape, type_size: int, scratch_bytes: int, unpadded: Shape | None = None) -> Struct:
    """The first axis is the batch."""
    rows, columns = (unpadded or shape)[0], math.prod(shape[1:])
    blocks = max(1, scratch_bytes // scratch_sizes.batchnorm(shape, type_size).least)
    split = min(columns, blocks * BLOCK_BYTES // type_size)
    return structures.BatchNormTiling(
        original_b_length=rows, mean_var_size=columns, sh_cur_length=split, first_dim_value_back=1 / rows
    )


def pad(shape: Shape, unpadded: Shape | None = None) -> Struct:
    rows, columns = as_matrix(shape)
    return structures.PadTiling(src_height=rows, src_width=columns, src_ori_width=(unpadded or shape)[-1])


def unpad(shape: Shape) -> Struct:
    rows, columns = as_matrix(shape)
    return structures.UnPadTiling(src_height=rows, src_width=columns)


def topk(pitch: int, rows: int) -> Struct:
    """adv.topk reads none of it."""
    return structures.TopkTiling(all_data_size=rows * pitch, inner_data_size=2 * pitch, sort_repeat=pitch // 32)


def transpose(shape: Shape, kind: int) -> Struct:
    """The shape is [B, N, S, H / N], or [H, W] for ND2ND_ONLY."""
    if kind not in list(TransposeKind) or len(shape) != (2 if kind == TransposeKind.ND2ND_ONLY else 4):
        raise InputError(f"npusim has no transpose of the type {kind} for the shape {tuple(shape)}")
    sizes = {f"param{place}": size for place, size in enumerate((1, 1, *shape)[-4:])}
    return structures.ConfusionTransposeTiling(**sizes, param17=int(kind))
