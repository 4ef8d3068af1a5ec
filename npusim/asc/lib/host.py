"""pyasc's host tiling. It is built on the operator library, which is built on asc, so it is loaded by name."""

import importlib


def __getattr__(name: str) -> object:
    host = importlib.import_module("npusim.adv.host")
    if name != "__all__" and name not in host.__all__:
        raise AttributeError(f"asc.lib.host has no '{name}'")
    return getattr(host, name)
