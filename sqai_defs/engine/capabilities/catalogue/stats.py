"""Descriptive statistics."""

import math

import numpy as np

from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.kinds import Array, Grid, Numbers, Table


@exact([1, 2, 6])
def mean(values: Numbers) -> float:
    """Arithmetic mean."""
    return math.fsum(values) / len(values)


@exact([1, 2, 6])
def median(values: Numbers) -> float:
    """The middle value."""
    return float(np.median(values))


@pinned([1, 2, 6], [2, 3, 9], min_rows=2)
def correlation(x: Numbers, y: Numbers) -> float:
    """Pearson correlation."""
    return float(np.corrcoef(x, y)[0, 1])


@pinned([[1, 2], [2, 3], [6, 9]], min_rows=2)
def correlation_matrix(table: Table) -> Grid:
    """Pearson correlation of every pair of columns."""
    result: Array = np.corrcoef(table.values, rowvar=False)
    return result
