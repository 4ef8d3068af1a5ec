"""Agreement with real chips: kernels written after public measurements, the fit, and the accuracy report."""
