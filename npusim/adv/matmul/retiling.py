"""Other TCubeTilings that a staged Matmul could have, for `explain` to try."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from npusim.adv.matmul.messages import MOST_UNREAD
from npusim.adv.search.buffers import Problem, halve_l1, l0_buffers
from npusim.adv.tiling import CPP_FIELD_NAMES
from npusim.ir.program import USES_MDL, Program
from npusim.isa.op import Memory, ceil_div, round_up
from npusim.ops.matmul.shapes import TileShape
from npusim.staging.kernel import staging

if TYPE_CHECKING:
    from npusim.adv.matmul.settings import MatmulSettings

_USUAL_TILES = ((128, 256), (256, 128), (128, 128))


class StagedTiling:
    """`fields` are the shaping ones. The others say which cores do what, and the kernel's own code reads them."""

    cpp_names: Mapping[str, str] = CPP_FIELD_NAMES
    single_replies = MOST_UNREAD

    def __init__(self, matmul: "MatmulSettings", fields: dict[str, int]) -> None:
        builder = staging()
        self.line, self.fields = builder.location(), fields
        self._matmul, self._chip, self._restage = matmul, builder.chip, builder.restage

    def restage(self, fields: Mapping[str, int]) -> Program:
        assert self._restage
        return self._restage({self._matmul.number: fields})

    def alternatives(self, k: int) -> list[dict[str, int]]:
        """Return changes to the fields for a share that is `k` deep, the most promising first."""
        found: list[dict[str, int]] = []
        for fields in self._tilings(k):
            changes = {name: value for name, value in fields.items() if value != max(self.fields[name], 1)}
            with_mdl = [changes | {USES_MDL: 1}] if self._could_use_mdl and k > fields.get("base_k", k) else []
            found += [own for own in (*with_mdl, changes) if own and own not in found]
        return found

    @property
    def _could_use_mdl(self) -> bool:
        config = self._matmul.config
        return not (config.is_mdl or config.is_basic_block or config.do_ib_share_norm or config.is_n_batch)

    def _tilings(self, k: int) -> Iterator[dict[str, int]]:
        own, l0c_bytes = (self.fields["base_m"], self.fields["base_n"]), self._chip.buffer_bytes(Memory.L0C)
        # A kernel that takes the tiles singly has sized its own buffers and loops for them.
        usual = () if self._matmul.gives_tiles else _USUAL_TILES
        larger = [tile for tile in usual if own[0] * own[1] < tile[0] * tile[1] <= l0c_bytes // 4]
        is_small = 16 * own[0] * own[1] < l0c_bytes
        for tile in [*larger[:1], own, *larger[1:]] if is_small else [own, *larger]:
            doubled = {"db_l0c": 2} if 8 * tile[0] * tile[1] <= l0c_bytes else {"db_l0c": 1}
            yield self._filling_buffers(tile, k) | doubled
            if tile == own:
                yield doubled

    def _filling_buffers(self, tile: tuple[int, int], k: int) -> dict[str, int]:
        """Take the deepest base tile of which two fit L0A and L0B, and as many of those as fit L1 twice."""
        chip, types = self._chip, self._matmul.types
        vector_bytes = types.bias.dtype.sizeof() * self._matmul.config.enable_set_bias
        problem = Problem(
            (*tile, k), types.a.dtype, (types.a.is_trans, types.b.is_trans), (types.a.is_in_l1, types.b.is_in_l1),
            chip.buffer_bytes(Memory.L1), vector_bytes,
        )  # fmt: skip
        unit = problem.units[2]
        deepest = chip.buffer_bytes(Memory.L0A) // 2 // types.a.dtype.bytes(max(tile) * unit) * unit
        base: TileShape = (*tile, max(min(deepest, round_up(k, unit)), unit))
        steps = halve_l1(problem, base)
        del steps["iterate_order"], steps["step_m"], steps["step_n"]  # these decide the order of the tiles
        for side in "ab":  # no panel is deeper than K
            steps[f"step_k_{side}"] = min(steps[f"step_k_{side}"], ceil_div(k, base[2]))
            steps[f"depth_{side}1"] = min(steps[f"depth_{side}1"], 2 * steps[f"step_k_{side}"])
        return dict(zip(("base_m", "base_n", "base_k"), base)) | steps | l0_buffers(chip, problem, base)
