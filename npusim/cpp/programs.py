"""One kernel, optimised for one instruction set, and the programs that are staged from it."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from npusim.adv.matmul.messages import on_cube
from npusim.cpp.api.operands import member
from npusim.cpp.cache import cached
from npusim.cpp.compiler import Unit
from npusim.cpp.llvm import guards, indirect_calls, optimiser
from npusim.cpp.llvm.reader import read_entry
from npusim.cpp.llvm.signatures import Signature
from npusim.cpp.matmul import MatmulBindings, Role, has_matmul
from npusim.cpp.translate.analysis import Analysis
from npusim.cpp.translate.function import translate
from npusim.cpp.translate.inputs import Inputs, LaunchShape, Read
from npusim.errors import Fault, Finding, KernelError
from npusim.hardware import Chip
from npusim.ir.builder import current
from npusim.ir.matmul_server import OnCubeAlone
from npusim.ir.program import Program
from npusim.ir.values import Scope
from npusim.runtime.placement import KernelType
from npusim.staging.kernel import stage

_MAX_PROGRAMS = 64
# A kernel that is marked for one kind of core may still use the flags between cores.
_MARKED_TYPES = {
    "vector": KernelType.MIX_AIV_1_0, "0.1": KernelType.MIX_AIV_1_0, "cube": KernelType.MIX_AIC_1_0,
    "1.0": KernelType.MIX_AIC_1_0, "1.1": KernelType.MIX_AIC_1_1, "1.2": KernelType.MIX_AIC_1_2,
}  # fmt: skip
_TYPE_DECLARATIONS = ("kernel_type_of_key", "kernel_type")  # the first comes before the second
_CUBE_ONLY = (KernelType.AIC_ONLY, KernelType.MIX_AIC_HARD_SYNC, KernelType.MIX_AIC_1_0)


class Staged(NamedTuple):
    program: Program
    reads: list[Read]  # one for each parameter
    kernel_type: KernelType | None
    lacks_constants: bool  # so a trial run must find them first
    findings: list[Finding]


class OptimisedKernel:
    """The first of `units` has the kernel. `cube` has the cube core's, where the source tells the cores apart."""

    def __init__(self, signature: Signature, units: tuple[Unit, ...], cube: tuple[Unit, ...]) -> None:
        self.signature = signature
        self.tiling_bytes = 0  # of an operator's tiling data, which must follow the arguments
        self._staged: dict[Hashable, Staged] = {}
        self._tests_core_kind = any(unit.tells_cores_apart for unit in units)
        try:
            self._kernel_type = self._marked_type()
            if cube and self._kernel_type is KernelType.MIX_AIC_1_0:
                units, cube = cube, ()
            self._vector = self._cube = self._analyse(units)
            if cube and self._kernel_type is not KernelType.MIX_AIV_1_0:
                self._cube = self._analyse(cube)
        except Fault as fault:
            raise KernelError([fault.at(signature.line)]) from None
        self.array_use = self._vector.array_use | self._cube.array_use
        self.constant_arrays = self._vector.constant_arrays | self._cube.constant_arrays

    def _marked_type(self) -> KernelType | None:
        cores = self.signature.cores.replace(" ", "")
        if cores and cores not in _MARKED_TYPES:
            raise Fault("unsupported", "__mix__ takes (1, 2), (1, 1), (1, 0) or (0, 1) cube and vector cores")
        return _MARKED_TYPES.get(cores)

    def _analyse(self, units: tuple[Unit, ...]) -> Analysis:
        def make(path: Path) -> None:
            path.write_text(
                optimiser.optimise([unit.ir for unit in units], self.signature, path.parent), encoding="utf-8"
            )

        recipe = [Path(str(module.__file__)).read_bytes() for module in (optimiser, guards, indirect_calls)]
        path = cached([*(unit.key for unit in units), self.signature.symbol, *recipe], ".ll", make)
        files = {os.path.realpath(file) for unit in units for file in unit.files}
        module, tiling_bytes = optimiser.with_tiling_data(path.read_text(encoding="utf-8"), self.signature)
        self.tiling_bytes = max(self.tiling_bytes, tiling_bytes)
        return Analysis(read_entry(module, lambda file: os.path.realpath(file) in files))

    def staged(self, chip: Chip, shape: LaunchShape) -> Staged:
        key = shape, chip.cores, chip.buffers, chip.features, chip.vector.saturates, chip.matmul_api
        if key not in self._staged:
            if len(self._staged) >= _MAX_PROGRAMS:
                del self._staged[next(iter(self._staged))]
            self._staged[key] = self._stage(chip, shape)
        return self._staged[key]

    def _stage(self, chip: Chip, shape: LaunchShape) -> Staged:
        attempts: list[Inputs] = []
        kernel_type = _declared_type(self._vector, self._kernel_type)
        is_served = not chip.coupled and kernel_type not in _CUBE_ONLY and has_matmul(self._vector, "client")
        tells_cores_apart = self._cube is not self._vector

        def add(analysis: Analysis, role: Role) -> None:
            matmuls = MatmulBindings(attempts[-1], role, tells_cores_apart)
            translate(
                analysis, attempts[-1], {**dict.fromkeys(_TYPE_DECLARATIONS, lambda _: None), **matmuls.by_name()}
            )
            matmuls.finish()

        def body() -> None:
            builder = current()
            attempts.append(Inputs(builder, shape))
            if is_served:
                if tells_cores_apart:
                    with on_cube(OnCubeAlone):
                        add(self._cube, Role.SERVER)
                add(self._vector, Role.CLIENT)
            elif not tells_cores_apart and (chip.coupled or kernel_type in _CUBE_ONLY or not has_matmul(self._vector)):
                add(self._vector, Role.CUBE)
            else:
                sides: list[Scope] = []
                for analysis, role in ((self._cube, Role.CUBE), (self._vector, Role.VECTOR)):
                    with builder.inside() as side:
                        add(analysis, role)
                    sides.append(side)
                builder.add_if(builder.place["is_aic"], sides[0], sides[1], self.signature.line)

        if is_served and kernel_type is KernelType.MIX_AIC_1_1:  # the cube's program then has one client
            chip = chip.model_copy(update={"cores": chip.cores.model_copy(update={"vector_cores_per_ai_core": 1})})
        program = stage(self.signature.name, chip, self.signature.line, body)
        program.argument_bytes = shape.argument_bytes  # its parameters also hold what it reads through pointers
        if kernel_type is None and not program.asks_core_kind and self._cube.is_empty != self._vector.is_empty:
            kernel_type = KernelType.MIX_AIV_1_0 if self._cube.is_empty else KernelType.MIX_AIC_1_0
        findings = self._written_for_split_cores(chip) if chip.coupled and self._tests_core_kind else []
        return Staged(program, attempts[-1].reads, kernel_type, attempts[-1].lacks_constants, findings)

    def _written_for_split_cores(self, chip: Chip) -> list[Finding]:
        """A source for several chips may declare a 910B's type, and still have code for this chip."""
        function, name = self._vector.function, self.signature.name
        is_empty = all(
            instruction.opcode == "ret" or function.bridge_name(instruction) in _TYPE_DECLARATIONS
            for instruction in function.instructions()
        )
        # KERNEL_TYPE_AICORE, which this chip has, arrives here as MIX_AIC_1_1.
        is_mixed = self._kernel_type is KernelType.MIX_AIC_1_1
        is_mixed |= _declared_type(self._vector, self._kernel_type) is KernelType.MIX_AIC_1_2
        if not (is_empty or is_mixed):
            return []
        message = f"the {chip.name} has one kind of core, on which ASCEND_IS_AIC and ASCEND_IS_AIV are both false"
        message += f", and '{name}' is left with no code" * is_empty
        message += ". Its only kernel types are KERNEL_TYPE_AICORE and KERNEL_TYPE_MIX_VECTOR_CORE" * is_mixed
        return [
            Finding("unsupported", message, (self.signature.line,), "error" if is_empty and is_mixed else "warning")
        ]


def _declared_type(analysis: Analysis, default: KernelType | None) -> KernelType | None:
    """Return what KERNEL_TASK_TYPE says. It decides who runs a Matmul, so it is read before staging."""
    calls = [call for wanted in _TYPE_DECLARATIONS for name, call in analysis.bridge_calls if name == wanted]
    return KernelType(member(KernelType, int(calls[0].operands[-1].value))) if calls else default
