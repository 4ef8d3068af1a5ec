"""Stages one optimised function of LLVM IR into a program."""
