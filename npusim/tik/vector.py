"""TIK's vector instructions. A vec_ call takes each operand's repeat stride; a v call takes block strides first."""

import inspect
from collections.abc import Callable, Sequence

from npusim.errors import unknown_name
from npusim.isa import elementwise
from npusim.isa.enums import CMPMODE, RoundMode, SelMode
from npusim.isa.op import Pipe
from npusim.isa.repeats import Strides
from npusim.isa.vector_structures import BinaryRepeatParams, TransDataTo5HDParams, UnaryRepeatParams
from npusim.tik.scalars import number
from npusim.tik.scopes import ControlCalls
from npusim.tik.script import refuse
from npusim.tik.tensors import Tensor, record, tensor

_UNARY = {
    "abs": "abs", "exp": "exp", "ln": "ln", "relu": "relu", "sqrt": "sqrt", "rsqrt": "rsqrt", "rec": "reciprocal",
    "not": "bitwise_not",
}  # fmt: skip
_BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "div": "div", "max": "max", "min": "min", "and": "bitwise_and",
    "or": "bitwise_or", "addrelu": "add_relu", "subrelu": "sub_relu", "mla": "mul_add_dst", "madd": "fused_mul_add",
    "maddrelu": "fused_mul_add_relu",
}  # fmt: skip
_WITH_SCALAR = {
    "adds": "adds", "muls": "muls", "maxs": "maxs", "mins": "mins", "axpy": "axpy", "lrelu": "leaky_relu",
    "shl": "shift_left", "shr": "shift_right",
}  # fmt: skip
_REDUCTIONS = {
    "vcadd": "whole_reduce_sum", "vcmax": "whole_reduce_max", "vcmin": "whole_reduce_min",
    "vcgadd": "block_reduce_sum", "vcgmax": "block_reduce_max", "vcgmin": "block_reduce_min",
    "vcpadd": "pair_reduce_sum",
}  # fmt: skip
# TIK has these only as vNAME, with block strides.
NO_VEC_FORM = ("addrelu", "div", "lrelu", "madd", "maddrelu", "maxs", "mins", "mla", "shl", "shr", "sqrt", "subrelu")
_ROUNDINGS = {
    "": "NONE", "none": "NONE", "round": "RINT", "floor": "FLOOR", "ceil": "CEIL", "ceiling": "CEIL",
    "away-zero": "ROUND", "to-zero": "TRUNC", "odd": "ODD",
}  # fmt: skip
_DENSE = (1, 8)

LaneMask = int | Sequence[int]  # a count, or the bits as [high word, low word]


class CompareRegister:
    """What vcmp_lt and its kin return, for vsel."""


def rounding_mode(name: str) -> RoundMode:
    if name not in _ROUNDINGS:
        raise refuse(unknown_name("round_mode", str(name), _ROUNDINGS))
    return RoundMode[f"CAST_{_ROUNDINGS[name]}"]


def _mask(mask: LaneMask | None) -> LaneMask | None:
    if isinstance(mask, Sequence):
        return tuple(map(number, reversed(mask)))
    return None if mask is None else number(mask)


def _extent(
    mask: LaneMask | None, times: int, *strides: Strides
) -> tuple[LaneMask | None, int, UnaryRepeatParams | BinaryRepeatParams]:
    """Return the mask, the repeats, and each operand's strides, the destination's first."""
    blocks, repeats = zip(*strides)
    structure = UnaryRepeatParams if len(strides) == 2 else BinaryRepeatParams
    return _mask(mask), number(times), structure(*map(number, (*blocks, *repeats)))


def _as_bytes(bits: Tensor) -> Tensor:
    """TIK takes any unsigned type for the bits of a comparison, and the table only bytes."""
    if not tensor(bits).kind.is_unsigned():
        raise refuse(f"the dst of a comparison must have an unsigned type, not {bits.kind}")
    return bits.reinterpret_cast_to("uint8")


