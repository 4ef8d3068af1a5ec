"""What to tell the user about Python that a kernel cannot contain, and about names that npusim lacks."""

import ast
import difflib
import types
from collections.abc import Iterable, Sequence
from enum import EnumType

from npusim.errors import Fault, unknown_name
from npusim.ir.values import ScalarArray, Value
from npusim.isa.dtypes import DataType
from npusim.isa.operands import is_number

_OUTSIDE = "define it outside the kernel, with @asc.jit if it loops or branches on run-time values"
_NO_EXCEPTIONS = "a core has no exceptions, so test the condition with if or assert"
_PASS_IT = "pass the value as an argument, and return the new one"
_CONSTRUCTS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Lambda: ("'lambda'", _OUTSIDE),
    ast.FunctionDef: ("a nested function", _OUTSIDE),
    ast.ClassDef: ("a class", "define it outside the kernel"),
    ast.Import: ("'import'", "import at the top of the file"),
    ast.ImportFrom: ("'import'", "import at the top of the file"),
    ast.NamedExpr: ("':='", "assign the name in a statement of its own"),
    ast.Match: ("'match'", "write if and elif"),
    ast.Try: ("'try'", _NO_EXCEPTIONS),
    ast.Raise: ("'raise'", "write assert, or call asc.trap()"),
    ast.Global: ("'global'", _PASS_IT),
    ast.Nonlocal: ("'nonlocal'", _PASS_IT),
    ast.Delete: ("'del'", "leave it out, and give a queue's tensor back with free_tensor"),
    ast.Yield: ("'yield'", "return a list, or write the loop in the caller"),
    ast.YieldFrom: ("'yield from'", "return a list, or write the loop in the caller"),
    ast.TryStar: ("'try'", _NO_EXCEPTIONS),
    ast.AsyncFunctionDef: ("a nested function", _OUTSIDE),
}

_BY_NAME = "write the name itself"
_ON_THE_HOST = "do that on the host"
_BUILTINS = {
    **dict.fromkeys(("eval", "exec"), "write the code out"),
    **dict.fromkeys(("locals", "globals", "vars"), _BY_NAME),
    **dict.fromkeys(("input", "open", "breakpoint"), _ON_THE_HOST),
    "delattr": "leave it out",
}
_TO_TEXT = ("str", "repr", "ascii", "format", "hex", "oct", "bin")

# What stands for a vector call or a NumPy function when the operands are scalars.
_ON_SCALARS = {
    "sqrt": "math.sqrt(x)", "rsqrt": "x ** -0.5", "reciprocal": "1.0 / x", "abs": "abs(x)", "relu": "max(x, 0)",
    "min": "min(a, b)", "max": "max(a, b)", "add": "a + b", "sub": "a - b", "mul": "a * b", "div": "a / b",
    "ceil": "math.ceil(x)", "floor": "math.floor(x)", "round": "round(x)", "trunc": "int(x)", "power": "x ** 2",
    "square": "x * x", "isnan": "math.isnan(x)", "isinf": "math.isinf(x)", "float64": "x.cast(asc.float64)",
    "bool": "bool(x)", "sum": "sum(items)", "mean": "sum(items) / float(len(items))", "prod": "math.prod(items)",
    "cast": "x.cast(dtype)", "where": "a if test else b", "clip": "min(max(x, low), high)",
}  # fmt: skip
_INSTEAD_OF_CONSTANT = {
    "static_range": "write range, which stays a loop",
    "static_assert": "write assert, which is checked when the kernel runs",
    "array": "give it the largest length that you need",
    **dict.fromkeys(("sorted", "sort"), "order the values with min and max"),
    **dict.fromkeys(("index", "count", "remove"), "write a for loop that compares each item"),
    "reduce": "write a for loop",
}

