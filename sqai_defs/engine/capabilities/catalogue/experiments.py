"""Planning and reading experiments. Differences are treatment minus control, and tests are two-sided."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, centered, ratio, squared_deviations, varying
from sqai_defs.engine.capabilities.catalogue import hypothesis, stats, stats_pairs
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import OUTCOMES, PAIRED, VALUES
from sqai_defs.engine.capabilities.kinds import Count, Flags, Level, Numbers, Positive, Probability, Sample, Size
from sqai_defs.engine.capabilities.least_squares import is_perfect
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Interval
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_rows


def _rate(successes: int, trials: int) -> float:
    require(successes <= trials, "There can't be more successes than trials.")
    return successes / trials


@pinned(VALUES, min_rows=2)
def mean_interval(values: Numbers, confidence: Level = 0.95) -> Interval:
    """Confidence interval of a mean, from Student's t."""
    mean = average(values)
    reach = scipy.special.stdtrit(len(values) - 1, (1 + confidence) / 2) * stats.standard_error(values)
    return Interval(mean, mean - reach, mean + reach)


@pinned(45, 200)
def proportion_interval(
    successes: Count, trials: Size, confidence: Level = 0.95, method: Literal["wilson", "exact"] = "wilson"
) -> Interval:
    """Confidence interval of a rate: Wilson's score interval, or the exact Clopper-Pearson one."""
    rate, failures, tail = _rate(successes, trials), trials - successes, (1 - confidence) / 2
    if method == "wilson":
        return Interval(rate, *scipy.stats.binomtest(successes, trials).proportion_ci(confidence, method))
    # scipy's own search stops at an absolute tolerance, which swamps a rare rate.
    low = scipy.special.betaincinv(successes, failures + 1, tail) if successes else 0.0
    return Interval(rate, low, scipy.special.betainccinv(successes + 1, failures, tail) if failures else 1.0)


@pinned(12, 400)
def rate_interval(events: Count, exposure: Positive = 1, confidence: Level = 0.95) -> Interval:
    """Exact confidence interval of a Poisson rate of events per unit of exposure."""
    low = scipy.special.gammaincinv(events, (1 - confidence) / 2) if events else 0
    high = scipy.special.gammaincinv(events + 1, (1 + confidence) / 2)
    return Interval(events / exposure, low / exposure, high / exposure)


class AbTest(NamedTuple):
    control_rate: float
    treatment_rate: float
    lift: float | None
    difference: Interval
    statistic: float
    p_value: float


@pinned(200, 4000, 250, 4000)
def ab_test(
    control_successes: Count,
    control_trials: Size,
    treatment_successes: Count,
    treatment_trials: Size,
    confidence: Level = 0.95,
) -> AbTest:
    """Compares two conversion rates by a pooled z test, with relative lift and a Wald interval of the difference."""
    a, b = _rate(control_successes, control_trials), _rate(treatment_successes, treatment_trials)
    pooled = _rate(control_successes + treatment_successes, control_trials + treatment_trials)
    z = ratio(b - a, math.sqrt(pooled * (1 - pooled) * (1 / control_trials + 1 / treatment_trials)), "the variance")
    reach = hypothesis.critical_z(confidence) * math.sqrt(a * (1 - a) / control_trials + b * (1 - b) / treatment_trials)
    p_value = hypothesis.tail_probability(scipy.special.ndtr, z, "two-sided")
    return AbTest(a, b, b / a - 1 if a else None, Interval(b - a, b - a - reach, b - a + reach), z, p_value)


@pinned(200, 4000, 250, 4000)
def bayesian_ab_test(
    control_successes: Count, control_trials: Size, treatment_successes: Count, treatment_trials: Size
) -> float:
    """Probability that the treatment's conversion rate is above the control's, with uniform priors."""
    arms = (control_successes, control_trials), (treatment_successes, treatment_trials)
    for arm in arms:
        _rate(*arm)
    control, treatment = ((successes + 1, trials - successes + 1) for successes, trials in arms)
    # Over the narrower posterior's quantiles, the other's distribution function is smooth.
    swapped = scipy.stats.beta.var(*control) < scipy.stats.beta.var(*treatment)
    wide, narrow = (treatment, control) if swapped else (control, treatment)
    chance = scipy.integrate.quad(
        lambda u: scipy.special.betainc(*wide, scipy.special.betaincinv(*narrow, u)), 0, 1, epsabs=1e-11, epsrel=1e-11
    )[0]
    return float(np.clip(1 - chance if swapped else chance, 0, 1))