class VectorCalls(ControlCalls):
    def _vector(
        self, name: str, *arguments: object, writes: Sequence[Tensor] = (), reads: Sequence[Tensor] = ()
    ) -> None:
        record(self.script, Pipe.V, name, *arguments, writes=writes, reads=reads)

    def vector_dup(
        self, mask: LaneMask, dst: Tensor, scalar: float, repeat_times: int, dst_blk_stride: int, dst_rep_stride: int
    ) -> None:
        fields = map(number, (repeat_times, dst_blk_stride, dst_rep_stride))
        self._vector("duplicate", dst, number(scalar), _mask(mask), *fields, writes=[dst])

    def vec_dup(self, mask: LaneMask, dst: Tensor, scalar: float, repeat_times: int, dst_rep_stride: int) -> None:
        self.vector_dup(mask, dst, scalar, repeat_times, 1, dst_rep_stride)

    def vconv(
        self, mask: LaneMask, round_mode: str, dst: Tensor, src: Tensor, repeat_times: int, dst_blk_stride: int,
        src_blk_stride: int, dst_rep_stride: int, src_rep_stride: int, deqscale: float | None = None,
    ) -> None:  # fmt: skip
        if deqscale is not None:
            record(self.script, Pipe.S, "set_deq_scale", number(deqscale))
        extent = _extent(mask, repeat_times, (dst_blk_stride, dst_rep_stride), (src_blk_stride, src_rep_stride))
        self._vector("cast", dst, src, rounding_mode(round_mode), *extent, writes=[dst], reads=[src])

    def vec_conv(
        self, mask: LaneMask, round_mode: str, dst: Tensor, src: Tensor, repeat_times: int, dst_rep_stride: int,
        src_rep_stride: int, deqscale: float | None = None,
    ) -> None:  # fmt: skip
        self.vconv(mask, round_mode, dst, src, repeat_times, 1, 1, dst_rep_stride, src_rep_stride, deqscale)

    def vsel(
        self, mask: LaneMask, mode: int, dst: Tensor, sel: Tensor | CompareRegister, src0: Tensor, src1: Tensor | float,
        repeat_times: int, dst_blk_stride: int, src0_blk_stride: int, src1_blk_stride: int, dst_rep_stride: int = 0,
        src0_rep_stride: int = 0, src1_rep_stride: int = 0,
    ) -> None:  # fmt: skip
        """Mode 0 uses the first bits of `sel` in every repeat. Modes 1 and 2 go on, with a scalar and a tensor."""
        if mode not in (0, 1, 2) or (mode != 1 and not isinstance(src1, Tensor)):
            raise refuse("a selection takes a scalar src1 in mode 1, and a tensor in modes 0 and 2")
        sources, src1 = ([src0], number(src1)) if mode == 1 else ([src0, tensor(src1)], src1)
        strides = (
            (dst_blk_stride, dst_rep_stride),
            (src0_blk_stride, src0_rep_stride),
            (src1_blk_stride, src1_rep_stride),
        )
        bits = [] if isinstance(sel, CompareRegister) and mode == 0 else [tensor(sel)]
        arguments = dst, sel if bits else None, src0, src1, SelMode(mode), *_extent(mask, repeat_times, *strides)
        self._vector("select", *arguments, writes=[dst], reads=[*bits, *sources])

    def vec_sel(
        self, mask: LaneMask, mode: int, dst: Tensor, sel: Tensor, src0: Tensor, src1: Tensor | float,
        repeat_times: int, dst_rep_stride: int = 0, src0_rep_stride: int = 0, src1_rep_stride: int = 0,
    ) -> None:  # fmt: skip
        self.vsel(
            mask, mode, dst, sel, src0, src1, repeat_times, 1, 1, 1, dst_rep_stride, src0_rep_stride, src1_rep_stride
        )

    def mov_tensor_to_cmpmask(self, src: Tensor) -> CompareRegister:
        self._vector("set_cmp_mask", src, reads=[src])
        return CompareRegister()

    def vtranspose(self, dst: Tensor, src: Tensor) -> None:
        self._vector("transpose", dst, src, writes=[dst], reads=[src])

    def vec_trans(self, dst: Tensor, src: Tensor, repeat_times: int, dst_rep_stride: int, src_rep_stride: int) -> None:
        """Transpose 16 x 16 matrices. The strides count matrices."""
        with self.for_range(0, repeat_times) as i:
            self.vtranspose(
                tensor(dst).shifted(i * dst_rep_stride * 256), tensor(src).shifted(i * src_rep_stride * 256)
            )

    def vec_trans_scatter(
        self, dst_high_half: bool, src_high_half: bool, dst_list: Sequence[Tensor], src_list: Sequence[Tensor],
        repeat_times: int, dst_rep_stride: int, src_rep_stride: int,
    ) -> None:  # fmt: skip
        fields = map(number, (repeat_times, dst_rep_stride, src_rep_stride))
        params = TransDataTo5HDParams(dst_high_half, src_high_half, *fields)
        self._vector("trans_data_to_5hd", tuple(dst_list), tuple(src_list), params, writes=dst_list, reads=src_list)

    vnchwconv = vec_trans_scatter


