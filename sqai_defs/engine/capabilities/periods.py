"""Calendar periods, numbered from 1970. Weeks start on Monday."""

from typing import Literal

import numpy as np

from sqai_defs.engine.capabilities.kinds import Array

Unit = Literal["day", "week", "month", "quarter", "year"]

# numpy's unit, how many of them make a period, and how far into its period 1970-01-01 (a Thursday) is.
_UNITS = {"day": ("D", 1, 0), "week": ("D", 7, 3), "month": ("M", 1, 0), "quarter": ("M", 3, 0), "year": ("M", 12, 0)}


def numbers(dates: Array, unit: Unit) -> Array:
    base, length, phase = _UNITS[unit]
    return np.asarray((dates.astype(f"datetime64[{base}]").astype(np.int64) + phase) // length)


def starts(periods: Array, unit: Unit) -> Array:
    base, length, phase = _UNITS[unit]
    return np.asarray((periods * length - phase).astype(f"datetime64[{base}]").astype("datetime64[D]"))
