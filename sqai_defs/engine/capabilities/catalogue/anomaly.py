"""Finds values that don't belong. Rows count from 0."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import average, varying
from sqai_defs.engine.capabilities.catalogue import hypothesis, stats, timeseries_windows, transform
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import QUARTERS, SPIKED, TABLE
from sqai_defs.engine.capabilities.kinds import Array, NonNegative, Numbers, Period, Positive, Table
from sqai_defs.engine.capabilities.least_squares import least_squares
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require_defined, require_rows
from sqai_defs.engine.capabilities.rounding import EPSILON


class Outliers(NamedTuple):
    low: float
    high: float
    rows: Integers
    values: Array


def _outside(values: Array, low: float, high: float) -> Outliers:
    rows = np.flatnonzero((values < low) | (values > high))
    return Outliers(low, high, rows, values[rows])


@exact(SPIKED, 2, per_row=("rows",), min_rows=2)
def zscore(values: Numbers, threshold: Positive = 3) -> Outliers:
    """Outliers more than `threshold` sample standard deviations from the mean."""
    mean, reach = average(values), threshold * stats.std(values)
    return _outside(values, mean - reach, mean + reach)


@exact(SPIKED, per_row=("rows",))
def mad(values: Numbers, threshold: Positive = 3.5) -> Outliers:
    """Outliers whose modified z-score, 0.6745 (x - median) / MAD, is beyond `threshold`."""
    middle, spread = stats.median(values), stats.mad(values)
    require_defined(
        spread or (values == middle).all(), "Most values are equal, so the MAD is zero. Try anomaly.zscore."
    )
    return _outside(values, middle - threshold * spread / 0.6745, middle + threshold * spread / 0.6745)


@exact(SPIKED, per_row=("rows",))
def iqr(values: Numbers, multiplier: Positive = 1.5) -> Outliers:
    """Outliers more than `multiplier` interquartile ranges beyond the quartiles."""
    first, third = stats.quantiles(values, [0.25, 0.75])
    return _outside(values, first - multiplier * (third - first), third + multiplier * (third - first))


@exact([10, 11, 10, 12, 11, 25, 11, 10], ordered=True, min_rows=2)
def control_chart(values: Numbers) -> Outliers:
    """Points outside an individuals chart's limits: the mean plus or minus 2.66 mean moving ranges."""
    mean, reach = average(values), 2.66 * average(np.abs(np.diff(values)))
    return _outside(values, mean - reach, mean + reach)


class Flagged(NamedTuple):
    rows: Integers
    values: Array


@exact(SPIKED, 4, ordered=True)
def rolling_zscore(values: Numbers, window: Period, threshold: Positive = 3) -> Flagged:
    """Values more than `threshold` standard deviations from the mean of the `window` rows before them."""
    require_rows(len(values), window + 1, "values to fill the window")
    means, spreads = (
        np.asarray(f(values, window))[window - 1 : -1]
        for f in (timeseries_windows.rolling_mean, timeseries_windows.rolling_std)
    )
    means = np.where(spreads == 0, values[window - 1 : -1], means)  # A rounded mean would flag a constant run.
    rows = window + np.flatnonzero(np.abs(values[window:] - means) > threshold * spreads)
    return Flagged(rows, values[rows])


class Grubbs(NamedTuple):
    statistic: float
    p_value: float
    value: float


@pinned(SPIKED, min_rows=3)
def grubbs(values: Numbers) -> Grubbs:
    """Two-sided test of whether the value furthest from the mean is an outlier in normal data."""
    values, n = np.sort(values), len(values)
    distances = np.abs(transform.standardize(values))
    statistic = float(distances.max())
    unexplained = max(0, 1 - n * statistic**2 / (n - 1) ** 2)
    return Grubbs(statistic, min(1, n * scipy.special.betainc(n / 2 - 1, 0.5, unexplained)), values[distances.argmax()])


class Cusum(NamedTuple):
    upper: Array
    lower: Array
    rows: Integers


@exact([10, 11, 9, 12, 13, 13, 14, 13], 10, 1, ordered=True)
def cusum(values: Numbers, target: float, std: Positive, slack: NonNegative = 0.5, threshold: Positive = 5) -> Cusum:
    """Tabular CUSUM chart in standard deviations from a target, and the rows where either side passes `threshold`."""
    upper, lower = (
        np.array(list(accumulate(side.tolist(), lambda run, z: max(0.0, run + z - slack), initial=0.0))[1:])
        for side in ((values - target) / std, (target - values) / std)
    )
    return Cusum(upper, lower, np.flatnonzero(np.maximum(upper, lower) > threshold))


@pinned(TABLE, per_row=True, min_rows=3)
def mahalanobis(table: Table) -> Array:
    """Each row's distance from the mean row, allowing for the columns' sample covariance."""
    deviations = varying(table.values) - table.values.mean(axis=0)
    precision = least_squares(deviations, deviations[:, 0]).unit_covariance * (len(deviations) - 1)
    return np.asarray(np.sqrt(((deviations @ precision) * deviations).sum(axis=1).clip(min=0)))


class Benford(NamedTuple):
    counts: Integers
    statistic: float
    p_value: float


@pinned(QUARTERS)
def benford(values: Numbers) -> Benford:
    """Counts of the leading digits 1 to 9, zeros aside, and a chi-squared test against Benford's law."""
    sizes = np.abs(values[values != 0])
    require_rows(len(sizes), 1, "value that isn't zero")
    decades = range(int(np.log10(sizes.min())) - 1, int(np.log10(sizes.max())) + 2)
    # The nudge keeps 0.7 + 0.1, which is a hair less in binary, among the eights.
    starts = np.array([float(f"{digit}e{decade}") for decade in decades for digit in range(1, 10)]) * (1 - 2 * EPSILON)
    counts = np.bincount((np.searchsorted(starts, sizes, "right") - 1) % 9, minlength=9)
    test = hypothesis.chi2_goodness_of_fit(counts, np.log10(1 + 1 / np.arange(1, 10)))
    return Benford(counts, test.statistic, test.p_value)