# Looked at only for a name that is missing, so one that becomes simulated does no harm here.
_NOT_SIMULATED = frozenset(
    """
    async_get_tensor_c clamp conv2d conv3d create_vec_index gemm get_acc_val get_base_addr get_batch_tensor_c
    get_offset_c get_reduce_max_min_count hccl init_buf_handle init_determine_compute_workspace init_global_memory
    init_start_buf_handle iterate_batch iterate_n_batch load_data_unzip load_unzip_index mul_add_relu
    pop_stack_buffer set_batch_num set_fixpipe_config set_fixpipe_nz2nd_flag set_fmatrix set_next_task_start
    set_self_define_data set_sparse_index set_user_def_info to_file vector_padding wait_get_tensor_c
    wait_iterate_batch wait_pre_task_end
    """.replace("_", "").split()
)
_OTHER_SPELLINGS = {
    "compares": "asc.compare_scalar", "fill": "asc.init_const_value or asc.duplicate", "astype": "cast",
    "disable_dma_atomic": "asc.set_atomic_none", "print": "asc.printf or asc.dump_tensor",
}  # fmt: skip


def construct(node: ast.AST) -> Fault:
    name, remedy = _CONSTRUCTS.get(type(node), (repr(type(node).__name__.lower()), _ON_THE_HOST))
    return Fault("unsupported", f"a compiled kernel cannot contain {name}; {remedy}")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Offer another name only if `name` may be a slip for it."""
    by_lower_case = {other.lower(): other for other in sorted(known) if not other.startswith("_")}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75)
    return unknown_name(what, name, [by_lower_case[other] for other in close])


def complaint(error: BaseException) -> Fault:
    """Put an exception of Python's into words."""
    if isinstance(error, AttributeError) and error.name:
        return Fault("unsupported", missing_attribute(error.obj, error.name))
    if isinstance(error, SystemExit):
        return Fault("unsupported", "a compiled kernel cannot call exit; write return, or call asc.trap()")
    text = str(error).replace("'Value'", "'run-time number'").replace("'ScalarArray'", "'asc.array'")
    if "'numpy.ndarray'" in text and "'run-time number'" in text:
        text += "; a NumPy array is a constant in a kernel, so index it first"
    return Fault("unsupported", f"{type(error).__name__}: {text}")


def is_npusims(value: object) -> bool:
    """Whether it is a module of npusim, or an object of one of its classes."""
    home = value.__package__ if isinstance(value, types.ModuleType) else type(value).__module__
    return (home or "").partition(".")[0] == "npusim"


def missing_attribute(owner: object, name: str) -> str:
    is_ours = is_npusims(owner)
    label = getattr(owner, "__name__", type(owner).__name__)
    label = {
        "npusim.asc": "asc",
        "asc.language": "asc",
        "npusim.adv": "asc.adv",
        "Value": "a run-time number",
        "ScalarArray": "an asc.array",
    }.get(label, label)
    if is_ours and name in _OTHER_SPELLINGS:
        return f"{label} has no '{name}'; use {_OTHER_SPELLINGS[name]}"
    may_be_ascend_c = label.startswith("asc") or (is_ours and "_" in name)  # tensor.sum is NumPy's
    if may_be_ascend_c and name.replace("_", "").lower() in _NOT_SIMULATED:
        return f"{label}.{name} is part of Ascend C, but npusim does not simulate it"
    if label == "asc" and isinstance(owner, types.ModuleType) and name in vars(owner.adv):
        return f"asc has no '{name}'; use asc.adv.{name}"
    return unknown(f"attribute of {label}", name, dir(owner))


def needs_constant(function: object) -> Fault:
    name = getattr(function, "__name__", "this call")
    remedy = _INSTEAD_OF_CONSTANT.get(name, "work it out on the host")
    return Fault(
        "unsupported",
        f"{name} needs a constant, but got a run-time value; {remedy}, or annotate the argument asc.ConstExpr",
    )


def _scalar_remedy(name: str) -> str:
    if name in _ON_SCALARS:
        return f"for scalars write {_ON_SCALARS[name]}"
    if name in ("zeros", "ones", "empty", "full"):
        return "make an asc.array of the largest length that you need"
    return (
        "the scalar unit has only arithmetic, rounding and math.sqrt, so work it out on the host, "
        "or put the value in a tensor for a vector call such as asc.exp or asc.ln"
    )


def _has_value(value: object) -> bool:
    return any(map(_has_value, value)) if isinstance(value, tuple | list) else isinstance(value, Value)


def check_text(value: object) -> None:
    if _has_value(value):
        raise formatted_value()


