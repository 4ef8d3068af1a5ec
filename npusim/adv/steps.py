"""What the high-level functions share: instructions with their barriers, and the checks of their operands.

Like Huawei's library, they order their own instructions, and so do not depend on auto-sync.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import ParamSpec

from npusim import asc
from npusim.asc import LocalTensor
from npusim.asc.calls import issue, when
from npusim.errors import Fault, Kind
from npusim.ir.builder import current
from npusim.isa.context import isa_version

_Parameters = ParamSpec("_Parameters")
FLOATS = ("float16", "float32")


def on_vector_cores() -> AbstractContextManager[object]:
    """Return a block that cube cores skip, as they do the library's functions."""
    return when(current().chip.coupled or current().place["is_aiv"])


def library_function(function: Callable[_Parameters, None]) -> Callable[_Parameters, None]:
    """Stage a function that takes the mask in any mode, and leaves it in normal mode with every lane on."""
    staged = asc.jit(function)

    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> None:
        with on_vector_cores():
            asc.set_mask_norm()
            staged(*arguments, **keywords)
            asc.reset_mask()

    return call


def barrier() -> None:
    asc.pipe_barrier(asc.PipeID.PIPE_V)


def step(name: str, *operands: object) -> None:
    """Issue a vector instruction whose result the next one may use."""
    issue(name, *operands)
    barrier()


def convert(spare: LocalTensor, source: LocalTensor, count: int) -> LocalTensor:
    """Return the source in the type of `spare`, which is written only if the types differ."""
    if source.dtype is spare.dtype:
        return source
    rounding = asc.RoundMode.CAST_RINT if spare.dtype is asc.bfloat16 else asc.RoundMode.CAST_NONE
    step("cast", spare, source, rounding, count)
    return spare


def is_310p() -> bool:
    return isa_version(current().chip) == 200


def need_910b(what: str) -> None:
    if is_310p():
        raise Fault("unsupported", f"adv.{what} is not available on the {current().chip.name}")


def check_types(name: str, *tensors: LocalTensor, dtypes: Sequence[str] = FLOATS) -> None:
    found = list(dict.fromkeys(tensor.dtype.name for tensor in tensors))
    if len(found) > 1 or found[0] not in dtypes:
        raise Fault("unsupported", f"adv.{name} takes {' or '.join(dtypes)} here, not {' and '.join(found)}")


def refuse_if(condition: int, message: str, kind: Kind = "unsupported") -> None:
    """Stop a launch that gets here, if the condition holds then."""
    with when(condition):
        current().call("fail", message, kind)
