"""The order in which cores visit the grid of output tiles."""

from typing import Any

from npusim import asc


@asc.jit
def swizzle(task: Any, rows: Any, columns: Any, band: int = 3, direction: int = 0) -> tuple[Any, Any]:
    """Walk the grid in bands of rows, snaking along them, so that neighbours share operands in L2.

    Direction 1 takes bands of columns. Return the task's row and column.
    """
    if direction:
        return swizzle(task, columns, rows, band)[::-1]  # type: ignore[no-any-return]
    number, place = task // (band * columns), task % (band * columns)
    height = min(band, rows - number * band)
    column = place // height
    return number * band + place % height, columns - 1 - column if number % 2 else column
