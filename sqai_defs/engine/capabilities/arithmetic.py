"""Sums and ratios that capabilities share. None depends on the order of rows or on the CPU."""

import math
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from sqai_defs.engine.capabilities.kinds import Array, Categories
from sqai_defs.engine.capabilities.refusals import require_defined, require_within

MAX_CROSSTAB_CELLS = 1_000_000


def total(values: Array) -> float:
    """The exact sum, rounded once."""
    return math.fsum(_view(values))


def average(values: Array) -> float:
    """The sum is kept to twice a float's precision, so the mean of equal values is that value."""
    rounded = total(values)
    remainder = math.fsum(chain(_view(values), [-rounded]))
    return float((Fraction(rounded) + Fraction(remainder)) / len(values))


def _view(values: Array) -> Any:
    return np.ascontiguousarray(values, dtype=np.float64).data


def centered(values: Array) -> Array:
    return values - average(values)


def varying(values: Array) -> Array:
    """The values, unless they are all equal: rounding noise would then pass for a spread."""
    require_defined((values.min(axis=0) < values.max(axis=0)).all(), "It is undefined when all values are equal.")
    return values


def ratio(numerator: Any, denominator: Any, name: str) -> Any:
    require_defined(np.all(denominator), f"It is undefined because {name} is zero.")
    return numerator / denominator


def nulls_first(values: Array, length: int) -> Array:
    """`values` at the end of a series of `length` rows, whose earlier rows are null."""
    missing = length - len(values)
    return np.ma.masked_array(np.concatenate([np.zeros(missing), values]), np.arange(length) < missing)


def crosstab(rows: Categories, columns: Categories) -> Array:
    shape = len(rows.names), len(columns.names)
    require_within(shape[0] * shape[1], MAX_CROSSTAB_CELLS, "pairs of categories")
    return np.bincount(rows.codes * shape[1] + columns.codes, minlength=shape[0] * shape[1]).reshape(shape)
