"""Answers a program's requests. Each names a function, which returns its results and then the call's value."""

import re
from collections.abc import Callable, Sequence

from npusim import acl
from npusim.acl import rt
from npusim.acl.codes import REPEATED_INIT, AclError, returns_code, returns_value_and_code
from npusim.cpp.host import tiling
from npusim.cpp.host.graphs import Graphs
from npusim.cpp.host.launcher import Launcher
from npusim.cpp.host.memory import ProgramMemory
from npusim.cpp.host.serving import Answer, perform
from npusim.cpp.host.worker import Input
from npusim.errors import Fault

_AS_IN_PYACL = (
    "GetDeviceCount SetDevice GetDevice ResetDevice GetRunMode SynchronizeDevice CreateContext DestroyContext Malloc "
    "Free GetMemInfo CreateStream DestroyStream SynchronizeStream CreateEvent DestroyEvent RecordEvent ResetEvent "
    "StreamWaitEvent SynchronizeEvent QueryEventStatus EventElapsedTime"
)
_DATA_BUFFER_CALLS = (
    "CreateDataBuffer UpdateDataBuffer DestroyDataBuffer GetDataBufferAddr GetDataBufferSize GetDataBufferSizeV2"
)
_VECTOR_CORES, _CORE_ATTRIBUTES = 201, (101, 102, 201)  # of aclrtDevAttr


def in_c(reason: str) -> str:
    """Spell pyACL's names in a message as C does."""
    pattern = r"acl\.rt\.(\w+)|\b(record_event)\b"
    return re.sub(pattern, lambda match: "aclrt" + (match[1] or match[2]).title().replace("_", ""), reason)


class Calls:
    def __init__(self, memory: ProgramMemory, launcher: Launcher, warn: Callable[[str], None]) -> None:
        self._memory, self._launcher, self._warn = memory, launcher, warn
        self._graphs = Graphs(memory, self._perform)
        self._initialised, self._last_error, self._unread_message = False, 0, ""
        self._functions = self._acl_functions() | self._launch_functions()
        self._functions |= tiling.tiling_functions(memory.devices[0].chip)

    def answer(self, name: str, inputs: Sequence[Input]) -> tuple[Sequence[Input], int]:
        """Return the results to store, and the value."""
        if self._graphs.captures(name, inputs):
            return (), 0
        answer = self._perform(name, inputs)
        self._memory.deliver()
        return answer

    def _perform(self, name: str, inputs: Sequence[Input]) -> tuple[Sequence[Input], int]:
        results, value = perform(self._functions, name, inputs)
        if reason := acl.get_recent_err_msg():
            # Few programs check every code, and the failure of a later call would not tell them the cause.
            reason = in_c(reason.partition(": ")[2])
            self._last_error, self._unread_message = value, f"{name}: {reason}"
            self._warn(f"{name} fails: {reason}")
            return (), value
        return results, value

    def _acl_functions(self) -> dict[str, Callable[..., Answer]]:
        memory, graphs = self._memory, self._graphs
        return {
            **{f"aclrt{name}": getattr(rt, tiling.snake_case(name)) for name in _AS_IN_PYACL.split()},
            **{f"acl{name}": getattr(acl, tiling.snake_case(name)) for name in _DATA_BUFFER_CALLS.split()},
            "aclInit": self._init,
            "aclFinalize": self._finalize,
            "aclGetRecentErrMsg": self._take_message,
            "aclrtGetLastError": self._take_error,
            "aclrtPeekAtLastError": lambda: self._last_error,
            "aclrtGetSocName": lambda: (acl.get_soc_name().encode(), 0),
            "aclrtGetDeviceInfo": self._device_info,
            "aclrtGetCurrentContext": rt.get_context,
            "aclrtSetCurrentContext": rt.set_context,
            "aclrtMallocHost": memory.malloc_host,
            "aclrtFreeHost": memory.free_host,
            "aclrtMemcpy": memory.memcpy,
            "aclrtMemcpyAsync": memory.memcpy,
            "aclrtMemset": memory.memset,
            "aclrtMemsetAsync": memory.memset,
            "aclmdlRICaptureBegin": graphs.begin_capture,
            "aclmdlRICaptureEnd": graphs.end_capture,
            "aclmdlRIExecuteAsync": graphs.execute,
            "aclmdlRIDestroy": graphs.destroy,
        }

    def _launch_functions(self) -> dict[str, Callable[..., Answer]]:
        return {
            "Launch": self._launcher.launch,
            "CallWithoutLaunch": self._launcher.refuse_call,
            "ACLRT_LAUNCH_KERNEL": self._launch_by_name,
            "GmAlloc": self._memory.gm_alloc,
            "GmFree": self._memory.gm_free,
            # Only an operator's build writes the kernel's struct from those that the macros register.
            **dict.fromkeys(("TilingField", "TilingStruct"), lambda *_: 0),
        }

    @returns_code
    def _init(self) -> None:
        if self._initialised:
            raise AclError(REPEATED_INIT, "it has been called already; call aclFinalize first")
        self._initialised = True

    def _finalize(self) -> int:
        self._initialised = False
        self._memory.select(None)
        return 0

    def _take_message(self) -> tuple[bytes, int]:
        message, self._unread_message = self._unread_message, ""
        return message.encode(), 0

    def _take_error(self) -> int:
        code, self._last_error = self._last_error, 0
        return code

    @returns_value_and_code
    def _device_info(self, device_id: int, attribute: int) -> int:
        chip = self._memory.device_at(device_id).chip
        if attribute not in _CORE_ATTRIBUTES:
            raise Fault("unsupported", f"npusim does not simulate the device attribute {attribute}")
        return chip.vector_cores if attribute == _VECTOR_CORES else chip.cube_cores

    def _launch_by_name(self, name: str, blocks: int, stream: int, *values: Input) -> int:
        kernel, arguments = self._launcher.pack(name, values)
        return self.answer("Launch", [kernel, blocks, arguments, stream])[1]
