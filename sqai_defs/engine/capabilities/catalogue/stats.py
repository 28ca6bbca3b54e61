"""Descriptive statistics of one column."""

import math
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, centered, ratio, squared_deviations, total, varying
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import GROUPS, SPIKED, VALUES, WEIGHTS
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Ddof,
    Label,
    Labels,
    NonNegatives,
    Numbers,
    Positives,
    Probability,
    Size,
    Steps,
    Tail,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require_defined, require_rows
from sqai_defs.engine.capabilities.rounding import EPSILON, net, running_shares

Interpolation = Literal["linear", "lower", "higher", "nearest", "midpoint"]


@exact(VALUES, min_rows=0)
def sum_(values: Numbers) -> float:
    """Sum, computed exactly and rounded once."""
    return total(values)


@exact(VALUES)
def mean(values: Numbers) -> float:
    """Arithmetic mean."""
    return average(values)


@exact(VALUES)
def median(values: Numbers) -> float:
    """The middle value, or the mean of the two middle values."""
    return float(np.median(values))


@exact(VALUES)
def min_(values: Numbers) -> float:
    """The smallest value."""
    return float(values.min())


@exact(VALUES)
def max_(values: Numbers) -> float:
    """The largest value."""
    return float(values.max())


@exact(VALUES)
def range_(values: Numbers) -> float:
    """The largest value minus the smallest."""
    return float(np.ptp(values))


@exact([1.1, 0.9, 1.2])
def product(values: Numbers) -> float:
    """Product of all values."""
    mantissas, exponents = np.frexp(np.sort(values))
    mantissa, exponent = 1.0, int(exponents.sum(dtype=np.int64))
    # The exponent is kept apart, so a run of small or large factors can't underflow or overflow on the way.
    for factor in mantissas.tolist():
        mantissa, carry = math.frexp(mantissa * factor)
        exponent += carry
    return math.ldexp(mantissa, exponent)


def _positions(q: Any, count: int) -> Any:
    """Where quantiles fall in sorted values: on one, or midway between two, if they miss that only by rounding."""
    positions = q * (count - 1)
    nearest = np.rint(2 * positions) / 2
    return np.where(abs(positions - nearest) <= EPSILON * (count - 1), nearest, positions)


@exact(VALUES, 0.9)
def quantile(values: Numbers, q: Probability, method: Interpolation = "linear") -> float:
    """The value below which a fraction q of the data lies; linear interpolation matches Excel's PERCENTILE.INC."""
    position = float(_positions(q, len(values)))
    if position.is_integer() or method == "nearest":
        return float(np.partition(values, round(position))[round(position)])
    return float(np.quantile(values, q, method=method))


@exact(VALUES, [0.25, 0.5, 0.75])
def quantiles(values: Numbers, q: Annotated[list[Probability], Meta(min_length=1, max_length=1001)]) -> Array:
    """Several quantiles at once, by linear interpolation."""
    ordered, positions = np.sort(values), _positions(np.array(q), len(values))
    return np.where(positions % 1 == 0, ordered[positions.astype(np.int64)], np.quantile(ordered, q))


@exact(VALUES, 15)
def percentile_rank(values: Numbers, score: float) -> float:
    """Fraction of the values that are at or below a score."""
    return average(values <= score)


@exact(VALUES)
def variance(values: Numbers, ddof: Ddof = 1) -> float:
    """Sample variance; ddof = 0 gives the population variance."""
    require_rows(len(values), ddof + 1, "values")
    return squared_deviations(values) / (len(values) - ddof)


@exact(VALUES)
def std(values: Numbers, ddof: Ddof = 1) -> float:
    """Sample standard deviation; ddof = 0 gives the population's."""
    return math.sqrt(variance(values, ddof))


@exact(VALUES, min_rows=2)
def standard_error(values: Numbers) -> float:
    """Standard error of the mean: the sample standard deviation over the square root of n."""
    return math.sqrt(variance(values) / len(values))


@exact(VALUES, min_rows=2)
def coefficient_of_variation(values: Numbers) -> float:
    """Sample standard deviation divided by the mean."""
    return ratio(std(values), average(values) if net(values) else 0, "the mean")


