"""Forecasts of an evenly spaced series, and measures of their error."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, ratio, total
from sqai_defs.engine.capabilities.catalogue import stats, timeseries, timeseries_windows
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import PAIRED, QUARTERS, VALUES
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Lags,
    Level,
    NonNegatives,
    Numbers,
    Period,
    Probability,
    Sample,
    Size,
    Smoothing,
    Steps,
)
from sqai_defs.engine.capabilities.least_squares import lagged, least_squares, with_intercept
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require, require_rows, require_within

MAX_FITTED_ROWS = 5_000
MAX_BACKTEST_ROWS = 20_000
"""Rows times folds."""


def _ahead(horizon: int) -> Array:
    return np.arange(1, horizon + 1)


@exact(QUARTERS, 4, ordered=True)
def naive(values: Numbers, horizon: Steps = 1) -> Array:
    """Repeats the last value."""
    return np.full(horizon, values[-1])


@exact(QUARTERS, 4, 4, ordered=True)
def seasonal_naive(values: Numbers, horizon: Steps, period: Period) -> Array:
    """Repeats the last full season."""
    require_rows(len(values), period, "values (one full period)")
    return np.resize(values[-period:], horizon)


@exact(QUARTERS, 4, ordered=True, min_rows=2)
def drift(values: Numbers, horizon: Steps = 1) -> Array:
    """Extends the line from the first value through the last."""
    return np.asarray(values[-1] + _ahead(horizon) * (values[-1] - values[0]) / (len(values) - 1))


@exact(QUARTERS, 2, 4, ordered=True)
def recent_mean(values: Numbers, horizon: Steps = 1, window: Size = 3) -> Array:
    """Repeats the mean of the last `window` values."""
    require_rows(len(values), window, "values to fill the window")
    return np.full(horizon, average(values[-window:]))


@exact(QUARTERS, 4, ordered=True, min_rows=2)
def linear_trend(values: Numbers, horizon: Steps = 1) -> Array:
    """Extends the least-squares line through the series."""
    line = timeseries.trend(values)
    return np.asarray(line.intercept + line.slope * (len(values) - 1 + _ahead(horizon)))


class Smoothed(NamedTuple):
    forecast: Array
    parameters: dict[str, float]
    rmse: float


def _smoothed(model: Callable[..., tuple[float, Array]], rows: int, **stated: float | None) -> Smoothed:
    """Runs a model that gives its squared one-step error and forecast, choosing unstated parameters to minimize it."""
    free = [name for name, value in stated.items() if value is None]

    def completed(guess: Any) -> dict[str, Any]:
        return stated | dict(zip(free, map(float, guess), strict=True))

    def loss(guess: Any) -> float:
        # The logarithm makes the optimizer's tolerances independent of the data's units.
        error = model(**completed(guess))[0]
        return math.log(error + 1e-300) if error < 1e300 else 700

    best = min(itertools.product((0.1, 0.5, 0.9), repeat=len(free)), key=loss)
    if free:
        best = scipy.optimize.minimize(loss, best, method="L-BFGS-B", bounds=[(1e-4, 1 - 1e-4)] * len(free)).x
    error, forecast = model(**completed(best))
    return Smoothed(forecast, completed(best), math.sqrt(error / rows))


@pinned(QUARTERS, 4, ordered=True, min_rows=3, max_rows=MAX_FITTED_ROWS)
def exponential_smoothing(values: Numbers, horizon: Steps = 1, alpha: Smoothing | None = None) -> Smoothed:
    """Simple exponential smoothing from the first value. A null alpha is fitted to the one-step errors."""

    def model(alpha: float) -> tuple[float, Array]:
        levels = timeseries_windows.ewma(values, alpha)
        return total(np.square(values[1:] - levels[:-1])), naive(levels, horizon)

    return _smoothed(model, len(values) - 1, alpha=alpha)


@pinned(QUARTERS, 4, ordered=True, min_rows=4, max_rows=MAX_FITTED_ROWS)
def holt(
    values: Numbers,
    horizon: Steps = 1,
    alpha: Smoothing | None = None,
    beta: Probability | None = None,
    damping: Smoothing = 1,
) -> Smoothed:
    """Holt's linear or damped trend, from the first value and first difference. Null parameters are fitted."""
    first, *rest = values.tolist()

    def model(alpha: float, beta: float) -> tuple[float, Array]:
        level, slope, squared = first, rest[0] - first, 0.0
        for value in rest:
            error = value - level - damping * slope
            level, slope = level + damping * slope + alpha * error, damping * slope + alpha * beta * error
            squared += error * error
        return squared, level + slope * np.cumsum(float(damping) ** _ahead(horizon))

    return _smoothed(model, len(rest), alpha=alpha, beta=beta)


