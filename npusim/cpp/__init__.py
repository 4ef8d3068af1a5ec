"""Ascend C in C++: clang compiles the source, and its optimised LLVM IR is staged into a program."""
