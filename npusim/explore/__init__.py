"""Workloads, and the ways to explore them."""
