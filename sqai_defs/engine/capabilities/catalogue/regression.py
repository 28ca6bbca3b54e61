"""Regressions. Every model has an intercept, which comes first."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import (
    average,
    centered,
    squared_deviations,
    total,
    varying,
)
from sqai_defs.engine.capabilities.catalogue import hypothesis, stats, stats_pairs
from sqai_defs.engine.capabilities.declare import pinned
from sqai_defs.engine.capabilities.examples import PAIRED, SPIKED, TABLE, VALUES, WEIGHTS
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Fields,
    Flags,
    Level,
    NonNegatives,
    Numbers,
    Padded,
    Positive,
    Positives,
    Table,
)
from sqai_defs.engine.capabilities.least_squares import Solution, is_perfect, least_squares, with_intercept
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_rows, require_within, undefined
from sqai_defs.engine.capabilities.rounding import EPSILON, origin
from sqai_defs.protocol.errors import SqaiError

MAX_ITERATIONS = 100
MAX_ITERATED_WORK = 20_000_000


def _terms(features: Fields) -> list[str]:
    return ["intercept", *features.names]


class Line(NamedTuple):
    slope: float
    intercept: float
    r_squared: float
    slope_error: float
    p_value: float


@pinned(VALUES, PAIRED, min_rows=3)
def linear(x: Numbers, y: Numbers) -> Line:
    """Least-squares straight line of y on x, with the two-sided p-value of its slope."""
    r_squared = stats_pairs.correlation(x, y) ** 2
    slope, df = stats_pairs.covariance(x, y) / stats.variance(x), len(x) - 2
    error = math.sqrt(total(np.square(centered(y) - slope * centered(x))) / df / squared_deviations(x))
    p_value = hypothesis.student(slope, error, df, "two-sided", 0.95).p_value if error else 0.0
    return Line(slope, average(y) - slope * average(x), r_squared, error, p_value)


class Ols(NamedTuple):
    terms: list[str]
    coefficients: Array
    standard_errors: Array
    p_values: Padded
    r_squared: float
    adjusted_r_squared: float
    residual_std: float


@pinned(TABLE, PAIRED, min_rows=3)
def ols(features: Table, target: Numbers, robust_errors: bool = False) -> Ols:
    """Ordinary least squares on several columns; `robust_errors` gives HC1 errors. A perfect fit has null p-values."""
    design = with_intercept(features.values)
    fit = least_squares(design, varying(target))
    errors = fit.standard_errors
    if robust_errors:
        influence = (design * fit.residuals[:, None]) @ fit.unit_covariance
        errors = np.sqrt(np.square(influence).sum(axis=0) * len(target) / fit.freedom)
    perfect = is_perfect(fit.residuals, target)
    p_values = np.ma.masked_array(2 * scipy.special.stdtr(fit.freedom, -np.abs(fit.coefficients / errors)), perfect)
    noise, spread = fit.squared_error / fit.freedom, stats.variance(target)
    r_squared = 1 - fit.squared_error / (spread * (len(target) - 1))
    return Ols(_terms(features), fit.coefficients, errors, p_values, r_squared, 1 - noise / spread, math.sqrt(noise))


@pinned(TABLE, PAIRED, [[9, 5]], min_rows=3)
def predict(
    features: Table, target: Numbers, at: Annotated[list[list[float]], Meta(min_length=1, max_length=10_000)]
) -> Array:
    """What an ordinary least-squares model predicts for new rows of features."""
    require(all(len(row) == len(features.names) for row in at), "Each row of `at` needs one value for each feature.")
    coefficients = least_squares(with_intercept(features.values), target).coefficients
    return np.asarray(with_intercept(np.array(at)) @ coefficients)


@pinned(VALUES, PAIRED, 2, min_rows=3)
def polynomial(x: Numbers, y: Numbers, degree: Annotated[int, Meta(ge=1, le=10)] = 2) -> Array:
    """Least-squares polynomial's coefficients, from the constant term up."""
    require_rows(len(np.unique(x)), degree + 1, "distinct values of `x`")
    coefficients = np.polynomial.Polynomial.fit(x, y, degree).convert().coef
    return np.pad(coefficients, (0, degree + 1 - len(coefficients)))


class Coefficients(NamedTuple):
    terms: list[str]
    coefficients: Array


@pinned(TABLE, PAIRED, 1, min_rows=2)
def ridge(features: Table, target: Numbers, penalty: Positive = 1) -> Coefficients:
    """Least squares plus `penalty` times the squared slopes; the features aren't rescaled."""
    means = features.values.mean(axis=0)
    left, singular, right = np.linalg.svd(features.values - means, full_matrices=False)
    slopes = right.T @ (singular / (singular**2 + penalty) * (left.T @ centered(target)))
    return Coefficients(_terms(features), np.concatenate([[average(target) - means @ slopes], slopes]))


