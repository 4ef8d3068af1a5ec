"""What CANN calls a chip, and the entries of its platform file that tiling functions read by name."""

from npusim.hardware import Chip


def soc_names(chip: Chip) -> list[str]:
    """Return the names under which a definition may list the chip. Code for one runs on the others."""
    return {220: ["ascend910b", "ascend910_93"], 200: ["ascend310p"], 300: ["ascend310b"]}[chip.architecture]


def platform_entry(chip: Chip, section: str, key: str) -> tuple[bytes, int]:
    """An entry that the chip lacks is empty."""
    entries: dict[str, dict[str, object]] = {
        "version": {
            "SoC_version": f"Ascend{chip.name.upper()}",
            "Short_SoC_version": soc_names(chip)[0].upper().replace("ASCEND", "Ascend"),
        },
        "SoCInfo": {
            "ai_core_cnt": chip.cube_cores,
            "cube_core_cnt": chip.cube_cores,
            "vector_core_cnt": chip.vector_cores,
            "cube_vector_combine": "fuse" if chip.coupled else "split",
        },
        "AICoreSpec": {"cube_freq": round(chip.clock_mhz)},
        "AICoreintrinsicDtypeMap": {"Intrinsic_mmad": "f162f16,f162f32,s32s8s8"},
    }
    if "fixpipe" in chip.features:
        entries["AICoreintrinsicDtypeMap"] = {
            "Intrinsic_mmad": "f162f32,bf162f32,f322f32,s32s8s8,s32s4s4",
            "Intrinsic_fix_pipe_l0c2out": "f32,s32",
            "Intrinsic_data_move_l12bt": "f16,f32,s32",
        }
    return str(entries.get(section, {}).get(key, "")).encode(), 0
