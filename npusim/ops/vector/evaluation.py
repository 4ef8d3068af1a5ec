"""Cuts expressions into as few kernels as their reductions and reshapes allow, and launches those."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from npusim.errors import InputError
from npusim.hardware.vendor import KernelStart
from npusim.isa.op import BLOCK_BYTES, dense_strides
from npusim.ops.vector import kernel, transfers
from npusim.ops.vector.expression import (
    Expr,
    Shape,
    TensorLike,
    concatenate,
    constant,
    in_order,
    storage_type,
    substitute,
    tensor,
    written_at,
)
from npusim.ops.vector.lowering import Kind
from npusim.ops.vector.tiling import Imitation, LoopAxis, LoopNest, VectorOptions, arrange
from npusim.ops.vendor import vendor_kernels
from npusim.runtime.arrays import HostArray, Placeholder, to_argument
from npusim.runtime.device import Device

_LEAST_JOINED_ROWS = 256  # fewer do not repay the launches that repeat an operand


def evaluate(
    *expressions: TensorLike, out: Sequence[HostArray] | None = None, cores: int | None = None, tile: int | None = None,
    rows: int | None = None, buffers: int = 2, name: str = "vector", vendor: Imitation | None = None,
) -> HostArray | tuple[HostArray, ...]:  # fmt: skip
    """Compute expressions on the current device. Return an array for one, and a tuple for several.

    `out` gives arrays to fill in place of new ones. The other keywords are the fields of VectorOptions.
    """
    roots = [tensor(x) for x in expressions]
    for root, array in zip(roots, out or ()):
        _check_output(root, array)
    if out is not None and len(out) != len(roots):
        raise InputError(f"{len(roots)} results need as many output arrays, not {len(out)}")
    generated = vendor_kernels().vector
    vendor = vendor or Imitation(KernelStart(generated.generated_code_bytes), eager_cores=generated.generated_cores)
    options = VectorOptions(cores, tile, rows, buffers, name, vendor)
    direct = out is not None and all(_can_fill(array, roots) for array in out)
    with Device.current():
        results = _Stores(options).evaluate(roots, out if direct else None)
        for result, array in zip(results, () if direct else out or ()):
            copy_result(result, array)
    arrays = tuple(out or (result.view.array for result in results))
    return arrays[0] if len(arrays) == 1 else arrays


def _check_output(root: Expr, array: HostArray) -> None:
    given = tensor(array)
    if (given.shape, storage_type(given.dtype)) != (root.shape, storage_type(root.dtype)):
        found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (given, root))
        raise InputError(f"an output array is {found}, but its result is {wanted}")


def copy_result(result: Expr, array: HostArray) -> None:
    """Give the caller's array the values of a stored result, on the host."""
    _check_output(result, array)
    if not Device.current().timing_only:
        values = to_argument("an output", array).array
        if values is None:
            raise InputError("an output is a placeholder, which has no values; use timing_only=True, or pass an array")
        values[...] = result.view.array


def _can_fill(array: HostArray, roots: Sequence[Expr]) -> bool:
    """Kernels write straight into a dense array that none of them reads."""
    argument = to_argument("an output", array)
    inputs = (to_argument("an operand", node.view.array) for node in in_order(roots) if node.op == "tensor")
    dense = isinstance(array, Placeholder) or (isinstance(array, np.ndarray) and argument.in_place)
    return dense and all(other.owner is not argument.owner for other in inputs)


def _blank(shape: Shape, dtype: str) -> Expr:
    device, kind = Device.current(), storage_type(dtype)
    size, slack = math.prod(shape), 0 if transfers.copies_bytes(device.chip) else BLOCK_BYTES // kind.sizeof()
    flat = device.zeros(size + slack, kind)
    if isinstance(flat, Placeholder):
        return tensor(Placeholder(shape, kind, flat), dtype)
    blank = tensor(flat[:size].reshape(shape).view(bool if dtype == "bool" else kind.numpy))
    return dataclasses.replace(blank, view=blank.view._replace(spare=True))


def _joins_ragged_parts(root: Expr) -> bool:
    if root.op != "concatenate" or transfers.copies_bytes(Device.current().chip):
        return False
    return any(part.shape[-1] % storage_type(root.dtype).per_block for part in root.args)


