"""Linear algebra, signals, calculus and optimization on numbers in a table."""

import math
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import ratio, total
from sqai_defs.engine.capabilities.catalogue import regression_structure
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import PAIRED, QUARTERS, SQUARE, TABLE, VALUES, WEIGHTS
from sqai_defs.engine.capabilities.kinds import Array, Column, Fields, Grid, Numbers, Positive, Table
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_rows

MAX_SIDE = 200
WAVE = [0, 1, 0, -1, 0, 1, 0, -1]
X, Y = [1, 2, 3, 5], [1, 4, 9, 25]

Rows = Annotated[list[list[float]], Meta(min_length=1, max_length=MAX_SIDE)]


def _square(matrix: Fields) -> Array:
    require(len(matrix.values) == len(matrix.names), "The matrix must be square.")
    return matrix.values


def _invertible(matrix: Fields) -> Array:
    require_defined(np.linalg.matrix_rank(_square(matrix)) == len(matrix.names), "The matrix is singular.")
    return matrix.values


def _symmetric(matrix: Fields) -> Array:
    values = _square(matrix)
    require(np.abs(values - values.T).max() <= 1e-12 * np.abs(values).max(), "The matrix must be symmetric.")
    return values


def _rectangular(rows: list[list[float]], name: str) -> Array:
    require(
        len({len(row) for row in rows}) == 1 and 0 < len(rows[0]) <= MAX_SIDE,
        f"`{name}` must be rows of one length, from 1 to {MAX_SIDE}.",
    )
    return np.array(rows)


@exact(VALUES, WEIGHTS)
def dot(x: Numbers, y: Numbers) -> float:
    """Sum of the products of two columns."""
    return total(x * y)


@exact(VALUES, PAIRED)
def distance(x: Numbers, y: Numbers, metric: Literal["euclidean", "manhattan", "chebyshev"] = "euclidean") -> float:
    """Euclidean, Manhattan or Chebyshev distance between two vectors."""
    gaps = np.abs(x - y)
    if metric == "euclidean":
        return math.sqrt(dot(gaps, gaps))
    return total(gaps) if metric == "manhattan" else float(gaps.max())


@exact(VALUES, PAIRED)
def cosine_similarity(x: Numbers, y: Numbers) -> float:
    """Cosine of the angle between two vectors."""
    return max(-1.0, min(1.0, ratio(dot(x, y), math.sqrt(dot(x, x)) * math.sqrt(dot(y, y)), "a vector")))


Latitudes = Annotated[Array, Column("number", bounds=Meta(ge=-90, le=90))]


@pinned([48.86], [2.35], [51.51], [-0.13], per_row=True)
def haversine(lat1: Latitudes, lon1: Numbers, lat2: Latitudes, lon2: Numbers) -> Array:
    """Great-circle distance in kilometres between coordinates in degrees, on a sphere of radius 6,371.0088 km."""
    north, east = np.sin(np.radians(lat2 - lat1) / 2), np.sin(np.radians(lon2 - lon1) / 2)
    chord = north**2 + np.cos(np.radians(lat1)) * np.cos(np.radians(lat2)) * east**2
    return np.asarray(2 * 6371.0088 * np.arcsin(np.sqrt(chord.clip(max=1))))


@pinned(SQUARE, [1, 2], ordered=True, max_rows=MAX_SIDE)
def solve(matrix: Table, b: Numbers) -> Array:
    """Solution x of the square system of linear equations matrix x = b."""
    return np.linalg.solve(_invertible(matrix), b)


@pinned(SQUARE, ordered=True, max_rows=MAX_SIDE)
def inverse(matrix: Table) -> Grid:
    """Inverse of a square matrix."""
    return np.linalg.inv(_invertible(matrix))


@pinned(SQUARE, ordered=True, max_rows=MAX_SIDE)
def determinant(matrix: Table) -> float:
    """Determinant of a square matrix."""
    return float(np.linalg.det(_square(matrix)))


@pinned(SQUARE, [[1, 2], [3, 4]], ordered=True, max_rows=10_000)
def matrix_multiply(matrix: Table, by: Rows) -> Grid:
    """Product of two matrices."""
    require(len(by) == len(matrix.names), "`by` needs one row for each column of `matrix`.")
    return np.asarray(matrix.values @ _rectangular(by, "by"))


