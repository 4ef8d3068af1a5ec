"""pyasc's Matmul object, on the library's block template."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from npusim import asc
from npusim.adv import requests
from npusim.adv.requests import Request, Share
from npusim.adv.tiling import MatmulConfig, MatmulType, TCubeTiling, block_shape, constant
from npusim.asc import GlobalAddress, GlobalTensor, LocalTensor
from npusim.asc.tensors import BaseTensor
from npusim.asc.unsupported import Unsupported
from npusim.errors import Fault, unknown_name
from npusim.ir.builder import current
from npusim.ir.values import Value
from npusim.isa.op import Pipe, round_up
from npusim.ops.matmul import Matrix
from npusim.ops.matmul.rows import UbDrain, has, read_rows
from npusim.ops.stages import global_tensor

_SLOT_BYTES = 2**17  # each vector core has two in the workspace, for results on their way to UB
_NOT_SIMULATED = """
    iterate_batch wait_iterate_batch get_batch_tensor_c iterate_n_batch set_batch_num set_self_define_data
    set_sparse_index set_user_def_info get_offset_c async_get_tensor_c wait_get_tensor_c
""".split()  # noqa: SIM905


def _send(pipe: Pipe) -> None:
    """Signal the other side once `pipe` has done its work."""
    current().call("matmul_message", current().place["sub_block"], pipe)


def _receive() -> None:
    current().call("matmul_wait", current().place["sub_block"])


class _Setting:
    """Holds what a setter was last given, at run time, and knows the values that the kernel's text can give it."""

    def __init__(self, default: int | None = None) -> None:
        self._variable = current().variable(asc.int32, default or 0)
        self.possible = set() if default is None else {default}

    def set(self, value: int) -> None:
        self._variable.store(value)
        self.possible |= {0, 1} if isinstance(value, Value) else {int(value)}

    @asc.jit
    def branch(self, then: Callable[[int], None]) -> None:
        """Stage `then` for each value that is possible so far."""
        value, possible = self._variable.load(), sorted(self.possible)
        if sum([value == choice for choice in possible]) == 0:
            current().call("fail", "in a loop, set a Matmul's transposes, bias and scales above the call that runs it")
        for choice in possible:
            if len(possible) == 1 or value == choice:
                then(choice)


class _SettableTensor:
    """A tensor in global memory that can be set again in loops and branches."""

    def __init__(self, setter: str, dtype: asc.DataType | None) -> None:
        self.setter, self.dtype = setter, dtype
        self.bypass_l2: str | None = None
        self._array, self._address = current().variable(asc.int32), current().variable(asc.int64)

    def set(self, tensor: GlobalTensor) -> None:
        if not isinstance(tensor, GlobalTensor):
            raise Fault("unsupported", f"{self.setter} is simulated only for a GlobalTensor")
        if tensor.dtype is not self.dtype:
            raise Fault("unsupported", f"{self.setter} is given {tensor.dtype}, but the Matmul takes {self.dtype}")
        self._array.store(tensor.array)
        self._address.store(tensor.address)
        self.bypass_l2 = tensor.bypass_l2

    def get(self) -> GlobalTensor:
        if self.bypass_l2 is None or self.dtype is None:
            raise Fault("unsupported", f"call {self.setter} before the Matmul is run")
        tensor = global_tensor(GlobalAddress(self._array.load(), self._address.load(), self.dtype))
        tensor.bypass_l2 = self.bypass_l2
        return tensor


