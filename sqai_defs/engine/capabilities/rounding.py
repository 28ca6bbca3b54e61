"""Keeps binary rounding from deciding a result. In floats, 0.1 + 0.2 - 0.3 isn't zero and 0.29 * 100 is under 29."""

import math

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import total
from sqai_defs.engine.capabilities.kinds import Array

EPSILON = 2.0**-52
EXACT_DIGITS = 15


def net(terms: Array | list[float]) -> float:
    """The sum, which is zero if the terms' own rounding could account for all of it."""
    terms = np.asarray(terms)
    remainder = total(terms)
    return remainder if abs(remainder) / EPSILON > total(np.abs(terms)) else 0.0


def as_whole_numbers(values: Array) -> Array:
    """Decimals times the power of ten that makes them whole, so equal differences tie. Other values stay as given."""
    places = EXACT_DIGITS - len(str(int(np.abs(values).max())))
    unit = float(10 ** max(0, places))
    whole = np.rint(values * unit)
    return whole if (whole / unit == values).all() else values


def running_shares(weights: Array) -> Array:
    """The share of the total that each weight completes, raised by a hair so that it reaches a share that it equals."""
    # Sums on a coarse grid are exact, and what the grid leaves is too small for its errors to pile up.
    shift = math.ldexp(2, math.frexp(total(weights))[1])
    coarse = weights + shift - shift
    running = np.cumsum(coarse) + np.cumsum(weights - coarse)
    return np.asarray(running / running[-1] * (1 + 4 * EPSILON))


def origin(values: Array) -> Array:
    """What to measure each column from: zero or, if its level dwarfs its range, its least value."""
    least = values.min(axis=0)
    return np.where(np.abs(least) > 1000 * np.ptp(values, axis=0), least, 0.0)
