"""Huawei's ladder of tunings of one product on the Matmul API."""

from typing import NamedTuple

from npusim import asc
from npusim.adv import MatmulApiStaticTiling, MatmulConfig, MatmulType, TCubeTiling
from npusim.ops.stages import global_tensor
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series


class Rung(NamedTuple):
    is_mdl: bool
    unit_flag: bool
    passes: int  # over M
    constants: tuple[tuple[str, int], ...]  # the fields of a constant tiling, if it has one


@asc.jit(matmul_cube_only=True)
def _ladder(a: asc.GlobalAddress, b: asc.GlobalAddress, c: asc.GlobalAddress, tiling: TCubeTiling, rung: Rung) -> None:
    """Each core takes one rectangle of each pass over M. B is stored transposed."""
    config = MatmulApiStaticTiling(MatmulConfig(do_multi_data_load=rung.is_mdl, en_unit_flag=rung.unit_flag))
    vars(config).update(rung.constants)
    kind = MatmulType(asc.TPosition.GM, asc.CubeFormat.ND, a.dtype)
    product = asc.adv.Matmul(kind, kind, kind, matmul_config=config)
    asc.adv.register_matmul(asc.TPipe(), product, tiling)
    height, width = tiling.m // rung.passes, tiling.single_core_n
    j, i = divmod(asc.get_block_idx(), height // tiling.single_core_m)
    product.set_tail(tail_n=min(width, tiling.n - j * width))
    for top in range(i * tiling.single_core_m, tiling.m, height):
        product.set_tensor_a(global_tensor(a + top * tiling.k_a))
        product.set_tensor_b(global_tensor(b + j * width * tiling.k_b), True)
        product.iterate_all(global_tensor(c + top * tiling.n + j * width))
    product.end()


def ladder(case: Case) -> None:
    (m, n, k), stated = case.sizes, case.tiling
    depth_a = stated.get("depthA1", 1)  # the Norm cases have one buffer
    depth_b = stated.get("depthB1", depth_a)
    fields = dict(zip(("base_m", "base_n", "base_k"), stated["base_mnk"]))
    fields |= dict(zip(("single_core_m", "single_core_n"), stated["single_core_mn"]))
    fields |= {"single_core_k": k, "m": m, "n": n, "k_a": k, "k_b": k, "db_l0a": 2, "db_l0b": 2}
    fields |= {"depth_a1": depth_a, "depth_b1": depth_b, "step_k_a": depth_a // 2, "step_k_b": depth_b // 2}
    fields |= {"step_m": 1, "step_n": 1, "iterate_order": 0}
    is_mdl, constants = "depthA1" in stated, tuple(fields.items()) if stated.get("const_tiling") else ()
    rung = Rung(is_mdl, stated.get("unit_flag", not is_mdl), stated.get("m_passes", 1), constants)
    _ladder[case.blocks](placeholder((m, k)), placeholder((n, k)), placeholder((m, n)), TCubeTiling(**fields), rung)


SERIES = {"matmul_ladder": Series(ladder, "cold")}
