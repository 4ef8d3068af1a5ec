"""The vector functions of npusim.adv in C++: their declarations, their tiling structures and their host functions."""
