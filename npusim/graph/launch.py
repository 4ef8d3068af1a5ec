"""Launches a node's operator on the current device."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from npusim.errors import InputError
from npusim.graph.ir import Node, ValueRef
from npusim.ops import vector
from npusim.ops.matmul.operands import Nz
from npusim.ops.registry import OPERATORS, expression_of
from npusim.ops.timing import Sample
from npusim.ops.vector.operators import as_tuple
from npusim.runtime.arrays import HostArray

Returned = TypeVar("Returned")


def launch(node: Node, arrays: Mapping[str, HostArray]) -> tuple[HostArray, ...]:
    """Return the node's outputs, given an array or a placeholder for each of its inputs."""
    if node.op == "view":
        return (arrays["x"],)
    with _naming(node):
        results = _evaluate(node, arrays) if node.op == "vector" else _call(OPERATORS[node.op].launch, node, arrays)
    if isinstance(results, HostArray):
        return (results,)
    return (results.array,) if isinstance(results, Nz) else results


def launch_sample(node: Node, arrays: Mapping[str, HostArray]) -> Sample | None:
    """Launch as much of the node as it takes to time it."""
    sampler = None if node.op == "vector" else OPERATORS[node.op].launch_sample
    if sampler is None:
        launch(node, arrays)
        return None
    with _naming(node):
        return _call(sampler, node, arrays)


def _call(function: Callable[..., Returned], node: Node, arrays: Mapping[str, HostArray]) -> Returned:
    """Numbered inputs are passed in order, and the others by name."""
    given = {role: x.packing.wrap(arrays[role]) if x.packing else arrays[role] for role, x in node.inputs.items()}
    in_order = [given.pop(role) for role in node.inputs if role.isdigit()]
    return function(*in_order, **given, **node.attributes)


def _evaluate(node: Node, arrays: Mapping[str, HostArray]) -> HostArray | tuple[HostArray, ...]:
    """Compute a vector node's calls as one expression. Only the last one can have further outputs."""
    calls = node.calls
    values = [vector.tensor(arrays[role], "bool" if x.dtype == "bool" else None) for role, x in node.inputs.items()]
    for call in calls:
        arguments = [values[x.number] if isinstance(x, ValueRef) else x for x in call.arguments]
        results = as_tuple(expression_of(call.function)(*arguments, **dict(call.keywords)))
        values.append(results[0].astype(call.dtype))
    name = calls[0].function if len(calls) == 1 else "fused"
    return vector.evaluate(values[-1], *results[1 : len(node.outputs)], name=name)


@contextmanager
def _naming(node: Node) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"the operator '{node.name}' ({'+'.join(node.op_types)}): {error}") from None
