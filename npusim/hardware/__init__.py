"""Chip descriptions, validated, from YAML."""

from npusim.hardware.chip import Chip
from npusim.hardware.loader import DEFAULT_CHIP, ChipLike, chip_names, load_chip

__all__ = ["DEFAULT_CHIP", "Chip", "ChipLike", "chip_names", "load_chip"]
