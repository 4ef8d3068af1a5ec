"""What the library asks of a configuration, and of the tiling that comes with it."""

from collections.abc import Mapping
from enum import IntEnum

from npusim.adv.matmul.config import MatmulConfig, MatmulPolicy, MatmulTypes, Preload, not_simulated
from npusim.asc import BatchMode, IterateOrder, ScheduleType, TPosition
from npusim.errors import Fault
from npusim.ir.builder import current

_CHOICES: dict[str, type[IntEnum]] = {
    "do_mte2_preload": Preload, "iterate_order": IterateOrder, "schedule_type": ScheduleType, "batch_mode": BatchMode,
}  # fmt: skip


def check_config(config: MatmulConfig, types: MatmulTypes, policy: int) -> None:
    chip = current().chip
    if not (config.do_norm or config.is_mdl or config.is_basic_block or config.do_ib_share_norm):
        raise Fault("unsupported", "this MatmulConfig names no template; set do_norm, or another template's switch")
    for name, choices in _CHOICES.items():
        if (value := getattr(config, name)) not in list(choices):
            raise Fault("unsupported", f"{name} is from 0 to {max(choices):d}, not {value}")
    if policy not in list(MatmulPolicy):
        raise Fault("unsupported", f"a Matmul's policy is from 0 to {max(MatmulPolicy):d}, not {policy}")
    if policy == MatmulPolicy.N_BUFFER_33 and (chip.coupled or not config.do_multi_data_load):
        raise Fault("unsupported", "the NBuffer33 policy needs the MDL template, and a chip with cube cores")
    if config.enable_l1_cache_ub and chip.coupled:
        raise not_simulated("enable_l1_cache_ub")
    if config.do_special_mdl and (policy != MatmulPolicy.DEFAULT or config.is_partial_output):
        raise not_simulated("do_special_mdl and either a policy or is_partial_output")
    if config.do_special_mdl and types.c.position is TPosition.CO1:
        raise not_simulated("do_special_mdl and a result in L0C")
    if config.do_mte2_preload:
        _check_preload(config, policy)
    if config.is_outer_product:
        _check_outer_product(config, types, policy)


def _check_preload(config: MatmulConfig, policy: int) -> None:
    if not config.do_multi_data_load:
        raise Fault("unsupported", "do_mte2_preload needs the MDL template")
    if policy != MatmulPolicy.DEFAULT or config.is_partial_output:
        raise not_simulated("do_mte2_preload and either a policy or is_partial_output")
    if config.do_mte2_preload == Preload.K and config.enable_kdim_reorder_load:
        raise not_simulated("do_mte2_preload along K and enable_kdim_reorder_load")


def _check_outer_product(config: MatmulConfig, types: MatmulTypes, policy: int) -> None:
    if current().chip.coupled or config.is_basic_block or config.do_special_mdl or config.do_ib_share_norm:
        raise Fault("unsupported", "OUTER_PRODUCT needs the Norm or the MDL template, and a chip with cube cores")
    if config.iterate_order == IterateOrder.UNDEF:
        raise Fault("unsupported", "OUTER_PRODUCT needs an iterate_order in the MatmulConfig")
    if types.c.position is TPosition.CO1 or types.c.is_in_l1:
        raise Fault("unsupported", "OUTER_PRODUCT needs a result in global memory")
    if policy != MatmulPolicy.DEFAULT or config.is_partial_output:
        raise not_simulated("OUTER_PRODUCT and either a policy or is_partial_output")


def check_constants(config: MatmulConfig, shaping: Mapping[str, int]) -> None:
    """The library reads some sizes from the configuration and others from the tiling, so the two must agree."""
    sizes = {"base_mn": shaping["base_m"] * shaping["base_n"]}
    if config.is_basic_block:
        sizes |= {f"basic_{axis}": shaping[f"base_{axis}"] for axis in "mnk"}
    if config.do_special_basic_block:
        sizes |= {name: max(1, shaping[name]) for name in ("step_m", "step_n")}
    if config.single_core_m and config.single_core_n:
        sizes["single_core_mn"] = config.single_core_m * config.single_core_n
    for name, size in sizes.items():
        if (given := getattr(config, name)) not in (0, size):
            raise Fault("unsupported", f"the MatmulConfig's {name} is {given}, but the tiling makes it {size}")
