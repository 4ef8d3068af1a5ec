"""The files of a C++ project, in msopgen's layout, and the variables of their templates."""

from npusim.cpp.operators.element_types import ELEMENT_TYPES, TYPE_NUMBERS, ElementType
from npusim.names import snake_case
from npusim.project.cpp_text import check_names, cpp_attribute, has_default
from npusim.project.description import OperatorDescription, TensorInfo

_EXAMPLE_LENGTH = 65536


def templates(info: OperatorDescription) -> dict[str, str]:
    """Return the template of each file."""
    name = snake_case(info.name)
    return {
        f"op_host/{name}_tiling.h": "cpp/tiling.h",
        f"op_host/{name}.cpp": "cpp/host.cpp",
        f"op_kernel/{name}.cpp": "cpp/kernel.cpp",
        "op_host/CMakeLists.txt": "cpp/cmake/host.cmake",
        "op_kernel/CMakeLists.txt": "cpp/cmake/kernel.cmake",
        "CMakeLists.txt": "cpp/cmake/project.cmake",
        "CMakePresets.json": "cpp/cmake/presets.json",
        "build.sh": "cpp/cmake/build.sh",
        "reference.py": "cpp/reference.py",
        f"test_{name}.py": "cpp/test.py",
        "README.md": "cpp/README.md",
    }


def context(info: OperatorDescription) -> dict[str, object]:
    check_names(info)
    rows = list(dict.fromkeys(zip(*(tensor.types for tensor in info.tensors))))
    sources = {output.name: _source(info, output) for output in info.outputs}
    needed = {attribute.name: attribute.default for attribute in info.attributes if not has_default(attribute)}
    combinations = [_test_tensors(info, number) for number in range(len(info.outputs[0].types))]
    settings = {name: tensor.format(n=_EXAMPLE_LENGTH) for name, tensor in combinations[0].items()} | needed
    return {
        "op": info.name,
        "function": snake_case(info.name),
        "inputs": info.inputs,
        "outputs": info.outputs,
        "tensors": info.tensors,
        "attributes": [cpp_attribute(attribute) for attribute in info.attributes],
        "sources": sources,
        "type_enum": _type_enum,
        "cpp_type": lambda name: _element(name).cpp,
        "type_rows": [list(map(_type_enum, row)) for row in rows],
        "element_bytes": max(sum(_element(name).bits // 8 for name in row) for row in rows),
        "reference_parameters": _reference_parameters(info),
        "reference_values": {out.name: _reference_value(info, out, sources[out.name]) for out in info.outputs},
        "test_tensors": combinations,
        "test_attributes": repr(needed),
        "settings": " ".join(f"--set {name}={value}" for name, value in settings.items()),
    }


def _element(name: str) -> ElementType:
    return ELEMENT_TYPES[TYPE_NUMBERS[name]]


def _type_enum(name: str) -> str:
    return f"DT_{_element(name).name}"


def _source(info: OperatorDescription, output: TensorInfo) -> TensorInfo | None:
    """Return the input that the placeholder copies to an output."""
    return next((t for t in info.inputs if t.param_type != "optional" and t.types == output.types), None)


def _first_present(info: OperatorDescription) -> TensorInfo | None:
    return next((tensor for tensor in info.inputs if tensor.param_type != "optional"), None)


def _reference_parameters(info: OperatorDescription) -> list[str]:
    """It takes an output too, where only that tells its shape or its length as a list."""
    outputs = [t for t in info.outputs if t.param_type == "dynamic" or not _first_present(info)]
    return [tensor.name for tensor in (*info.inputs, *outputs)] + [attribute.name for attribute in info.attributes]


def _reference_value(info: OperatorDescription, output: TensorInfo, source: TensorInfo | None) -> str:
    like = source or _first_present(info) or output
    array = f"{like.name}[0]" if like.param_type == "dynamic" else like.name
    value = f"np.copy({array})" if source else f"np.zeros({array}.shape)"
    return f"[{value} for _ in {output.name}]" if output.param_type == "dynamic" else value


def _test_tensors(info: OperatorDescription, combination: int) -> dict[str, str]:
    """Return the tensors as `npusim run` takes them. An output is left to inference if that can give no other."""
    tensors = {}
    for tensor in info.tensors:
        is_inferred = tensor in info.outputs and _source(info, tensor) and set(tensor.formats) == {"ND"}
        if tensor.param_type == "dynamic" or not is_inferred:
            shapes = "{n}+{n}" if tensor.param_type == "dynamic" else "{n}"
            format_ = f":{tensor.formats[combination]}" if set(tensor.formats) != {"ND"} else ""
            tensors[tensor.name] = f"{shapes}:{tensor.types[combination]}{format_}"
    return tensors