@pinned(QUARTERS, 4, 4, ordered=True, max_rows=MAX_FITTED_ROWS)
def holt_winters(
    values: Numbers,
    horizon: Steps,
    period: Period,
    model: timeseries.Seasonality = "additive",
    alpha: Smoothing | None = None,
    beta: Probability | None = None,
    gamma: Probability | None = None,
) -> Smoothed:
    """Trend and seasons, started from the first two periods; gamma weighs the season against the new level. Null
    parameters are fitted."""
    require_rows(len(values), 2 * period, "values (two full periods)")
    require(model == "additive" or values.min() > 0, "A multiplicative model needs positive values.")
    apply, remove = (operator.add, operator.sub) if model == "additive" else (operator.mul, operator.truediv)
    first_slope = (average(values[period : 2 * period]) - average(values[:period])) / period
    first_level = average(values[:period]) - first_slope * (period + 1) / 2
    first_seasons = remove(values[:period], first_level + first_slope * _ahead(period)).tolist()
    series = values.tolist()

    def run(alpha: float, beta: float, gamma: float) -> tuple[float, Array]:
        level, slope, seasons, squared = first_level, first_slope, list(first_seasons), 0.0
        for row, value in enumerate(series):
            season, expected = seasons[row], level + slope
            error = value - apply(expected, season)
            level = expected + alpha * (remove(value, season) - expected)
            slope += beta * (level - expected)
            seasons.append(season + gamma * (remove(value, level) - season))
            squared += error * error
        with np.errstate(over="ignore"):  # Parameters that diverge are only being tried.
            return squared, apply(level + slope * _ahead(horizon), np.resize(seasons[-period:], horizon))

    return _smoothed(run, len(series), alpha=alpha, beta=beta, gamma=gamma)


@pinned(QUARTERS, 4, ordered=True, min_rows=3, max_rows=MAX_FITTED_ROWS)
def theta(values: Numbers, horizon: Steps = 1, alpha: Smoothing | None = None) -> Smoothed:
    """Theta method without seasons: simple exponential smoothing plus half the linear trend."""
    flat = exponential_smoothing(values, horizon, alpha)
    alpha = flat.parameters["alpha"]
    steps = np.arange(horizon) + (1 - (1 - alpha) ** len(values)) / alpha
    return flat._replace(forecast=flat.forecast + timeseries.trend(values).slope / 2 * steps)


@exact([0, 3, 0, 0, 5, 0, 2, 0], 2, ordered=True)
def croston(values: NonNegatives, horizon: Steps = 1, alpha: Smoothing = 0.1, debias: bool = False) -> Array:
    """Demand per period for an intermittent series with many zeros; `debias` applies the Syntetos-Boylan factor."""
    rows = np.flatnonzero(values)
    if not len(rows):
        return np.zeros(horizon)
    size, interval = (timeseries_windows.ewma(part, alpha)[-1] for part in (values[rows], np.diff(rows, prepend=-1)))
    return np.full(horizon, size / interval * (1 - debias * alpha / 2))


class Autoregression(NamedTuple):
    forecast: Array
    low: Array
    high: Array
    intercept: float
    coefficients: Array


@pinned(QUARTERS, 4, 4, ordered=True, min_rows=4, max_rows=100_000)
def autoregression(
    values: Numbers,
    horizon: Steps = 1,
    lags: Lags = 1,
    differences: Annotated[int, Meta(ge=0, le=2)] = 0,
    confidence: Level = 0.95,
) -> Autoregression:
    """ARIMA(lags, differences, 0) with a constant, by least squares, with normal prediction intervals."""
    require_rows(len(values), 2 * lags + differences + 2, "values for that many lags")
    series = np.diff(values, differences)
    fit = least_squares(with_intercept(lagged(series, lags)), series[lags:])
    polynomial = np.concatenate([[1], -fit.coefficients[1:]])
    for _ in range(differences):
        polynomial = np.convolve(polynomial, [1, -1])
    weights = -polynomial[:0:-1]
    path, response = values[-len(weights) :].tolist(), [0.0] * len(weights) + [1.0]
    for _ in range(horizon):
        path.append(fit.coefficients[0] + weights @ path[-len(weights) :])
        response.append(weights @ response[-len(weights) :])
    variance = fit.squared_error / len(fit.residuals) * np.cumsum(np.square(response[len(weights) : -1]))
    forecast, reach = np.array(path[-horizon:]), scipy.special.ndtri((1 + confidence) / 2) * np.sqrt(variance)
    return Autoregression(forecast, forecast - reach, forecast + reach, fit.coefficients[0], fit.coefficients[1:])


