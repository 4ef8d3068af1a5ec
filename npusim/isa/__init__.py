"""Instructions: operands, layouts, meaning in NumPy, and cost.

An instruction is a function of a `Context` and concrete operands. It checks them and emits `Op`s,
each of which carries the bytes that it touches, its cycles, and a closure that executes it.
"""
