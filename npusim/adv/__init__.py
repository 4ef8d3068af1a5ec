"""Ascend C's high-level API, in the spelling of pyasc. Kernels reach it as asc.adv."""

# ruff: noqa: F401, F403

from npusim.adv import host_tilings, scratch_sizes
from npusim.adv.filters import *
from npusim.adv.maths import *
from npusim.adv.matmul.api import Matmul, register_matmul
from npusim.adv.matmul.config import (
    MatmulApiStaticTiling,
    MatmulBatchParams,
    MatmulConfig,
    MatmulFuncParams,
    MatmulQuantParams,
    MatmulShapeParams,
    MatmulType,
    get_basic_config,
    get_ib_share_norm_config,
    get_matmul_api_tiling,
    get_mdl_config,
    get_mm_config,
    get_normal_config,
    get_special_basic_config,
    get_special_mdl_config,
)
from npusim.adv.norms import *
from npusim.adv.quantisation import *
from npusim.adv.reductions import *
from npusim.adv.rows import RowShape
from npusim.adv.shapes import *
from npusim.adv.softmaxes import *
from npusim.adv.sorting import *
from npusim.adv.structures import *
from npusim.adv.tiling import TCubeTiling
from npusim.adv.transposes import *
from npusim.adv.welford import *
from npusim.errors import unknown_name


def __getattr__(name: str) -> object:
    raise AttributeError("asc.adv: " + unknown_name("name", name, [n for n in globals() if n[0] != "_"]))
