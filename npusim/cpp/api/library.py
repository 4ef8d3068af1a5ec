"""The calls of Huawei's library that take several instructions, where C++ spells them otherwise than pyasc."""

from npusim import asc
from npusim.asc import LocalTensor
from npusim.ir.builder import current


def pop_stack_buffer(position: asc.TPosition) -> tuple[int, int]:
    tensor = asc.pop_stack_buffer(asc.uint8, position)
    return tensor.base, tensor.end


def concat(src: LocalTensor, tmp: LocalTensor, repeats: int) -> bool:
    """Return whether the result is in `tmp`."""
    result = LocalTensor()
    asc.adv.concat(result, src, tmp, repeats)
    return current().chip.coupled
