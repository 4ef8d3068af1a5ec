"""The tiling structures of the vector functions. Their fields are in the order of Ascend C's, which C++ relies on."""

from npusim.asc import DataType, Field, Struct

__all__ = [
    "BatchNormTiling", "ConfusionTransposeTiling", "DeepNormTiling", "GroupNormTiling", "LayerNormGradBetaTiling",
    "LayerNormGradTiling", "LayerNormSeparateTiling", "LayerNormTiling", "LogSoftmaxTiling", "PadTiling",
    "RmsNormTiling", "SoftmaxTiling", "TopkTiling", "UnPadTiling",
]  # fmt: skip


def _tiling(name: str, fields: str) -> type[Struct]:
    """Each field is `name:type`, or an int32."""
    typed = (word.partition(":") for word in fields.split())
    members = {field: Field(DataType(dtype or "int32")) for field, _, dtype in typed}
    return type(name, (Struct,), {**members, "__module__": __name__})


_SOFTMAX = """src_m src_k src_size out_max_m out_max_k out_max_size split_m split_k split_size reduce_m reduce_k
    reduce_size range_m tail_m tail_split_size tail_reduce_size"""
_LENGTHS = "b_length s_length h_length original_h_length"
_TOTALS = "input_x_size mean_var_size number_of_tmp_buf"
_BUFFERS = "tmp_buf_size one_tmp_size first_tmp_start_pos second_tmp_start_pos third_tmp_start_pos loop_round"
_ROUNDS = f"""variance_tmp_tensor_pos variance_tmp_tensor_size {_BUFFERS} input_round_size input_tail_size
    input_tail_pos mean_var_round_size mean_var_tail_size mean_var_tail_pos"""
_BATCHES = f"{_TOTALS} mean_tmp_tensor_pos mean_tmp_tensor_size {_ROUNDS} bsh_cur_length bs_cur_length"

SoftmaxTiling = _tiling("SoftmaxTiling", _SOFTMAX)
LogSoftmaxTiling = _tiling("LogSoftmaxTiling", _SOFTMAX)
RmsNormTiling = _tiling(
    "RmsNormTiling",
    f"""{_LENGTHS} reciprocal_of_h_length:float32 main_bsh_length main_bs_length main_bs_length_align loop_round
    input_tail_pos tail_bsh_length tail_bs_length""",
)
LayerNormTiling = _tiling("LayerNormTiling", f"{_LENGTHS} {_BATCHES} last_dim_value_back:float32")
DeepNormTiling = _tiling("DeepNormTiling", f"{_LENGTHS} {_BATCHES} last_dim_value_back:float32")
GroupNormTiling = _tiling(
    "GroupNormTiling", f"n c hw g d hw_align_size dhw_align_size {_BATCHES} factor:float32 small_shape:uint8"
)
LayerNormSeparateTiling = _tiling(
    "LayerNormSeparateTiling",
    f"""a_length r_length half_add_repeat_times r_head_length k2_rec:float32 k2_r_rec:float32 {_TOTALS} {_ROUNDS}
    ar_cur_length a_cur_length r_value_back:float32""",
)
BatchNormTiling = _tiling(
    "BatchNormTiling",
    f"""original_b_length mean_var_size mean_tmp_tensor_pos variance_tmp_tensor_pos {_BUFFERS} input_tail_size
    input_tail_pos mean_var_tail_size mean_var_tail_pos bsh_cur_length sh_cur_length first_dim_value_back:float32
    cast_half_rep_stride sh_cur_length_block_num cast_half_out_rep_stride""",
)
LayerNormGradTiling = _tiling(
    "LayerNormGradTiling",
    f"""stack_buffer_size {_LENGTHS} one_cal_size noh_cal_size loop_num tail_size noh_tail_size tmp_tensor_b_s_h_pos
    tmp_tensor_b_s_h_size pd_var_tensor_pos pd_var_tensor_size pd_mean_tensor_pos pd_mean_tensor_size x1_tensor_pos
    x1_tensor_size x2_tensor_pos x2_tensor_size x3_tensor_pos x3_tensor_size tmp_tensor_pos tmp_tensor_size
    tmp_tensor1_pos tmp_tensor1_size tmp_tensor2_pos tmp_tensor2_size last_dim_value_back
    last_dim_value_back_mul_two""",
)
LayerNormGradBetaTiling = _tiling(
    "LayerNormGradBetaTiling",
    f"""stack_buffer_size {_LENGTHS} bsh_length bs_length one_cal_size number_of_tmp_buf loop_round input_tail_size
    input_tail_pos bs_tail_size bsh_cur_length bs_cur_length gamma_temp_tensor_pos beta_temp_tensor_pos
    input_dy_tmp_tensor_pos res_for_gamma_tmp_tensor_pos reserved""",
)
_WIDTHS = "tmp_buffer1_block_num tmp_buffer1_row_num tmp_buffer2_offset width_tiling width_fractal width_fractal_tail"
UnPadTiling = _tiling("UnPadTiling", f"src_height src_width {_WIDTHS}")
PadTiling = _tiling(
    "PadTiling",
    f"""src_height src_width src_ori_width width_without_last_block blocks_per_row height_tiling height_fractal
    height_fractal_tail main_loop_offset tail_block_offset {_WIDTHS} width_fractal_tail_alingned brcb_tiling
    brcb_fractal brcb_fractal_tail max_repeat_times brcb_tiling_repeat_times brcb_tiling_repeat_times_tail
    brcb_fractal_tail_repeat_times brcb_fractal_tail_repeat_times_tail reserved""",
)
TopkTiling = _tiling(
    "TopkTiling",
    """tmp_local_size all_data_size inner_data_size sort_repeat mrg_sort_repeat k_align_four_bytes k_align_two_bytes
    mask_offset mask_vreducev2_four_bytes mask_vreducev2_two_bytes mrg_sort_src1offset mrg_sort_src2offset
    mrg_sort_src3offset mrg_sort_two_queue_src1_offset mrg_four_queue_tail_para1 mrg_four_queue_tail_para2
    src_index_offset copy_ub_to_ub_block_count topk_mrg_src1_mask_size_offset topk_n_small_src_index_offset
    vreduce_val_mask0 vreduce_val_mask1 vreduce_idx_mask0 vreduce_idx_mask1 """
    + " ".join(f"vreducehalf_val_mask{n}:uint16" for n in range(8)),
)
ConfusionTransposeTiling = _tiling("ConfusionTransposeTiling", " ".join(f"param{n}" for n in range(18)))
