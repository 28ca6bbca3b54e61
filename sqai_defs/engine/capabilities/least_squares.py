"""The least-squares fit under regressions, autoregressions and unit-root tests."""

from typing import NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.kinds import Array
from sqai_defs.engine.capabilities.refusals import require_defined, require_rows, require_within

MAX_WORK = 2_000_000_000


class Solution(NamedTuple):
    coefficients: Array
    residuals: Array
    unit_covariance: Array
    """The inverse of X'X, which the residual variance scales into the coefficients' covariance."""

    @property
    def freedom(self) -> int:
        return len(self.residuals) - len(self.coefficients)

    @property
    def squared_error(self) -> float:
        return float(self.residuals @ self.residuals)

    @property
    def standard_errors(self) -> Array:
        return np.asarray(np.sqrt(np.diag(self.unit_covariance) * self.squared_error / self.freedom))


def with_intercept(features: Array) -> Array:
    return np.column_stack([np.ones(len(features)), features])


def lagged(values: Array, lags: int) -> Array:
    """For each row from `lags` on, the values 1 to `lags` rows before it."""
    return np.lib.stride_tricks.sliding_window_view(values, lags + 1)[:, -2::-1] if lags else np.empty((len(values), 0))


def least_squares(design: Array, target: Array) -> Solution:
    rows, terms = design.shape
    require_rows(rows, terms + 1, "usable rows for this model")
    require_within(rows, MAX_WORK // terms**2, "rows for a model of this size")
    # Columns are brought to one size first, so that their units don't decide whether they count as collinear.
    sizes = np.abs(design).max(axis=0).clip(min=1e-300)
    left, singular, right = np.linalg.svd(design / sizes, full_matrices=False)
    require_defined(singular[-1] > singular[0] * 1e-12, "A predictor is constant, or a combination of the others.")
    inverse = right.T / singular / sizes[:, None]
    coefficients = inverse @ (left.T @ target)
    return Solution(coefficients, target - design @ coefficients, inverse @ inverse.T)


def is_perfect(residuals: Array, target: Array) -> bool:
    """Whether a fit leaves nothing but rounding errors."""
    return bool(np.abs(residuals).max() <= 1e-12 * np.abs(target).max())


def with_noise(solution: Solution, target: Array) -> Solution:
    """The solution, unless it fits perfectly: a test would then be judging rounding errors."""
    require_defined(not is_perfect(solution.residuals, target), "A perfect fit can't be tested.")
    return solution
