"""Whole programs: host code runs natively in a worker process, and its ACL calls and launches come to the simulator."""

from npusim.cpp.host.program import run_program

__all__ = ["run_program"]
