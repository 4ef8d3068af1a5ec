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


def softmax(
    dst: LocalTensor, src: LocalTensor, rows: int, pitch: int, columns: int, scratch: LocalTensor | None,
    sums: LocalTensor | None = None, maxima: LocalTensor | None = None,
) -> None:  # fmt: skip
    rows, pitch, columns = map(_signed, (rows, pitch, columns))
    src.set_shape_info(asc.ShapeInfo((rows, pitch), (rows, columns)))
    asc.adv.softmax(dst, sums, maxima, src, None, scratch)


def rmsnorm(
    dst: LocalTensor, src: LocalTensor, gamma: LocalTensor, epsilon: float, batch: int, sequence: int, pitch: int,
    columns: int, scratch: LocalTensor | None = None,
) -> None:  # fmt: skip
    lengths = {"b_length": batch, "s_length": sequence, "h_length": pitch, "original_h_length": columns}
    asc.adv.rmsnorm(dst, src, gamma, epsilon, asc.adv.RmsNormTiling(**lengths), scratch)


def _signed(length: int) -> int:
    return current().cast(length, asc.int32)
