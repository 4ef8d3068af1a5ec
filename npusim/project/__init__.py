"""Operator projects and pyasc scripts, as workloads."""
