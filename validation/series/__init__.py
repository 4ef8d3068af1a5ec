"""One kernel for each measured series, written from its description. Each module has a dict named SERIES."""
