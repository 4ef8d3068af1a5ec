"""Huawei's quantised grouped product: the cube fills a ring of int32 tiles, and the vector cores finish them."""

from typing import NamedTuple

from npusim import adv, asc
from npusim.asc import CubeFormat, KernelType, PipeID, TPosition
from npusim.ir.builder import current
from npusim.ops.stages import global_tensor, local_buffer
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series

_FILLED, _EMPTIED, _CUBE_WITH_VECTORS = 0, 1, 2
_CHUNK_ROWS = 24  # the vector cores take turns at a tile's chunks


class Plan(NamedTuple):
    sizes: tuple[int, ...]  # groups, m, n, k
    base: tuple[int, int, int]
    share: int  # the columns of a task, which is one tile high
    steps: tuple[int, int]  # base blocks along K in one copy of A, and of B
    slots: int

    def tasks(self) -> tuple[int, int, int]:
        """This core's range of tasks."""
        groups, m, n, _ = self.sizes
        return _core(), groups * (m // self.base[0]) * (n // self.share), asc.get_block_num()

    @asc.jit
    def place(self, task: int) -> tuple[int, int, int]:
        """Return the group, first row and first column of a task. Tasks are numbered row by row."""
        row, column = divmod(task, self.sizes[2] // self.share)
        return row * self.base[0] // self.sizes[1], row * self.base[0], column * self.share

    def slot(self, ring: asc.GlobalAddress, tile: int) -> asc.GlobalAddress:
        return ring + (tile % self.slots * asc.get_block_num() + _core()) * self.base[0] * self.base[1]


def _core() -> int:
    return asc.get_block_idx() // asc.get_task_ratio()


def _product(plan: Plan) -> adv.Matmul:
    # The cube core makes the calls. `matmul_cube_only` says that too, but it would launch no vector cores.
    current().cube_only = True
    shape = adv.MatmulShapeParams(plan.base[0], plan.share, plan.sizes[3], *plan.base)
    tiling = adv.get_matmul_api_tiling(adv.get_mdl_config(en_unit_flag=True, **shape._asdict()))
    a_steps, b_steps = plan.steps
    vars(tiling).update(
        step_k_a=a_steps, step_k_b=b_steps, depth_a1=2 * a_steps, depth_b1=2 * b_steps, step_m=1, step_n=1
    )
    layouts = (CubeFormat.ND, asc.int8), (CubeFormat.NZ, asc.int8), (CubeFormat.ND, asc.int32)
    a, b, c = [adv.MatmulType(TPosition.GM, *layout) for layout in layouts]
    product = adv.Matmul(a, b, c, matmul_config=tiling)
    adv.register_matmul(asc.TPipe(), product)
    return product


@asc.jit
def _multiply(a: asc.GlobalAddress, b: asc.GlobalAddress, ring: asc.GlobalAddress, plan: Plan) -> None:
    """All of K fits in L1, so a task's tiles share one copy of A."""
    (_, m, n, k), product, tile = plan.sizes, _product(plan), 0
    for task in range(*plan.tasks()):
        group, top, left = plan.place(task)
        product.set_org_shape(m, n, k)
        product.set_single_shape(plan.base[0], plan.share, k)
        product.set_tensor_a(global_tensor(a + top * k))
        product.set_tensor_b(global_tensor(b + (group * n + left) * k))
        while product.iterate_once():
            if tile >= plan.slots:
                asc.cross_core_wait_flag(_EMPTIED)
            product.get_tensor_c(global_tensor(plan.slot(ring, tile)), en_sequential_write=True)
            asc.cross_core_set_flag(_FILLED, _CUBE_WITH_VECTORS, PipeID.PIPE_FIX)
            tile += 1
    for _ in range(plan.slots):
        asc.cross_core_wait_flag(_EMPTIED)


def _load(queue: asc.TQue, source: asc.GlobalTensor, rows: int, columns: int) -> None:
    local = queue.alloc_tensor(source.dtype)
    asc.data_copy_pad(local, source, asc.DataCopyExtParams(rows, columns * 4, 0, 0))
    queue.enque(local)


class _Epilogue:
    """Scales a chunk by column and by token, applies GELU and stores it as float16."""

    def __init__(self, height: int, width: int) -> None:
        pipe, self.width, chunk = asc.TPipe(), width, _CHUNK_ROWS * width
        self.scales, self.tokens, self.sums = [asc.TQue(TPosition.VECIN, 1) for _ in range(3)]
        self.results = asc.TQue(TPosition.VECOUT, 1)
        for queue, size in (self.scales, width), (self.tokens, height), (self.sums, chunk), (self.results, chunk // 2):
            pipe.init_buffer(queue, 2, size * 4)
        work = local_buffer(pipe, TPosition.VECCALC, 4 * chunk, asc.float32)
        self.work = [work[place * chunk :] for place in range(4)]

    def finish(
        self, out: asc.GlobalTensor, pitch: int, sums: asc.GlobalTensor, scales: asc.LocalTensor,
        tokens: asc.GlobalTensor, rows: int,
    ) -> None:  # fmt: skip
        (by_column, factors, scaled, activated), width = self.work, self.width
        early_scratch, late_scratch = scaled.reinterpret_cast(asc.uint8), by_column.reinterpret_cast(asc.uint8)
        _load(self.sums, sums, rows, width)
        _load(self.tokens, tokens, 1, rows)
        local = self.tokens.deque(asc.float32)
        adv.broadcast(factors, local, (rows, width), (rows, 1), 1, early_scratch)
        self.tokens.free_tensor(local)
        local = self.sums.deque(asc.int32)
        adv.dequant(by_column, local, scales, adv.RowShape(rows, width, width), early_scratch)
        asc.pipe_barrier(PipeID.PIPE_V)
        self.sums.free_tensor(local)
        asc.mul(scaled, by_column, factors, rows * width)
        asc.pipe_barrier(PipeID.PIPE_V)
        adv.faster_gelu(activated, scaled, rows * width, late_scratch)
        asc.pipe_barrier(PipeID.PIPE_V)
        local = self.results.alloc_tensor(out.dtype)
        asc.cast(local, activated, asc.RoundMode.CAST_NONE, rows * width)
        asc.pipe_barrier(PipeID.PIPE_V)
        self.results.enque(local)
        local = self.results.deque(out.dtype)
        asc.data_copy_pad(out, local, asc.DataCopyExtParams(rows, width * 2, 0, (pitch - width) * 2))
        self.results.free_tensor(local)


@asc.jit
def _grouped(
    a: asc.GlobalAddress,
    b: asc.GlobalAddress,
    c: asc.GlobalAddress,
    scales: asc.GlobalAddress,
    tokens: asc.GlobalAddress,
    ring: asc.GlobalAddress,
    plan: Plan,
) -> None:
    if asc.ascend_is_aic():
        _multiply(a, b, ring, plan)
    else:
        n, (height, width, _), ratio = plan.sizes[2], plan.base, asc.get_task_ratio()
        epilogue, tile = _Epilogue(height, width), 0
        for task in range(*plan.tasks()):
            group, top, left = plan.place(task)
            for column in range(left, left + plan.share, width):
                _load(epilogue.scales, global_tensor(scales + group * n + column), 1, width)
                own_scales = epilogue.scales.deque(asc.float32)
                asc.cross_core_wait_flag(_FILLED)
                for row in range((asc.get_sub_block_idx() + 1) % ratio * _CHUNK_ROWS, height, ratio * _CHUNK_ROWS):
                    out = global_tensor(c + (top + row) * n + column)
                    sums = global_tensor(plan.slot(ring, tile) + row * width)
                    rows = min(_CHUNK_ROWS, height - row)
                    epilogue.finish(out, n, sums, own_scales, global_tensor(tokens + top + row), rows)
                epilogue.scales.free_tensor(own_scales)
                asc.cross_core_set_flag(_EMPTIED, _CUBE_WITH_VECTORS, PipeID.PIPE_MTE2)
                tile += 1


def grouped(case: Case) -> None:
    (groups, m, n, k), tiling = case.sizes, case.tiling
    steps = tiling["stepKa"], tiling["stepKb"]
    plan = Plan((groups, m, n, k), tiling["base_mnk"], tiling["single_core_mn"][1], steps, tiling["workspace_slots"])
    _grouped[case.blocks](
        placeholder((groups * m, k), "int8"), placeholder((groups, k, n), "int8"), placeholder((groups * m, n)),
        placeholder((groups, n), "float32"), placeholder(groups * m, "float32"),
        placeholder((plan.slots, case.blocks, *plan.base[:2]), "int32"), plan,
        kernel_type=KernelType.MIX_AIC_1_2 if tiling["aiv_per_aic"] == 2 else KernelType.MIX_AIC_1_1,
    )  # fmt: skip


SERIES = {"quant_group_matmul": Series(grouped, "cold")}
