"""The structure of an evenly spaced series: autocorrelation, trend, seasons, peaks and breaks."""

import math
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, centered, ratio, total, varying
from sqai_defs.engine.capabilities.catalogue import stats, stats_pairs, timeseries_windows
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import OUTCOMES, PAIRED, QUARTERS, RETURNS, VALUES
from sqai_defs.engine.capabilities.kinds import Array, Flags, Lags, NonNegative, Numbers, Padded, Period, Positive, Size
from sqai_defs.engine.capabilities.least_squares import is_perfect, lagged, least_squares, with_intercept, with_noise
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers, Test
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_rows

# MacKinnon (1994): polynomials in the statistic, for one series with a constant, that give a normal score.
_ADF_LOW_TAIL = (2.1659, 1.4412, 0.038269)
_ADF_HIGH_TAIL = (1.7339, 0.93202, -0.12745, -0.010368)
# Kwiatkowski, Phillips, Schmidt and Shin (1992): critical values for level stationarity, and their p-values.
_KPSS_TABLE = ((0.347, 0.463, 0.574, 0.739), (0.1, 0.05, 0.025, 0.01))


def _lagged_products(x: Array, y: Array, lags: int) -> Array:
    require_rows(len(x), lags + 1, "values for that many lags")
    dx, dy = centered(varying(x)), centered(varying(y))
    return np.asarray(
        np.array([dx[: len(x) - lag] @ dy[lag:] for lag in range(lags + 1)]) / math.sqrt(dx @ dx) / math.sqrt(dy @ dy)
    )


@pinned(QUARTERS, 4, ordered=True)
def acf(values: Numbers, lags: Annotated[int, Meta(ge=1, le=1000)] = 10) -> Array:
    """Autocorrelation at lags 0 to `lags`, each divided by the whole series' variance."""
    products = _lagged_products(values, values, lags)
    return np.asarray(products / products[0])


@pinned(QUARTERS, 4, ordered=True)
def pacf(values: Numbers, lags: Lags = 10) -> Array:
    """Partial autocorrelation at lags 0 to `lags`, from the Yule-Walker equations."""
    r = acf(values, lags)
    return np.array([1, *(scipy.linalg.solve_toeplitz(r[:k], r[1 : k + 1])[-1] for k in range(1, lags + 1))])


@pinned(VALUES, PAIRED, 3, ordered=True)
def cross_correlation(x: Numbers, y: Numbers, lags: Lags = 10) -> Array:
    """Correlation of x with y 0 to `lags` rows later: a peak at k means that x leads y by k."""
    return _lagged_products(x, y, lags)


@pinned(QUARTERS, 4, ordered=True, max_rows=1_000_000)
def ljung_box(values: Numbers, lags: Lags = 10) -> Test:
    """Test for any autocorrelation up to a lag: a small p-value means there is some."""
    n = len(values)
    statistic = n * (n + 2) * total(np.square(acf(values, lags)[1:]) / (n - np.arange(1, lags + 1)))
    return Test(statistic, scipy.special.chdtrc(lags, statistic))


@exact(RETURNS, ordered=True, min_rows=2)
def durbin_watson(residuals: Numbers) -> float:
    """First-order autocorrelation statistic of residuals: 2 means none, and less means positive."""
    return ratio(total(np.square(np.diff(residuals))), total(np.square(residuals)), "every residual")


@pinned(QUARTERS, ordered=True, min_rows=6, max_rows=100_000)
def adf(values: Numbers, lags: Annotated[int, Meta(ge=0, le=100)] = 1) -> Test:
    """Augmented Dickey-Fuller unit root test with a constant: a small p-value means the series is stationary."""
    require_rows(len(values), 2 * lags + 4, "values for that many lags")
    changes = np.diff(values)
    design = with_intercept(np.column_stack([centered(values)[lags:-1], lagged(changes, lags)]))
    fit = with_noise(least_squares(design, changes[lags:]), changes)
    statistic = fit.coefficients[1] / fit.standard_errors[1]
    if not -18.83 <= statistic <= 2.74:
        return Test(statistic, float(statistic > 0))
    score = np.polynomial.polynomial.polyval(statistic, _ADF_LOW_TAIL if statistic <= -1.61 else _ADF_HIGH_TAIL)
    return Test(statistic, scipy.special.ndtr(score))