def _joinable(root: Expr) -> Expr:
    if storage_type(root.dtype).bits > 8 or not _joins_ragged_parts(root):
        return root
    return concatenate([part.astype("float16") for part in root.args], root.axis).astype(root.dtype)


def _space(domain: Shape, reduced: Shape, tensors: Sequence[Expr]) -> LoopNest:
    strides = [
        (0,) * (len(domain) - x.ndim) + tuple(s if n > 1 else 0 for n, s in zip(x.shape, x.view.strides))
        for x in tensors
    ]
    axes = [LoopAxis(n, along, n != left) for n, along, left in zip(domain, zip(*strides), reduced)]
    return arrange(axes, len(tensors))


class _Stores:
    """Computes expressions into tensors."""

    def __init__(self, options: VectorOptions, cleared: list[HostArray] | None = None) -> None:
        self.options, self.chip = options, Device.current().chip
        self._cleared = [] if cleared is None else cleared

    def evaluate(self, roots: Sequence[Expr], out: Sequence[HostArray] | None = None) -> list[Expr]:
        """Return dense tensors that hold the roots' values."""
        inner = [_joinable(root.args[0] if root.op == "reshape" else root) for root in roots]
        if out is None:
            blanks = [_blank(root.shape, root.dtype) for root in inner]
        else:
            blanks = [tensor(array.reshape(root.shape), root.dtype) for array, root in zip(out, inner)]
        sources, targets = [], []
        for root, blank in zip(inner, blanks):
            start = 0
            if root.size and _joins_ragged_parts(root):
                self.clear(blank.view.array)  # now, since the parts may take several launches
            for part in root.args if root.op == "concatenate" else [root]:
                length = 0 if part is root else part.shape[root.axis]
                if part.size:
                    sources.append(part)
                    targets.append(blank if part is root else blank.narrow(root.axis, start, length))
                start += length
        self.compute(sources, targets)
        return [tensor(blank.view.array.reshape(root.shape), root.dtype) for root, blank in zip(roots, blanks)]

    def _stored(self, node: Expr) -> Expr:
        with written_at(node.line):
            if node.op == "narrow":
                source = node.args[0] if node.args[0].op == "tensor" else self._stored(node.args[0])
                return source.narrow(node.axis, node.start, node.shape[node.axis])
            if node.op == "reshape" and node.args[0].op == "tensor" and node.args[0].reshape(node.shape).op == "tensor":
                return node.args[0].reshape(node.shape)
            return self.evaluate([node])[0]

    def compute(self, roots: list[Expr], targets: list[Expr]) -> None:
        """Launch one kernel for all the roots, after others for whatever stands in its way."""
        if not roots:
            return
        nodes = in_order(roots)
        leaves = [node for node in nodes if node.op == "tensor"]
        reductions = [node for node in nodes if node.op == "reduce"]

        def first(node: Expr, value: Expr | None = None) -> None:
            self.compute(substitute(roots, node, self._stored(node) if value is None else value), targets)

        def apart() -> None:
            for root, target in zip(roots, targets):
                self.compute([root], [target])

        for node in nodes:
            if node.op in ("reshape", "narrow", "concatenate"):
                return first(node)
        domain = reductions[0].args[0].shape if reductions else roots[0].shape
        reduced = reductions[0].shape if reductions else domain
        alike = all((node.args[0].shape, node.shape) == (domain, reduced) for node in reductions)
        if not alike or any(root.shape not in (domain, reduced) for root in roots):
            return first(reductions[0]) if reductions else apart()
        space = _space(domain, reduced, [*leaves, *targets])
        alone = len(roots) == 1 and roots == reductions
        if sum(axis.reduced for axis in (*space.outer, space.rows, space.columns)) > 1:
            return first(reductions[0], self._innermost_first(reductions[0]) if alone else None)
        for index, node in enumerate([*leaves, *roots]):
            if space.kind(index) is Kind.PER_ROW and space.rows.strides[index] > 1:  # no copy could gather these
                dense = index < len(leaves) and node.view.strides == dense_strides(node.shape)
                return first(node, self._stored(node.broadcast_to(domain) if dense else node))
        if not reductions and (together := self._rows_to_join(space, [*leaves, *targets])) > 1:
            for index, leaf in enumerate(leaves):
                if space.kind(index) is Kind.PER_COLUMN:
                    leaves[index] = self._repeated(leaf, space.columns.size, together)
                    roots = substitute(roots, leaf, leaves[index])
            space = space.with_rows_joined(together)
        plan = kernel.VectorPlan(self.chip, space, leaves, roots, self.options)
        if plan.pieces > 1:
            return self._in_pieces(plan, targets) if alone else first(reductions[0])
        adds = [plan.spills(index, target.view.array.size) for index, target in zip(plan.stores, targets)]
        for root, target, added in zip(roots, targets, adds):
            if added and storage_type(root.dtype).bits == 8:
                return self._bytes_last(roots, targets, target)
        self._launch(plan, targets, adds)

    def _rows_to_join(self, space: LoopNest, operands: Sequence[Expr]) -> int:
        """Return how many ragged rows make whole blocks, if the chip needs those and the rows can be taken as one."""
        height, width = space.rows.size, space.columns.size
        block = max(storage_type(x.dtype).per_block for x in operands)
        together = block // math.gcd(block, width)
        dense = all(down in (0, width * along) for down, along in zip(space.rows.strides, space.columns.strides))
        worth_it = height >= _LEAST_JOINED_ROWS and not transfers.copies_bytes(self.chip)
        return together if worth_it and dense and not space.outer and height % together == 0 else 1

    def _repeated(self, leaf: Expr, width: int, times: int) -> Expr:
        """Return an operand that is the same for all rows, in an array where it follows itself so many times."""
        row = dataclasses.replace(leaf, shape=(width,), view=leaf.view._replace(strides=(1,)))
        copies = _Stores(VectorOptions(name=self.options.name))._stored(row.broadcast_to((times, width)))
        return dataclasses.replace(leaf, view=copies.view._replace(strides=leaf.view.strides))

    def clear(self, array: HostArray) -> None:
        if not any(array is done for done in self._cleared):
            self._cleared.append(array)
            whole = tensor(array).reshape(-1)
            _Stores(VectorOptions(name="clear")).compute([constant(0, whole.dtype).broadcast_to(whole.shape)], [whole])

    def _launch(self, plan: kernel.VectorPlan, targets: Sequence[Expr], adds: Sequence[bool]) -> None:
        for target in itertools.compress(targets, adds):
            self.clear(target.view.array)
        kernel.launch(plan, [target.view for target in targets], adds)
        self.options = dataclasses.replace(self.options, vendor=self.options.vendor.continued())

    def _innermost_first(self, node: Expr) -> Expr:
        """Split a reduction whose axes do not run together."""
        (source,) = node.args
        axes = [axis for axis, size in enumerate(node.shape) if size != source.shape[axis]]
        run = [axis for place, axis in enumerate(axes) if axes[-1] - axis == len(axes) - 1 - place]
        with written_at(node.line):
            inner = source if run == axes else source.reduce(node.mode, run, keepdims=True)
            return self._stored(inner).reduce(node.mode, axes, keepdims=True)

    def _in_pieces(self, plan: kernel.VectorPlan, targets: list[Expr]) -> None:
        """Reduce each tile of a long axis, and then those results."""
        (node,) = plan.roots
        with written_at(node.line):
            partial = _blank((plan.pieces, *node.shape), node.dtype)
            self._launch(plan, [partial], [plan.spills(plan.stores[0], partial.size)])
            rest = _Stores(VectorOptions(name=self.options.name), self._cleared)
            rest.compute([partial.reduce(node.mode, 0, keepdims=True)], targets)

    def _bytes_last(self, roots: list[Expr], targets: list[Expr], target: Expr) -> None:
        """Ragged rows of bytes cannot be added into place, so they are written as float16 and cast in one run."""
        place, wide = targets.index(target), _blank(target.shape, "float16")
        roots[place], targets[place] = roots[place].astype("float16"), wide
        self.compute(roots, targets)
        self.compute([wide.astype(target.dtype)], [target])
