"""pyasc's host side: `runtime` for devices and streams, and `host` for tilings."""

import importlib


def __getattr__(name: str) -> object:
    if name not in ("host", "runtime"):
        raise AttributeError(f"asc.lib has no '{name}'")
    return importlib.import_module(f"{__name__}.{name}")
