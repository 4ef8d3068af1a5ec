"""The Tik object, through which a program is written."""

import inspect
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from npusim.errors import unknown_name
from npusim.ir.program import Opcode
from npusim.isa.dtypes import DataType, float32, float64
from npusim.isa.op import BLOCK_BYTES, Memory
from npusim.runtime.device import Device
from npusim.tik import scalars, tensors
from npusim.tik.adv_calls import AdvCalls
from npusim.tik.cube import CubeCalls
from npusim.tik.kernel import TikKernel
from npusim.tik.scalars import Binary, Expr, Index, number
from npusim.tik.script import not_tik, refuse, users_line
from npusim.tik.vector import NO_VEC_FORM, VectorCalls, rounding_mode

# The settings of BuildCCE's config that only make a compiler keep files, or that ask for what npusim always does.
_ACCEPTED_CONFIG = {
    "save_temp_cce_file": (False, True), "dump_cce_code": (False, True), "tbe_debug_level": (0, 1),
    "enable_const_fold": (True,), "out_of_bound_sync_check": (True,),
}  # fmt: skip


def _on_float(opcode: Opcode, kind: DataType, *operands: float) -> Expr:
    return Expr(lambda to: to.builder.compute(opcode, kind, [*map(to.value, operands)], "float"), kind)


class Dprofile:
    """The sizes of the open device's chip, for tiling."""

    def __init__(self, *chip_names: str) -> None:
        if chip_names:
            raise refuse("Dprofile cannot choose the chip; call it without arguments, inside 'with npusim.Device(...)'")
        self._chip = Device.current().chip

    def get_aicore_num(self) -> int:
        """Return the cores that a vector kernel runs on."""
        return self._chip.vector_cores

    def get_unified_buffer_size(self) -> int:
        return self._chip.buffer_bytes(Memory.UB)

    def get_l1_buffer_size(self) -> int:
        return self._chip.buffer_bytes(Memory.L1)


