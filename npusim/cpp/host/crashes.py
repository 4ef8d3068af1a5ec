"""Says why a program crashed."""

import signal
import struct
from collections.abc import Container
from typing import NamedTuple

from npusim.acl.session import WINDOW_BYTES
from npusim.cpp.host.worker import Request, Worker

_NEAR_BYTES = 2**16
_CAUSES = {
    signal.SIGFPE: "it divides an integer by zero, or the quotient overflows",
    signal.SIGABRT: "it calls abort(), or the C library has found its heap damaged",
    signal.SIGILL: "it reaches a trap, or code whose behaviour is undefined",
    signal.SIGTRAP: "it reaches a trap",
}


class Crash(NamedTuple):
    cause: str
    instruction: int  # its address


def explain_crash(worker: Worker, request: Request, device_addresses: Container[int]) -> Crash:
    number, address_unknown, address, stack_pointer, instruction, saved = request.operands
    if number.value in _CAUSES:
        return Crash(_CAUSES[signal.Signals(number.value)], instruction.value)
    # The processor does not report an address that is beyond all memory, as a device's are. A register holds it.
    registers = [value for (value,) in struct.iter_unpack("Q", worker.read_bytes(saved.value, saved.size))]
    suspects = registers if address_unknown.value else [address.value]
    if any(value - value % WINDOW_BYTES in device_addresses for value in suspects):
        cause = "host code follows a pointer to device memory; copy the data with aclrtMemcpy"
    elif address_unknown.value:
        cause = "it follows an invalid pointer"
    elif address.value < _NEAR_BYTES:
        cause = "it follows a null pointer"
    elif abs(address.value - stack_pointer.value) < _NEAR_BYTES:
        cause = "its stack overflows, through a large local array or endless recursion"
    else:
        cause = f"it follows an invalid pointer, {address.value:#x}"
    return Crash(cause, instruction.value)
