"""The DSL's tensors: a record of each call, which is replayed on arrays when the kernel runs."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from npusim.errors import Finding, InputError, KernelError, Line
from npusim.isa.dtypes import DataTypeLike
from npusim.ops.vector import Expr
from npusim.ops.vector.expression import dtype_name, storage_type, user_line, written_at
from npusim.staging.source import Source


@dataclasses.dataclass(frozen=True, eq=False)
class Var:
    """A size that is known only when the kernel is called."""

    name: str = "?"
    bound: tuple[int, int | None] | None = None

    def __repr__(self) -> str:
        return self.name


Size = int | Var
Shape = tuple[Size, ...]
ShapeSpec = Size | Sequence[Size | None] | None  # as users write it


def _operator(name: str, reflected: bool = False) -> Callable[["Tensor", "Tensor | float"], "Tensor"]:
    def apply(self: "Tensor", other: "Tensor | float") -> "Tensor":
        from npusim.dsl import calls

        if isinstance(other, numbers.Real):
            other = calls.broadcast(other, (), self.dtype)
        return getattr(calls, name)(*((other, self) if reflected else (self, other)))

    return apply


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """`compute` takes the result's real shape, if known, and the values of `args`. A placeholder has none."""

    name: str
    shape: Shape
    dtype: str
    args: tuple["Tensor", ...] = ()
    compute: Callable[..., Expr] | None = None
    stored: bool = False  # whether `compute` launches an operator, which leaves the result in memory
    line: Line = dataclasses.field(default_factory=user_line)
    serial: int = dataclasses.field(default_factory=itertools.count().__next__)

    __array_ufunc__ = None
    __add__, __radd__ = _operator("vadd"), _operator("vadd", True)
    __sub__, __rsub__ = _operator("vsub"), _operator("vsub", True)
    __mul__, __rmul__ = _operator("vmul"), _operator("vmul", True)
    __truediv__, __rtruediv__ = _operator("vdiv"), _operator("vdiv", True)

    def __neg__(self) -> "Tensor":
        return self * -1

    def __repr__(self) -> str:
        return f"<{self.name}: {self.dtype}{list(self.shape)}>"


def var(name: str, bound: tuple[int, int | None] | None = None) -> Var:
    """A dynamic size, which must be the same wherever it appears, and within `bound` (both ends included)."""
    return Var(name, bound)


def const(value: float, dtype: DataTypeLike | None = None) -> float:
    """A number, rounded to `dtype`."""
    return value if dtype is None else np.array(value).astype(storage_type(dtype_name(dtype)).numpy).item()


def shape_to_list(shape: ShapeSpec) -> list[Size]:
    return list(shape_of(shape))


def shape_of(sizes: ShapeSpec) -> Shape:
    """-1 and None stand for dynamic sizes."""
    given = sizes if isinstance(sizes, Sequence) else [sizes]
    if any(isinstance(size, int) and size == -2 for size in given):
        raise InputError("an unknown rank (-2) is not simulated; give the shape a -1 for each axis")
    if not all(size is None or isinstance(size, Var) or (hasattr(size, "__index__") and size >= -1) for size in given):
        raise InputError(f"a shape holds whole numbers, and -1 or dsl.var(...) for dynamic sizes; got {sizes!r}")
    return tuple(
        size if isinstance(size, Var) else Var() if size is None or size == -1 else int(size) for size in given
    )


def placeholder(shape: ShapeSpec, dtype: DataTypeLike = "float32", name: str = "placeholder") -> Tensor:
    """An input of the operator."""
    with reported_at(user_line()):
        return Tensor(name, shape_of(shape), dtype_name(dtype))


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank, sizes = max(map(len, shapes)), list[Size]()
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        fixed = {size for size in column if isinstance(size, int) and size != 1}
        dynamic = {size for size in column if isinstance(size, Var)}
        if len(fixed) > 1:
            raise InputError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast together")
        sizes.append(fixed.pop() if fixed else Var() if len(dynamic) > 1 else dynamic.pop() if dynamic else 1)
    return tuple(sizes)


def need_tensors(call: str, *operands: object) -> tuple[Tensor, ...]:
    """Return the operands, once they are known to be tensors."""
    tensors = []
    for operand in operands:
        if type(operand).__module__.startswith("npusim.tik"):
            raise InputError(f"{call} got a TIK {type(operand).__name__}; one operator cannot mix the DSL and TIK")
        if not isinstance(operand, Tensor):
            raise InputError(
                f"{call} takes tensors made by dsl.placeholder and dsl calls, not {type(operand).__name__}"
            )
        tensors.append(operand)
    return tuple(tensors)


class DslInputError(InputError):
    """It already quotes a line, which the calls around it must not add to."""


@contextmanager
def reported_at(line: Line) -> Iterator[None]:
    """Make what goes wrong inside point at a line of the user's."""
    try:
        with written_at(line):
            yield
    except DslInputError:
        raise
    except InputError as error:
        raise DslInputError(f"{error}\n  {line}: {line.text}") from None
    except KernelError as error:
        raise KernelError([_with_line(finding, line) for finding in error.findings]) from None


def _with_line(finding: Finding, line: Line) -> Finding:
    from_user = any(not Source.is_library(known.file) for known in finding.lines)
    return finding if from_user else dataclasses.replace(finding, lines=(line, *finding.lines))