class Tik(VectorCalls, CubeCalls, AdvCalls):
    def __init__(self, profiling: Dprofile | None = None, disable_debug: bool = True, err_msg_level: int = 0) -> None:
        super().__init__()
        self._global: set[tensors.Tensor] = set()
        self._zeroed: set[tensors.Tensor] = set()
        self._contents: dict[tensors.Tensor, ArrayLike | None] = {}  # of workspaces and constants
        self._kernel: TikKernel | None = None

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.startswith("vec_") and name[4:] in NO_VEC_FORM:
            real = f"v{name[4:]}{inspect.signature(getattr(self, 'v' + name[4:]))}"
            raise refuse(f"Huawei's TIK has no {name}; write {real}, with 1 for each blk_stride")
        known = [known for known in dir(type(self)) if not known.startswith("_")]
        raise refuse("npusim's TIK has no such call: " + unknown_name("name", name, known))

    def Tensor(
        self, dtype: str, shape: Sequence[int], scope: str, name: str = "tensor", enable_buffer_reuse: bool = False, *,
        is_workspace: bool = False, is_atomic_add: bool = False, init_value: ArrayLike | None = None,
    ) -> tensors.Tensor:  # fmt: skip
        if enable_buffer_reuse:
            raise refuse("enable_buffer_reuse is not simulated; a new_stmt_scope frees the memory of its tensors")
        made = tensors.Tensor(self.script, dtype, shape, scope, name)
        if scope == tensors.scope_gm:
            self._global.add(made)
        elif is_workspace or is_atomic_add or init_value is not None:
            raise refuse("is_workspace, is_atomic_add and init_value are for tensors in tik.scope_gm")
        if init_value is not None and (isinstance(made.size, Expr) or np.size(init_value) not in (1, made.size)):
            raise refuse("init_value must be one number, or one for each element of a constant shape")
        if is_workspace or init_value is not None:
            self._contents[made] = init_value
        if is_atomic_add:
            self._zeroed.add(made)
        return made

    def Scalar(self, dtype: str = "int64", name: str = "scalar", init_value: float | None = None) -> scalars.Scalar:
        return scalars.Scalar(self.script, dtype, name, init_value)

    def ScalarArray(
        self, dtype: str = "int64", length: int = 1, name: str = "scalars",
        init_value: float | Sequence[float] | None = None,
    ) -> scalars.ScalarArray:  # fmt: skip
        values = init_value if isinstance(init_value, Sequence) else [0 if init_value is None else init_value] * length
        if len(values) != length:
            raise refuse(f"'{name}' has {length} scalars, but init_value has {len(values)}")
        return scalars.ScalarArray(self.script, dtype, name, values)

    def InputScalar(self, dtype: str = "int64", name: str = "input_scalar") -> Index:
        return Index(name, dtype)

    def scalar_min(self, dst: scalars.Scalar, src0: float, src1: float) -> None:
        dst.set_as(Binary("min", src0, src1))

    def scalar_max(self, dst: scalars.Scalar, src0: float, src1: float) -> None:
        dst.set_as(Binary("max", src0, src1))

    def scalar_abs(self, dst: scalars.Scalar, src: float) -> None:
        value = Expr(src)
        dst.set_as(value if value.kind.is_unsigned() else Binary("max", value, -value))

    def scalar_conv(self, round_mode: str, dst: scalars.Scalar, src: float) -> None:
        dst.set_as(_on_float(Opcode.ROUND, dst.kind, number(src), rounding_mode(round_mode)))

    def scalar_sqrt(self, dst: scalars.Scalar, src: float) -> None:
        kind = float32 if dst.kind.is_float() else float64
        dst.set_as(_on_float(Opcode.SQRT, kind, Expr(src).astype(kind.name)))

    def block_barrier(self, sync_workspace: tensors.Tensor) -> None:
        """Wait for every core, by the software form of sync_all."""
        tensors.need_memory("block_barrier", Memory.GM, sync_workspace=sync_workspace)
        spare_bits = sync_workspace.size * sync_workspace.kind.bits - 8 * BLOCK_BYTES * self.script.blocks
        if not isinstance(spare_bits, Expr) and spare_bits < 0:
            raise refuse(f"block_barrier needs {BLOCK_BYTES} bytes of sync_workspace for each block")
        self.script.call("settle_flags")
        self.script.call("sync_all", False, True)

    def BuildCCE(
        self, kernel_name: str, inputs: Sequence[tensors.Tensor | Index], outputs: Sequence[tensors.Tensor],
        output_files_path: str | None = None, enable_l2: bool = False, config: Mapping[str, int] | None = None,
        flowtable: Sequence[Index] | None = None,
    ) -> TikKernel:  # fmt: skip
        """Finish the kernel. Nothing is written to disk."""
        if len(self.script.open) > 1:
            raise refuse("BuildCCE must come after the last 'with' block")
        for key, setting in (config or {}).items():
            if setting not in _ACCEPTED_CONFIG.get(key, ()):
                raise refuse(f"config's {key}={setting!r} is not simulated; leave it out")
        inputs, outputs = [*inputs, *(flowtable or ())], list(outputs)
        listed: set[tensors.Tensor] = set()
        for parameter in (*(p for p in inputs if not isinstance(p, Index)), *outputs):
            if not isinstance(parameter, tensors.Tensor):
                raise not_tik("a tensor in tik.scope_gm, or among the inputs an InputScalar", parameter)
            if parameter not in self._global or parameter in listed:
                raise refuse(f"'{parameter.name}' must be a whole tensor of this Tik in tik.scope_gm, listed once")
            if self._contents.get(parameter) is not None:
                raise refuse(f"'{parameter.name}' has an init_value, so it cannot be an input or an output")
            listed.add(parameter)
        hidden = {made: contents for made, contents in self._contents.items() if made not in listed}
        self._kernel = TikKernel(kernel_name, users_line(), self.script, inputs, outputs, hidden, self._zeroed)
        self.script.makers.clear()
        return self._kernel

    @property
    def tikdb(self) -> TikKernel:
        """Has `start_debug(feed_dict)`, which runs the kernel and returns its outputs."""
        if self._kernel is None:
            raise refuse("tikdb has only start_debug, which comes after BuildCCE")
        return self._kernel
