"""Flash attention: the cube makes scores and weighted values, and the vector unit the softmax between them."""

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
