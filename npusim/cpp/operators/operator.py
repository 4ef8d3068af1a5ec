"""An operator, as Python calls it."""

import re
import sys
from collections.abc import Mapping

from npusim.cpp.operators import binding
from npusim.cpp.operators.definition import Definition
from npusim.cpp.operators.element_types import format_number
from npusim.cpp.operators.host_code import HostCode, running
from npusim.cpp.operators.kernel_build import KeyedKernel, find_kernel, type_macros
from npusim.cpp.operators.launching import Allocator, launch_of, unwritten_warnings, with_outputs, workspace_warnings
from npusim.cpp.operators.planning import Plan, make_plan
from npusim.cpp.operators.platform import soc_names
from npusim.cpp.operators.sources import OperatorSources
from npusim.cpp.operators.tiling_fields import read_fields, with_fields
from npusim.errors import InputError, KernelError, unknown_name
from npusim.hardware import Chip
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

_ACL_CALL = re.compile(rb"\baclrt[A-Z]")

Output = HostArray | list[HostArray] | None  # a list's arrays, or None for an optional output that is left out


class Operator:
    """Call it with its inputs, and with attributes and any outputs by name. It runs on the current device."""

    def __init__(self, sources: OperatorSources, name: str | None, formats: Mapping[str, str]) -> None:
        if not isinstance(formats, Mapping):
            raise InputError(f"formats is a dict such as {{'weight': 'FRACTAL_NZ'}}, not {formats!r}")
        self.sources, self._name = sources, name
        self._formats = {port: format_number(format_) for port, format_ in formats.items()}

    def __repr__(self) -> str:
        return f"<C++ operator {self._name or self.sources.folder.path.name}>"

    def __call__(self, /, *arguments: object, **keywords: object) -> Output | tuple[Output, ...]:
        """Return its output, or a tuple if it has several."""
        outputs = tuple(self.launch(self.plan(*arguments, **keywords)).values())
        return outputs[0] if len(outputs) == 1 else outputs

    def definition(self, chip: Chip | None = None) -> Definition:
        """Return its inputs, outputs and attributes on a chip, by default the current device's."""
        chip = chip or Device.current().chip
        with running(self.sources.host_program(), chip) as host:
            return host.registry.definition(self._chosen_name(host), soc_names(chip))

    def any_definition(self) -> Definition:
        """Return the definition for one of its chips. The names in it are the same for all."""
        with running(self.sources.host_program(), Device.current().chip) as host:
            return host.registry.definition(self._chosen_name(host), None)

    def plan(self, /, *arguments: object, **keywords: object) -> Plan:
        """Run only the host code. The plan has the outputs' shapes and types, and the tiling."""
        chip = Device.current().chip
        with running(self.sources.host_program(), chip) as host:
            definition = host.registry.definition(self._chosen_name(host), soc_names(chip))
            binding.by_name(definition._replace(attributes=()), (), self._formats)
            return make_plan(host, definition, binding.by_name(definition, arguments, keywords), self._formats)

    def fields(self, plan: Plan) -> dict[str, int | float]:
        """Return the tiling data by name."""
        return read_fields(self.kernel(plan).tiling_layout, plan.tiling.data)

    def changed(
        self, plan: Plan, fields: Mapping[str, object] | None = None, block_dim: int | None = None,
        key: int | None = None,
    ) -> Plan:  # fmt: skip
        """Return a plan with other values in fields of the tiling data, another block count or another key."""
        own = plan.tiling
        if key not in (None, own.key) and not self.kernel(plan).key_matters:
            raise InputError(
                f"{plan.definition.name}'s kernel never tests the tiling key, so {key} would change nothing"
            )
        plan = plan._replace(
            tiling=own._replace(
                block_dim=own.block_dim if block_dim is None else block_dim, key=own.key if key is None else key
            )
        )
        if not fields:
            return plan
        kernel = self.kernel(plan)
        self._check_tiling(plan, kernel)
        data = with_fields(kernel.tiling_layout, own.data, fields)
        return plan._replace(tiling=plan.tiling._replace(data=data))

    def launch(self, plan: Plan, allocate: Allocator | None = None) -> dict[str, Output]:
        """Run the kernel, and return the outputs by name. A caller that allocates them checks for gaps itself."""
        device = Device.current()
        if plan.tiling.block_dim < 1:
            raise InputError(f"{plan.definition.name}'s tiling function sets no block count above 0 for these inputs")
        plan = with_outputs(plan, device, allocate or (lambda _, shape, dtype: device.empty(shape, dtype)))
        try:
            self._check_tiling(plan, kernel := self.kernel(plan))
            launch = launch_of(plan, kernel, device)
            run = device.launch(launch)
        except KernelError as error:  # its findings say where; the simulator's frames would only bury them
            raise error.with_traceback(None) from error.__cause__
        for warning in (
            *workspace_warnings(plan, launch, run),
            *(() if allocate else unwritten_warnings(plan, kernel)),
        ):
            run.findings.append(warning)
            if device.print_warnings:
                print(warning, file=sys.stderr)
        arrays = [[binding.array_of(tensor) for tensor in own] for own in plan.outputs]
        return {p.name: own if p.is_list else next(iter(own), None) for p, own in zip(plan.definition.outputs, arrays)}

    def kernel(self, plan: Plan) -> KeyedKernel:
        file, name = find_kernel(self.sources.folder.kernel, plan.definition)
        macros = type_macros(plan.types)
        files = self.sources.kernel_source(file, {}).files()
        prelude = "#include <acl/acl_rt.h>\n" * files.mention(_ACL_CALL)  # for a host function beside the kernel
        structs = plan.structs.for_kernel(plan.definition.name, plan.tiling.key)
        return KeyedKernel(
            file, name, prelude, structs, plan.tiling.key,
            lambda main, own: self.sources.kernel_source(main, {**macros, **own}),
        )  # fmt: skip

    @staticmethod
    def _check_tiling(plan: Plan, kernel: KeyedKernel) -> None:
        name, keys = plan.definition.name, kernel.tested_keys
        if keys and plan.tiling.key not in keys:
            raise InputError(
                f"{name}'s kernel has no branch for the tiling key {plan.tiling.key}; "
                f"its TILING_KEY_IS tests name {', '.join(map(str, keys))}"
            )
        if kernel.optimised.tiling_bytes and not plan.tiling.data:
            raise InputError(
                f"{name}'s kernel reads tiling data, but its tiling function gives none; after SaveToBuffer, "
                "call context->GetRawTilingData()->SetDataSize(tiling.GetDataSize())"
            )

    def _chosen_name(self, host: HostCode) -> str:
        names, folder = host.registry.defined_names(), self.sources.folder
        if not names:
            raise InputError(f"no file in {folder.host} defines an operator, with OP_ADD and AddConfig")
        if self._name is None and len(names) > 1:
            raise InputError(f"{folder.path.name} has several operators; name one of them: {', '.join(names)}")
        if self._name and self._name not in names:
            raise InputError(f"{folder.path.name}: " + unknown_name("operator", self._name, names))
        return self._name or names[0]
