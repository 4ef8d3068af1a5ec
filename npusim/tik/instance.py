"""The Tik object, through which a program is written."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npusim.errors import unknown_name
from npusim.ir.program import Opcode
from npusim.isa.dtypes import DataType, float32
from npusim.isa.op import Memory
from npusim.runtime.device import Device
from npusim.tik import scalars, tensors
from npusim.tik.cube import Cube
from npusim.tik.kernel import Kernel
from npusim.tik.moves import Moves
from npusim.tik.scalars import Expr, Index, combine, number
from npusim.tik.scopes import Scopes
from npusim.tik.script import Script, not_tik, refuse, users_line
from npusim.tik.vector import Vector, rounding_mode


def _on_float(opcode: Opcode, dtype: DataType, *operands: Any) -> Expr:
    return Expr(lambda to: to.builder.compute(opcode, dtype, to.value(operands), "float"))


class Dprofile:
    """The sizes of the open device's chip, for tiling."""

    def __init__(self, *_: Any) -> None:
        self._chip = Device.current().chip

    def get_aicore_num(self) -> int:
        """Return the cores that a vector kernel runs on."""
        return self._chip.vector_cores

    def get_unified_buffer_size(self) -> int:
        return self._chip.buffer_bytes(Memory.UB)

    def get_l1_buffer_size(self) -> int:
        return self._chip.buffer_bytes(Memory.L1)


class Tik(Scopes, Moves, Vector, Cube):
    def __init__(self, profiling: Dprofile | None = None, disable_debug: bool = True, err_msg_level: int = 0) -> None:
        super().__init__(Script())
        self._global: list[tensors.Tensor] = []
        self._kernel: Kernel | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        known = [known for known in dir(type(self)) if not known.startswith("_")]
        raise refuse("npusim's TIK has no such call: " + unknown_name("name", name, known))

    def Tensor(
        self, dtype: str, shape: Any, scope: str, name: str = "tensor", enable_buffer_reuse: bool = False,
        is_workspace: bool = False, is_atomic_add: bool = False, init_value: Any = None,
    ) -> tensors.Tensor:  # fmt: skip
        options = {"is_workspace": is_workspace, "starts_at_zero": is_atomic_add, "init_value": init_value}
        made = tensors.Tensor(self.script, dtype, shape, scope, name, **options)
        if scope == tensors.scope_gm:
            self._global.append(made)
        elif is_workspace or is_atomic_add or init_value is not None:
            raise refuse("is_workspace, is_atomic_add and init_value are for tensors in tik.scope_gm")
        if init_value is not None and (isinstance(made.size, Expr) or np.size(init_value) not in (1, made.size)):
            raise refuse("init_value must be one number, or one for each element of a constant shape")
        return made

    def Scalar(self, dtype: str = "int64", name: str = "scalar", init_value: Any = None) -> scalars.Scalar:
        return scalars.Scalar(self.script, dtype, name, init_value)

    def ScalarArray(
        self, dtype: str = "int64", length: int = 1, name: str = "scalars", init_value: Any = None
    ) -> scalars.ScalarArray:
        values = init_value if isinstance(init_value, list | tuple) else [init_value] * length
        if len(values) != length:
            raise refuse(f"'{name}' has {length} scalars, but init_value has {len(values)}")
        return scalars.ScalarArray(self.Scalar(dtype, name, value) for value in values)

    def InputScalar(self, dtype: str = "int64", name: str = "input_scalar") -> Expr:
        return Index(name, dtype)

    def scalar_min(self, dst: scalars.Scalar, src0: Any, src1: Any) -> None:
        dst.set_as(combine("min", src0, src1))

    def scalar_max(self, dst: scalars.Scalar, src0: Any, src1: Any) -> None:
        dst.set_as(combine("max", src0, src1))

    def scalar_abs(self, dst: scalars.Scalar, src: Any) -> None:
        self.scalar_max(dst, src, -number(src))

    def scalar_conv(self, round_mode: str, dst: scalars.Scalar, src: Any) -> None:
        dtype = DataType(dst.dtype)
        dst.set_as(_on_float(Opcode.ROUND, dtype, number(src), rounding_mode(round_mode)))

    def scalar_sqrt(self, dst: scalars.Scalar, src: Any) -> None:
        dst.set_as(_on_float(Opcode.SQRT, float32, Expr(number(src)).astype("float32")))

    def block_barrier(self, sync_workspace: tensors.Tensor) -> None:
        """Wait for every core, by the software form of sync_all."""
        self.script.add(lambda lowering: lowering.builder.call("settle_flags"))
        self.script.add(lambda lowering: lowering.builder.call("sync_all", False, True))

    def BuildCCE(
        self, kernel_name: str, inputs: Sequence[Any], outputs: Sequence[Any], output_files_path: Any = None,
        enable_l2: bool = False, config: Any = None, flowtable: Sequence[Any] | None = None,
    ) -> Kernel:  # fmt: skip
        """Finish the kernel. Nothing is written to disk, and `config` changes nothing."""
        if len(self.script.open) > 1:
            raise refuse("BuildCCE must come after the last 'with' block")
        inputs, outputs = [*inputs, *(flowtable or ())], list(outputs)
        for parameter in (*inputs, *outputs):
            if not isinstance(parameter, tensors.Tensor | Index):
                raise not_tik("a tensor in tik.scope_gm or an InputScalar", parameter)
        listed = [parameter for parameter in inputs if not isinstance(parameter, Index)] + outputs
        for place, parameter in enumerate(listed):
            if not any(parameter is made for made in self._global) or id(parameter) in map(id, listed[:place]):
                raise refuse(f"'{parameter.name}' must be a whole tensor of this Tik in tik.scope_gm, listed once")
        unlisted = (made for made in self._global if id(made) not in map(id, listed))
        hidden = [t for t in unlisted if t.buffer.is_workspace or t.buffer.init_value is not None]
        self._kernel = Kernel(kernel_name, users_line(), self.script.steps, inputs, outputs, hidden, self.blocks)
        self.script.finished = True
        return self._kernel

    @property
    def tikdb(self) -> Kernel:
        """Has `start_debug(feed_dict)`, which runs the kernel and returns its outputs."""
        if self._kernel is None:
            raise refuse("tikdb has only start_debug, which comes after BuildCCE")
        return self._kernel
