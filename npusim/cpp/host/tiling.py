"""What tiling code asks: platform_ascendc about the chip, and matmul_tiling of the search in adv/host.py."""

import functools
import struct
from collections.abc import Callable
from typing import NoReturn

from npusim.adv import host
from npusim.adv.tiling import CPP_FIELD_NAMES, TCubeTiling
from npusim.cpp.compiler import NPU_ARCH
from npusim.cpp.high_level.calls import from_host
from npusim.cpp.host.serving import Answer
from npusim.errors import Fault, InputError
from npusim.hardware import Chip, load_chip
from npusim.isa.op import ceil_div
from npusim.names import snake_case
from npusim.runtime.launch import reserved_workspace_bytes

_MEMORIES = ("L0A", "L0B", "L0C", "L1", "L2", "UB", "HBM", "FB", "BIAS")  # in the order of CoreMemType
_MESSAGE_BYTES = 256  # of UB and L1, which CANN keeps for messages between cube and vector cores
_SOC_VERSIONS = {220: 1, 200: 2, 300: 3}
_DATA_TYPES = {0: "FLOAT", 1: "FLOAT16", 2: "INT8", 3: "INT32", 4: "UINT8", 10: "UINT64", 27: "BF16", 29: "INT4"}
_DATA_TYPES[33] = "BF16"


def _memory_size(chip: Chip, memory_type: int) -> int:
    memory = _MEMORIES[memory_type] if memory_type < len(_MEMORIES) else "FB"
    if memory == "FB":
        raise Fault("unsupported", "the chip file has no size for this kind of memory")
    if memory in ("L2", "HBM"):
        return int(chip.l2.size_bytes if memory == "L2" else chip.dram.size_gib * 2**30)
    return chip.buffer_bytes(memory) - (_MESSAGE_BYTES if memory in ("UB", "L1") and not chip.coupled else 0)


def _memory_bandwidth(chip: Chip, memory_type: int) -> int:
    """In bytes per cycle, for one core."""
    if memory_type not in (_MEMORIES.index("L2"), _MEMORIES.index("HBM")):
        raise InputError("only L2 and HBM have a bandwidth")
    gb_s = chip.l2.bandwidth_gb_s if _MEMORIES[memory_type] == "L2" else chip.dram.bandwidth_gb_s
    return round(chip.bytes_per_cycle(gb_s) / chip.cube_cores)


def _block_count(_: Chip, slices: int, cube_cores: int, vector_cores: int) -> int:
    """Return the blocks that give each slice a vector core, or 0 if there are too few cube cores."""
    ratio = vector_cores // cube_cores if 0 < cube_cores <= vector_cores else 1
    blocks = ceil_div(slices, ratio)
    return 0 if ratio == 2 and blocks > cube_cores else blocks


PLATFORM_QUERIES: dict[str, Callable[..., int]] = {
    "GetCoreNum": lambda chip: chip.vector_cores,
    "GetCoreNumAic": lambda chip: chip.cube_cores,
    "GetCoreNumAiv": lambda chip: chip.vector_cores,
    "GetCoreNumVector": lambda chip: chip.cores.extra_vector_cores,
    "GetLibApiWorkSpaceSize": reserved_workspace_bytes,
    "GetSocVersion": lambda chip: _SOC_VERSIONS[chip.architecture],
    "GetCurNpuArch": lambda chip: NPU_ARCH[chip.architecture],
    "GetCoreMemSize": _memory_size,
    "GetCoreMemBw": _memory_bandwidth,
    "CalcTschNumBlocks": _block_count,
}


def _data_type(number: int) -> host.DataType:
    if number not in _DATA_TYPES:
        raise Fault("unsupported", f"npusim does not simulate a Matmul of the element type numbered {number}")
    return host.DataType["DT_" + _DATA_TYPES[number]]


# The operands that Python wants as enumerators, by their place. The others serve as they are.
_ENUMERATED: dict[str, tuple[int, Callable[[int], object]]] = {
    **dict.fromkeys(("SetAType", "SetBType", "SetCType", "SetBiasType"), (2, _data_type)),
    "SetDequantType": (0, host.DequantType),
    "SetMadType": (0, host.MatrixMadType),
    "SetTraverse": (0, host.MatrixTraverse),
    "SetMatmulConfigParams": (3, host.MatrixTraverse),
}


class TilingCalls:
    def __init__(self, simulated: Chip) -> None:
        self._simulated = simulated
        self._searches: list[host.MatmulApiTiling] = []

    def _chip(self, name: str) -> Chip:
        return load_chip(name) if name else self._simulated

    def ask_platform(self, query: str, chip_name: str, *operands: int) -> int:
        return PLATFORM_QUERIES[query](self._chip(chip_name), *operands)

    def create(self, kind: Callable[[host.PlatformAscendC], host.MatmulApiTiling], chip_name: str) -> int:
        self._searches.append(kind(host.PlatformAscendC(self._chip(chip_name))))
        return len(self._searches) - 1

    def call(self, handle: int, method: str, *numbers: int) -> int | tuple[int, ...]:
        operands: list[object] = list(numbers)
        if method in _ENUMERATED:
            place, convert = _ENUMERATED[method]
            try:
                operands[place] = convert(numbers[place])
            except ValueError as error:
                raise Fault("unsupported", f"npusim does not simulate this use of {method}: {error}") from None
        result = getattr(self._searches[handle], snake_case(method))(*operands)
        return (*result, 0) if isinstance(result, tuple) else result or 0

    def get_tiling(self, handle: int) -> int | tuple[bytes, int]:
        tiling = TCubeTiling()
        if failure := self._searches[handle].get_tiling(tiling):
            return failure
        return struct.pack(f"{len(CPP_FIELD_NAMES)}i", *(getattr(tiling, name) for name in CPP_FIELD_NAMES)), 0


def save_to_buffer(tiling: bytes, capacity: int) -> tuple[bytes, int]:
    if capacity < len(tiling):
        raise InputError(f"the tiling takes {len(tiling)} bytes, but the buffer is said to hold {capacity}")
    return tiling, 0


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def _multi_core_search(platform: host.PlatformAscendC) -> host.MultiCoreMatmulTiling:
    """C++ gets a card's shares, even where they cut a fixed base tile."""
    search = host.MultiCoreMatmulTiling(platform)
    search.set_align_split(1, 1, 1)
    return search


def tiling_functions(chip: Chip) -> dict[str, Callable[..., Answer]]:
    calls = TilingCalls(chip)
    return {
        **{name: functools.partial(calls.ask_platform, name) for name in PLATFORM_QUERIES},
        "MatmulApiTiling": functools.partial(calls.create, host.MatmulApiTiling),
        "BatchMatmulTiling": functools.partial(calls.create, host.BatchMatmulTiling),
        "MultiCoreMatmulTiling": functools.partial(calls.create, _multi_core_search),
        "MatmulTiling": calls.call,
        "GetTiling": calls.get_tiling,
        "SaveToBuffer": save_to_buffer,
        "Refuse": _refuse,
        "HighLevel": functools.partial(from_host, chip),
    }
