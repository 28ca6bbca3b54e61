"""How columns relate to each other."""

import math
from typing import Literal, NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import centered, crosstab, total, varying
from sqai_defs.engine.capabilities.catalogue import stats
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import GROUPS, PAIRED, PLANS, TABLE, VALUES, WEIGHTS
from sqai_defs.engine.capabilities.kinds import Ddof, Grid, Label, Labels, Numbers, Table
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require_defined


@exact(VALUES, PAIRED, min_rows=2)
def covariance(x: Numbers, y: Numbers, ddof: Ddof = 1) -> float:
    """Sample covariance; ddof = 0 gives the population's."""
    return total(centered(x) * centered(y)) / (len(x) - ddof)


@exact(VALUES, PAIRED, min_rows=2)
def correlation(x: Numbers, y: Numbers) -> float:
    """Pearson's linear correlation coefficient, from -1 to 1."""
    dx, dy = centered(varying(x)), centered(varying(y))
    dx, dy = dx / np.abs(dx).max(), dy / np.abs(dy).max()
    return max(-1.0, min(1.0, total(dx * dy) / math.sqrt(total(dx * dx) * total(dy * dy))))


@exact(VALUES, PAIRED, min_rows=2)
def spearman(x: Numbers, y: Numbers) -> float:
    """Spearman's rank correlation, with tied values given their average rank."""
    return correlation(stats.rank(x), stats.rank(y))


@pinned(VALUES, PAIRED, min_rows=2, max_rows=1_000_000)
def kendall(x: Numbers, y: Numbers) -> float:
    """Kendall's tau-b rank correlation, which allows for ties."""
    return float(scipy.stats.kendalltau(varying(x), varying(y)).statistic)


@exact(VALUES, PAIRED, WEIGHTS, min_rows=4)
def partial_correlation(x: Numbers, y: Numbers, control: Numbers) -> float:
    """Correlation of x and y once the linear effect of a third column is removed from both."""
    xz, yz = correlation(x, control), correlation(y, control)
    unexplained = (1 - xz * xz, 1 - yz * yz)
    require_defined(min(unexplained) > 1e-12, "It is undefined when `control` fully determines x or y.")
    return (correlation(x, y) - xz * yz) / math.sqrt(unexplained[0] * unexplained[1])


class Pairwise(NamedTuple):
    columns: list[str]
    matrix: Grid


@pinned(TABLE, min_rows=2)
def covariance_matrix(table: Table) -> Pairwise:
    """Sample covariance of every pair of columns."""
    return Pairwise(table.names, np.atleast_2d(np.cov(table.values - table.values[0], rowvar=False)))


@pinned(TABLE, min_rows=2)
def correlation_matrix(table: Table, method: Literal["pearson", "spearman"] = "pearson") -> Pairwise:
    """Correlation of every pair of columns."""
    values = varying(table.values)
    if method == "spearman":
        values = np.apply_along_axis(stats.rank, 0, values)
    upper = np.triu(np.atleast_2d(np.corrcoef(values, rowvar=False)), 1)
    return Pairwise(table.names, upper + upper.T + np.eye(len(upper)))


class Crosstab(NamedTuple):
    rows: list[Label]
    columns: list[Label]
    counts: Grid


@exact(GROUPS, PLANS)
def contingency_table(x: Labels, y: Labels) -> Crosstab:
    """Count of rows for each pair of categories."""
    return Crosstab(x.names, y.names, crosstab(x, y))


@pinned(GROUPS, PLANS)
def mutual_information(x: Labels, y: Labels) -> float:
    """How much one categorical column tells about another, in bits."""
    counts = crosstab(x, y)
    expected = np.outer(x.counts, y.counts) / len(x.codes)
    seen = counts > 0
    return max(0.0, total(counts[seen] * np.log2(counts[seen] / expected[seen])) / len(x.codes))


@exact(GROUPS, PLANS)
def cramers_v(x: Labels, y: Labels) -> float:
    """Association of two categorical columns, from 0 to 1, with no bias correction."""
    freedom = min(len(x.names), len(y.names)) - 1
    require_defined(freedom, "Each column needs at least two categories.")
    counts, expected = crosstab(x, y), np.outer(x.counts, y.counts) / len(x.codes)
    return math.sqrt(total((np.square(counts - expected) / expected).ravel()) / (len(x.codes) * freedom))
