"""Sums and ratios that capabilities share. None depends on the order of rows or on the CPU."""

import math
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from sqai_defs.engine.capabilities.kinds import Array, Categories
from sqai_defs.engine.capabilities.refusals import require_defined, require_within

MAX_CROSSTAB_CELLS = 1_000_000
_BLOCK = 2**15
_FEW = 200
_LARGEST = 1e290

Quotient = TypeVar("Quotient", float, Array)


def total(values: Array) -> float:
    """The exact sum, rounded once."""
    return math.fsum(_terms(values))


def average(values: Array) -> float:
    """The exact mean, rounded once, so the mean of equal values is that value."""
    terms, exact = _terms(values), Fraction(0)
    while part := math.fsum(terms):
        exact += Fraction(part)
        terms.append(-part)
    return float(exact / len(values))


def _terms(values: Array) -> list[float]:
    """A few floats with exactly the same sum as the values."""
    terms: list[float] = []
    for start in range(0, len(values), _BLOCK):
        rest = values[start : start + _BLOCK].astype(np.float64)
        while len(rest) > _FEW and (largest := max(rest.max(), -rest.min())) < _LARGEST:
            # Adding and removing a large power of two rounds every value to one grid, on which any sum is exact.
            shift = math.ldexp(4 * _BLOCK, math.frexp(largest)[1])
            rounded = rest + shift - shift
            terms.append(float(rounded.sum()))
            rest -= rounded
            if 2 * np.count_nonzero(left := rest != 0) < len(rest):
                rest = rest[left]
        terms += rest.tolist()
    return terms


def centered(values: Array) -> Array:
    return values - average(values)


def squared_deviations(values: Array) -> float:
    return total(np.square(centered(values)))


def near_one(values: Array) -> Array:
    """The values in a unit in which the largest is near 1. The unit is a power of two, so no digit changes."""
    return np.asarray(np.ldexp(values, -math.frexp(np.abs(values).max())[1]))


def varying(values: Array) -> Array:
    """The values, unless they are all equal: rounding noise would then pass for a spread."""
    require_defined((values.min(axis=0) < values.max(axis=0)).all(), "It is undefined when all values are equal.")
    return values


def ratio(numerator: Quotient, denominator: Any, name: str) -> Quotient:
    require_defined(
        denominator.all() if isinstance(denominator, np.ndarray) else denominator,
        f"It is undefined because {name} is zero.",
    )
    quotient: Quotient = numerator / denominator
    return quotient


def nulls_first(values: Array, length: int) -> Array:
    """`values` at the end of a series of `length` rows, whose earlier rows are null."""
    missing = length - len(values)
    return np.ma.masked_array(np.concatenate([np.zeros(missing), values]), np.arange(length) < missing)


def crosstab(rows: Categories, columns: Categories) -> Array:
    shape = len(rows.names), len(columns.names)
    require_within(shape[0] * shape[1], MAX_CROSSTAB_CELLS, "pairs of categories")
    return np.bincount(rows.codes * shape[1] + columns.codes, minlength=shape[0] * shape[1]).reshape(shape)
