"""What a Matmul's setters store. They may be called in loops and branches, so it is all held in variables."""

import itertools
import weakref

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, LocalTensor
from npusim.ir.builder import Builder, current
from npusim.ir.values import ScalarArray, Value
from npusim.isa.op import Tensor
from npusim.staging.kernel import Restage, staging

_KERNELS: "weakref.WeakKeyDictionary[Builder, KernelState]" = weakref.WeakKeyDictionary()


class KernelState:
    """What all Matmuls of a kernel share: they take turns on the cube, and on the messages to it."""

    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.ub_slots = 0  # one for each input that lies in UB
        self.ub_slots_are_used = False
        self._registers: dict[str, range] = {}  # not the arrays, which would keep their builder alive

    @staticmethod
    def current() -> "KernelState":
        return _KERNELS.setdefault(current(), KernelState())

    def scalars(self, name: str, length: int = 1) -> ScalarArray:
        """Return variables that start as zero on each core."""
        if name not in self._registers:
            self._registers[name] = current().preset_array(asc.int64, [0] * length).registers
        return ScalarArray(current(), self._registers[name], asc.int64)


class Setting:
    """A small number, with the values that the kernel's text can give it. Code is staged only for those."""

    def __init__(self, default: int | None = None) -> None:
        self._variable = current().variable(asc.int32, default or 0)
        self._key = Setting, next(KernelState.current().numbers)
        hinted = staging().hints.variables.get(self._key, {})
        self._possible = {*hinted, *(() if default is None else (default,))}
        self._is_used = False

    def set(self, value: int) -> None:
        """A run-time value must be 0 or 1."""
        self._variable.store(value)
        possible = self._possible | ({0, 1} if isinstance(value, Value) else {int(value)})
        if self._is_used and possible != self._possible:  # in a loop, the code above may see this value
            staging().hints.variables[self._key] = {choice: set() for choice in possible}
            raise Restage
        self._possible = possible

    @property
    def choices(self) -> list[int]:
        self._is_used = True
        return sorted(self._possible) or [0]

    @property
    def value(self) -> int:
        return self.choices[0] if len(self.choices) == 1 else self._variable.load()


class _HintedTensor(GlobalTensor):
    """Whether it is read past L2 may be known only at run time."""

    bypasses: bool

    def operand(self) -> Tensor:
        return super().operand()._replace(bypass_l2=(self.bypasses, False))


class GlobalVariable:
    def __init__(self, dtype: asc.DataType) -> None:
        self.dtype, self._bypasses = dtype, Setting()
        self._array, self._address = current().variable(asc.int32, -1), current().variable(asc.int64)

    def set(self, tensor: GlobalTensor) -> None:
        self._array.store(tensor.array)
        self._address.store(tensor.address)
        self._bypasses.set(tensor.operand().bypass_l2[0])

    @property
    def is_missing(self) -> bool:
        return self._array.load() < 0

    def get(self) -> GlobalTensor:
        tensor, bypasses = _HintedTensor(), self._bypasses.value
        tensor.set_global_buffer(GlobalAddress(self._array.load(), self._address.load(), self.dtype))
        tensor.bypasses = bypasses != 0
        return tensor


class LocalVariable:
    def __init__(self, dtype: asc.DataType, position: asc.TPosition) -> None:
        self.dtype, self._position, self._extent = dtype, position, asc.array(asc.int32, 3)

    def set(self, tensor: LocalTensor) -> None:
        self._extent[0], self._extent[1], self._extent[2] = tensor.address, tensor.base, tensor.end

    @property
    def is_missing(self) -> bool:
        return self._extent[2] == 0

    def get(self) -> LocalTensor:
        tensor = LocalTensor.over(self.dtype, self._position, self._extent[1], self._extent[2])
        tensor.address = self._extent[0]
        return tensor


@asc.jit
def fail_if(condition: bool, message: str) -> None:
    if condition:
        current().call("fail", message)
