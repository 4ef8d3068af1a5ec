"""The generated headers of operators: CANN's enumerations, and its include paths, which lead to our few headers."""

from npusim.cpp.api.unsimulated import expand
from npusim.cpp.operators.element_types import ELEMENT_TYPES, FORMATS

HOST_HEADER = "npusim/operator/cann.h"

_CONTEXTS = "{tiling,tiling_parse,infer_shape,infer_shape_range,infer_datatype,kernel,kernel_run}_context"
_HOST_PATHS = (
    "register/{op_def,op_def_registry,op_impl_registry,device_op_impl_registry,tilingdata_base,register_types}.h",
    f"{{exe_graph/,}}runtime/{_CONTEXTS}.h",
    "{exe_graph/,}runtime/{shape,storage_shape,tensor,continuous_vector,runtime_attrs}.h",
    "graph/{types,tensor,operator,ascend_string,ge_error_codes,utils/type_utils}.h",
    "{lib,tiling}/math/{sin,cos,log,exp,power,tanh,erf}_tiling.h",
    "tiling/broadcast/broadcast_tiling.h",
    "platform/{platform_info,platform_info_def,platform_infos_def,platform_ascendc,soc_spec}.h",
)
# A checkout may have its own file of one of these names, which then comes first.
_FALLBACK_PATHS = (
    "{,op_common/}log/{log,error_code}.h",
    "{,op_host/,op_common/op_host/}util/{math_util,platform_util,shape_util,const_util,fp16,bfloat16,opbase_export}.h",
    "{,op_host/,op_common/op_host/}infershape_{elewise,broadcast,reduce}_util.h",
    "op_host/tiling_base_util.h",
    "aclnn/opdev/platform.h",
    "{,op_common/}atvoss/elewise/elewise_{tiling,base_struct}.h",
    "{,op_common/}atvoss/{reduce/reduce,broadcast/broadcast}_tiling.h",
    "{op_log,toolchain/slog,dlog_pub,base/alog_pub,base/dlog_pub,base/err_msg}.h",
)
_OTHER_PATHS = {
    "ascendc/host_api/tiling/template_argument.h": "npusim/operator/template_key.h",
    "tiling/template_argument.h": "npusim/operator/template_key.h",
    "op_kernel/math_util.h": "npusim/operator/arithmetic.h",
    "op_kernel/platform_util.h": "npusim/operator/arithmetic.h",
    "graph/operator_reg.h": "npusim/operator/prototype.h",
    "graph/c_types.h": "npusim/generated/type_numbers.h",
    "kernel_type.h": "npusim/generated/type_macros.h",
    "op_host/tiling_base_class.h": "npusim/operator/tiling_class.h",
}


def operator_headers() -> dict[str, str]:
    """Return the text of each header, by its relative path."""
    types = {f"DT_{each.name}": number for number, each in ELEMENT_TYPES.items()}
    formats = {f"FORMAT_{name}": number for number, name in enumerate(FORMATS)}
    bits = " ".join(f"case {number}: return {each.bits};" for number, each in ELEMENT_TYPES.items())
    parts = {
        "type_macros": [f"#define {name} {number}" for name, number in (types | formats).items()],
        "type_numbers": [_enum("C_DataType", types, "C_"), _enum("C_Format", formats, "C_")],
        "graph_types": [
            f"namespace ge {{ {_enum('DataType', types)} {_enum('Format', formats | {'FORMAT_MAX': 255})} }}",
            "namespace npusim {",
            _name_of("DataType", types),
            _name_of("Format", dict(zip(FORMATS, formats.values()))),
            f"inline int bits_of(ge::DataType type) {{ switch (type) {{ {bits} }} return 0; }}",
            "}",
        ],
    }
    headers = {f"npusim/generated/{name}.h": "\n".join(["#pragma once", *lines, ""]) for name, lines in parts.items()}
    return headers | _forwarding(_HOST_PATHS) | {path: f"#include <{own}>\n" for path, own in _OTHER_PATHS.items()}


def fallback_headers() -> dict[str, str]:
    return _forwarding(_FALLBACK_PATHS)


def _forwarding(patterns: tuple[str, ...]) -> dict[str, str]:
    return {path: f"#include <{HOST_HEADER}>\n" for pattern in patterns for path in expand(pattern)}


def _enum(name: str, members: dict[str, int], prefix: str = "") -> str:
    return f"enum {name} : int {{ {', '.join(f'{prefix}{member} = {value}' for member, value in members.items())} }};"


def _name_of(enum: str, members: dict[str, int]) -> str:
    cases = " ".join(f'case {value}: return "{member}";' for member, value in members.items())
    return f'inline const char* name_of(ge::{enum} value) {{ switch (value) {{ {cases} }} return "UNDEFINED"; }}'
