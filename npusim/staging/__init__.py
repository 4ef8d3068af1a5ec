"""The compiler from Python to the IR."""
