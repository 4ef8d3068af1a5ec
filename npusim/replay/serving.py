"""Adapters for the operators that touch a part of a cache or a table, or that route tokens to experts."""

import math

from npusim.errors import InputError
from npusim.isa.op import ceil_div
from npusim.ops import layout, serving, vector
from npusim.ops.registry import Operator
from npusim.ops.serving.routing import MAX_EXPERTS
from npusim.ops.timing import Sample
from npusim.replay.communication import collective_us
from npusim.replay.row import Row
from npusim.runtime.arrays import Placeholder
from npusim.runtime.device import Device

_USUAL_EXPERTS = 128
_MOST_ASSUMED_CARDS = 64


def _integers(row: Row) -> list[Placeholder]:
    return [x for x in row.given_inputs if x.dtype.name in ("int32", "int64") and x.shape]


def _part(array: Placeholder, rows: int, width: int) -> Placeholder:
    if not (rows and width):
        raise InputError("the operator has nothing to do")
    return Placeholder((rows, width), array.dtype, array.owner)


def scatter(row: Row, operator: Operator) -> None:
    """The first input is the table, and the largest other of its type has the new rows."""
    table = row.input(0)
    others = [x for x in row.given_inputs[1:] if x.dtype == table.dtype]
    if row.op_type.lower().startswith("embedding"):
        table, others = row.output, [table]
    updates = max(others, key=lambda x: x.size, default=None)
    counts = [
        math.prod(x.shape[: -1 if "nd" in row.op_type.lower() else None])
        for x in _integers(row)
        if x not in (table, updates)
    ]
    rows = max((count for count in counts if count and updates and updates.size % count == 0), default=0)
    if updates is None or not rows:
        raise InputError("its indices do not fit its updates")
    width = updates.size // rows
    operator.launch(
        _part(table, table.size // width, width),
        Placeholder(rows, "int32"),
        _part(updates, rows, width),
        cores=row.blocks,
    )


def write_cache(row: Row, operator: Operator) -> None:
    """The key and the value are the two smallest inputs that have a row for each slot."""
    slots = next(iter(_integers(row)), None)
    tokens = slots.size if slots else 0
    rows = sorted((x for x in row.given_inputs if x.ndim > 1 and x.shape[0] == tokens), key=lambda x: x.size)[:2]
    if not (rows and tokens):
        raise InputError("a cache write needs slots, and keys with a row for each")
    _write(row, [_part(x, tokens, x.size // tokens) for x in rows])


def _write(row: Row, rows: list[Placeholder]) -> None:
    slots, caches = Placeholder(rows[0].shape[0], "int32"), [Placeholder(x.shape, x.dtype) for x in rows]
    if len(rows) == 1:
        serving.scatter_rows(caches[0], slots, rows[0], cores=row.blocks)
    else:
        serving.write_cache(rows[0], rows[1], caches[0], caches[1], slots, cores=row.blocks)


def norm_and_write_cache(row: Row, _operator: Operator) -> None:
    """MLA normalises the first part of each token's row, rotates the rest, and caches both."""
    x, gamma, cos = (row.input(index) for index in range(3))
    if not (x.shape and cos.shape and x.size and x.shape[-1] == gamma.size + cos.shape[-1]):
        raise InputError(f"rows of {x.shape} are not as wide as gamma and cos together")
    tokens, rotary = x.size // x.shape[-1], cos.shape[-1]
    whole, angles = vector.tensor(_part(x, tokens, x.shape[-1])), _part(cos, tokens, rotary)
    normalised = vector.expr.rms_norm(whole.narrow(1, 0, gamma.size), gamma)[0]
    rotated = vector.expr.rotary_embedding(whole.narrow(1, gamma.size, rotary), angles, angles)
    vector.evaluate(normalised, rotated, cores=row.blocks)
    _write(row, [Placeholder(result.shape, x.dtype) for result in (normalised, rotated)])


def gating(row: Row, operator: Operator) -> None:
    """A bias marks DeepSeek's form: sigmoid, and half of eight groups."""
    x, k = row.input(0), row.output.shape[-1:]
    if not (x.shape and x.size and k):
        raise InputError("its scores and its result need a last axis")
    scores = _part(x, x.size // x.shape[-1], x.shape[-1])
    bias = next((y for y in row.given_inputs[1:] if y.shape == x.shape[-1:] and "float" in y.dtype.name), None)
    if operator.name == "top_k":
        operator.launch(scores, k=k[0], cores=row.blocks)
    elif bias and x.shape[-1] % 8 == 0:
        operator.launch(scores, bias, k=k[0], scoring="sigmoid", groups=8, top_groups=4, cores=row.blocks)
    else:
        operator.launch(scores, bias, k=k[0], renormalise=True, cores=row.blocks)


def _choices(row: Row, tokens: int) -> int:
    """Return how many experts a token has."""
    tables = [x for x in row.given_inputs[1:] if x.ndim == 2 and x.shape[0] == tokens and x.shape[1] <= 32]
    return tables[0].shape[1] if tables else 1


def route(row: Row, operator: Operator) -> Sample:
    x = row.input(0)
    if x.ndim != 2:
        raise InputError(f"routing takes tokens x width, not {x.shape}")
    chosen, counts = _choices(row, x.shape[0]), [y.size for y in row.outputs[2:] if y and y.ndim == 1]
    experts = next((count for count in counts if 1 < count <= MAX_EXPERTS), _USUAL_EXPERTS)
    rows = Placeholder(x.shape, row.output.dtype, x.owner)
    if rows.dtype != x.dtype:
        vector.dynamic_quant(x, cores=row.blocks)
    operator.launch(rows, Placeholder((x.shape[0], chosen), "int32"), expert_count=experts, cores=row.blocks)
    return _exchange(row, x.shape[0] * chosen, row.output) if "distribute" in row.op_type.lower() else Sample()


def combine(row: Row, operator: Operator) -> Sample:
    x, y = row.input(0), row.output
    if y.ndim != 2 or not y.size or x.shape[-1:] != y.shape[1:]:
        raise InputError(f"rows of {x.shape} do not combine to {y.shape}")
    tokens, is_spread = y.shape[0], "distribute" in row.op_type.lower()
    chosen = _choices(row, tokens) if is_spread else max(1, x.size // y.size)
    rows = _part(x, tokens * chosen, y.shape[1])
    if is_spread:  # the vector cores first write each row to the card of its token
        layout.gather(rows, Placeholder(rows.shape[0], "int32"), cores=row.blocks)
    places, weights = (Placeholder((tokens, chosen), dtype) for dtype in ("int32", "float32"))
    operator.launch(rows, places, weights, cores=row.blocks)
    return _exchange(row, tokens * chosen, x) if is_spread else Sample()


def _exchange(row: Row, sent_rows: int, room: Placeholder) -> Sample:
    """A card has room for as many rows as all cards could send it, which tells their number if it has many experts."""
    stated = row.integers("ep_world_size")
    cards = stated[0] if stated else min(max(2, ceil_div(room.shape[0], sent_rows)), _MOST_ASSUMED_CARDS)
    size_bytes = sent_rows * room.shape[-1] * room.itemsize
    link_us = collective_us(Device.current().chip, "all_to_all", cards, size_bytes, "direct")
    return Sample(
        link_us=link_us, guess="" if stated else f"{cards} cards are assumed; give the attribute ep_world_size"
    )
