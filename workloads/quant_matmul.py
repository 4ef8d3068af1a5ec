"""Products with int8 weights, for one expert or several."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops.matmul import Nz, matmul, tiling_space


def space(chip, params):
    return tiling_space(chip, params | {"dtype": "float16" if params["weights_only"] else "int8"})


@npusim.workload(space=space)
def quant_matmul(
    host: npusim.Host,
    m: Size = 512,
    n: Size = 1024,
    k: Size = 1024,
    groups: Size = 1,
    weights_only: bool = False,
    cores: Size | None = None,
    l1_tile: tuple[Size, Size, Size] | None = None,
    l0_tile: tuple[Size, Size, Size] | None = None,
    band: Size | None = None,
    slots: int = 2,
):
    """int8 x int8 with a scale per token and per channel, or float16 x int8. The groups share the m rows evenly."""
    sizes = [len(range(group, m, groups)) for group in range(groups)]
    # The 310P cannot transpose int8 on the way to its cube, so its weights are stored with K along the rows.
    turned = host.chip.coupled and not weights_only
    a = host.random("a", (m, k), "float16" if weights_only else "int8")
    b = host.random("b", (groups, n, k) if turned else (groups, k, n), "int8")
    scale = host.random("scale", (groups, n), "float16" if weights_only else "float32", 0.01, 0.02)
    tokens = None if weights_only else host.random("token_scale", m, "float32", 0.5, 1)
    weights, scales = (b, {"weight_scale": scale}) if weights_only else (Nz.pack(b), {"scale": scale})
    c = matmul(
        a, weights, token_scale=tokens, group_sizes=sizes, cores=cores, l1_tile=l1_tile, l0_tile=l0_tile, band=band,
        slots=slots, transpose_b=turned, **scales,
    )  # fmt: skip

    def reference():
        parts = np.split(a.astype(np.float32), np.cumsum(sizes)[:-1])
        matrices = b.swapaxes(1, 2) if turned else b
        product = np.concatenate([part @ matrices[g].astype(np.float32) * scale[g] for g, part in enumerate(parts)])
        return product if weights_only else product * tokens[:, None]

    host.expect("c", c, reference)
