"""Checks the keys of a config.json, so that none that changes the work passes unseen."""

import re
from collections.abc import Collection, Mapping
from typing import TypeVar

import pydantic
from pydantic import BaseModel

from npusim.errors import InputError

# These change values but no kernel, or steer training, the calibration of a quantiser, or a call of transformers.
_WITHOUT_EFFECT = re.compile(
    r"_.*|.*_token_ids?|.*version|.*dropout|.*_eps(ilon)?|output_(attentions|hidden_states|router_logits|scores|past)"
    r"|name_or_path|initializer_range|use_cache|pretraining_tp|gradient_checkpointing|router_aux_loss_coef"
    r"|norm_topk_prob|rope_theta|original_max_position_embeddings|(attn|experts)_implementation|use_flash_attn|unsloth_.*"
    r"|routed_scaling_factor|aux_loss_alpha|seq_aux|router_jitter_noise|rope_interleave|auto_map"
    r"|id2label|label2id|num_labels|problem_type|finetuning_task|task_specific_params|tokenizer(_class)?|prefix"
    r"|return_dict(_in_generate)?|torchscript|use_bfloat16|tf_legacy_loss|chunk_size_feed_forward|is_decoder"
    r"|is_llama_config|(min|max)_length|do_sample|early_stopping|num_beams|num_beam_groups|temperature|top_[kp]"
    r"|typical_p|.*_penalty|.*no_repeat_ngram_size|bad_words_ids|num_return_sequences|remove_invalid_values"
    r"|.*suppress_tokens|damp_.*|true_sequential|act_group_aware|dataset|meta(data)?|batch_size|model_seqlen"
    r"|model_name_or_path|model_file_base_name|max_input_length|cache_block_outputs|block_name_to_quantize"
    r"|module_name_preceding_first_block|backend|(checkpoint_)?format|pack_dtype|(use|disable)_exllama|exllama_config"
    r"|use_cuda_fp16|is_marlin_format|do_fuse|fuse_max_seq_len|modules_to_fuse|quantization_status|run_compressed"
    r"|global_compression_ratio|[wa]_bit|[wa]_sym|dev_(type|id)|act_method|anti_method|disable_(level|last_linear)"
    r"|fraction|do_smooth|use_sigma|sigma_factor|is_lowbit|mm_tensor|open_outlier|w_method|optional"
    r"|amp|iters|n_?samples|seqlen|(minmax_)?lr|enable_(minmax|norm_bias)_tuning|(enable_quanted|use_quant)_input"
    r"|gradient_accumulate_steps|low_(gpu|cpu)_mem_usage|train_bs"
)
# An unknown key with one of these words most likely describes the layers.
_ABOUT_THE_WORK = re.compile(
    r"attention|attn|window|head|layer|expert|moe|router|mlp|ffn|hidden|intermediate|embed|vocab|norm|bias|rank|rope"
    r"|rotary|alibi|softcap|quant|bits|spars|compress|transform_|vision|audio|encoder|mamba|_dim|_size|(^|_)(kv|qk|qkv)(_|$)"
)

Keys = TypeVar("Keys", bound=BaseModel)


def validated(schema: type[Keys], values: Mapping[str, object]) -> Keys:
    """A key that is null counts as left out."""
    try:
        return schema.model_validate({key: value for key, value in values.items() if value is not None})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ").lower()
        missing = problem["type"] == "missing"
        raise InputError(
            f"the key '{key}' is missing" if missing else f"{key} is {problem['input']!r:.80}: {message}"
        ) from None


def unread_keys(values: Mapping[str, object], read: Collection[str]) -> list[str]:
    """Return the keys that npusim does not know, for a note. Refuse one that is on and seems to describe the layers."""
    unknown = [
        key
        for key, value in values.items()
        if key not in read and value not in (None, {}, []) and not _WITHOUT_EFFECT.fullmatch(key)
    ]
    for key in unknown:
        if values[key] and _ABOUT_THE_WORK.search(key):
            raise InputError(
                f"{key} is {values[key]!r:.80}, which npusim does not simulate; remove the key to run without it"
            )
    return unknown