def _log_interval(estimate: float, variance: float, confidence: float) -> Interval:
    factor = math.exp(hypothesis.critical_z(confidence) * math.sqrt(variance))
    return Interval(estimate, estimate / factor, estimate * factor)


@pinned(200, 4000, 250, 4000)
def relative_risk(
    control_successes: Size,
    control_trials: Size,
    treatment_successes: Size,
    treatment_trials: Size,
    confidence: Level = 0.95,
) -> Interval:
    """The treatment's rate over the control's, with a log-normal interval."""
    a, b = _rate(control_successes, control_trials), _rate(treatment_successes, treatment_trials)
    return _log_interval(b / a, (1 - a) / control_successes + (1 - b) / treatment_successes, confidence)


@pinned(200, 4000, 250, 4000)
def odds_ratio(
    control_successes: Size,
    control_trials: Size,
    treatment_successes: Size,
    treatment_trials: Size,
    confidence: Level = 0.95,
) -> Interval:
    """The treatment's odds over the control's, with Woolf's interval."""
    a, b = _rate(control_successes, control_trials), _rate(treatment_successes, treatment_trials)
    require_defined(max(a, b) < 1, "Each group needs a failure as well as a success.")
    variance = 1 / (control_successes * (1 - a)) + 1 / (treatment_successes * (1 - b))
    return _log_interval(b / (1 - b) * (1 - a) / a, variance, confidence)


def _spreads(a: float, b: float) -> tuple[float, float]:
    """The standard deviation of a difference in rates for one unit a group, without and with the effect."""
    return math.sqrt((a + b) * (1 - (a + b) / 2)), math.sqrt(a * (1 - a) + b * (1 - b))


@pinned(0.05, 0.06, 8000)
def power_proportions(control_rate: Level, treatment_rate: Level, n: Size, alpha: Level = 0.05) -> float:
    """Chance that a z test with n units in each group detects the difference between two rates."""
    null, actual = _spreads(control_rate, treatment_rate)
    shift, bar = (treatment_rate - control_rate) * math.sqrt(n), hypothesis.critical_z(1 - alpha) * null
    return float(scipy.special.ndtr((shift - bar) / actual) + scipy.special.ndtr((-shift - bar) / actual))


@pinned(0.5, 64)
def power_means(effect_size: float, n: Annotated[int, Meta(ge=2, le=10**15)], alpha: Level = 0.05) -> float:
    """Chance that a t test with n units in each group detects a difference of `effect_size` standard deviations."""
    df, shift = 2 * n - 2, abs(effect_size) * math.sqrt(n / 2)
    bar = scipy.special.stdtrit(df, 1 - alpha / 2)
    return float(scipy.stats.ncf.sf(bar**2, 1, df, shift**2)) if shift else alpha


def _smallest_size(power_at: Callable[[int], float], power: float) -> int:
    sizes = range(2, 10**10)
    require_defined(power_at(sizes[-1]) >= power, "The effect is too small for any practical sample to detect.")
    return sizes[bisect_left(sizes, power, key=power_at)]


@pinned(0.05, 0.06)
def sample_size_proportions(control_rate: Level, treatment_rate: Level, power: Level = 0.8, alpha: Level = 0.05) -> int:
    """Units needed in each group to detect the difference between two rates."""
    return _smallest_size(lambda n: power_proportions(control_rate, treatment_rate, n, alpha), power)


@pinned(0.5)
def sample_size_means(effect_size: float, power: Level = 0.8, alpha: Level = 0.05) -> int:
    """Units needed in each group for a t test to detect a difference of `effect_size` standard deviations."""
    return _smallest_size(lambda n: power_means(effect_size, n, alpha), power)


