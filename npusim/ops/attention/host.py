"""The host side of flash attention: checks, tiling and launch."""

import math

import numpy as np

from npusim.errors import InputError
from npusim.hardware.vendor import AttentionKernel
from npusim.isa.op import ceil_div, round_up
from npusim.ops import vector
from npusim.ops.attention.arguments import PageTable, check_arrays, hiding_window, knob, sizes_of, strides_of
from npusim.ops.attention.kernel import attention_kernel
from npusim.ops.attention.products import SIDE
from npusim.ops.attention.softmax import HIDDEN, MAX_ROWS, rows_in_ub
from npusim.ops.attention.tasks import LANES, AttentionProblem, AttentionTiling
from npusim.ops.cores import BYTES_PER_CYCLE, MOST_VENDOR_CORES, best_mixed_cores
from npusim.ops.matmul.tiles import MAX_PITCH
from npusim.ops.timing import Sample
from npusim.ops.vector.transfers import with_slack
from npusim.ops.vendor import imitates_vendor, vendor_kernels
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device

_MAX_KEYS = 8 * LANES  # two reductions span a row of scores
_QUERY_ELEMENTS = 2**16  # that L1 has room for beside the keys
_SCORES_PER_CYCLE = 8  # about what the softmax of one AI core gets through
_INTERLEAVED_KEYS = 2048  # from here on, cores that read the same keys at once would wait for each other
_MAX_LAG = 4
_DECODE_TOKENS = 16
_MAX_KEYS_READ = 2**28  # by all tasks; each 128 take about eight copies
_SPLIT_FROM_KEYS = 2048  # with fewer, merging the parts costs more than they save
_PART_KEYS = 1024
_MAX_PARTS = 64
_SAMPLE_STEPS = 20  # of each core; enough that filling the pipeline and the cache weighs little
_SAMPLE_BLOCKS = 12


