"""The scalar work of the library's own code, which is less the more the configuration settles at compile time."""

from typing import NamedTuple

from npusim.adv.matmul.config import MatmulApiStaticTiling, MatmulConfig
from npusim.adv.tiling import TCubeTiling
from npusim.asc import IterateMode
from npusim.hardware import Chip
from npusim.isa.op import ceil_div


class Work(NamedTuple):
    """Cycles."""

    init: int
    product: int  # before the first tile, to start the loops
    tile: int
    fetch: int  # for each copy into L1
    step: int  # for each multiplication


def work_of(chip: Chip, static: MatmulApiStaticTiling) -> Work:
    api, config = chip.matmul_api, static.cfg
    per_tile = api.feature_cycles * (config.enable_set_bias + config.enable_quant_vector)
    if static.is_complete or config.do_special_basic_block:
        init, tile, fetch = api.constant_init_cycles, api.constant_tile_cycles, api.constant_fetch_cycles
    else:
        init, tile = api.init_cycles, api.tile_cycles
        fetch = api.mdl_fetch_cycles if config.is_mdl else api.norm_fetch_cycles
    has_constant_base = config.is_basic_block or {"base_m", "base_n", "base_k"} <= static.given.keys()
    step = api.constant_step_cycles if has_constant_base else api.step_cycles
    return Work(init, api.product_cycles, tile + per_tile, fetch, step + api.feature_cycles * config.en_unit_flag)


def tiling_passage_cycles(chip: Chip) -> float:
    """A tiling goes to the cube core through global memory. Return what each end waits for its cache lines."""
    return ceil_div(4 * len(TCubeTiling._fields), chip.scalar.cache_line_bytes) * chip.scalar.cache_miss_cycles


def unpacking_cycles(chip: Chip, config: MatmulConfig) -> float:
    """Return what a cube core spends on the settings that come with a product's first message."""
    if config.enable_mix_dual_master:  # it makes the calls itself
        return 0
    switches = (
        config.enable_end, config.enable_get_tensor_c, config.enable_set_org_shape, config.enable_set_bias,
        config.enable_set_tail, config.enable_quant_vector, config.enable_set_define_data,
        config.iterate_mode == IterateMode.ITERATE_MODE_DEFAULT,
    )  # fmt: skip
    # The user's data is in the message's second cache line. Without enable_reuse, it points to a third.
    lines = config.enable_set_define_data * (1 + (not config.enable_reuse))
    return chip.matmul_api.feature_cycles * sum(switches) + chip.scalar.cache_miss_cycles * lines
