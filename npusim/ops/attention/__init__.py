"""Flash attention: the cube makes scores and weighted values, and the vector unit the softmax between them.

A task is a tile of queries of one head. While decoding, the heads that share their keys are rows of one task. On the
910B, scores, weights and weighted values pass between AIC and AIV through rings in global memory, which stay in L2; on
the 310P they pass through UB. Heads go to the cores in waves whose keys fit in L2, and a causal task skips the keys
that it cannot see. A tile has at most 128 queries and 512 keys on the 910B, and 64 and 128 on the 310P.
"""

from npusim.ops.attention.backward import flash_attention_grad, launch_grad_sample
from npusim.ops.attention.host import (
    flash_attention,
    latent_attention,
    launch_latent_sample,
    launch_sample,
    paged_attention,
)

__all__ = [
    "flash_attention",
    "flash_attention_grad",
    "latent_attention",
    "launch_grad_sample",
    "launch_latent_sample",
    "launch_sample",
    "paged_attention",
]
