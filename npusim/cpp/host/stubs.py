"""Turns a source's LLVM IR into its host code: each kernel's body becomes a stub that launches it."""

import re

from npusim.cpp.llvm.signatures import Signature, kernel_signatures
from npusim.cpp.llvm.tokens import unquoted

_ATTRIBUTES = re.compile(r"^attributes #\d+ = \{", re.M)


def kernel_id(unit_key: str, signature: Signature) -> str:
    """Return the name by which a stub asks for its kernel. Two sources may each have a static one of one name."""
    return unit_key + ":" + unquoted(signature.symbol)


def host_code(unit_key: str, module: str) -> str:
    """What only kernels called is left without a caller, so the optimiser and the linker drop it."""
    additions = ["declare void @npusim_launch(ptr, ptr, i64)"]
    for number, signature in enumerate(kernel_signatures(module)):
        name, text = f"@npusim.kernel.{number}", kernel_id(unit_key, signature)
        additions.append(f'{name} = private constant [{len(text.encode()) + 1} x i8] c"{text}\\00"')
        header = re.search(rf"^define [^@\n]*@{re.escape(signature.symbol)}\(.*\n", module, re.M)
        assert header
        module = module[: header.end()] + _stub(signature, name) + module[module.index("\n}\n", header.end()) :]
    # A tail call would take its caller's line out of a crash's stack.
    return "\n".join([_ATTRIBUTES.sub(r'\g<0> "disable-tail-calls"="true"', module), *additions, ""])


def _stub(signature: Signature, name: str) -> str:
    buffer = f"[{signature.argument_bytes} x i8]"
    lines = ["npusim.stub:", f"%npusim.buffer = alloca {buffer}, align 16"]
    lines.append(f"call void @llvm.memset.p0.i64(ptr %npusim.buffer, i8 0, i64 {signature.argument_bytes}, i1 false)")
    for number, parameter in enumerate(signature.parameters):
        place, value = f"%npusim.place{number}", f'%"{parameter.name}"'
        lines.append(f"{place} = getelementptr i8, ptr %npusim.buffer, i64 {parameter.offset}")
        if parameter.by_value:
            lines.append(f"call void @llvm.memcpy.p0.p0.i64(ptr {place}, ptr {value}, i64 {parameter.size}, i1 false)")
        else:
            bare_type = re.match(r"<.*?>|\S+", parameter.type)
            assert bare_type
            lines.append(f"store {bare_type[0]} {value}, ptr {place}, align 1")
    lines += [f"call void @npusim_launch(ptr {name}, ptr %npusim.buffer, i64 {signature.argument_bytes})", "ret void"]
    return "\n".join(lines)
