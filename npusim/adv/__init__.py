"""Ascend C's high-level API, in the spelling of pyasc. Kernels reach it as asc.adv."""

# ruff: noqa: F401
from typing import Any

from npusim.adv.matmul import Matmul, register_matmul
from npusim.adv.tiling import MatmulConfig, MatmulType, TCubeTiling, get_mdl_config, get_normal_config
from npusim.asc.unsupported import Unsupported
from npusim.errors import unknown_name

_NOT_SIMULATED = frozenset(
    """
    MatmulApiStaticTiling MatmulBatchParams MatmulFuncParams MatmulQuantParams MatmulShapeParams QuantConfig
    RmsNormTiling SoftmaxTiling concat extract get_basic_config get_ib_share_norm_config get_matmul_api_tiling
    get_mm_config get_special_basic_config get_special_mdl_config quant rmsnorm softmax
    acos acosh asin asinh atan atanh axpy ceil cos cosh digamma erf erfc exp floor frac lgamma log power round sign
    sin sinh tan tanh trunc xor
    """.split()  # noqa: SIM905
)


def __getattr__(name: str) -> Any:
    if name not in _NOT_SIMULATED:
        raise AttributeError("asc.adv: " + unknown_name("name", name, [n for n in globals() if n[0] != "_"]))
    return Unsupported(f"adv.{name}")
