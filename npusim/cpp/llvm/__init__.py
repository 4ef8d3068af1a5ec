"""LLVM IR as text: its kernels, its optimisation, and a reader for the optimised code."""