@exact(VALUES, PAIRED)
def mae(actual: Numbers, predicted: Numbers) -> float:
    """Mean absolute error."""
    return average(np.abs(predicted - actual))


@exact(VALUES, PAIRED)
def rmse(actual: Numbers, predicted: Numbers) -> float:
    """Root mean squared error."""
    return stats.rms(predicted - actual)


@exact(VALUES, PAIRED)
def bias(actual: Numbers, predicted: Numbers) -> float:
    """Mean error: positive when the predictions run high."""
    return average(predicted - actual)


@exact(VALUES, PAIRED)
def mape(actual: Numbers, predicted: Numbers) -> float:
    """Mean absolute percentage error, as a fraction."""
    return average(np.abs(ratio(predicted - actual, actual, "an actual value")))


@exact(VALUES, PAIRED)
def smape(actual: Numbers, predicted: Numbers) -> float:
    """Symmetric mean absolute percentage error, from 0 to 2; a zero predicted as zero is no error."""
    size = np.abs(actual) + np.abs(predicted)
    return average(np.where(size > 0, 2 * np.abs(predicted - actual) / size, 0))


@exact(VALUES, PAIRED)
def wape(actual: Numbers, predicted: Numbers) -> float:
    """Weighted absolute percentage error: total absolute error as a fraction of total absolute actuals."""
    return ratio(total(np.abs(predicted - actual)), total(np.abs(actual)), "every actual value")


@exact([36, 48], [35, 50], QUARTERS, 4, ordered=True)
def mase(actual: Numbers, predicted: Numbers, history: Sample, period: Size = 1) -> float:
    """Mean absolute scaled error: below 1 beats the (seasonal) naive method on the history."""
    require_rows(len(history), period + 1, "values of `history`")
    return ratio(mae(actual, predicted), mae(history[period:], history[:-period]), "the naive error")


@exact(VALUES, PAIRED, 0.9)
def pinball_loss(actual: Numbers, predicted: Numbers, q: Level) -> float:
    """Mean quantile loss of predictions of the quantile q."""
    return average(np.maximum(q * (actual - predicted), (q - 1) * (actual - predicted)))


@exact([5, 9, 7], [4, 5, 6], [6, 8, 9])
def interval_coverage(actual: Numbers, low: Numbers, high: Numbers) -> float:
    """Fraction of actual values inside their prediction intervals, ends included."""
    return average((low <= actual) & (actual <= high))


class Backtest(NamedTuple):
    mae: float
    rmse: float
    bias: float
    actual: Array
    predicted: Array


Method = Literal[
    "naive",
    "seasonal_naive",
    "drift",
    "linear_trend",
    "exponential_smoothing",
    "holt",
    "holt_winters",
    "theta",
    "croston",
]


@pinned(QUARTERS, "drift", 2, ordered=True, max_rows=MAX_FITTED_ROWS)
def backtest(
    values: Numbers, method: Method, horizon: Steps = 1, folds: Lags = 3, period: Period | None = None
) -> Backtest:
    """Errors of a method on the last `folds` blocks of `horizon` rows, each forecast from all the rows before it."""
    require(
        (period is not None) == (method in ("seasonal_naive", "holt_winters")),
        "Seasonal methods, and only they, take `period`.",
    )
    require(method != "croston" or values.min() >= 0, "Croston's method needs values >= 0.")
    require_rows(len(values), folds * horizon + 4, "values for that many folds")
    require_within(len(values) * folds, MAX_BACKTEST_ROWS, "rows times folds")
    origins = range(len(values) - folds * horizon, len(values), horizon)
    results = [_METHODS[method](values[:origin], horizon, *([period] if period else [])) for origin in origins]
    actual, predicted = (
        values[origins[0] :],
        np.concatenate([r.forecast if isinstance(r, Smoothed) else r for r in results]),
    )
    return Backtest(mae(actual, predicted), rmse(actual, predicted), bias(actual, predicted), actual, predicted)


_METHODS: dict[str, Any] = {
    method.__name__: method
    for method in (
        naive,
        seasonal_naive,
        drift,
        linear_trend,
        exponential_smoothing,
        holt,
        holt_winters,
        theta,
        croston,
    )
}
