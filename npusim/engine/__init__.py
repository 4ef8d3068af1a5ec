"""SimPy processes for the pipes, L2 and DRAM. The engine knows flags, bytes and cycles, and no operator."""
