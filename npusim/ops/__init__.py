"""The operator library: ordinary asc kernels with their host tilings."""
