"""Operator projects and pyasc scripts: describing, writing and running them."""
