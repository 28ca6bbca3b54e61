"""Rescales, bins and fills a column. Each result has one value per row."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, centered, ratio, total, varying
from sqai_defs.engine.capabilities.catalogue import stats
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import RETURNS, SPIKED, VALUES
from sqai_defs.engine.capabilities.kinds import Array, Ddof, Numbers, NumbersWithNulls, Padded, Positives, Tail
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_rows
from sqai_defs.engine.capabilities.rounding import net

HOLES = [1, None, None, 7, 8, None]


@exact(VALUES, per_row=True, min_rows=2)
def standardize(values: Numbers, ddof: Ddof = 1) -> Array:
    """Distance of each value from the mean, in sample standard deviations."""
    return centered(varying(values)) / stats.std(values, ddof)


@exact(VALUES, per_row=True)
def min_max_scale(values: Numbers, low: float = 0, high: float = 1) -> Array:
    """Maps the smallest value to `low` and the largest to `high`; by default, to 0 and 1."""
    return np.asarray(low + (values - values.min()) / np.ptp(varying(values)) * (high - low))


@exact(SPIKED, per_row=True)
def robust_scale(values: Numbers) -> Array:
    """Distance of each value from the median, in interquartile ranges."""
    return ratio(values - stats.median(values), stats.iqr(values), "the interquartile range")


@exact(VALUES, per_row=True)
def share_of_total(values: Numbers) -> Array:
    """Each value as a fraction of the sum."""
    return ratio(values, net(values), "the total")


@exact(SPIKED, 12, 20, per_row=True)
def clip(values: Numbers, low: float | None = None, high: float | None = None) -> Array:
    """Limits values to `low` and `high`."""
    require((low, high) != (None, None), "Give `low`, `high` or both.")
    require(low is None or high is None or low <= high, "`low` can't be above `high`.")
    return np.clip(values, low, high)


@exact(SPIKED, 0.125, per_row=True)
def winsorize(values: Numbers, proportion: Tail = 0.05) -> Array:
    """Replaces the floor(proportion * n) most extreme values at each end with the nearest one that remains."""
    ordered, cut = np.sort(values), stats.trimmed_count(values, proportion)
    return np.asarray(np.clip(values, ordered[cut], ordered[-1 - cut]))


@exact(VALUES, [13, 18], per_row=True)
def bin_(values: Numbers, edges: Annotated[list[float], Meta(min_length=1, max_length=10_000)]) -> Integers:
    """Each value's bin: 0 below the first edge, 1 from that edge up to but excluding the second, and so on."""
    require((np.diff(edges) > 0).all(), "`edges` must increase.")
    return np.searchsorted(edges, values, "right")


@exact(VALUES, 4, per_row=True)
def quantile_bin(values: Numbers, bins: Annotated[int, Meta(ge=2, le=1000)] = 4) -> Integers:
    """Each value's quantile group, from 1; a value on a boundary goes to the lower group."""
    return 1 + np.searchsorted(stats.quantiles(values, [k / bins for k in range(1, bins)]), values)


@pinned(VALUES, per_row=True)
def log(values: Numbers, offset: float = 0) -> Array:
    """Natural logarithm of each value plus an offset; an offset of 1 admits zeros."""
    require_defined(values.min() + offset > 0, "Only positive values have a logarithm. Add an `offset`.")
    return np.log1p(values) if offset == 1 else np.log(values + offset)


class Powered(NamedTuple):
    values: Array
    power: float


def _powered(values: Array, powered: Array, power: float) -> Powered:
    before, after = (np.ptp(column) / (np.abs(column).max() or 1) for column in (values, powered))
    require_defined(
        after >= 1e-9 * before,
        "At that power, rounding makes the results all but equal. Divide the values by their median first.",
    )
    return Powered(powered, power)


@pinned(SPIKED, per_row=("values",), min_rows=2, max_rows=200_000)
def box_cox(values: Positives, power: float | None = None) -> Powered:
    """Power transform of positive values; a null power (lambda) is fitted by maximum likelihood."""
    if power is None:
        power = float(scipy.stats.boxcox_normmax(varying(values), method="mle"))
    return _powered(values, scipy.special.boxcox(values, power), power)


@pinned(RETURNS, per_row=("values",), min_rows=2, max_rows=200_000)
def yeo_johnson(values: Numbers, power: float | None = None) -> Powered:
    """Power transform that admits zero and negative values; a null power is fitted by maximum likelihood."""
    if power is None:
        with np.errstate(over="ignore"):
            power = float(scipy.stats.yeojohnson_normmax(varying(values)))
    return _powered(values, scipy.stats.yeojohnson(values, power), power)


@pinned([1, 2, 3], per_row=True)
def softmax(values: Numbers) -> Array:
    """Turns scores into probabilities that add up to 1."""
    weights = np.exp(values - values.max())
    return np.asarray(weights / total(weights))


@exact(HOLES, ordered=True)
def fill_forward(values: NumbersWithNulls) -> Padded:
    """Replaces each null with the last value before it; leading nulls stay null."""
    return np.ma.masked_invalid(values[np.maximum.accumulate(np.arange(len(values)) * ~np.isnan(values))])


@exact(HOLES, per_row=True)
def impute(values: NumbersWithNulls, method: Literal["mean", "median", "zero"] = "median") -> Array:
    """Replaces nulls with the median or mean of the other values, or with zero."""
    if method == "zero":
        return np.nan_to_num(values)
    known = values[~np.isnan(values)]
    require_rows(len(known), 1, "value that isn't null")
    return np.nan_to_num(values, nan=average(known) if method == "mean" else stats.median(known))


@pinned(HOLES, ordered=True)
def interpolate(values: NumbersWithNulls) -> Padded:
    """Replaces nulls by straight lines between their neighbours; those at either end stay null."""
    known = np.flatnonzero(~np.isnan(values))
    require_rows(len(known), 1, "value that isn't null")
    return np.ma.masked_invalid(np.interp(np.arange(len(values)), known, values[known], np.nan, np.nan))