@pinned(TABLE)
def singular_values(matrix: Table) -> Array:
    """Singular values of a matrix, largest first."""
    return np.linalg.svdvals(matrix.values)


class Eigen(NamedTuple):
    values: Array
    vectors: Grid


@pinned(SQUARE, ordered=True, max_rows=MAX_SIDE)
def eigen(matrix: Table) -> Eigen:
    """Eigenvalues of a symmetric matrix, largest first, and unit eigenvectors as rows, largest entry positive."""
    values, vectors = np.linalg.eigh(_symmetric(matrix))
    return Eigen(values[::-1], regression_structure.signed(vectors.T[::-1]))


@pinned(SQUARE, ordered=True, max_rows=MAX_SIDE)
def cholesky(matrix: Table) -> Grid:
    """Lower-triangular factor of a symmetric positive definite matrix."""
    require_defined(np.linalg.eigvalsh(_symmetric(matrix))[0] > 0, "The matrix isn't positive definite.")
    return np.linalg.cholesky(matrix.values)


@pinned([[0.9, 0.1], [0.5, 0.5]], ordered=True, max_rows=MAX_SIDE)
def markov_steady_state(transitions: Table) -> Array:
    """Long-run share of each state of a Markov chain whose rows are transition probabilities."""
    chances = _square(transitions)
    require(
        chances.min() >= 0 and np.allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-9),
        "Each row must be probabilities that add up to 1.",
    )
    steady = scipy.linalg.null_space(chances.T - np.eye(len(chances)), rcond=1e-8)
    require_defined(steady.shape[1] == 1, "The chain has no single steady state.")
    return np.asarray(np.abs(steady[:, 0]) / np.abs(steady).sum())


class Spectrum(NamedTuple):
    frequencies: Array
    real: Array
    imaginary: Array
    magnitude: Array


@pinned(WAVE, ordered=True)
def fft(values: Numbers, spacing: Positive = 1) -> Spectrum:
    """Unnormalized discrete Fourier transform of real values, at the non-negative frequencies."""
    spectrum = np.fft.rfft(values)
    return Spectrum(np.fft.rfftfreq(len(values), spacing), spectrum.real, spectrum.imag, np.abs(spectrum))


@pinned(VALUES, [0.5, 0.3, 0.2], ordered=True)
def convolve(values: Numbers, kernel: Annotated[list[float], Meta(min_length=1, max_length=1000)]) -> Array:
    """Full discrete convolution of a series with a kernel."""
    return np.convolve(values, kernel)


@pinned(QUARTERS, 5, ordered=True)
def savitzky_golay(
    values: Numbers, window: Annotated[int, Meta(ge=3, le=1001)], degree: Annotated[int, Meta(ge=0, le=5)] = 2
) -> Array:
    """Smooths a series with local polynomials over a centred window of odd length."""
    require(window % 2 and degree < window, "`window` must be odd and above `degree`.")
    require_rows(len(values), window, "values to fill the window")
    # scipy's filter fits raw powers of the row number, which over a long window lose every digit.
    basis = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, window), degree)).Q
    first, last, half = basis @ (values[:window] @ basis), basis @ (values[-window:] @ basis), window // 2
    return np.concatenate([first[:half], np.correlate(values, basis @ basis[half]), last[-half:]])


@pinned(QUARTERS, 0.1, ordered=True)
def butterworth(
    values: Numbers,
    cutoff: Annotated[float, Meta(gt=0, lt=0.5)],
    keep: Literal["low", "high"] = "low",
    order: Annotated[int, Meta(ge=1, le=10)] = 2,
) -> Array:
    """Butterworth filter run forward and back, so it adds no delay; `cutoff` is in cycles per row."""
    require_rows(len(values), 3 * order + 4, "values for a filter of that order")
    require_defined(cutoff >= 1e-6, "Rounding swamps a filter whose `cutoff` is below 0.000001 cycles per row.")
    return np.asarray(scipy.signal.sosfiltfilt(scipy.signal.butter(order, cutoff, keep, fs=1, output="sos"), values))


def _by_x(x: Array, y: Array) -> tuple[Array, Array]:
    order = np.argsort(x)
    require(np.diff(x[order]).all(), "The values of `x` must be distinct.")
    return x[order], y[order]


