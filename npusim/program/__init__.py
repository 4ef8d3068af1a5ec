"""The program that a front end builds, and the tracer that runs it on groups of cores."""
