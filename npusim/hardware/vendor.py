"""The schema of hwconfigs/vendor/kernels.yaml: what is known of Huawei's closed kernels. The defaults add nothing.

These are tuples, since a kernel that is specialised by one is then staged only once. `code_bytes` is the size
of the code that a kernel runs.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import TypeAdapter

from npusim.files import shipped
from npusim.hardware.documents import Document, read_document


class MatmulKernel(NamedTuple):
    start_cycles: int = 0
    tile_cycles: int = 0  # for each output tile
    fetch_cycles: int = 0  # for each copy into L1
    step_cycles: int = 0  # for each multiplication
    chunk_cycles: int = 0  # on a vector core, for each chunk of an epilogue
    code_bytes: int = 0


class MatmulKernels(NamedTuple):
    large: MatmulKernel = MatmulKernel()
    small: MatmulKernel = MatmulKernel()
    small_ragged: MatmulKernel = MatmulKernel()
    quantised: MatmulKernel = MatmulKernel()
    fixed_shape: MatmulKernel = MatmulKernel()
    large_tiles: int = 0  # of 128 x 256, from which the large kernel runs; below, MatMulV2's rules tile the product
    host_us: float = 0  # for each call; no part of the kernel


class AttentionKernel(NamedTuple):
    code_bytes: int = 0
    start_cycles: int = 0
    task_cycles: int = 0  # for each tile of queries
    page_cycles: int = 0  # on the cube core, for each 128 keys
    host_us: float = 0  # for each call; no part of the kernel


class AttentionKernels(NamedTuple):
    plain: AttentionKernel = AttentionKernel()
    decode: AttentionKernel = AttentionKernel()
    causal_prefill: AttentionKernel = AttentionKernel()
    grouped_prefill: AttentionKernel = AttentionKernel()  # causal too, where query heads share their keys
    paged: AttentionKernel = AttentionKernel()
    training: AttentionKernel = AttentionKernel()


class LayoutKernel(NamedTuple):
    code_bytes: int = 0
    start_cycles: int = 0
    cycles_per_32_bytes: int = 0
    turn_cycles: int = 0  # at the start, for each further core


class LayoutTiles(NamedTuple):
    buffers: int = 2
    tile_bytes: int | None = None


class LayoutKernels(NamedTuple):
    plain: LayoutKernel = LayoutKernel()
    copy: LayoutKernel = LayoutKernel()
    transpose: LayoutKernel = LayoutKernel()
    trans_data: LayoutKernel = LayoutKernel()
    to_fractal_z_cycles: int = 0  # that TransData adds for each 32 bytes
    from_fractal_z_cycles: int = 0
    ragged_plane_bytes: int = 0  # up to which planes that are not whole blocks cost as much as those of a filter
    transpose_tiles: LayoutTiles = LayoutTiles()
    trans_data_tiles: LayoutTiles = LayoutTiles()
    large_nz_tiles: LayoutTiles = LayoutTiles()  # of TransData, for a matrix that UB cannot hold
    gather_tiles: LayoutTiles = LayoutTiles()
    strided_tiles: LayoutTiles = LayoutTiles()  # of Slice, AsStrided and the like


class KernelStart(NamedTuple):
    code_bytes: int = 0
    start_cycles: int = 0
    turn_cycles: int = 0  # for each further core, probably as cores read the same tiling data in turn


class VectorKernel(NamedTuple):
    start: str = ""  # its name among the starts
    row_cycles: int = 0
    buffers: int = 2
    rows: int | None = None  # the most in a tile
    tile: int | None = None  # the most elements in one
    element_cycles: int = 0
    extra_cores: bool = False  # whether it also runs on the vector-only cores
    writes_broadcasts: bool = False  # whether it repeats a row's value in UB, where a stride of zero would do


class VectorKernels(NamedTuple):
    starts: Mapping[str, KernelStart] = {}
    starts_310p: Mapping[str, KernelStart] = {}  # where they differ
    kernels: Mapping[str, VectorKernel] = {}
    kernels_310p: Mapping[str, VectorKernel] = {}  # where they differ
    generated_code_bytes: int = 0  # of a kernel that the graph compiler generates
    generated_cores: int = 0  # up to which such a kernel takes cores that save less than their start costs
    ragged_row_cycles: int = 0  # to copy a row that is not whole blocks
    repeat_cycles: int = 0  # to repeat a value along 256 bytes of a row
    most_repeats: int = 0  # for one row


class VendorKernels(NamedTuple):
    matmul: MatmulKernels = MatmulKernels()
    attention: AttentionKernels = AttentionKernels()
    layout: LayoutKernels = LayoutKernels()
    layout_310p: LayoutKernels = LayoutKernels()
    vector: VectorKernels = VectorKernels()


def read_vendor_file() -> Document:
    return read_document(shipped("hwconfigs") / "vendor" / "kernels.yaml", lambda name, folder: folder / name)


@functools.cache
def load_vendor_kernels() -> VendorKernels:
    sections = {key: value for key, value in read_vendor_file().values.items() if key not in ("name", "description")}
    return TypeAdapter(VendorKernels).validate_python(sections)
