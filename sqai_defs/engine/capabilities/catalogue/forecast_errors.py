"""Measures of a forecast's error, and a backtest that applies them."""

from typing import Literal, NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import average, ratio, total
from sqai_defs.engine.capabilities.catalogue import forecast, stats
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import PAIRED, QUARTERS, VALUES
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Lags,
    Level,
    Numbers,
    Period,
    Sample,
    Size,
    Steps,
)
from sqai_defs.engine.capabilities.refusals import require, require_rows, require_within

MAX_BACKTEST_ROWS = 20_000
"""Rows times folds."""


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


@pinned(QUARTERS, "drift", 2, ordered=True, max_rows=forecast.MAX_FITTED_ROWS)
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
    results = [getattr(forecast, method)(values[:origin], horizon, *([period] if period else [])) for origin in origins]
    actual = values[origins[0] :]
    predicted = np.concatenate([r.forecast if isinstance(r, forecast.Smoothed) else r for r in results])
    return Backtest(mae(actual, predicted), rmse(actual, predicted), bias(actual, predicted), actual, predicted)