@pinned(X, Y, min_rows=2)
def integrate(x: Numbers, y: Numbers, method: Literal["trapezoid", "simpson"] = "trapezoid") -> float:
    """Area under sampled points, from the smallest x to the largest."""
    x, y = _by_x(x, y)
    return float(np.trapezoid(y, x) if method == "trapezoid" else scipy.integrate.simpson(y, x=x))


@exact(X, Y, ordered=True, min_rows=2)
def derivative(x: Numbers, y: Numbers) -> Array:
    """Slope of y at each increasing x, by central differences, one-sided at the ends."""
    require((np.diff(x) > 0).all(), "The values of `x` must increase.")
    return np.asarray(np.gradient(y, x))


@pinned(X, Y, [2.5], min_rows=2)
def interpolate_at(
    x: Numbers,
    y: Numbers,
    at: Annotated[list[float], Meta(min_length=1, max_length=100_000)],
    method: Literal["linear", "cubic", "pchip"] = "linear",
) -> Array:
    """Values between known points: linear, a not-a-knot cubic spline, or shape-preserving. It never extrapolates."""
    x, y = _by_x(x, y)
    require(x[0] <= min(at) and max(at) <= x[-1], "Every point of `at` must be within the range of `x`.")
    if method == "linear":
        return np.interp(at, x, y)
    return np.asarray(
        (scipy.interpolate.CubicSpline if method == "cubic" else scipy.interpolate.PchipInterpolator)(x, y)(at)
    )


class Roots(NamedTuple):
    real: Array
    imaginary: Array


@pinned([6, -5, 1], ordered=True, min_rows=2, max_rows=MAX_SIDE)
def polynomial_roots(coefficients: Numbers) -> Roots:
    """Roots of a polynomial given from the constant term up, in order of real part."""
    require_defined(coefficients[1:].any(), "A constant has no roots to list.")
    roots = np.polynomial.polynomial.polyroots(coefficients)
    return Roots(roots.real, roots.imag)


def _unit(sizes: Array) -> Array:
    """A power of two near each size that is far from 1. The solver's tolerances are absolute: 1e-9 counts as zero."""
    exponents = np.frexp(sizes)[1]
    return np.asarray(np.ldexp(1.0, np.where(np.abs(exponents) > 10, exponents, 0)))


def _middle_unit(values: Array) -> float:
    """The unit of the median size, which neither a token value nor one that stands for "no limit" moves."""
    sizes = np.sort(np.abs(values[values != 0]))
    return float(_unit(sizes[(len(sizes) - 1) // 2])) if len(sizes) else 1.0


class Optimum(NamedTuple):
    objective: float
    x: Array


@pinned([3, 5], [[1, 0], [0, 2], [3, 2]], [4, 12, 18], "max", ordered=True, max_rows=MAX_SIDE)
def linear_program(
    objective: Numbers, constraints: Rows, limits: list[float], goal: Literal["min", "max"] = "min"
) -> Optimum:
    """Best value of objective . x over x >= 0 with constraints . x <= limits."""
    matrix = _rectangular(constraints, "constraints")
    require(
        matrix.shape == (len(limits), len(objective)),
        "`constraints` needs a row for each limit and a column for each variable.",
    )
    rows = _unit(np.abs(matrix).max(axis=1))
    columns = _unit(np.abs(matrix / rows[:, None]).max(axis=0))
    costs, ceilings = (objective if goal == "min" else -objective) / columns, limits / rows
    quantity = _middle_unit(ceilings)
    solution = scipy.optimize.linprog(
        costs / _middle_unit(costs), matrix / np.outer(rows, columns), ceilings / quantity
    )
    require_defined(
        solution.success, "There is no optimum: the constraints conflict, or leave the objective unbounded."
    )
    x = solution.x * quantity / columns
    require_defined(
        (matrix @ x - limits <= 1e-6 * (np.abs(matrix) @ np.abs(x) + quantity * rows)).all(),
        "The coefficients differ too much in size to solve for. Choose units that bring them closer.",
    )
    return Optimum(dot(objective, x), x)


class Assignment(NamedTuple):
    rows: Integers
    columns: Integers
    total: float


@pinned([[4, 1, 3], [2, 0, 5], [3, 2, 2]], ordered=True, max_rows=2000)
def assignment(costs: Table) -> Assignment:
    """Cheapest one-to-one matching of rows to columns, both counted from 0."""
    rows, columns = scipy.optimize.linear_sum_assignment(costs.values)
    return Assignment(rows, columns, total(costs.values[rows, columns]))
