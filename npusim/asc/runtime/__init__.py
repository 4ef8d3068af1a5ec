"""pyasc's `asc.runtime`, of which scripts use `config`."""

from npusim.asc.runtime import config

__all__ = ["config"]