@exact(VALUES)
def iqr(values: Numbers) -> float:
    """Interquartile range: the third quartile minus the first, by linear interpolation."""
    return quantile(values, 0.75) - quantile(values, 0.25)


@exact(VALUES)
def mad(values: Numbers) -> float:
    """Median absolute deviation from the median, unscaled; times 1.4826 it estimates a normal standard deviation."""
    return median(np.abs(values - median(values)))


@exact(VALUES)
def mean_absolute_deviation(values: Numbers) -> float:
    """Mean distance from the mean."""
    return average(np.abs(centered(values)))


@exact(VALUES)
def rms(values: Numbers) -> float:
    """Root mean square."""
    return math.sqrt(average(np.square(values)))


@exact(VALUES, 3)
def central_moment(values: Numbers, order: Annotated[int, Meta(ge=2, le=10)]) -> float:
    """Mean of the deviations from the mean, each raised to a power."""
    deviations = powers = centered(values)
    for _ in range(order - 1):
        powers = powers * deviations
    return average(powers)


@exact(VALUES, min_rows=3)
def skewness(values: Numbers) -> float:
    """Sample skewness, adjusted for bias as in Excel's SKEW and pandas."""
    n = len(values)
    return central_moment(centered(varying(values)) / std(values), 3) * (n * n / ((n - 1) * (n - 2)))


@exact(VALUES, min_rows=4)
def kurtosis(values: Numbers) -> float:
    """Sample excess kurtosis (0 for a normal), adjusted for bias as in Excel's KURT and pandas."""
    n = len(values)
    fourth = central_moment(centered(varying(values)) / std(values, 0), 4)
    return ((n + 1) * fourth - 3 * (n - 1)) * (n - 1) / ((n - 2) * (n - 3))


@pinned(VALUES)
def geometric_mean(values: Positives) -> float:
    """The nth root of the product of n positive values."""
    return math.exp(average(np.log(values)))


@exact(VALUES)
def harmonic_mean(values: Positives) -> float:
    """Reciprocal of the mean of the reciprocals."""
    return 1 / average(1 / values)


def trimmed_count(values: Array, proportion: float) -> int:
    # In binary, 0.29 * 100 is a hair under 29.
    return int(Fraction(repr(proportion)) * len(values))


@exact(SPIKED, 0.125)
def trimmed_mean(values: Numbers, proportion: Tail = 0.1) -> float:
    """Mean after dropping floor(proportion * n) values from each end."""
    cut = trimmed_count(values, proportion)
    return average(np.sort(values)[cut : len(values) - cut])


@exact(VALUES, WEIGHTS)
def weighted_mean(values: Numbers, weights: NonNegatives) -> float:
    """Mean in which each value counts in proportion to its weight."""
    return ratio(total(values * weights), total(weights), "the total weight")


@exact(VALUES, WEIGHTS)
def weighted_variance(values: Numbers, weights: NonNegatives, ddof: Ddof = 0) -> float:
    """Weighted population variance; ddof = 1 treats the weights as counts in a sample."""
    require_defined(total(weights) > ddof, "The weights must add up to more than `ddof`.")
    return total(weights * np.square(values - weighted_mean(values, weights))) / (total(weights) - ddof)


@exact(VALUES, WEIGHTS)
def weighted_std(values: Numbers, weights: NonNegatives, ddof: Ddof = 0) -> float:
    """Square root of the weighted population variance; ddof = 1 treats the weights as counts in a sample."""
    return math.sqrt(weighted_variance(values, weights, ddof))


@exact(VALUES, WEIGHTS, 0.5)
def weighted_quantile(values: Numbers, weights: NonNegatives, q: Probability = 0.5) -> float:
    """Smallest value at which the cumulative weight reaches a fraction q; by default, the weighted median."""
    require_defined(weights.any(), "It is undefined because the total weight is zero.")
    values, weights = values[weights > 0], weights[weights > 0]
    order = np.lexsort((weights, values))
    return float(values[order[np.argmax(running_shares(weights[order]) >= q) if q < 1 else -1]])


class Description(NamedTuple):
    n: int
    mean: float
    std: float | None
    min: float
    q1: float
    median: float
    q3: float
    max: float