def _check_builtin(name: str, arguments: Sequence[object]) -> None:
    if name in _BUILTINS and not (name == "vars" and arguments):
        raise Fault("unsupported", f"a compiled kernel cannot call {name}; {_BUILTINS[name]}")
    if name in _TO_TEXT:
        check_text(arguments)
    if name in ("type", "id") and _has_value(arguments[:1]) and is_number(arguments[0]):
        raise Fault("unsupported", f"{name} cannot take a run-time value; its type is x.dtype")


def check_call(function: object, arguments: Sequence[object]) -> None:
    """Refuse a call that confuses tensors, run-time numbers and the host's numbers."""
    name = getattr(function, "__name__", "")
    module = "numpy" if type(function).__name__ == "ufunc" else getattr(function, "__module__", None) or ""
    if isinstance(function, types.BuiltinFunctionType) or module == "builtins":
        _check_builtin(name, arguments)
    if isinstance(function, DataType):
        raise Fault("unsupported", f"asc.{function} cannot be called; write x.cast(asc.{function})")
    if isinstance(function, EnumType) and any(isinstance(argument, Value) for argument in arguments):
        raise Fault("unsupported", f"{name} cannot take a run-time value; index a tuple of its members")
    takes_items = module == "numpy" and name in ("mean", "max", "min") and _has_value(arguments)
    if takes_items or (module in ("math", "numpy") and any(isinstance(argument, Value) for argument in arguments)):
        raise Fault("unsupported", f"{module}.{name} cannot take a run-time value; {_scalar_remedy(name)}")
    is_vector_call = module == "npusim.asc.calls" or module.startswith("npusim.adv")
    if is_vector_call and name in (*_ON_SCALARS, "exp", "ln", "log") and arguments and is_number(arguments[0]):
        raise Fault("unsupported", f"{name} is a vector call, which takes tensors; {_scalar_remedy(name)}")
    if name == "printf" and any(isinstance(text, str) and "<run-time " in text for text in arguments):
        raise formatted_value()


def check_assignable(owner: object, name: str) -> None:
    kind = type(owner)
    if not hasattr(owner, "__dict__") and hasattr(kind, "__slots__") and not isinstance(owner, tuple):
        raise Fault("unsupported", f"a kernel cannot set '{name}' of a {kind.__name__}; remove the class's __slots__")
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    if is_frozen or not hasattr(owner, "__dict__") or isinstance(getattr(kind, name, None), property):
        raise Fault("unsupported", f"'{name}' of a {kind.__name__} cannot be set; make a new one with that value")


def check_width(operands: Sequence[object]) -> None:
    for operand in operands:
        if isinstance(operand, int) and not -(2**63) <= operand < 2**64:
            raise Fault(
                "unsupported", f"{operand} does not fit 64 bits, so it cannot meet a run-time value; use a float"
            )


def tensor_as_number() -> Fault:
    return Fault(
        "unsupported",
        "a tensor has no operators and no items, and tensor[i] is a view from element i on; use get_value(i) and "
        "set_value(i, x) for one element, get_size() for the length, and calls such as asc.add for many elements",
    )


def run_time_index(owner: object, is_slice: bool) -> Fault:
    if is_slice:
        return Fault("unsupported", "only a tensor can be sliced at a run-time place; loop over range(start, stop)")
    kind = "NumPy array" if type(owner).__name__ == "ndarray" else type(owner).__name__
    return Fault("unsupported", f"a run-time index cannot assign to an item of a {kind}; make it an asc.array")


def replaced_item() -> Fault:
    return Fault(
        "unsupported",
        "a run-time index cannot replace an item of a list, but it can change the item in place; write "
        "queue.alloc_tensor(tensors[i]), queue.deque(tensors[i]) or items[i].field = value",
    )


def for_arrays(value: object) -> str:
    """Return what to add when a loop or a branch gives the name of this value something else."""
    remedy = "; to select or swap asc.arrays, keep them in a list and index it, as in arrays[i % 2]"
    return remedy if isinstance(value, ScalarArray) else ""


def formatted_value() -> Fault:
    remedy = 'print it with asc.printf("%d\\n", value)'
    return Fault("unsupported", f"an f-string, str, format or % cannot turn a run-time value into text; {remedy}")
