"""TCubeTiling in C++: the fields of the Python structure, under Ascend C's names."""

from npusim.adv.tiling import CPP_FIELD_NAMES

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


def tiling_headers() -> dict[str, str]:
    """Return the text of each generated header, by its path."""
    # The last field is for later chips. Programs that copy the structure 8 bytes at a time need its size.
    fields = " ".join(f"FIELD({name})" for name in [*CPP_FIELD_NAMES.values(), "mxTypePara"])
    return {"kernel_tiling/kernel_tiling.h": _HEADER.format(fields=fields)}
