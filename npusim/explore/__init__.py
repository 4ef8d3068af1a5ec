"""Sweep, tune and compare."""
