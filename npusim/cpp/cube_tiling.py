"""TCubeTiling in C++: the fields of the Python structure, under Ascend C's names."""

from npusim.adv.tiling import TCubeTiling

_IRREGULAR_NAMES = {
    "m": "M", "n": "N", "k_a": "Ka", "k_b": "Kb", "step_k_a": "stepKa", "step_k_b": "stepKb", "batch_num": "BatchNum",
    "depth_a_l1_cache_ub": "depthAL1CacheUB", "depth_b_l1_cache_ub": "depthBL1CacheUB",
}  # fmt: skip

_HEADER = """// Generated from npusim.adv.tiling.TCubeTiling.
#pragma once

#include <npusim/generated/high_level_tilings.h>

#define NPUSIM_CUBE_TILING_FIELDS(FIELD) {fields}

namespace AscendC::tiling {{
struct TCubeTiling {{
#define NPUSIM_FIELD(name) int name = 0;
    NPUSIM_CUBE_TILING_FIELDS(NPUSIM_FIELD)
#undef NPUSIM_FIELD
}};
}}  // namespace AscendC::tiling

using AscendC::tiling::TCubeTiling;

// HCCL's tilings only keep the place of the fields after them.
struct alignas(8) Mc2InitTiling {{ unsigned char reserved[64]; }};
struct alignas(8) Mc2CcTiling {{ unsigned char reserved[512]; }};
"""


def _cpp_name(name: str) -> str:
    first, *others = name.split("_")
    regular = (first.upper() if len(first) == 1 else first) + "".join(word.title() for word in others)
    return _IRREGULAR_NAMES.get(name, regular)


CPP_FIELD_NAMES = {name: _cpp_name(name) for name in TCubeTiling._fields}
"""By Python's names, in the order of the structure. Each field is an int32."""


def tiling_headers() -> dict[str, str]:
    """Return the text of each generated header, by its path."""
    # The last field is for later chips. Programs that copy the structure 8 bytes at a time need its size.
    fields = " ".join(f"FIELD({name})" for name in [*CPP_FIELD_NAMES.values(), "mxTypePara"])
    return {"kernel_tiling/kernel_tiling.h": _HEADER.format(fields=fields)}