def _define(name: str, parameters: str, body: Callable[..., CompareRegister | None], **defaults: bool) -> None:
    """Add a method that takes these parameters by place or by name, and passes them on in order."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["self", *parameters.split(), *defaults]
    signature = inspect.Signature(
        [inspect.Parameter(n, kind, default=defaults.get(n, inspect.Parameter.empty)) for n in names]
    )

    def method(*arguments: object, **keywords: object) -> CompareRegister | None:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise refuse(f"{name} takes ({', '.join(names[1:])}): {error}") from None
        bound.apply_defaults()
        return body(*bound.args)

    vars(method).update(__signature__=signature)
    method.__name__ = method.__qualname__ = name
    setattr(VectorCalls, name, method)


def _define_arithmetic(suffix: str, name: str, sources: list[str], scalars: list[str]) -> None:
    count, reads_dst = 1 + len(sources), elementwise.ARITHMETIC[name].reads_dst

    def body(self: VectorCalls, mask: LaneMask, dst: Tensor, *rest: int) -> None:
        tensors, (*data, times) = rest[: len(sources)], rest[len(sources) : count + len(scalars)]
        strides = rest[count + len(scalars) :]
        extent = _extent(mask, times, *zip(strides[:-count] or [1] * count, strides[-count:]))
        reads = [*map(tensor, tensors), *[dst] * reads_dst]
        self._vector(name, dst, *tensors, *map(number, data), *extent, writes=[dst], reads=reads)

    head = " ".join(["mask", "dst", *sources, *scalars, "repeat_times"])
    blocks, repeats = (" ".join(f"{operand}_{unit}_stride" for operand in ("dst", *sources)) for unit in ("blk", "rep"))
    if suffix not in NO_VEC_FORM:
        _define(f"vec_{suffix}", f"{head} {repeats}", body)
    _define(f"v{suffix}", f"{head} {blocks} {repeats}", body)


def _define_comparison(mode: CMPMODE) -> None:
    def tensors(self: VectorCalls, dst: Tensor, src0: Tensor, src1: Tensor, times: int, *strides: int) -> None:
        extent = _extent(None, times, _DENSE, *zip(strides[:-2] or (1, 1), strides[-2:]))
        self._vector("compare", _as_bytes(dst), src0, src1, mode, *extent, writes=[dst], reads=[src0, src1])

    def with_scalar(
        self: VectorCalls, dst: Tensor, src: Tensor, value: float, times: int, block: int, repeat: int
    ) -> None:
        extent = _extent(None, times, _DENSE, (block, repeat))
        self._vector("compare_scalar", _as_bytes(dst), src, number(value), mode, *extent, writes=[dst], reads=[src])

    def to_register(
        self: VectorCalls, mask: LaneMask, src0: Tensor, src1: Tensor, stride0: int, stride1: int
    ) -> CompareRegister:
        lanes, _, strides = _extent(mask, 1, _DENSE, (stride0, 8), (stride1, 8))
        self._vector("compare", src0, src1, mode, lanes, strides, reads=[src0, src1])
        return CompareRegister()

    suffix, head, repeats = mode.name.lower(), "dst src0 src1 repeat_times", "src0_rep_stride src1_rep_stride"
    _define(f"vec_cmpv_{suffix}", f"{head} {repeats}", tensors)
    _define(f"vcmpv_{suffix}", f"{head} src0_blk_stride src1_blk_stride {repeats}", tensors)
    _define(f"vcmpvs_{suffix}", "dst src scalar repeat_times src_blk_stride src_rep_stride", with_scalar)
    _define(f"vcmp_{suffix}", "mask src0 src1 src0_stride src1_stride", to_register)


def _define_group_reduction(name: str, call: str) -> None:
    def body(self: VectorCalls, mask: LaneMask, dst: Tensor, src: Tensor, times: int, *strides: int) -> None:
        extent = (_mask(mask), number(times)) if call.startswith("whole") else (number(times), _mask(mask))
        self._vector(call, dst, src, *extent, *map(number, strides), writes=[dst], reads=[src])

    _define(name, "mask dst src repeat_times dst_rep_stride src_blk_stride src_rep_stride", body)


def _define_whole_reduction(suffix: str, how: str, **defaults: bool) -> None:
    def body(self: VectorCalls, mask: LaneMask, dst: Tensor, src: Tensor, work: Tensor, *fields: int) -> None:
        self._vector(
            f"reduce_{how}", dst, src, work, _mask(mask), *map(number, fields), writes=[dst, work], reads=[src]
        )

    _define(f"vec_reduce_{suffix}", "mask dst src work_tensor repeat_times src_rep_stride", body, **defaults)


for _table, _sources, _scalars in (
    (_UNARY, ["src"], []),
    (_BINARY, ["src0", "src1"], []),
    (_WITH_SCALAR, ["src"], ["scalar"]),
):
    for _suffix, _name in _table.items():
        _define_arithmetic(_suffix, _name, _sources, _scalars)
for _mode in CMPMODE:
    _define_comparison(_mode)
for _name, _call in _REDUCTIONS.items():
    _define_group_reduction(_name, _call)
_define_whole_reduction("add", "sum")
_define_whole_reduction("max", "max", cal_index=False)
_define_whole_reduction("min", "min", cal_index=False)