@pinned(0.03)
def sample_size_survey(margin: Level, confidence: Level = 0.95, p: Level = 0.5, population: Size | None = None) -> int:
    """Respondents needed to estimate a proportion within a margin of error, by Cochran's formula."""
    n = p * (1 - p) * (hypothesis.critical_z(confidence) / margin) ** 2
    return math.ceil(n / (1 + (n - 1) / population) if population else n)


@pinned(0.05, 8000)
def minimum_detectable_effect(control_rate: Level, n: Size, power: Level = 0.8, alpha: Level = 0.05) -> float:
    """Smallest absolute rise in a rate that n units in each group can detect."""

    def shortfall(rate: float) -> float:
        return power_proportions(control_rate, rate, n, alpha) - power

    require_defined(shortfall(control_rate) < 0 < shortfall(1), "No effect has that power with this sample.")
    return float(scipy.optimize.brentq(shortfall, control_rate, 1, xtol=1e-15)) - control_rate


@exact(VALUES, PAIRED, min_rows=2)
def cohens_d(control: Sample, treatment: Sample) -> float:
    """Difference in means, treatment minus control, in pooled standard deviations."""
    squares = squared_deviations(control) + squared_deviations(treatment)
    pooled = math.sqrt(squares / (len(control) + len(treatment) - 2))
    return ratio(average(treatment) - average(control), pooled, "the variance")


@exact(VALUES, PAIRED, min_rows=2)
def hedges_g(control: Sample, treatment: Sample) -> float:
    """Cohen's d with the small-sample correction 1 - 3 / (4n - 9)."""
    return cohens_d(control, treatment) * (1 - 3 / (4 * (len(control) + len(treatment)) - 9))


@pinned(0.05, 0.06)
def cohens_h(control_rate: Probability, treatment_rate: Probability) -> float:
    """Effect size of a change in a rate, on the arcsine scale."""
    return 2 * (math.asin(math.sqrt(treatment_rate)) - math.asin(math.sqrt(control_rate)))


@exact(VALUES, PAIRED)
def cliffs_delta(control: Sample, treatment: Sample) -> float:
    """Chance that a treated value is above a control value, minus the chance that it is below."""
    ordered, treatment = np.sort(control), np.sort(treatment)
    wins = np.searchsorted(ordered, treatment) - (len(control) - np.searchsorted(ordered, treatment, "right"))
    return int(wins.sum()) / (len(control) * len(treatment))


@pinned(VALUES, [0, 0, 0, 0, 1, 1, 1, 1], OUTCOMES, min_rows=5)
def difference_in_differences(
    outcome: Numbers, treated: Flags, after: Flags, confidence: Level = 0.95
) -> hypothesis.MeanTest:
    """Change in the treated group's mean minus the change in the control's, with classical standard errors."""
    cells = [outcome[(treated == t) & (after == a)] for t in (False, True) for a in (False, True)]
    require_rows(min(map(len, cells)), 1, "row in each group, both before and after")
    effect = (average(cells[3]) - average(cells[2])) - (average(cells[1]) - average(cells[0]))
    variance = math.fsum(map(squared_deviations, cells)) / (len(outcome) - 4)
    error = math.sqrt(variance * math.fsum(1 / len(cell) for cell in cells))
    return hypothesis.student(effect, error, len(outcome) - 4, "two-sided", confidence)


@pinned(PAIRED, VALUES, OUTCOMES, min_rows=4)
def cuped(outcome: Numbers, covariate: Numbers, treated: Flags, confidence: Level = 0.95) -> hypothesis.MeanTest:
    """Welch test of a treatment after removing what a pre-experiment covariate explains of the outcome."""
    slope = stats_pairs.covariance(outcome, covariate) / stats.variance(varying(covariate))
    adjusted = outcome - slope * centered(covariate)
    require_defined(not is_perfect(centered(adjusted), centered(outcome)), "`covariate` explains all of `outcome`.")
    require_rows(int(min(treated.sum(), (~treated).sum())), 2, "rows in each group")
    return hypothesis.t_test(adjusted[treated], adjusted[~treated], confidence=confidence)
