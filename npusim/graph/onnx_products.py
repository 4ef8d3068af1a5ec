"""Converters of matrix products, and of the ONNX operators that are built on them."""

import math

import numpy as np

from npusim.graph.ir import Attribute, GraphTensor, Shape, derive, numbered, vector_node
from npusim.graph.onnx_node import Converter, OnnxNode, RefusedVariant, UnsupportedVariant
from npusim.isa.op import dense_strides
from npusim.ops.attention.arguments import MAX_VALUE_SIZE

_MOST_STEPS = 4096  # of a recurrence, each of which is three tasks
# The gates, the expression of a step, and the activations that it has.
_CELLS = {
    "LSTM": (4, "lstm_cell", [b"Sigmoid", b"Tanh", b"Tanh"]),
    "GRU": (3, "gru_cell", [b"Sigmoid", b"Tanh"]),
    "RNN": (1, "rnn_cell", [b"Tanh"]),
}


def _matmul(op: OnnxNode) -> None:
    a, b = op.given
    a = op.view(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = op.view(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    if "float" not in a.dtype:
        raise UnsupportedVariant("of integers")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    op.as_shape(shape, lambda y: op.emit("matmul", {"a": a, "b": b}, y))


def _gemm(op: OnnxNode) -> None:
    def times(x: GraphTensor, factor: float) -> GraphTensor:
        if factor == 1:
            return x
        if x.constant:
            return derive(x.name, x.shape, x.dtype, lambda value: value * factor, x)
        return op.vector("mul", [x, factor], op.temporary(x.shape))

    if "float" not in op.x.dtype:
        raise UnsupportedVariant("of integers")
    inputs, c = {"a": op.x, "b": times(op.given[1], op.number("alpha", 1))}, op.optional(2)
    beta = op.number("beta", 1)
    c = times(c, beta) if c and beta else None
    transposes = {"transpose_a": bool(op.integer("transA")), "transpose_b": bool(op.integer("transB"))}
    if c is None or (c.constant and c.shape[-1:] == (c.size,) == op.y.shape[1:]):
        op.emit("matmul", {**inputs, "bias": c and op.view(c, (c.size,))}, **transposes)
    else:
        op.vector("add", [op.emit("matmul", inputs, op.temporary(op.y.shape), **transposes), c])


def _einsum(op: OnnxNode) -> None:
    """Two operands become a batched product."""
    terms, arrow, result = op.text("equation").replace(" ", "").partition("->")
    if not arrow or "." in terms or len(op.given) != 2 or "float" not in op.x.dtype:
        raise UnsupportedVariant("that is not a product of two float tensors, with all its axes named")
    left, right = terms.split(",")
    sizes = dict(zip(left + right, op.given[0].shape + op.given[1].shape))
    batch, rows, columns = (
        [axis for axis in result if (axis in left, axis in right) == sides] for sides in ((1, 1), (1, 0), (0, 1))
    )
    summed = [axis for axis in left if axis in right and axis not in result]

    def matrices(x: GraphTensor, term: str, *parts: list[str]) -> GraphTensor:
        order = [axis for part in (batch, *parts) for axis in part]
        if sorted(order) != sorted(term) or x.shape != tuple(map(sizes.get, term)) or len(set(term)) < len(term):
            raise UnsupportedVariant("with an axis that is repeated, broadcast or summed alone")
        shape = [math.prod(sizes[axis] for axis in part) for part in (batch, *parts)]
        return op.view(op.transposed(x, list(map(term.index, order))), shape if batch else shape[1:])

    a, b = matrices(op.given[0], left, rows, summed), matrices(op.given[1], right, summed, columns)
    y, order = op.emit("matmul", {"a": a, "b": b}, op.temporary((*a.shape[:-1], b.shape[-1]))), batch + rows + columns
    op.emit("view", {"x": op.transposed(op.view(y, [sizes[axis] for axis in order]), list(map(order.index, result)))})


def _attention(op: OnnxNode) -> None:
    """What the flash kernel cannot take is left to ONNX's definition of the operator, in products and a softmax."""
    q, k, v = op.given[:3]
    if len(op.given) > 3 or op.number("softcap", 0) or q.dtype == "float32":
        raise UnsupportedVariant("with a mask, a cache, a softcap or float32")
    layout, counts = "BNSD", [op.integer(name) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    if len(q.shape) == 3:
        layout = "BSND"
        q, k, v = (op.view(x, (*x.shape[:2], heads, x.shape[2] // heads)) for x, heads in zip((q, k, v), counts))
    causal, tokens = bool(op.integer("is_causal")), layout.index("S")
    if (
        (causal and q.shape[tokens] < k.shape[tokens])
        or v.shape[3] % 16
        or max(q.shape[3], v.shape[3]) > MAX_VALUE_SIZE
    ):
        raise UnsupportedVariant("of these sizes")
    how: dict[str, Attribute] = {"layout": layout, "causal": causal, "scale": op.number("scale", q.shape[3] ** -0.5)}
    op.as_shape((*q.shape[:3], v.shape[3]), lambda y: op.emit("flash_attention", {"q": q, "k": k, "v": v}, y, **how))


def _recurrence(op: OnnxNode) -> None:
    """One product serves the inputs of all steps. Each step then takes a slice of it, a product and a vector kernel."""
    _check_recurrence(op)
    direction, (steps, batch, _) = op.text("direction", "forward"), op.x.shape
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    runs = [_run_steps(op, side, range(steps)[:: -1 if back else 1]) for side, back in enumerate(backwards)]
    every_state = [run[step][0] for step in range(steps) for run in runs]
    finals = zip(*(run[0 if back else steps - 1] for run, back in zip(runs, backwards)))
    for place, parts in enumerate([every_state, *finals]):
        if y := op.output(place):
            joined = op.emit("concat", numbered(parts), op.temporary((len(parts) * batch, y.shape[-1])), axis=0)
            op.emit("view", {"x": joined}, y)


def _check_recurrence(op: OnnxNode) -> None:
    usual, lengths = _CELLS[op.op_type][2], op.optional(4)
    op.read.update(("activations", "hidden_size"))
    if op.attributes.get("activations", usual) not in (usual, 2 * usual) or op.optional(7):
        raise UnsupportedVariant("with other activations, or peepholes")
    if op.integer("layout") or op.integer("input_forget") or op.integer("linear_before_reset") != (op.op_type == "GRU"):
        raise UnsupportedVariant("in a form that PyTorch does not export")
    if not all(x.constant for x in op.inputs[1:4] if x) or op.x.shape[0] > _MOST_STEPS:
        raise UnsupportedVariant(f"whose weights are not constants, or of more than {_MOST_STEPS:,} steps")
    if lengths and (lengths.value is None or (lengths.value != op.x.shape[0]).any()):
        raise UnsupportedVariant("whose sequences differ in length")


def _run_steps(op: OnnxNode, side: int, order: range) -> dict[int, list[GraphTensor]]:
    """Return the state after each step of one direction, and for an LSTM also the cell."""
    (gates, function, _), (steps, batch, _), size = _CELLS[op.op_type], op.x.shape, op.given[2].shape[2]
    width, biases = gates * size, op.optional(3)

    def part(x: GraphTensor, shape: Shape, number: int) -> GraphTensor:
        if x.constant:
            return derive(x.name, shape, x.dtype, lambda value: value.reshape(-1, *shape)[number], x)
        return op.strided(x, op.temporary(shape), shape, dense_strides(shape), number * math.prod(shape))

    def times(a: GraphTensor, b: GraphTensor, bias: GraphTensor | None) -> GraphTensor:
        return op.emit("matmul", {"a": a, "b": b, "bias": bias}, op.temporary((a.shape[0], width)), transpose_b=True)

    w, r = (part(x, x.shape[1:], side) for x in op.given[1:3])
    w_bias, r_bias = (biases and part(biases, (width,), 2 * side + half) for half in (0, 1))
    from_inputs = times(op.view(op.x, (steps * batch, op.x.shape[2])), w, w_bias)
    starts = [op.optional(5), op.optional(6)][: 1 + (op.op_type == "LSTM")]
    state = [part(x, (batch, size), side) if x else op.constant(np.zeros((batch, size))) for x in starts]
    if any(x and x.shape[1] != batch for x in starts):
        raise RefusedVariant("whose initial state is for another batch")
    states = {}
    for step in order:
        arguments = [part(from_inputs, (batch, width), step), times(state[0], r, r_bias), *state[-1:] * (gates > 1)]
        state = states[step] = [op.temporary((batch, size)) for _ in state]
        op.nodes.append(vector_node(op.name, op.op_type, function, arguments, state))
    return states


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_CELLS, _recurrence),
    "Attention": _attention,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
