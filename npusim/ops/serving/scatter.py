"""Writing rows into a table in place, as new keys and values go into a paged cache."""

from collections.abc import Sequence

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent
from npusim.errors import InputError
from npusim.ops.serving.rows import PIECE_BYTES, Indices, RowShare, copy_run, pieces, row_bytes, share_rows
from npusim.ops.stages import Stages, global_tensor, start_as_vendor, start_kernel_without_pipe
from npusim.ops.strided import as_int64
from npusim.runtime.arrays import HostArray

_BUFFERS = 4
BUFFER_BYTES = _BUFFERS * PIECE_BYTES


class RowMover:
    """Passes rows of bytes through the start of UB."""

    def __init__(self) -> None:
        self.buffer = asc.LocalTensor(asc.int8, asc.TPosition.VECIN, 0, BUFFER_BYTES)
        self.stages = Stages(HardEvent.MTE2_MTE3, _BUFFERS)

    @asc.jit
    def move(self, table: GlobalTensor, places: Sequence[int], source: GlobalTensor, row: int, size: int) -> None:
        """Read one row of the source, and write it to each place that is not negative."""
        table, source = table.reinterpret_cast(asc.int8), source.reinterpret_cast(asc.int8)
        for start, length in pieces(size, PIECE_BYTES):
            tile = self.stages.slot(self.buffer, PIECE_BYTES)
            self.stages.acquire()
            copy_run(tile, source[as_int64(row) * size + start :], length)
            self.stages.commit()
            for place in places:
                if place >= 0:
                    copy_run(table[place * size + start :], tile, length)
            self.stages.release()


@asc.jit(auto_sync=False)
def scatter_kernel(
    slots: GlobalAddress, share: RowShare, indices: Indices, sizes: tuple[int, ...], table: GlobalAddress,
    rows: GlobalAddress, second_table: GlobalAddress | None = None, second_rows: GlobalAddress | None = None,
) -> None:  # fmt: skip
    start_kernel_without_pipe()
    start_as_vendor(share.code_bytes, share.start_cycles)
    mover, places = RowMover(), global_tensor(slots)
    first, stop = share.own()
    for row in range(first, stop):
        place = indices.choose(places.get_value(row), row)
        mover.move(global_tensor(table), [place], global_tensor(rows), row, sizes[0])
        if second_table is not None and second_rows is not None:
            mover.move(global_tensor(second_table), [place], global_tensor(second_rows), row, sizes[1])
    mover.stages.finish()


def _scatter(name: str, slots: HostArray, pairs: Sequence[tuple[HostArray, HostArray]], cores: int | None) -> None:
    """Each pair is a table and the rows for it."""
    sizes = tuple(row_bytes(name, rows, slots.ndim) for _, rows in pairs)
    for (table, rows), size in zip(pairs, sizes):
        if (
            rows.shape[: slots.ndim] != slots.shape
            or table.dtype != rows.dtype
            or not table.size
            or table.nbytes % size
        ):
            raise InputError(
                f"{name}: {rows.dtype} {rows.shape} are not rows of {table.dtype} {table.shape}, "
                f"one for each index of {slots.shape}"
            )
    indices = Indices.of(name, slots, min(table.nbytes // size for (table, _), size in zip(pairs, sizes)))
    share = share_rows(slots.size, 2 * sum(sizes), cores)
    scatter_kernel[share.cores](slots, share, indices, sizes, *(array for pair in pairs for array in pair))


def scatter_rows(table: HostArray, indices: HostArray, rows: HostArray, *, cores: int | None = None) -> HostArray:
    """Do table[indices] = rows in place, and return the table. A negative index drops its row; the others must differ.

    All the table's axes before those of a row count as one.
    """
    _scatter("scatter_rows", indices, [(table, rows)], cores)
    return table


def write_cache(
    key: HostArray, value: HostArray, key_cache: HostArray, value_cache: HostArray, slots: HostArray, *,
    cores: int | None = None,
) -> tuple[HostArray, HostArray]:  # fmt: skip
    """Write each token's key and value into its slot of the caches, in place. A negative slot marks padding."""
    _scatter("write_cache", slots, [(key_cache, key), (value_cache, value)], cores)
    return key_cache, value_cache
