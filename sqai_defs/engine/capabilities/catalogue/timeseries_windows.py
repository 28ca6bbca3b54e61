"""Differences, running totals and moving windows over evenly spaced rows. Each result has one value per row."""

import math
from itertools import accumulate
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, nulls_first, ratio
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import PAIRED, QUARTERS, VALUES
from sqai_defs.engine.capabilities.kinds import (
    Array,
    NonNegative,
    Numbers,
    Padded,
    Period,
    Positive,
    Probability,
    Size,
    Smoothing,
    Steps,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require_rows


@exact(QUARTERS, ordered=True)
def diff(values: Numbers, periods: Size = 1) -> Padded:
    """Difference of each value from the one `periods` rows earlier."""
    return nulls_first(values[periods:] - values[:-periods], len(values))


@exact(QUARTERS, ordered=True)
def pct_change(values: Numbers, periods: Size = 1) -> Padded:
    """Change from `periods` rows earlier as a fraction of that value's size; null where that value is zero."""
    earlier = lag(values, periods)
    base = np.ma.filled(earlier, 0)
    return np.ma.masked_array((values - base) / np.abs(base), base == 0)


@exact(QUARTERS, ordered=True)
def lag(values: Numbers, periods: Size = 1) -> Padded:
    """The value `periods` rows earlier."""
    return nulls_first(values[:-periods], len(values))


@exact(QUARTERS, ordered=True)
def cumulative_sum(values: Numbers) -> Array:
    """Running total."""
    return np.cumsum(values)


@exact([1.1, 0.9, 1.2], ordered=True)
def cumulative_product(values: Numbers) -> Array:
    """Running product."""
    return np.cumprod(values)


@exact(QUARTERS, ordered=True)
def cumulative_max(values: Numbers) -> Array:
    """The largest value so far."""
    return np.maximum.accumulate(values)


@exact(QUARTERS, ordered=True)
def cumulative_min(values: Numbers) -> Array:
    """The smallest value so far."""
    return np.minimum.accumulate(values)


@exact(QUARTERS, ordered=True)
def cumulative_mean(values: Numbers) -> Array:
    """The mean of the values so far."""
    return np.asarray(np.cumsum(values) / np.arange(1, len(values) + 1))


@exact(QUARTERS, ordered=True)
def rebase(values: Numbers, base: float = 100) -> Array:
    """The series scaled so that its first value is `base`."""
    return ratio(values, values[0], "the first value") * base


def _block_pairs(values: Array, window: int) -> Array:
    """Each block of `window` rows beside the next. Every window is an end of one block and a start of the next.

    That takes linear time, and no value outside a window touches it, as it would in a difference of running totals.
    """
    require_rows(len(values), window, "values to fill the window")
    blocks = np.pad(values, (0, window - len(values) % window), "edge").reshape(-1, window)
    return np.stack([blocks[:-1], blocks[1:]])


def _fold(operation: np.ufunc, pairs: Array, length: int) -> Array:
    folded = operation.accumulate(pairs[0, :, ::-1], axis=1)[:, ::-1]
    folded[:, 1:] = operation(folded[:, 1:], operation.accumulate(pairs[1], axis=1)[:, :-1])
    return folded.ravel()[: length - pairs.shape[2] + 1]


def _rolling(operation: np.ufunc, values: Array, window: int) -> Array:
    return _fold(operation, _block_pairs(values, window), len(values))


def _comoments(x: Array, y: Array, window: int) -> Array:
    # A block's last value is in all of its windows, so measuring from it avoids cancellation.
    dx, dy = (pairs - pairs[0, :, -1:] for pairs in (_block_pairs(x, window), _block_pairs(y, window)))
    return np.asarray(_fold(np.add, dx * dy, len(x)) - _fold(np.add, dx, len(x)) * _fold(np.add, dy, len(x)) / window)


@exact(QUARTERS, 4, ordered=True)
def rolling_sum(values: Numbers, window: Size) -> Padded:
    """Sum of the last `window` rows; null until the window fills."""
    return nulls_first(_rolling(np.add, values, window), len(values))


@exact(QUARTERS, 4, ordered=True)
def rolling_mean(values: Numbers, window: Size) -> Padded:
    """Simple moving average of the last `window` rows; null until the window fills."""
    return nulls_first(_rolling(np.add, values, window) / window, len(values))


@exact(QUARTERS, 4, ordered=True)
def rolling_min(values: Numbers, window: Size) -> Padded:
    """Smallest of the last `window` rows; null until the window fills."""
    return nulls_first(_rolling(np.minimum, values, window), len(values))


@exact(QUARTERS, 4, ordered=True)
def rolling_max(values: Numbers, window: Size) -> Padded:
    """Largest of the last `window` rows; null until the window fills."""
    return nulls_first(_rolling(np.maximum, values, window), len(values))


@exact(QUARTERS, 4, ordered=True)
def rolling_std(values: Numbers, window: Period) -> Padded:
    """Sample standard deviation of the last `window` rows; null until the window fills."""
    return nulls_first(np.sqrt(_comoments(values, values, window).clip(min=0) / (window - 1)), len(values))


@exact(VALUES, PAIRED, 4, ordered=True)
def rolling_correlation(x: Numbers, y: Numbers, window: Period) -> Padded:
    """Pearson correlation over the last `window` rows; null until the window fills, or where a column is constant."""
    scale = np.sqrt(_comoments(x, x, window).clip(min=0)) * np.sqrt(_comoments(y, y, window).clip(min=0))
    correlations = np.where(scale > 0, _comoments(x, y, window) / scale, np.nan).clip(-1, 1)
    return np.ma.masked_invalid(nulls_first(correlations, len(x)))


@pinned(QUARTERS, 4, ordered=True)
def rolling_quantile(values: Numbers, window: Period, q: Probability = 0.5) -> Padded:
    """Quantile of the last `window` rows, by default their median; null until the window fills."""
    require_rows(len(values), window, "values to fill the window")
    position = q * (window - 1)
    below, above = (
        scipy.ndimage.rank_filter(values, rank, window) for rank in (math.floor(position), math.ceil(position))
    )
    around = below + (above - below) * (position % 1)
    return nulls_first(around[window // 2 :][: len(values) - window + 1], len(values))


@pinned(QUARTERS, [1, 2, 3], ordered=True)
def weighted_moving_average(
    values: Numbers, weights: Annotated[list[NonNegative], Meta(min_length=1, max_length=1000)]
) -> Padded:
    """Average of the last rows with the given weights, oldest first; null until the window fills."""
    require_rows(len(values), len(weights), "values to fill the window")
    return nulls_first(ratio(np.correlate(values, weights), math.fsum(weights), "the total weight"), len(values))


@exact(QUARTERS, 0.3, ordered=True)
def ewma(values: Numbers, alpha: Smoothing) -> Array:
    """Exponentially weighted moving average that starts at the first value; for a span, alpha = 2 / (span + 1)."""
    return np.array(list(accumulate(values.tolist(), lambda level, value: level + alpha * (value - level))))


@exact(QUARTERS, 0.3, ordered=True)
def ewm_std(values: Numbers, alpha: Smoothing) -> Array:
    """Exponentially weighted standard deviation, with no bias correction."""
    surprises = values[1:] - ewma(values, alpha)[:-1]
    return np.sqrt(ewma(np.concatenate([[0], (1 - alpha) * np.square(surprises)]), alpha))


class Bands(NamedTuple):
    lower: Padded
    middle: Padded
    upper: Padded


@exact(QUARTERS, 4, ordered=True)
def bollinger_bands(values: Numbers, window: Period = 20, width: Positive = 2) -> Bands:
    """Rolling mean, and bands `width` population standard deviations to either side."""
    middle, reach = rolling_mean(values, window), rolling_std(values, window) * (width * math.sqrt(1 - 1 / window))
    return Bands(middle - reach, middle, middle + reach)


@exact(QUARTERS, 4, ordered=True)
def rsi(values: Numbers, window: Period = 14) -> Padded:
    """Wilder's relative strength index, from 0 to 100; null until the window fills, or while nothing has moved."""
    require_rows(len(values), window + 1, "values to fill the window")
    changes = np.diff(values)
    gains, moves = (
        ewma(np.concatenate([[average(part[:window])], part[window:]]), 1 / window)
        for part in (changes.clip(min=0), np.abs(changes))
    )
    return np.ma.masked_invalid(nulls_first(100 * gains / moves, len(values)))


class Macd(NamedTuple):
    macd: Array
    signal: Array


@exact(QUARTERS, ordered=True)
def macd(values: Numbers, fast: Steps = 12, slow: Steps = 26, signal: Steps = 9) -> Macd:
    """Fast minus slow exponential average, and its own signal line; the parameters are spans."""
    line = ewma(values, 2 / (fast + 1)) - ewma(values, 2 / (slow + 1))
    return Macd(line, ewma(line, 2 / (signal + 1)))
