"""Writes a run's arrays, tables and plot into a folder."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from npusim.files import replacing
from npusim.runtime.run import Run


def write_folder(run: Run, folder: Path) -> None:
    with replacing(folder / "summary.json") as path:
        path.write_text(json.dumps(run.summary(), indent=2, default=str), encoding="utf-8")
    if run.arrays:
        with replacing(folder / "arrays.npz") as path:
            # NumPy's format has no bfloat16 or int4; float32 holds both exactly.
            arrays = {name: a if a.dtype.kind in "fiub" else a.astype(np.float32) for name, a in run.arrays.items()}
            np.savez(path, **arrays)  # type: ignore[arg-type]
    with replacing(folder / "utilization.csv") as path:
        run.utilization.to_csv(path)
    with replacing(folder / "timeline.png") as path:
        figure = run.plot().figure
        figure.savefig(path, dpi=150)
        plt.close(figure)
    with replacing(folder / "timeline.csv") as path:
        run.timeline.round(2).to_csv(path, index=False)
