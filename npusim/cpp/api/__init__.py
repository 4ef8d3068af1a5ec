"""Ascend C's kernel API in C++: the generated headers, and the Python functions that their calls reach."""
