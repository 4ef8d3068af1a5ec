"""Instructions: signatures, rules, traits, meaning in NumPy, and cost. `table.py` says how one is written."""

# Each of these adds its rows to the table.
from npusim.isa import (  # noqa: F401
    comparisons,
    copies,
    cube,
    debug,
    drains,
    elementwise,
    fused_casts,
    img2col,
    ledger,
    loads,
    marks,
    modes,
    nz_copies,
    permutes,
    queues,
    reductions,
    scalar,
    sorts,
    transposes,
    vector_registers,
)
