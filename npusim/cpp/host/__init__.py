"""Whole programs: host code runs natively in a worker process, and its ACL calls and launches come to the simulator."""
