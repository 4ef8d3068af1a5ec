"""Workloads, and the verdict on their outputs."""
