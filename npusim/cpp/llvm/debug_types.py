"""The types of a kernel's parameters as NumPy dtypes, from a module that has full debug information."""

import re

import numpy as np

from npusim.cpp.llvm.metadata import Metadata
from npusim.cpp.llvm.signatures import Signature
from npusim.isa.dtypes import bfloat16

POINTER = np.dtype(np.uint64, metadata={"pointer": True})
_ALIASES = (
    "DW_TAG_typedef",
    "DW_TAG_const_type",
    "DW_TAG_volatile_type",
    "DW_TAG_restrict_type",
    "DW_TAG_enumeration_type",
)


def parameter_dtypes(module: str, kernel: Signature) -> list[np.dtype]:
    """Return one for each parameter in the source."""
    metadata = Metadata(module)
    _, *parameters = metadata.items(metadata.fields(metadata.fields(kernel.subprogram)["type"])["types"])
    return [_dtype(metadata, node) for node in parameters]


def pointee_dtypes(module: str, template: str) -> list[np.dtype]:
    """Return what the first parameter points to, for each instance of a function template."""
    metadata, dtypes = Metadata(module), []
    for node in re.findall(rf'^(!\d+) = distinct !DISubprogram\(name: "{template}<', module, re.M):
        pointer = metadata.items(metadata.fields(metadata.fields(node)["type"])["types"])[1]
        dtypes.append(_dtype(metadata, metadata.fields(pointer)["baseType"]))
    return dtypes


def _dtype(metadata: Metadata, node: str) -> np.dtype:
    fields = metadata.fields(node)
    tag, size = fields.get("tag", ""), int(fields.get("size", 0)) // 8
    if tag in _ALIASES:
        return _dtype(metadata, fields["baseType"])
    if tag == "DW_TAG_array_type":
        lengths = [int(metadata.fields(extent).get("count", 0)) for extent in metadata.items(fields["elements"])]
        return np.dtype((_dtype(metadata, fields["baseType"]), tuple(max(0, length) for length in lengths)))
    if "elements" in fields:
        members = _members(metadata, fields, 0)
        formats, offsets = ([member[part] for member in members.values()] for part in (0, 1))
        return np.dtype({"names": list(members), "formats": formats, "offsets": offsets, "itemsize": size})  # type: ignore[call-overload]
    encoding = fields.get("encoding")
    if encoding is None:
        return POINTER
    if encoding == "DW_ATE_float":
        return bfloat16.numpy if fields["name"] == "__bf16" else np.dtype(f"f{size}")
    return np.dtype(f"{'i' if encoding.startswith('DW_ATE_signed') else 'u'}{size}")


def _members(metadata: Metadata, struct: dict[str, str], start: int) -> dict[str, tuple[np.dtype, int]]:
    """Return each field's type and offset, also of base classes and unnamed members, but not of bit fields."""
    members: dict[str, tuple[np.dtype, int]] = {}
    for member in map(metadata.fields, metadata.items(struct["elements"])):
        if member.get("tag") in ("DW_TAG_member", "DW_TAG_inheritance") and "BitField" not in member.get("flags", ""):
            dtype, offset = _dtype(metadata, member["baseType"]), start + int(member.get("offset", 0)) // 8
            if "name" in member:
                members[member["name"]] = dtype, offset
            else:
                members |= {name: (own, offset + inner) for name, (own, inner, *_) in (dtype.fields or {}).items()}
    return members
