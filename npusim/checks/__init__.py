"""Finds what would go wrong on the chip, from the traces alone and whatever the timing."""
