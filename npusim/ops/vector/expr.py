"""Everything that builds expressions, under one name: `from npusim.ops.vector import expr`."""

# ruff: noqa: F401, F403
from npusim.ops.vector.expression import Expr, concatenate, constant, tensor, where
from npusim.ops.vector.functions import *
from npusim.ops.vector.layers import *
from npusim.ops.vector.special import acos, acosh, asin, asinh, atan, atanh, cos, cosh, digamma, lgamma, sin, sinh, tan