@pinned(QUARTERS, ordered=True, min_rows=6, max_rows=1_000_000)
def kpss(values: Numbers, lags: Lags | None = None) -> Test:
    """KPSS test: a small p-value (reported within 0.01 to 0.1) means not stationary. Lags default to 4(n/100)^0.25."""
    n = len(values)
    lags = lags or int(4 * (n / 100) ** 0.25)
    bartlett = 1 - np.arange(1, lags + 1) / (lags + 1)
    long_run = stats.variance(values, 0) * (1 + 2 * total(bartlett * acf(values, lags)[1:]))
    statistic = total(np.square(np.cumsum(centered(values)))) / (n * n * long_run)
    return Test(statistic, float(np.interp(statistic, *_KPSS_TABLE)))


@pinned(VALUES, [3, 5, 9, 4, 8, 7, 12, 6], ordered=True, min_rows=5, max_rows=100_000)
def granger_causality(cause: Numbers, effect: Numbers, lags: Annotated[int, Meta(ge=1, le=50)] = 1) -> Test:
    """F test of whether one series' past helps to predict another beyond that one's own past."""
    require_rows(len(effect), 3 * lags + 2, "values for that many lags")
    own = with_intercept(lagged(effect, lags))
    full = with_noise(least_squares(np.column_stack([own, lagged(cause, lags)]), effect[lags:]), effect)
    statistic = max(0, least_squares(own, effect[lags:]).squared_error / full.squared_error - 1) * full.freedom / lags
    return Test(statistic, scipy.special.fdtrc(lags, full.freedom, statistic))


class Trend(NamedTuple):
    slope: float
    intercept: float


@exact(QUARTERS, ordered=True, min_rows=2)
def trend(values: Numbers) -> Trend:
    """Least-squares line through a series: its change per row, and its level at the first row."""
    rows = np.arange(len(values), dtype=np.float64)
    slope = stats_pairs.covariance(rows, values) / stats.variance(rows)
    return Trend(slope, average(values) - slope * average(rows))


@exact(QUARTERS, ordered=True, min_rows=2)
def detrend(values: Numbers) -> Array:
    """The series minus its least-squares trend line."""
    line = trend(values)
    return values - (line.intercept + line.slope * np.arange(len(values)))


@pinned(QUARTERS, ordered=True, min_rows=3, max_rows=1_000_000)
def mann_kendall(values: Numbers) -> Test:
    """Test for a monotonic trend: Kendall's tau-b against time, by the normal approximation without correction."""
    return Test.of(scipy.stats.kendalltau(np.arange(len(values)), varying(values), method="asymptotic"))


Seasonality = Literal["additive", "multiplicative"]


def require_seasons(values: Array, period: int, model: Seasonality) -> None:
    require_rows(len(values), 2 * period, "values (two full periods)")
    require(model == "additive" or values.min() > 0, "A multiplicative model needs positive values.")


class Decomposition(NamedTuple):
    trend: Padded
    seasonal: Array
    residual: Padded


@exact(QUARTERS, 4, ordered=True)
def decompose(values: Numbers, period: Period, model: Seasonality = "additive") -> Decomposition:
    """Classical split into a centred moving-average trend, a repeating seasonal part and a residual."""
    require_seasons(values, period, model)
    remove = np.subtract if model == "additive" else np.divide
    means = np.asarray(timeseries_windows.rolling_mean(values, period))[period - 1 :]
    half = period // 2
    level = np.pad(means if period % 2 else (means[1:] + means[:-1]) / 2, half, constant_values=np.nan)
    seasons = [
        season[~np.isnan(season)] for season in (remove(values[i::period], level[i::period]) for i in range(period))
    ]
    effects = np.array([average(season) for season in seasons])
    seasonal = np.resize(remove(effects, average(effects)), len(values))
    return Decomposition(
        np.ma.masked_invalid(level), seasonal, np.ma.masked_invalid(remove(remove(values, level), seasonal))
    )


