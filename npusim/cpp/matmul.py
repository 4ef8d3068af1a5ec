"""The Python behind lib/matmul_intf.h. A Matmul object in C++ holds the number of an `adv.Matmul`."""

import functools
from collections.abc import Callable
from enum import Enum, auto
from typing import cast

from npusim import asc
from npusim.adv.matmul.api import Matmul
from npusim.adv.matmul.config import (
    SWITCHES,
    MatmulApiStaticTiling,
    MatmulConfig,
    MatmulFormat,
    MatmulType,
    MatmulTypes,
)
from npusim.adv.matmul.variables import KernelState, fail_if
from npusim.adv.tiling import SHAPING_FIELDS, TCubeTiling
from npusim.cpp.api.operands import element_type, unsupported
from npusim.cpp.translate.analysis import Analysis
from npusim.cpp.translate.calls import Bindings
from npusim.cpp.translate.inputs import Inputs
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value

_TSCM = 13
_FORMATS = ("ND", "NZ", "ZN", "ZZ", "NN", "ND_ALIGN", "SCALAR", "VECTOR", "COLUMN_MAJOR")
_LAYOUTS = ("NONE", "BSNGD", "SBNGD", "BNGS1S2", "NORMAL")
_SWITCHES = {name.replace("_", ""): name for name in SWITCHES}


class Role(Enum):
    """The core that code is staged for. A server is the cube core of clients, until it starts to serve."""

    CUBE, VECTOR, CLIENT, SERVER = auto(), auto(), auto(), auto()


def has_matmul(analysis: Analysis, kind: str = "") -> bool:
    """`kind` is "client" for a `Matmul` that sends messages, and "impl" for one that computes where it is called."""
    return any(name.startswith(f"matmul.new_{kind}") for name, _ in analysis.bridge_calls)


def _matmul_type(position: int, format: int, dtype: str, is_trans: bool, layout: int, ib_share: bool) -> MatmulType:
    if _FORMATS[format] not in MatmulFormat.__members__:
        raise unsupported(f"a Matmul in CubeFormat::{_FORMATS[format]}")
    place = asc.TPosition.A1 if position == _TSCM else asc.TPosition(position)
    return MatmulType(
        place, MatmulFormat(format), element_type(dtype), is_trans, asc.LayoutMode[_LAYOUTS[layout]], ib_share
    )


def _config(*names_and_values: str | int) -> MatmulConfig:
    """Take C++'s names, which differ from Python's in case and underscores."""
    names = [_SWITCHES[str(name).lower()] for name in names_and_values[::2]]
    return MatmulConfig(**dict(zip(names, cast(tuple[int, ...], names_and_values[1::2]))))


def _static_tiling(config: MatmulConfig, l1_size: int, *fields: int) -> MatmulApiStaticTiling:
    tiling = MatmulApiStaticTiling(config, l1_size)
    vars(tiling).update(zip(TCubeTiling._fields, fields))
    return tiling


def _exists(matmul: Matmul) -> ScalarArray:
    return KernelState.current().scalars(f"Matmul {matmul.number} exists")


class MatmulBindings:
    """Holds the Matmuls of one staging of a kernel. Those that do nothing on this core are None."""

    def __init__(self, inputs: Inputs, role: Role, tells_cores_apart: bool) -> None:
        self._inputs, self._role, self._tells_cores_apart = inputs, role, tells_cores_apart
        self._kinds: list[tuple[MatmulTypes, MatmulApiStaticTiling, int]] = []
        self._objects: list[Matmul | None] = []

    def by_name(self) -> Bindings:
        return {
            "matmul.type": _matmul_type,
            "matmul.config": _config,
            "matmul.static_tiling": _static_tiling,
            "matmul.kind": self._add_kind,
            "matmul.new_client": functools.partial(self._new, (Role.CLIENT, Role.CUBE)),
            "matmul.new_impl": functools.partial(self._new, (Role.SERVER, Role.CUBE)),
            "matmul.is_vector_core": lambda: self._role in (Role.VECTOR, Role.CLIENT),
            "matmul.is_server": lambda: self._role is Role.SERVER,
            "matmul.delete": self._delete,
            "matmul.init": self._init,
            "matmul.call": self._call,
        }

    def finish(self) -> None:
        """A client reads its last replies before it ends."""
        if self._role is Role.CLIENT and (matmul := next(filter(None, self._objects), None)):
            matmul.link.wait_for_every_matmul()

    def _add_kind(
        self, a: MatmulType, b: MatmulType, c: MatmulType, bias: MatmulType, tiling: MatmulApiStaticTiling, policy: int
    ) -> int:
        self._kinds.append((MatmulTypes(a, b, c, bias), tiling, policy))
        return len(self._kinds)

    def _new(self, roles: tuple[Role, ...], kind: int) -> int:
        if isinstance(kind, Value) or not kind:
            raise Fault("unsupported", "the type of a Matmul must not depend on a branch")
        types, tiling, policy = self._kinds[kind - 1]
        builder, matmul = current(), None
        if self._role in roles:
            if self._role is Role.CLIENT and tiling.cfg.enable_mix_dual_master and self._tells_cores_apart:
                raise unsupported("enableMixDualMaster in a kernel that tells cube and vector cores apart")
            builder.cube_only = self._role is not Role.CLIENT
            matmul = Matmul(*types, tiling, policy)
            exists = _exists(matmul)
            fail_if(exists[0] != 0, "npusim cannot tell the Matmuls of so long an array apart; declare them singly")
            exists[0] = 1
        self._objects.append(matmul)
        return len(self._objects)

    def _delete(self, handle: int) -> None:
        for number, matmul in enumerate(self._objects, 1):
            if matmul:
                _exists(matmul)[0] = current().choose(handle == number, 0, _exists(matmul)[0], "free")

    def _init(self, handle: int, registers: bool, *values: int) -> None:
        self._on(handle, functools.partial(self._init_one, dict(zip(TCubeTiling._fields, values)), registers))

    def _init_one(self, fields: dict[str, int], registers: bool, matmul: Matmul) -> None:
        open_names = [name for name in SHAPING_FIELDS if name in fields and name not in matmul.static.given]
        constants = self._inputs.as_constants([fields[name] for name in open_names])
        if constants is not None:  # or else the trial run stops here
            matmul.init_from(fields | dict(zip(open_names, constants)), registers)

    def _call(self, handle: int, method: str, *operands: object) -> int:
        return self._on(handle, lambda matmul: getattr(matmul, method)(*operands))

    def _on(self, handle: int, action: Callable[[Matmul], int | None]) -> int:
        """Return what the action gives for the object with this number, or 0."""
        builder = current()
        unknown = "this Matmul was never constructed; declare it inside the kernel, or as a member of its class"
        if not isinstance(handle, Value):
            if not 0 < handle <= len(self._objects):
                raise Fault("unsupported", unknown)
            matmul = self._objects[handle - 1]
            result = action(matmul) if matmul else None
            return 0 if result is None else result
        fail_if((handle < 1) | (handle > len(self._objects)), unknown)
        chosen = builder.variable(asc.int64)
        for number in range(1, len(self._objects) + 1):
            with builder.branch(handle == number), builder.failing_late():
                chosen.store(self._on(number, action))
        return chosen.load()