def _parts_for_idle_cores(cores: int, tasks: int, keys: int) -> int:
    return max(1, min(cores // tasks, keys // _PART_KEYS)) if keys >= _SPLIT_FROM_KEYS else 1


class Attention:
    """One attention, tiled for the current device. Arguments are those of `flash_attention` and `paged_attention`.

    `vendor` is the kernel of Huawei's that it stands in for, where the arguments do not tell.
    """

    def __init__(
        self, q: HostArray, k: HostArray, v: HostArray, *, causal: bool = False, scale: float | None = None,
        layout: str = "BSND", cores: int | None = None, query_tile: int | None = None, key_tile: int | None = None,
        lag: int | None = None, paged: bool = False, window: int | None = None, vendor: AttentionKernel | None = None,
        table: PageTable | None = None, key_parts: int | None = None, value_size: int | None = None,
        value_scale: float | None = None,
    ) -> None:  # fmt: skip
        chip, self.arrays, layout = Device.current().chip, (q, k, v), layout.upper()
        check_arrays(chip, self.arrays, layout, table is not None, value_size)
        (batch, queries, heads, size), (_, keys, key_heads, stored_size) = sizes_of(q, layout), sizes_of(v, layout)
        value_size, quantised = value_size or stored_size, q.dtype == "int8"
        if value_scale is not None and not quantised:
            raise InputError(f"value_scale is for int8 attention, not {q.dtype}")
        self.out = Device.current().zeros((*q.shape[:3], value_size), "float16" if quantised else q.dtype)
        self.block_table = Device.current().zeros((batch, ceil_div(keys, SIDE)), "int32") if paged else None
        self.lengths, page_tokens = None, None
        if table:
            table.check(sizes_of(q, layout), sizes_of(v, layout), causal)
            self.block_table, self.lengths = table
            page_tokens, room = keys, keys * table.pages.shape[1]
            keys = room if isinstance(table.lengths, Placeholder) else int(table.lengths.max())
        strides = dict(zip(("q", "k", "v", "out"), (strides_of(array, layout) for array in (q, k, v, self.out))))

        sharing, group = max(1, chip.cores.vector_cores_per_ai_core), heads // key_heads
        decodes, most_rows = queries <= _DECODE_TOKENS, rows_in_ub(value_size) * sharing
        if not chip.coupled and (
            not decodes or (queries == 1 and group > most_rows)
        ):  # the sums of large heads then wait in global memory
            most_rows = max(most_rows, min(MAX_ROWS * sharing, _QUERY_ELEMENTS // round_up(size, 512)))
        rows = knob("query_tile", query_tile, most_rows, 16, most_rows)
        most_keys, most_lag = (SIDE, 0) if chip.coupled else (_MAX_KEYS, _MAX_LAG)
        # While decoding, the heads that share their keys are rows of one product.
        room = rows // (round_up(queries, sharing) if queries > 1 else 1)
        packs = decodes and strides["q"].head <= MAX_PITCH
        packed = max(count for count in range(1, max(1, min(group, room) * packs) + 1) if group % count == 0)
        window = hiding_window(window, causal, queries, keys)
        masked = causal and (queries > 1 or window is not None)
        drains = masked and not decodes
        kernels = vendor_kernels().attention
        causal_prefill = kernels.causal_prefill if group == 1 else kernels.grouped_prefill
        unpaged = kernels.decode if decodes else causal_prefill if drains else kernels.plain
        vendor = vendor or (kernels.paged if paged else unpaged)
        tile = knob("key_tile", key_tile, most_keys, SIDE if table else LANES, most_keys)
        tokens, units = min(queries, rows), batch * heads // packed
        most_cores, most_parts = (
            knob("cores", cores, chip.cube_cores, 1, 65535),
            _MAX_PARTS if decodes and not window else 1,
        )
        usual_parts = min(most_parts, _parts_for_idle_cores(min(most_cores, chip.cube_cores), units, keys))
        parts = knob("key_parts", key_parts, usual_parts, 1, most_parts)
        self.tiling = AttentionTiling(
            rows, tile, packed, size, value_size, knob("lag", lag, min(2, most_lag), 1, most_lag, 0), masked, window,
            drains or table is not None or parts > 1, page_tokens, vendor, parts, quantised,
        )  # fmt: skip

        self.blocks, units = ceil_div(queries, tokens), units * parts
        tasks = units * self.blocks
        self.cores = min(most_cores, tasks)
        if cores is None and self.cores > MOST_VENDOR_CORES:
            scores = batch * heads * queries * keys
            alone = tasks * vendor.task_cycles + (k.nbytes + v.nbytes) / BYTES_PER_CYCLE + scores / _SCORES_PER_CYCLE
            self.cores = min(self.cores, max(MOST_VENDOR_CORES, best_mixed_cores(chip, alone)))
        if cores is None and not self.tiling.drains:  # equal tasks, for which more cores would save no turn
            self.cores = ceil_div(tasks, ceil_div(tasks, self.cores))
        # A wave fills whole turns of the cores, and its keys and values stay in L2 if any wave's do.
        waves = [count for count in range(1, self.cores + 1) if count * self.blocks % self.cores == 0]
        fitting = [count for count in waves if count * (k.nbytes + v.nbytes) / units <= chip.l2.size_bytes * 0.6]
        interleaved = batch * key_heads if drains and keys >= _INTERLEAVED_KEYS else 1
        self.problem = AttentionProblem(
            units=units, wave_units=max(fitting, default=waves[0]), sequence_units=heads // packed, group=group,
            interleaved=interleaved, run_units=units // interleaved,
            table_pitch=0 if self.block_table is None else self.block_table.shape[1],
            queries=queries, task_tokens=tokens, keys=keys, scale=size**-0.5 if scale is None else scale,
            value_scale=1 if value_scale is None else value_scale, out_size=self.out.size * (parts > 1), **strides,
        )  # fmt: skip

    def keep_sample(self) -> float:
        """Cut a long attention down to a part that stands for it, and return how often that part repeats.

        The engine can skip nothing of a causal prefill, where each tile of queries sees more keys than the one before.
        Only the time of the launch means anything afterwards.
        """
        problem, blocks, cores = self.problem, self.blocks, self.cores
        units, tokens, turns = problem.units, problem.task_tokens, ceil_div(problem.units * blocks, cores)
        steps = ceil_div(self.tiling.window or problem.keys, self.tiling.keys)
        # Where tasks overlap the pipeline drains only once, so it takes more steps to make that weigh little.
        enough, worthwhile = (_SAMPLE_STEPS, 2) if self.tiling.drains else (5 * _SAMPLE_STEPS, 8)
        if turns * steps < worthwhile * enough or self.tiling.parts > 1:
            return 1
        # Waves of heads are alike.
        wave_steps = problem.wave_units * blocks // cores * steps
        problem.units = min(units, problem.wave_units * ceil_div(enough, wave_steps))
        # The middle tiles of queries see as many keys as the average one.
        unit = min(problem.units, problem.wave_units)
        fewest = max(_SAMPLE_BLOCKS, 0 if self.tiling.drains else ceil_div(enough * cores, unit * steps))
        middle = next(
            (count for count in range(round_up(fewest, 4), blocks // 2, 4) if count * unit % cores == 0), None
        )
        if middle is None or (self.tiling.masked and problem.keys < problem.queries):
            return turns / ceil_div(problem.units * blocks, cores)
        if self.tiling.window:
            whole = self._mean_seen(problem.queries, problem.keys)
            lengths = range(problem.keys, problem.keys - problem.queries + middle * tokens - 1, -LANES)
            problem.keys = min(lengths, key=lambda keys: abs(self._mean_seen(middle * tokens, keys) - whole))
        elif self.tiling.masked:
            problem.keys -= (blocks - middle) // 2 * tokens // LANES * LANES
        problem.queries = middle * tokens
        return units * blocks / (problem.units * middle)

    def _mean_seen(self, queries: int, keys: int) -> float:
        """Return how many keys a query sees on average under a causal mask, of the last `queries` among `keys`."""
        reach, earlier = self.tiling.window or keys, max(keys - queries, 0)
        growing = min(max(reach - earlier, 0), queries)  # queries that see more keys than the one before
        return (growing * (earlier + growing / 2) + (queries - growing) * reach) / queries

    def _check_length(self) -> None:
        """Refuse at once what the tracer would refuse after a while."""
        problem, tiling = self.problem, self.tiling
        seen = math.ceil(self._mean_seen(problem.queries, problem.keys)) if tiling.masked else problem.keys
        steps = (
            problem.units // tiling.parts * ceil_div(problem.queries, problem.task_tokens) * ceil_div(seen, tiling.keys)
        )
        if steps * tiling.keys > _MAX_KEYS_READ:
            raise InputError(
                f"this attention takes {steps:,} steps of {tiling.keys} keys, past the limit of "
                f"{_MAX_KEYS_READ // tiling.keys:,}; run fewer sequences or heads, whose times add up"
            )

    def launch(self) -> HostArray:
        self._check_length()
        device, tiling = Device.current(), self.tiling
        # The causal mask, and below it its inverse for the window's far edge.
        mask = device.zeros((tiling.rows * (2 if tiling.window else 1), tiling.mask_pitch), "float32")
        if not device.timing_only:
            row, column = np.indices(mask.shape)
            later = column > tiling.keys + row % tiling.rows // tiling.heads
            mask[later == (row < tiling.rows)] = HIDDEN
        slots = (self.cores, tiling.lag + 1, tiling.rows)
        sums_type = "int32" if tiling.quantised else "float32"
        rings = (tiling.keys, sums_type), (tiling.keys, self.arrays[0].dtype), (tiling.value_size, sums_type)
        workspaces = [device.zeros((*slots, width), dtype) for width, dtype in rings]
        sharing = max(1, device.chip.cores.vector_cores_per_ai_core)
        spills = self.problem.task_tokens * tiling.heads > sharing * rows_in_ub(tiling.value_size)
        sums = device.zeros((self.cores, tiling.rows, tiling.value_size), "float32") if spills else None
        ragged = device.chip.architecture == 200 and tiling.head_size % 16  # the 310P reads such rows in whole blocks
        arrays = [with_slack(array, True) if ragged else array for array in self.arrays]
        table = self.block_table, self.lengths
        out, log_totals = self._partial_results() if tiling.parts > 1 else (self.out, None)
        attention_kernel[self.cores](*arrays, out, log_totals, mask, *workspaces, sums, *table, self.problem, tiling)
        return out if log_totals is None else _merged(out, log_totals)

    def _partial_results(self) -> tuple[HostArray, HostArray]:
        """Each part has its own result, and for each row a block with the logarithm of its weights' total."""
        device, shape = Device.current(), (self.tiling.parts, *self.out.shape)
        log_totals = device.zeros((*shape[:-1], 8), "float32")
        if not device.timing_only:
            log_totals[...] = HIDDEN  # a short sequence leaves its last parts without keys
        return device.zeros(shape, self.out.dtype), log_totals


def _merged(partial: HostArray, log_totals: HostArray) -> HostArray:
    """Return the parts' mean, each weighted by its share of the softmax."""
    parts, *shape = partial.shape
    shares = vector.expr.softmax(vector.tensor(log_totals).reshape(parts, -1, 8).narrow(2, 0, 1), 0)
    total = (vector.tensor(partial).reshape(parts, -1, shape[-1]).astype("float32") * shares).sum(0)
    merged = vector.evaluate(total.astype(partial.dtype), name="merge_parts")
    assert not isinstance(merged, tuple)
    return merged.reshape(shape)


def flash_attention(
    q: HostArray, k: HostArray, v: HostArray, *, causal: bool = False, scale: float | None = None,
    layout: str = "BSND", cores: int | None = None, query_tile: int | None = None, key_tile: int | None = None,
    lag: int | None = None, paged: bool = False, window: int | None = None, key_parts: int | None = None,
    value_size: int | None = None, value_scale: float | None = None,
) -> HostArray:  # fmt: skip
    """Return softmax(scale q k') v for each head, in the layout of q. k and v may have a divisor of q's heads.

    `layout` orders the axes batch (B), sequence (S), heads (N) and head size (D). Under `causal`, the queries are the
    last tokens of the sequence. `lag` is the number of key tiles by which the scores run ahead. `paged` reads an
    entry of a block table for each 128 keys; the keys themselves stay in order. With a `window`, a query sees only so
    many keys, its own being the last. While decoding, `key_parts` cores share the keys of a head. Only the first
    `value_size` elements of each head of v count. `value_scale` turns the values of an int8 attention into floats.
    """
    return Attention(
        q, k, v, causal=causal, scale=scale, layout=layout, cores=cores, query_tile=query_tile, key_tile=key_tile,
        lag=lag, paged=paged, window=window, key_parts=key_parts, value_size=value_size, value_scale=value_scale,
    ).launch()  # fmt: skip


def paged_attention(
    q: HostArray, k: HostArray, v: HostArray, block_table: HostArray, lengths: HostArray, *, causal: bool = False,
    scale: float | None = None, layout: str = "BSND", cores: int | None = None, query_tile: int | None = None,
    key_tile: int | None = None, lag: int | None = None, key_parts: int | None = None, value_size: int | None = None,
    value_scale: float | None = None,
) -> HostArray:  # fmt: skip
    """Return `flash_attention` over a paged cache: the batch axis of k and v counts pages.

    Sequence i has `lengths[i]` keys, in the pages `block_table[i]`. A timing-only run needs the values of those two.
    """
    return Attention(
        q, k, v, causal=causal, scale=scale, layout=layout, cores=cores, query_tile=query_tile, key_tile=key_tile,
        lag=lag, table=PageTable(block_table, lengths), key_parts=key_parts, value_size=value_size,
        value_scale=value_scale,
    ).launch()  # fmt: skip


def _moves_pairs(q: HostArray, k: HostArray, v: HostArray) -> bool:
    """Huawei's paged kernel reads two heads at a time, for the longer rows, if they are short and share no keys."""
    _, tokens, heads, size = q.shape
    alike = k.shape[2:] == v.shape[2:] == (heads, size) and heads % 2 == size % 16 == 0
    return imitates_vendor() and not Device.current().chip.coupled and alike and tokens == 1 and size <= SIDE


def launch_sample(
    q: HostArray, k: HostArray, v: HostArray, *, causal: bool = False, layout: str = "BSND", cores: int | None = None,
    paged: bool = False, window: int | None = None, vendor: AttentionKernel | None = None,
    value_size: int | None = None, scale: float | None = None,
) -> Sample:  # fmt: skip
    """Launch as much of an attention as it takes to time the whole."""
    if paged and layout == "BSND" and not value_size and _moves_pairs(q, k, v):
        # A pair is timed as one wide head with two rows. The cube does no more for that, since it pads rows to 16.
        k, v = (array.reshape(*array.shape[:2], -1, 2 * array.shape[3]) for array in (k, v))
        q, vendor = Placeholder((*q.shape[:3], 2 * q.shape[3]), q.dtype), vendor_kernels().attention.paged
        vendor = vendor._replace(task_cycles=2 * vendor.task_cycles)
    tiled = Attention(
        q, k, v, causal=causal, layout=layout, cores=cores, paged=paged, window=window, vendor=vendor,
        value_size=value_size, scale=scale,
    )  # fmt: skip
    repeats, device = tiled.keep_sample(), Device.current()
    if repeats > 1 and sum(array.nbytes for array in (q, k, v, tiled.out)) > device.chip.l2.size_bytes:
        # The whole would push its own inputs out of L2, however warm it started.
        device.cache = "cold"
        device.preload(Placeholder(2 * device.chip.l2.size_bytes, "uint8"))
    tiled.launch()
    return Sample(repeats, tiled.tiling.vendor.start_cycles, tiled.tiling.vendor.host_us)


def latent_attention(q: HostArray, cache: HostArray, *, value_size: int, cores: int | None = None) -> HostArray:
    """Decode as MLA does: the first `value_size` elements of each cached key are also its value."""
    return flash_attention(q, cache, cache, value_size=value_size, cores=cores, paged=True)


def launch_latent_sample(q: HostArray, cache: HostArray, *, value_size: int, cores: int | None = None) -> Sample:
    return launch_sample(q, cache, cache, value_size=value_size, cores=cores, paged=True)
