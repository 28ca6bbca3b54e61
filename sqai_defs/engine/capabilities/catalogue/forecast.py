"""Forecasts of an evenly spaced series."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, total
from sqai_defs.engine.capabilities.catalogue import hypothesis, stats, timeseries, timeseries_windows
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import QUARTERS
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Lags,
    Level,
    NonNegatives,
    Numbers,
    Period,
    Probability,
    Size,
    Smoothing,
    Steps,
)
from sqai_defs.engine.capabilities.least_squares import lagged, least_squares, with_intercept
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require_rows

MAX_FITTED_ROWS = 5_000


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


def _smoothed(model: Callable[..., tuple[float, Array]], predicted: Array, **stated: float | None) -> Smoothed:
    """Runs a model that gives its squared one-step error and forecast, choosing unstated parameters to minimize it."""
    free = [name for name, value in stated.items() if value is None]

    def completed(guess: Any) -> dict[str, Any]:
        return stated | dict(zip(free, map(float, guess), strict=True))

    def loss(guess: Any) -> float:
        # The logarithm makes the optimizer's tolerances independent of the data's units.
        error = model(**completed(guess))[0]
        return math.log(error + 1e-300) if error < 1e300 else 700

    best = min(itertools.product((0.1, 0.5, 0.9), repeat=len(free)), key=loss)
    size = stats.rms(predicted)
    if free:
        # Where the values dwarf the errors, the default slopes, from tiny steps, would be all rounding.
        noisy = size > 1000 * math.sqrt(model(**completed(best))[0] / len(predicted))
        bounds = [(1e-4, 1 - 1e-4)] * len(free)
        best = scipy.optimize.minimize(loss, best, method="L-BFGS-B", jac="3-point" if noisy else None, bounds=bounds).x
    error, forecast = model(**completed(best))
    return Smoothed(forecast, completed(best), math.sqrt(error / len(predicted)))


@pinned(QUARTERS, 4, ordered=True, min_rows=3, max_rows=MAX_FITTED_ROWS)
def exponential_smoothing(values: Numbers, horizon: Steps = 1, alpha: Smoothing | None = None) -> Smoothed:
    """Simple exponential smoothing from the first value. A null alpha is fitted to the one-step errors."""

    def model(alpha: float) -> tuple[float, Array]:
        levels = timeseries_windows.ewma(values, alpha)
        return total(np.square(values[1:] - levels[:-1])), naive(levels, horizon)

    return _smoothed(model, values[1:], alpha=alpha)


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

    return _smoothed(model, values[1:], alpha=alpha, beta=beta)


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
    timeseries.require_seasons(values, period, model)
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

    return _smoothed(run, values, alpha=alpha, beta=beta, gamma=gamma)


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
    forecast, reach = np.array(path[-horizon:]), hypothesis.critical_z(confidence) * np.sqrt(variance)
    return Autoregression(forecast, forecast - reach, forecast + reach, fit.coefficients[0], fit.coefficients[1:])
