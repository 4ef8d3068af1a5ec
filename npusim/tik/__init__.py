"""TIK: a Python program builds a kernel, which npusim gives buffers and flags. docs/languages.md describes it."""

from npusim.tik.instance import Dprofile, Tik
from npusim.tik.scalars import Expr, Scalar, all, any, negate
from npusim.tik.tensors import Tensor, scope_ca, scope_cb, scope_cbuf, scope_cbuf_out, scope_cc, scope_gm, scope_ubuf

__all__ = [
    "Dprofile", "Expr", "Scalar", "Tensor", "Tik", "all", "any", "negate", "scope_ca", "scope_cb",
    "scope_cbuf", "scope_cbuf_out", "scope_cc", "scope_gm", "scope_ubuf",
]  # fmt: skip
