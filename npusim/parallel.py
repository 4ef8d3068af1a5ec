"""Worker processes, through joblib."""

import warnings
from typing import Any


def parallel(jobs: int | None = None, **options: Any) -> Any:
    """Return a joblib.Parallel, by default on all cores."""
    import joblib

    # joblib replaces a worker that has grown after a large kernel. No work is lost, so its warning would only alarm.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning, "joblib")
    return joblib.Parallel(jobs or -1, **options)
