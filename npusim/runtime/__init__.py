"""Devices, launches and their results."""
