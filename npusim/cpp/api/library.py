"""The calls of Huawei's library that take several instructions, where C++ spells them otherwise than pyasc."""

from npusim import asc
from npusim.asc import GlobalTensor, HardEvent, LocalTensor
from npusim.ir.builder import current
from npusim.isa.op import BLOCK_BYTES


def free_ub() -> tuple[int, int]:
    """Return the first byte of UB that TPipe has not handed out, and the end."""
    return current().call("free_ub_start")[0], current().free_ub_end


def fill_global(dst: GlobalTensor, count: int, value: float, most_bytes: int) -> None:
    """Fill up to `most_bytes` of the free UB, and copy that out as often as it takes."""
    builder, dtype, (start, end) = current(), dst.dtype, free_ub()
    builder.call("check_scratch", end - start, BLOCK_BYTES)
    source = LocalTensor.over(dtype, asc.TPosition.VECCALC, start, end)
    step = builder.binary("min", end - start, most_bytes) // dtype.sizeof()
    asc.duplicate(source, value, step)
    (event_id,) = builder.call("fetch_event_id", HardEvent.V_MTE3)
    asc.set_flag(HardEvent.V_MTE3, event_id)
    asc.wait_flag(HardEvent.V_MTE3, event_id)
    with builder.range(0, builder.cast(count, asc.int64), step) as first:
        now = builder.binary("min", builder.cast(count, asc.int64) - first, step)
        if "data_copy_pad" in builder.chip.features:
            asc.data_copy_pad(dst[first:], source, asc.DataCopyExtParams(1, now * dtype.sizeof()))
        else:
            whole = now - now % dtype.per_block
            asc.data_copy(dst[first:], source, whole)
            with builder.range(first + whole, first + now) as index:
                dst.set_value(index, value)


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