@exact(VALUES)
def describe(values: Numbers) -> Description:
    """Count, mean, sample standard deviation (null for one value), extremes and quartiles."""
    spread = std(values) if len(values) > 1 else None
    return Description(len(values), average(values), spread, *quantiles(values, [0, 0.25, 0.5, 0.75, 1]))


class Histogram(NamedTuple):
    edges: Array
    counts: Integers


@exact(VALUES, 4, max_rows=10_000_000)
def histogram(values: Numbers, bins: Steps = 10) -> Histogram:
    """Counts in equal-width bins, each closed on the left and the last on both sides."""
    # Edges are worked out in decimal, or 0.3 would fall below the edge at three tenths.
    low, high = (Fraction(repr(end)) for end in np.histogram_bin_edges(values, bins)[[0, -1]].tolist())
    width = (high - low) / bins
    edges = np.array([float(low + step * width) for step in range(bins + 1)])
    return Histogram(edges, np.histogram(values, edges)[0])


@exact(VALUES, per_row=True)
def rank(
    values: Numbers, ties: Literal["average", "min", "max", "dense"] = "average", descending: bool = False
) -> Array:
    """Rank of each value, from 1 for the smallest."""
    _, positions, counts = np.unique(-values if descending else values, return_inverse=True, return_counts=True)
    last = np.cumsum(counts)
    ranks = {"average": last - (counts - 1) / 2, "min": last - counts + 1, "max": last, "dense": np.cumsum(counts > 0)}
    return np.asarray(ranks[ties][positions])


@pinned(VALUES, [12, 16, 20], min_rows=2, max_rows=100_000)
def kde(values: Numbers, at: Annotated[list[float], Meta(min_length=1, max_length=1000)]) -> Array:
    """Gaussian kernel density estimate at the given points, with Scott's bandwidth."""
    return np.asarray(scipy.stats.gaussian_kde(varying(values))(at))


@exact(GROUPS)
def mode(values: Labels) -> Label:
    """The most frequent value; of several, the smallest."""
    return values.names[values.counts.argmax()]


class Frequency(NamedTuple):
    value: Label
    n: int
    share: float


@exact(GROUPS)
def frequencies(values: Labels) -> list[Frequency]:
    """How often each distinct value occurs, most frequent first."""
    counts = values.counts.tolist()
    order = np.argsort(-values.counts, kind="stable").tolist()
    return [Frequency(values.names[code], counts[code], counts[code] / len(values.codes)) for code in order]


@exact(GROUPS, min_rows=0)
def count_distinct(values: Labels) -> int:
    """Number of distinct values."""
    return len(values.names)


@pinned(GROUPS)
def entropy(values: Labels) -> float:
    """Shannon entropy of the categories' frequencies, in bits."""
    shares = values.counts / len(values.codes)
    return -total(shares * np.log2(shares))


@exact(VALUES)
def gini(values: NonNegatives) -> float:
    """Gini coefficient, with no small-sample correction: 0 when all are equal, near 1 when one has everything."""
    n = len(values)
    return ratio(total(np.sort(values) * np.arange(1 - n, n, 2)), n * total(values), "the total")


@pinned(VALUES)
def theil_index(values: Positives) -> float:
    """Theil's T index of inequality, with natural logarithms."""
    relative = values / average(values)
    return average(relative * np.log(relative))


@exact(VALUES, 4)
def lorenz_curve(values: NonNegatives, steps: Steps = 10) -> Array:
    """Share of the total held by the smallest 1/steps, 2/steps and so on of the rows, in whole rows."""
    held = np.concatenate([[0], np.cumsum(np.sort(values))])
    return ratio(held[np.arange(1, steps + 1) * len(values) // steps], held[-1], "the total")


@exact(VALUES)
def herfindahl(values: NonNegatives) -> float:
    """Herfindahl-Hirschman index: the sum of squared shares of the total, from 1/n to 1."""
    return total(np.square(ratio(values, total(values), "the total")))


@exact(VALUES, 3)
def top_share(values: NonNegatives, n: Size) -> float:
    """Share of the total that the n largest values make up."""
    return ratio(total(np.sort(values)[-n:]), total(values), "the total")
