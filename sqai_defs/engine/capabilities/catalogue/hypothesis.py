"""Significance tests. `alternative` says how the first sample compares with the second, or with the stated value."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import (
    average,
    centered,
    crosstab,
    ratio,
    squared_deviations,
    total,
    varying,
)
from sqai_defs.engine.capabilities.catalogue import stats
from sqai_defs.engine.capabilities.declare import pinned
from sqai_defs.engine.capabilities.examples import GROUPS, PAIRED, PLANS, QUARTERS, VALUES
from sqai_defs.engine.capabilities.kinds import (
    Alternative,
    Array,
    Categories,
    Fields,
    Label,
    Labels,
    Level,
    NonNegative,
    NonNegatives,
    Numbers,
    Positive,
    Positives,
    Probabilities,
    Probability,
    Sample,
    Size,
    Table,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Test
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_rows, require_within
from sqai_defs.engine.capabilities.rounding import as_whole_numbers

MAX_GROUPS = 1000
MAX_RANKED = 1_000_000

Counts = Annotated[int, Meta(ge=0, le=10_000_000)]


def critical_z(confidence: float) -> float:
    """How many standard errors a two-sided normal interval reaches."""
    return float(scipy.special.ndtri((1 + confidence) / 2))


class MeanTest(NamedTuple):
    statistic: float
    p_value: float
    df: float
    estimate: float
    low: float
    high: float


def tail_probability(cdf: Callable[[float], float], statistic: float, alternative: Alternative) -> float:
    """The p-value under a distribution that is symmetric about zero."""
    if alternative == "two-sided":
        return 2 * cdf(-abs(statistic))
    return cdf(statistic if alternative == "less" else -statistic)


def student(estimate: float, error: float, df: float, alternative: Alternative, confidence: float) -> MeanTest:
    statistic = ratio(estimate, error, "the variance")
    p_value = tail_probability(lambda t: scipy.special.stdtr(df, t), statistic, alternative)
    reach = scipy.special.stdtrit(df, (1 + confidence) / 2) * error
    return MeanTest(statistic, p_value, df, estimate, estimate - reach, estimate + reach)


@pinned(VALUES, 13, min_rows=2)
def one_sample_t_test(
    values: Numbers, mean: float = 0, alternative: Alternative = "two-sided", confidence: Level = 0.95
) -> MeanTest:
    """Whether a mean differs from a stated value, with a two-sided interval of the difference."""
    return student(average(values) - mean, stats.standard_error(values), len(values) - 1, alternative, confidence)


@pinned(15, 3.5, 40, 17, 4.1, 38)
def t_test_from_summary(
    mean_x: float,
    std_x: NonNegative,
    n_x: Size,
    mean_y: float,
    std_y: NonNegative,
    n_y: Size,
    equal_variance: bool = False,
    alternative: Alternative = "two-sided",
    confidence: Level = 0.95,
) -> MeanTest:
    """Welch's t test from each sample's mean, standard deviation and size."""
    require_rows(min(n_x, n_y), 2, "values in each sample")
    if equal_variance:
        pooled = ((n_x - 1) * std_x**2 + (n_y - 1) * std_y**2) / (n_x + n_y - 2)
        return student(mean_x - mean_y, math.sqrt(pooled / n_x + pooled / n_y), n_x + n_y - 2, alternative, confidence)
    part_x, part_y = std_x**2 / n_x, std_y**2 / n_y
    share = ratio(part_x, part_x + part_y, "the variance")
    df = 1 / (share**2 / (n_x - 1) + (1 - share) ** 2 / (n_y - 1))
    return student(mean_x - mean_y, math.sqrt(part_x + part_y), df, alternative, confidence)


@pinned(VALUES, PAIRED, min_rows=2)
def t_test(
    x: Sample, y: Sample, equal_variance: bool = False, alternative: Alternative = "two-sided", confidence: Level = 0.95
) -> MeanTest:
    """Whether two independent samples have different means (Welch's test), with a two-sided interval of x - y."""
    first, second = ((average(sample), stats.std(sample), len(sample)) for sample in (x, y))
    return t_test_from_summary(*first, *second, equal_variance, alternative, confidence)


def comparable_differences(x: Array, y: Array) -> Array:
    """x - y in some unit, in which 0.3 - 0.1 and 0.4 - 0.2 are equal."""
    first, second = as_whole_numbers(np.stack([x, y]))
    return np.asarray(first - second)


@pinned(VALUES, PAIRED, min_rows=2)
def paired_t_test(x: Numbers, y: Numbers, alternative: Alternative = "two-sided", confidence: Level = 0.95) -> MeanTest:
    """Whether paired measurements differ on average, with a two-sided interval of x - y."""
    require_defined(np.ptp(comparable_differences(x, y)), "It is undefined because the variance is zero.")
    return one_sample_t_test(x - y, 0, alternative, confidence)


@pinned(VALUES, PAIRED, 8, min_rows=2)
def equivalence_test(x: Sample, y: Sample, margin: Positive) -> Test:
    """Two one-sided Welch tests: a small p-value means that the means are within `margin` of each other."""
    sides = t_test(x + margin, y, alternative="greater"), t_test(x - margin, y, alternative="less")
    weaker = max(sides, key=lambda side: side.p_value)
    return Test(weaker.statistic, weaker.p_value)


def _samples(values: Array, groups: Categories, least: int = 1) -> list[Array]:
    require_rows(len(groups.names), 2, "groups")
    require_within(len(groups.names), MAX_GROUPS, "groups")
    require_rows(int(groups.counts.min()), least, "values in each group")
    return groups.split(varying(values))


class Anova(NamedTuple):
    statistic: float
    p_value: float
    df_between: int
    df_within: int
    eta_squared: float


@pinned(VALUES, GROUPS)
def anova(values: Numbers, groups: Labels) -> Anova:
    """One-way analysis of variance: whether any group's mean differs, assuming equal variances."""
    samples, grand = _samples(values, groups), average(values)
    between = math.fsum(len(sample) * (average(sample) - grand) ** 2 for sample in samples)
    within = math.fsum(map(squared_deviations, samples))
    df = len(samples) - 1, len(values) - len(samples)
    statistic = ratio(between * df[1], within * df[0], "the variance within groups")
    return Anova(statistic, scipy.special.fdtrc(*df, statistic), *df, between / (between + within))


@pinned(VALUES, GROUPS)
def welch_anova(values: Numbers, groups: Labels) -> Test:
    """Whether any group's mean differs, without assuming equal variances."""
    return Test.of(scipy.stats.f_oneway(*map(varying, _samples(values, groups, 2)), equal_var=False))


class Comparison(NamedTuple):
    first: Label
    second: Label
    difference: float
    p_value: float


@pinned(VALUES, GROUPS)
def tukey_hsd(values: Numbers, groups: Labels) -> list[Comparison]:
    """Tukey's comparison of every pair of up to 12 group means (first minus second), with family-wise p-values."""
    require_within(len(groups.names), 12, "groups")
    anova(values, groups)  # It refuses groups with no variance.
    result = scipy.stats.tukey_hsd(*_samples(values, groups, 2))
    return [
        Comparison(first, second, result.statistic[i, j], result.pvalue[i, j])
        for (i, first), (j, second) in combinations(enumerate(groups.names), 2)
    ]


@pinned(VALUES, GROUPS, max_rows=MAX_RANKED)
def kruskal(values: Numbers, groups: Labels) -> Test:
    """Kruskal-Wallis rank test of whether any group tends to have larger values."""
    return Test.of(scipy.stats.kruskal(*_samples(values, groups)))


def _is_equidistant(sample: Array) -> bool:
    least, most = (np.count_nonzero(sample == end) for end in (sample.min(), sample.max()))
    return bool(least == most >= len(sample) / 2)


@pinned(VALUES, GROUPS)
def levene(values: Numbers, groups: Labels) -> Test:
    """Whether groups have equal variances, from distances to each median (Brown-Forsythe)."""
    samples = _samples(values, groups, 2)
    require_defined(
        not all(map(_is_equidistant, samples)),
        "It is undefined when each group's values are all equally far from its median, as any two values are.",
    )
    return Test.of(scipy.stats.levene(*samples))


@pinned(VALUES, GROUPS)
def bartlett(values: Numbers, groups: Labels) -> Test:
    """Whether normally distributed groups have equal variances."""
    return Test.of(scipy.stats.bartlett(*map(varying, _samples(values, groups, 2))))


@pinned([[1, 2, 3], [2, 4, 3], [1, 5, 4], [2, 3, 6]], min_rows=2, max_rows=100_000)
def friedman(table: Table) -> Test:
    """Rank test of whether three or more treatments (columns) differ over the same subjects (rows)."""
    require_rows(len(table.names), 3, "columns")
    return Test.of(scipy.stats.friedmanchisquare(*table.values.T))


@pinned(VALUES, PAIRED, max_rows=MAX_RANKED)
def mann_whitney(x: Sample, y: Sample, alternative: Alternative = "two-sided") -> Test:
    """Whether one independent sample tends to be larger: exact for small samples without ties, else normal."""
    varying(np.concatenate([x, y]))
    method = "auto" if len(x) + len(y) <= 200 else "asymptotic"
    return Test.of(scipy.stats.mannwhitneyu(x, y, alternative=alternative, method=method))


@pinned(VALUES, PAIRED, min_rows=2, max_rows=MAX_RANKED)
def wilcoxon(x: Numbers, y: Numbers, alternative: Alternative = "two-sided") -> Test:
    """Signed-rank test of paired differences, zeros dropped: exact for small samples, else normal."""
    require_defined((x != y).any(), "It is undefined when every pair is equal.")
    return Test.of(scipy.stats.wilcoxon(comparable_differences(x, y)[x != y], alternative=alternative))


@pinned(VALUES, PAIRED, max_rows=MAX_RANKED)
def ks_test(x: Sample, y: Sample) -> Test:
    """Kolmogorov-Smirnov test of whether two samples come from the same distribution."""
    return Test.of(scipy.stats.ks_2samp(x, y))


@pinned(VALUES, min_rows=3, max_rows=5000)
def shapiro(values: Numbers) -> Test:
    """Shapiro-Wilk test of up to 5,000 values: a small p-value means not normal."""
    return Test.of(scipy.stats.shapiro(centered(varying(values)) / stats.std(values)))


@pinned(VALUES, min_rows=3)
def jarque_bera(values: Numbers) -> Test:
    """Large-sample test from skewness and kurtosis: a small p-value means not normal."""
    return Test.of(scipy.stats.jarque_bera(varying(values)))


@pinned(QUARTERS, min_rows=8)
def dagostino(values: Numbers) -> Test:
    """D'Agostino-Pearson omnibus test: a small p-value means not normal."""
    return Test.of(scipy.stats.normaltest(varying(values)))


class ChiSquared(NamedTuple):
    statistic: float
    p_value: float
    df: int
    min_expected: float


def _chi_squared(observed: Array, expected: Array, df: int) -> ChiSquared:
    require_defined(df and expected.min() > 0, "It needs two or more categories each way, none of them empty.")
    statistic = total((np.square(observed - expected) / expected).ravel())
    return ChiSquared(statistic, scipy.special.chdtrc(df, statistic), df, expected.min())


@pinned([[30, 10], [20, 25]], min_rows=2)
def chi2_table(counts: Table) -> ChiSquared:
    """Chi-squared test on a contingency table of counts, with no continuity correction."""
    table = counts.values
    require(table.min() >= 0, "Counts can't be negative.")
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return _chi_squared(table, expected, (table.shape[0] - 1) * (table.shape[1] - 1))


@pinned(GROUPS, PLANS)
def chi2_independence(x: Labels, y: Labels) -> ChiSquared:
    """Chi-squared test of whether two categorical columns are independent, with no continuity correction."""
    return chi2_table(Fields(crosstab(x, y).astype(np.float64), []))


@pinned([18, 22, 20, 40], min_rows=2)
def chi2_goodness_of_fit(observed: NonNegatives, expected: Positives | None = None) -> ChiSquared:
    """Chi-squared test of whether counts follow expected proportions, by default equal ones."""
    shares = np.ones(len(observed)) if expected is None else expected
    return _chi_squared(observed, shares * total(observed) / total(shares), len(observed) - 1)


class Fisher(NamedTuple):
    odds_ratio: float | None
    p_value: float


@pinned(8, 2, 1, 5)
def fisher_exact(a: Counts, b: Counts, c: Counts, d: Counts, alternative: Alternative = "two-sided") -> Fisher:
    """Exact test of association in the 2 by 2 table [[a, b], [c, d]]; the odds ratio is null if b or c is zero."""
    p_value = scipy.stats.fisher_exact([[a, b], [c, d]], alternative).pvalue
    return Fisher(a * d / (b * c) if b * c else None, p_value)


@pinned(14, 20)
def binomial_test(
    successes: Counts, trials: Size, p: Probability = 0.5, alternative: Alternative = "two-sided"
) -> Test:
    """Exact test of whether a success rate differs from p; the statistic is the observed rate."""
    require(successes <= trials, "`successes` can't be more than `trials`.")
    return Test.of(scipy.stats.binomtest(successes, trials, p, alternative))


@pinned(12, 4)
def mcnemar(only_first: Counts, only_second: Counts) -> Test:
    """Exact test of paired yes/no outcomes, from the two counts of pairs that disagree."""
    require_defined(only_first + only_second, "It is undefined when no pair disagrees.")
    return binomial_test(only_first, only_first + only_second)


@pinned(30, 1000, 18, 1200)
def poisson_rate_test(
    events_x: Counts,
    exposure_x: Positive,
    events_y: Counts,
    exposure_y: Positive,
    alternative: Alternative = "two-sided",
) -> Test:
    """Exact conditional test of whether two event rates differ; the statistic is the first rate minus the second."""
    require_defined(events_x + events_y, "It is undefined with no events.")
    test = binomial_test(events_x, events_x + events_y, exposure_x / (exposure_x + exposure_y), alternative)
    return Test(events_x / exposure_x - events_y / exposure_y, test.p_value)


@pinned(VALUES, PAIRED, min_rows=3, max_rows=MAX_RANKED)
def correlation_test(
    x: Numbers,
    y: Numbers,
    method: Literal["pearson", "spearman", "kendall"] = "pearson",
    alternative: Alternative = "two-sided",
) -> Test:
    """Whether a correlation differs from zero; the statistic is the coefficient."""
    test = {"pearson": scipy.stats.pearsonr, "spearman": scipy.stats.spearmanr, "kendall": scipy.stats.kendalltau}[
        method
    ]
    return Test.of(test(varying(x), varying(y), alternative=alternative))


@pinned(QUARTERS, ordered=True, min_rows=4)
def runs_test(values: Numbers) -> Test:
    """Whether a sequence is in random order, from its runs above and not above the median, by the normal law."""
    above, n = values > stats.median(values), len(values)
    expected = 2 * int(above.sum()) * int((~above).sum()) / n + 1
    spread = math.sqrt((expected - 1) * (expected - 2) / (n - 1))
    z = ratio(np.count_nonzero(np.diff(above)) + 1 - expected, spread, "the count above the median")
    return Test(z, tail_probability(scipy.special.ndtr, z, "two-sided"))


@pinned([0.01, 0.04, 0.03, 0.2], per_row=True)
def adjust_p_values(p_values: Probabilities, method: Literal["holm", "bonferroni", "bh", "by"] = "holm") -> Array:
    """Adjusts p-values for many tests: Holm, Bonferroni, Benjamini-Hochberg (bh) or Benjamini-Yekutieli (by)."""
    n = len(p_values)
    if method in ("bh", "by"):
        return np.asarray(scipy.stats.false_discovery_control(p_values, method=method))
    if method == "bonferroni":
        return (p_values * n).clip(max=1)
    order = np.argsort(p_values, kind="stable")
    return np.asarray(np.maximum.accumulate(p_values[order] * np.arange(n, 0, -1)).clip(max=1)[np.argsort(order)])


@pinned([0.01, 0.04, 0.2])
def combine_p_values(p_values: Probabilities, method: Literal["fisher", "stouffer"] = "fisher") -> Test:
    """One overall p-value from independent tests of the same hypothesis."""
    return Test.of(scipy.stats.combine_pvalues(p_values, method))