class Matmul:
    """C = A B + bias for one core's share. In a mixed kernel vector cores make the calls, and the cube core works."""

    def __init__(
        self, a: MatmulType, b: MatmulType, c: MatmulType, bias: MatmulType | None = None,
        matmul_config: MatmulConfig | None = None, matmul_policy: int = 0,
    ) -> None:  # fmt: skip
        if matmul_policy or any(kind.layout is not asc.LayoutMode.NONE for kind in (a, b, c)):
            raise Fault("unsupported", "a Matmul with a policy or a batch layout is not simulated")
        builder = current()
        self._types, self._config = (a, b, c), matmul_config or MatmulConfig()
        self._mixed = not builder.chip.coupled and not builder.cube_only
        self._a, self._b = _SettableTensor("set_tensor_a", a.dtype), _SettableTensor("set_tensor_b", b.dtype)
        self._bias, self._words = (
            _SettableTensor("set_bias", (bias or c).dtype),
            _SettableTensor("set_quant_vector", asc.uint64),
        )
        self._flip_a, self._flip_b, self._biased = _Setting(), _Setting(), _Setting(default=0)
        self._scaled, self._word = _Setting(default=0), builder.variable(asc.uint64)
        self._whole, self._single = asc.array(asc.int64, 5), asc.array(asc.int32, 3)
        self._hf32 = asc.array(asc.int32, 2)
        self._pending = asc.array(asc.int32, 1)  # replies that the vector core has not yet waited for
        self._pipe: asc.TPipe | None = None
        self._workspace: GlobalAddress | None = None
        self._tiling: TCubeTiling | None = None
        self._drain: UbDrain | None = None
        self._turn: tuple[Share, int, bool] | None = None  # within `iterate`: the share, the tile's number and `sync`

    def __getattr__(self, name: str) -> Unsupported:
        if name in _NOT_SIMULATED:
            return Unsupported(f"adv.Matmul.{name}")
        raise AttributeError("Matmul: " + unknown_name("method", name, [n for n in dir(Matmul) if n[0] != "_"]))

    def init(self, tiling: TCubeTiling) -> None:
        if self._pipe is None:
            raise Fault("unsupported", "call register_matmul before init")
        self._tiling = tiling
        self.set_org_shape(tiling.m, tiling.n, tiling.k_a, tiling.k_b)
        self.set_single_shape(tiling.single_core_m, tiling.single_core_n, tiling.single_core_k)
        if not has("fixpipe"):
            self._drain = UbDrain(self._pipe, constant(tiling, "base_n"), self._types[2].dtype, None)
        with self._on_cube():
            asc.scalar_work(current().chip.matmul_api.init_cycles)

    def set_tensor_a(self, tensor: GlobalTensor, transpose: bool = False) -> None:
        self._set_operand(self._a, self._flip_a, self._types[0], tensor, transpose)

    def set_tensor_b(self, tensor: GlobalTensor, transpose: bool = False) -> None:
        self._set_operand(self._b, self._flip_b, self._types[1], tensor, transpose)

    @staticmethod
    def _set_operand(
        pointer: _SettableTensor, flip: _Setting, kind: MatmulType, tensor: GlobalTensor, transpose: bool
    ) -> None:
        if not kind.is_trans and not isinstance(transpose, Value) and transpose:
            raise Fault("unsupported", f"{pointer.setter} can transpose only if the MatmulType has is_trans=True")
        pointer.set(tensor)
        flip.set(transpose != 0 if kind.is_trans else 0)

    def set_bias(self, tensor: GlobalTensor) -> None:
        if not has("fixpipe"):
            raise Fault("unsupported", "a Matmul's bias is simulated only where the cube has a bias table")
        self._bias.set(tensor)
        self._biased.set(1)

    def disable_bias(self) -> None:
        self._biased.set(0)

    def set_quant_scalar(self, quant_scalar: int) -> None:
        self._word.store(quant_scalar)
        self._set_scaled(1)

    def set_quant_vector(self, quant_vector: GlobalTensor) -> None:
        self._words.set(quant_vector)
        self._set_scaled(2)

    def _set_scaled(self, how: int) -> None:
        if not has("fixpipe"):
            raise Fault("unsupported", "a Matmul's quantisation is simulated only where there is a Fixpipe")
        self._scaled.possible.discard(0)  # the type of C needs scales from now on
        self._scaled.set(how)

    def set_hf32(self, enable_hf32: bool = False, trans_mode: int = 0) -> None:
        self._hf32[0], self._hf32[1] = enable_hf32, trans_mode

    def set_org_shape(
        self, org_m: int, org_n: int, org_ka: int, org_kb: int | None = None, org_kc: int | None = None
    ) -> None:
        """`org_kc` is the length of C's rows."""
        sizes = org_m, org_n, org_ka, org_ka if org_kb is None else org_kb, org_n if org_kc is None else org_kc
        for place, size in enumerate(sizes):
            self._whole[place] = size

    def set_tail(self, tail_m: int = -1, tail_n: int = -1, tail_k: int = -1) -> None:
        for place, size in enumerate((tail_m, tail_n, tail_k)):
            self._single[place] = current().choose(size == -1, self._single[place], size)

    def set_single_shape(self, single_m: int, single_n: int, single_k: int) -> None:
        self.set_tail(single_m, single_n, single_k)

    def set_workspace(self, addr: GlobalAddress | GlobalTensor, size: int | None = None) -> None:
        """Results that are computed ahead wait in the workspace of register_matmul, so this one is not needed."""

    def iterate_all(
        self, tensor: GlobalTensor | LocalTensor, en_atomic: int = 0, sync: bool = True,
        en_sequential_write: bool = False, wait_iterate_all: bool = False, fake_msg: bool = False,
    ) -> None:  # fmt: skip
        """Compute the whole share. With sync=False the vector core goes on, until wait_iterate_all or end."""
        if en_sequential_write or fake_msg:
            raise Fault("unsupported", "iterate_all with en_sequential_write or fake_msg is not simulated")
        share = self._share()
        width = round_up(share.n, tensor.dtype.per_block)
        out = self._slot(tensor, 0, width) if isinstance(tensor, LocalTensor) else self._result(tensor)
        self._ask()
        self._compute(share, (0, share.count), out, True, en_atomic)
        if isinstance(tensor, LocalTensor):
            self.wait_iterate_all()
            self._bring(tensor, out, share.m, share.n, width)
        elif sync:
            self.wait_iterate_all()

    @asc.jit
    def wait_iterate_all(self, keep: int = 0) -> None:
        if self._mixed:
            for _ in range(keep, self._pending[0]):
                _receive()
            self._pending[0] = keep

    def end(self) -> None:
        self.wait_iterate_all()

    def iterate(
        self, en_partial_sum: bool = False, sync: bool = True, local_c_matrix: LocalTensor | None = None
    ) -> "_Tiles":
        """`with matmul.iterate() as count` loops over the base tiles. With sync=False the cube works one ahead."""
        if en_partial_sum or local_c_matrix is not None:
            raise Fault("unsupported", "iterate with en_partial_sum or local_c_matrix is not simulated")
        return _Tiles(self, self._share(), sync)

    def get_tensor_c(
        self, tensor: GlobalTensor | LocalTensor | None = None, en_atomic: int = 0, en_sequential_write: bool = False,
        sync: bool = True, optional_tensor: BaseTensor | None = None,
    ) -> None:  # fmt: skip
        """Put the current tile in its place in `tensor`, or at the start with en_sequential_write."""
        if self._turn is None:
            raise Fault("unsupported", "get_tensor_c belongs inside `with matmul.iterate()`")
        if not isinstance(tensor, GlobalTensor | LocalTensor) or optional_tensor is not None:
            raise Fault("unsupported", "get_tensor_c is simulated for one GlobalTensor or LocalTensor")
        share, number, in_step = self._turn
        top, left, rows, columns = share.tile(number)
        local = isinstance(tensor, LocalTensor)
        if isinstance(tensor, LocalTensor):
            width = round_up(columns if en_sequential_write else share.n, tensor.dtype.per_block)
            out = self._slot(tensor, number % 2, share.base[1])
        else:
            out = self._result(tensor, (rows, columns) if en_sequential_write else None)
        ahead = 0 if in_step or not local else number + 1 < share.count
        self._ask(1 if in_step or not local else (number == 0) + ahead)
        self._compute(share, (number, number + 1), out, not (local or en_sequential_write), en_atomic)
        if sync or local:
            self.wait_iterate_all(ahead)
        if isinstance(tensor, LocalTensor):
            self._bring(tensor if en_sequential_write else tensor[top * width + left :], out, rows, columns, width)

    def _share(self) -> Share:
        if self._tiling is None:
            raise Fault("unsupported", "give the Matmul its tiling first, with register_matmul or init")
        base_m, base_n, order = (constant(self._tiling, n) for n in ("base_m", "base_n", "iterate_order"))
        return Share(self._single[0], self._single[1], self._single[2], (max(1, base_m), max(1, base_n)), order == 1)

    def _matrix(
        self, tensor: GlobalTensor, kind: MatmulType, shape: tuple[int, int], transposed: bool = False
    ) -> Matrix:
        rows, columns = shape[::-1] if transposed else shape
        nz = kind.format is asc.CubeFormat.NZ
        return Matrix(tensor, round_up(rows, 16) if nz else columns, transposed, nz)

    def _result(self, tensor: GlobalTensor, shape: tuple[int, int] | None = None) -> Matrix:
        if tensor.dtype is not self._types[2].dtype:
            raise Fault("unsupported", f"the Matmul gives {self._types[2].dtype}, but this tensor is {tensor.dtype}")
        return self._matrix(tensor, self._types[2], shape or (self._whole[0], self._whole[4]))

    def _slot(self, tensor: LocalTensor, slot: int, width: int) -> Matrix:
        if self._types[2].format is asc.CubeFormat.NZ or not (self._mixed or current().chip.coupled):
            raise Fault("unsupported", "a result in UB needs the ND format, and a kernel that is not matmul_cube_only")
        workspace = self._workspace or asc.get_sys_workspace()
        core = asc.get_block_idx() % current().place["block_step"]
        start = global_tensor(workspace).reinterpret_cast(asc.uint8)[(2 * core + slot) * _SLOT_BYTES :]
        return self._result(start.reinterpret_cast(tensor.dtype), (0, width))

    @staticmethod
    def _bring(tensor: LocalTensor, slot: Matrix, rows: int, columns: int, width: int) -> None:
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        read_rows(tensor, slot, rows, columns, width)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)

    @asc.jit
    def _ask(self, count: int = 1) -> None:
        if self._mixed:
            for _ in range(count):
                _send(Pipe.MTE3)
            self._pending[0] += count

    def _on_cube(self) -> AbstractContextManager[None]:
        return current().on_cube() if self._mixed else nullcontext()

    def _compute(self, share: Share, tiles: tuple[int, int], out: Matrix, placed: bool, atomic: int) -> None:
        def variant(flip_a: int, flip_b: int, biased: int, scaled: int) -> None:
            m, n, k_a, k_b, _ = (self._whole[place] for place in range(5))
            a = self._matrix(self._a.get(), self._types[0], (m, k_a), bool(flip_a))
            b = self._matrix(self._b.get(), self._types[1], (k_b, n), bool(flip_b))
            bias = self._bias.get() if biased else None
            scales = self._words.get() if scaled == 2 else self._word.load() if scaled else None
            request = Request(share, tiles, a, b, bias, scales, out, placed, atomic, (self._hf32[0], self._hf32[1]))
            assert self._pipe and self._tiling  # or there would be no share
            shape = block_shape(self._tiling, self._config, a.tensor.dtype, (a.transposed, b.transposed))
            requests.run(self._pipe, request, shape, self._drain)

        def choose(settings: list[_Setting], *chosen: int) -> None:
            if settings:
                settings[0].branch(lambda choice: choose(settings[1:], *chosen, choice))
            else:
                variant(*chosen)

        self._a.get(), self._b.get()
        with self._on_cube():
            if self._mixed:
                _receive()
            choose([self._flip_a, self._flip_b, self._biased, self._scaled])
            if self._mixed:
                _send(Pipe.FIX)


class _Tiles(NamedTuple):
    matmul: Matmul
    share: Share
    sync: bool

    @contextmanager
    def loop(self) -> Iterator[int]:
        with current().range(0, self.share.count) as number:
            self.matmul._turn = self.share, number, self.sync
            yield number
        self.matmul._turn = None


def register_matmul(
    pipe: asc.TPipe, workspace: GlobalAddress | Matmul | None = None, matmul: Matmul | TCubeTiling | None = None,
    tiling: TCubeTiling | None = None,
) -> None:  # fmt: skip
    """Take (pipe, workspace, matmul, tiling), or pyasc's older form without the workspace."""
    if isinstance(workspace, Matmul):
        workspace, matmul, tiling = None, workspace, matmul if isinstance(matmul, TCubeTiling) else tiling
    if not isinstance(matmul, Matmul):
        raise Fault("unsupported", "register_matmul takes (pipe, workspace, matmul, tiling)")
    matmul._pipe, matmul._workspace = pipe, workspace
    if tiling is not None:
        matmul.init(tiling)