def _reweighted(design: Array, start: Array, step: Callable[[Array], tuple[Array, Array]]) -> Solution:
    """Iteratively reweighted least squares. `step` turns fitted values into the next weights and working target."""
    fitted = start
    require_within(len(design), MAX_ITERATED_WORK // design.shape[1] ** 2, "rows for a model of this size")
    for _ in range(MAX_ITERATIONS):
        weights, working = step(fitted)
        try:
            fit = least_squares(design * np.sqrt(weights)[:, None], working * np.sqrt(weights))
        except SqaiError:
            least_squares(design, start)  # It says so if the features are at fault, rather than vanishing weights.
            break
        previous, fitted = fitted, design @ fit.coefficients
        if np.abs(fitted - previous).max() <= 1e-9 * (1 + np.abs(fitted).max()):
            return fit
    raise undefined("The fit doesn't converge. A feature may separate the outcomes perfectly.")


def _robust_size(values: Array, base: float) -> float:
    """The largest distance from a base, unless outliers set it: a tolerance in that unit would hide the other rows."""
    middle, largest = stats.median(values), float(np.abs(values - base).max())
    distances = np.abs(values - middle)
    distances = distances[distances > 4 * EPSILON * abs(middle)]
    return min(largest, 1000 * stats.median(distances)) if len(distances) else largest


def _to_origins(features: Fields, target: Array) -> tuple[Array, Array]:
    """The design and target, less any level that would hide their variation from a solver."""
    least_squares(with_intercept(features.values), target)  # It refuses collinear features.
    return with_intercept(features.values - origin(features.values)), varying(target) - origin(target)


def _from_origins(features: Fields, target: Array, coefficients: Array) -> Coefficients:
    """A model that was fitted to columns measured from their origins, for the columns as given."""
    intercept = coefficients[0] + (origin(target) - origin(features.values) @ coefficients[1:])
    return Coefficients(_terms(features), np.append(intercept, coefficients[1:]))


@pinned(TABLE, SPIKED, min_rows=3)
def huber(features: Table, target: Numbers, threshold: Positive = 1.345) -> Coefficients:
    """Linear model that gives less weight to residuals beyond `threshold` robust standard deviations."""
    design, shifted = _to_origins(features, target)
    scale = _robust_size(target, average(target))
    scaled = shifted / scale

    def step(fitted: Array) -> tuple[Array, Array]:
        distances = np.abs(scaled - fitted)
        reach = max(threshold * stats.median(distances) / scipy.special.ndtri(0.75), 1e-13)
        return reach / distances.clip(min=reach), scaled

    start = scaled - least_squares(design, scaled).residuals
    return _from_origins(features, target, _reweighted(design, start, step).coefficients * scale)


@pinned(TABLE, SPIKED, 0.5, min_rows=3, max_rows=20_000)
def quantile(features: Table, target: Numbers, q: Level = 0.5) -> Coefficients:
    """Linear model of the quantile q of the target, solved as a linear program."""
    require_within(len(target) * len(_terms(features)), 100_000, "cells")
    design, shifted = _to_origins(features, target)
    sizes = np.array([1, *map(_robust_size, features.values.T, origin(features.values))])
    scale = _robust_size(target, float(origin(target)))
    dual = scipy.optimize.linprog(
        -shifted / scale, A_eq=(design / sizes).T, b_eq=np.zeros(len(sizes)), bounds=(q - 1, q), method="highs-ipm"
    )
    require_defined(dual.success, "The fit doesn't converge.")
    return _from_origins(features, target, -dual.eqlin.marginals * scale / sizes)


class RobustLine(NamedTuple):
    slope: float
    intercept: float


@pinned(VALUES, SPIKED, min_rows=2, max_rows=2000)
def theil_sen(x: Numbers, y: Numbers) -> RobustLine:
    """Line whose slope is the median of the slopes between all pairs of points, through the median residual."""
    fit = scipy.stats.theilslopes(y, varying(x), method="joint")
    return RobustLine(fit.slope, fit.intercept)


class Glm(NamedTuple):
    terms: list[str]
    coefficients: Array
    standard_errors: Array
    p_values: Array


def _glm(features: Fields, fit: Solution) -> Glm:
    errors = np.sqrt(np.diag(fit.unit_covariance))
    return Glm(_terms(features), fit.coefficients, errors, 2 * scipy.special.ndtr(-np.abs(fit.coefficients / errors)))


@pinned(TABLE, [0, 1, 0, 0, 1, 0, 1, 1], min_rows=3)
def logistic(features: Table, outcome: Flags) -> Glm:
    """Model of a yes or no outcome by unpenalized maximum likelihood; coefficients are log odds."""
    varying(outcome)

    def step(fitted: Array) -> tuple[Array, Array]:
        yes, no = scipy.special.expit(fitted), scipy.special.expit(-fitted)
        weights = (yes * no).clip(min=1e-200)
        # When no row is on the wrong side, stretching the coefficients would improve the fit forever.
        margins = np.where(outcome, fitted, -fitted)
        separated = margins.max() > 0 and margins.min() > -1e-9
        require_defined(not separated, "The features separate the outcomes perfectly, so no fit is best.")
        return weights, fitted + np.where(outcome, no, -yes) / weights

    return _glm(features, _reweighted(with_intercept(features.values), np.zeros(len(outcome)), step))


@pinned(TABLE, WEIGHTS, min_rows=3)
def poisson(features: Table, counts: NonNegatives, exposure: Positives | None = None) -> Glm:
    """Model of event counts, optionally per unit of exposure; coefficients are log rate ratios."""
    require_defined(counts.any(), "It is undefined when every count is zero.")
    offset = 0 if exposure is None else np.log(exposure)

    def step(fitted: Array) -> tuple[Array, Array]:
        means = np.exp(fitted + offset)
        return means, fitted + counts / means - 1

    return _glm(
        features, _reweighted(with_intercept(features.values), np.log((counts + average(counts)) / 2) - offset, step)
    )
