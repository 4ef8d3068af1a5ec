"""Runs a program on groups of cores, and records the instructions that each group issues."""
