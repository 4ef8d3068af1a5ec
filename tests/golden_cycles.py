"""The cycle count of every shipped workload on both chips. Run this file (`make golden`) to renew the counts."""

import json
from pathlib import Path

import npusim
from npusim.workload.catalog import workload_names

GOLDEN_FILE = Path(__file__).parent / "data" / "golden_cycles.json"
CHIPS = ("910b3", "310p3")
CACHE_STATES = ("cold", "warm")
# The defaults are small and aligned. These reach the costs of ragged rows, many blocks and data that outgrows L2.
VARIANTS = [
    ("add", {"length": 120_000_000}),
    ("add", {"length": 1_000_003, "buffers": 1, "tile": 1008}),
    ("add", {"length": 4_000_000, "cores": 200}),
    ("matmul", {"m": 64, "n": 64, "k": 64}),
    ("matmul", {"m": 1000, "n": 3000, "k": 777}),
    ("matmul", {"m": 4096, "n": 4096, "k": 4096}),
    ("matmul", {"m": 16, "n": 8192, "k": 4096, "dtype": "int8"}),
]


def chips(workload):
    return CHIPS[:1] if workload == "matmul_cpp" else CHIPS  # that one needs a Fixpipe


def cases():
    workloads = [(name, {}) for name in workload_names()] + VARIANTS
    return [(name, params, chip, cache) for name, params in workloads for chip in chips(name) for cache in CACHE_STATES]


def label(name, params, chip, cache):
    return " ".join([name, *(f"{key}={value}" for key, value in params.items()), chip, cache])


def cycles(name, params, chip, cache):
    return npusim.run(name, chip, timing_only=True, cache=cache, **params).cycles


if __name__ == "__main__":
    GOLDEN_FILE.write_text(json.dumps({label(*case): cycles(*case) for case in cases()}, indent=0) + "\n")
