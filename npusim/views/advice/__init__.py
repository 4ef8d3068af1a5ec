"""Finds what an author could change in a kernel, from its schedule alone. result/advice simulates the changes."""