@exact(QUARTERS, 4, ordered=True)
def seasonally_adjust(values: Numbers, period: Period, model: Seasonality = "additive") -> Array:
    """The series without the seasonal part of its classical decomposition."""
    seasonal = decompose(values, period, model).seasonal
    return values - seasonal if model == "additive" else values / seasonal


@pinned(QUARTERS, ordered=True, min_rows=6, max_rows=1_000_000)
def dominant_period(values: Numbers) -> float:
    """Length in rows of the strongest cycle in the detrended series' Fourier spectrum."""
    cycles = detrend(values)
    require_defined(not is_perfect(cycles, values), "A straight line has no cycle.")
    return len(values) / (1 + int(np.abs(np.fft.rfft(cycles))[1:].argmax()))


class Cycle(NamedTuple):
    trend: Array
    cycle: Array


@pinned(QUARTERS, ordered=True, min_rows=4)
def hp_filter(values: Numbers, smoothing: Annotated[float, Meta(gt=0, le=1e12)] = 1600) -> Cycle:
    """Hodrick-Prescott split into trend and cycle; 1600 suits quarterly data."""
    inner = np.ones(len(values) - 2)
    bands = smoothing * np.array([np.convolve(inner, band) for band in ([0, 0, 1], [0, -2, -2], [1, 4, 1])])
    bands[2] += 1
    factor, level = scipy.linalg.cholesky_banded(bands), np.zeros(len(values))
    # Heavy smoothing leaves one solution only three right digits. Each further one, of what is left, adds as many.
    for _ in range(5):
        roughness = np.diff(np.pad(np.diff(level, 2), 2), 2)
        level += scipy.linalg.cho_solve_banded((factor, False), values - level - smoothing * roughness)
    return Cycle(level, values - level)


class Peaks(NamedTuple):
    rows: Integers
    values: Array


@pinned(QUARTERS, ordered=True, max_rows=50_000)
def peaks(values: Numbers, prominence: NonNegative = 0, distance: Size = 1) -> Peaks:
    """Local maxima that stand out by at least `prominence` and are `distance` rows apart; rows count from 0."""
    rows = scipy.signal.find_peaks(values, prominence=prominence, distance=distance)[0]
    return Peaks(rows, values[rows])


class Segments(NamedTuple):
    rows: Integers
    means: list[float]


def _best_split(values: Array, start: int, end: int, shortest: int) -> tuple[float, int]:
    """The squared error that the best cut of a segment saves, and the row after that cut."""
    n = end - start
    if n < 2 * shortest or np.ptp(values[start:end]) == 0:
        return 0.0, start
    sizes = np.arange(shortest, n - shortest + 1)
    savings = np.square(np.cumsum(centered(values[start:end]))[sizes - 1]) * n / (sizes * (n - sizes))
    return float(savings.max()), start + int(sizes[savings.argmax()])


@pinned([5, 6, 5, 6, 5, 12, 13, 12, 13, 12], ordered=True, min_rows=4, max_rows=200_000)
def change_points(
    values: Numbers, max_changes: Lags = 10, min_size: Size = 2, penalty: Positive | None = None
) -> Segments:
    """Rows (from 0) where the mean changes, by binary segmentation. A cut must save `penalty` in squared error: by
    default 3 ln(n) times the noise variance, taken as half the mean squared difference."""
    penalty = penalty or 3 * math.log(len(values)) * average(np.square(np.diff(values))) / 2
    segments = {(0, len(values)): _best_split(values, 0, len(values), min_size)}
    for _ in range(max_changes):
        (start, end), (saving, cut) = max(segments.items(), key=lambda item: item[1][0])
        if saving <= penalty:
            break
        del segments[start, end]
        segments |= {part: _best_split(values, *part, min_size) for part in ((start, cut), (cut, end))}
    parts = sorted(segments)
    return Segments(np.array([start for start, _ in parts[1:]]), [average(values[start:end]) for start, end in parts])


@exact(OUTCOMES, ordered=True)
def longest_streak(flags: Flags) -> int:
    """Most consecutive rows that are true."""
    return int(np.diff(np.flatnonzero(~np.pad(flags, 1))).max()) - 1
