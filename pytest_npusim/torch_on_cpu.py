"""pyasc's tests ask torch for tensors on the device "npu". The simulator takes them from the CPU."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext


def _on_cpu(value: object) -> object:
    return "cpu" if isinstance(value, str) and re.fullmatch(r"npu(:\d+)?", value) else value


def npu_tensors_on_cpu() -> AbstractContextManager[object]:
    if "torch" not in sys.modules:
        return nullcontext()
    from torch.overrides import TorchFunctionMode

    class OnCpu(TorchFunctionMode):
        def __torch_function__(
            self, function: Callable[..., object], types: Sequence[type], args: Sequence[object] = (),
            kwargs: Mapping[str, object] | None = None,
        ) -> object:  # fmt: skip
            return function(*map(_on_cpu, args), **{name: _on_cpu(value) for name, value in (kwargs or {}).items()})

    return OnCpu()
