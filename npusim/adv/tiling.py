"""TCubeTiling, and the fields of it that a kernel is staged for."""

from npusim import asc
from npusim.errors import Fault


class _Shaping(asc.Field):
    """A field that sizes buffers, so that the kernel is staged for each value."""

    specialises = True


def _int32s(count: int, kind: type[asc.Field] = asc.Field) -> list[asc.Field]:
    return [kind(asc.int32) for _ in range(count)]


class TCubeTiling(asc.Struct):
    """Filled on the host, by hand or by a class of asc.lib.host. The fields are in Ascend C's order."""

    used_core_num, m, n, k_a, k_b, single_core_m, single_core_n, single_core_k = _int32s(8)
    base_m, base_n, base_k, depth_a1, depth_b1, step_m, step_n = _int32s(7, _Shaping)
    is_bias, trans_length = _int32s(2)
    iterate_order = _Shaping(asc.int32)
    share_mode, share_l1_size, share_l0c_size, share_ub_size = _int32s(4)
    batch_m, batch_n, single_batch_m, single_batch_n = _int32s(4)
    step_k_a, step_k_b = _int32s(2, _Shaping)
    depth_a_l1_cache_ub, depth_b_l1_cache_ub = _int32s(2)
    db_l0a, db_l0b, db_l0c = _int32s(3, _Shaping)
    a_layout_info_b, a_layout_info_s, a_layout_info_n, a_layout_info_g, a_layout_info_d = _int32s(5)
    b_layout_info_b, b_layout_info_s, b_layout_info_n, b_layout_info_g, b_layout_info_d = _int32s(5)
    c_layout_info_b, c_layout_info_s1, c_layout_info_n, c_layout_info_g, c_layout_info_s2 = _int32s(5)
    batch_num = asc.Field(asc.int32)


SHAPING_FIELDS = tuple(name for name, field in TCubeTiling._fields.items() if isinstance(field, _Shaping))
_IRREGULAR_NAMES = {
    "m": "M", "n": "N", "k_a": "Ka", "k_b": "Kb", "step_k_a": "stepKa", "step_k_b": "stepKb", "batch_num": "BatchNum",
    "depth_a_l1_cache_ub": "depthAL1CacheUB", "depth_b_l1_cache_ub": "depthBL1CacheUB",
}  # fmt: skip


def _cpp_name(name: str) -> str:
    first, *others = name.split("_")
    regular = (first.upper() if len(first) == 1 else first) + "".join(word.title() for word in others)
    return _IRREGULAR_NAMES.get(name, regular)


CPP_FIELD_NAMES = {name: _cpp_name(name) for name in TCubeTiling._fields}
"""By Python's names, in the order of the structure. Each field is an int32."""


def constant(name: str, value: int) -> int:
    """Return the value that a shaping field has while the kernel is staged."""
    known = getattr(value, "known", value)
    if not isinstance(known, int):
        raise Fault("unsupported", f"tiling.{name} must be set on the host, or to a constant")
    return known
