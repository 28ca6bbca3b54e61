"""The table of probability distributions: their parameters, their form in scipy, and how each is fitted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, ratio
from sqai_defs.engine.capabilities.catalogue import stats
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Column,
    Level,
    NonNegatives,
    Numbers,
    Positive,
    Positives,
    Probability,
    Smoothing,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require_defined

Whole = Annotated[int, Meta(ge=0, le=10**9)]
Items = Annotated[int, Meta(ge=1, le=10**6)]
Shape = Annotated[float, Meta(gt=0, le=1e9)]


@dataclass(frozen=True)
class Family:
    title: str
    parameters: dict[str, tuple[Any, float]]
    """Each one's type, and its value in the example."""
    freeze: Callable[..., Any]
    """From the parameters to scipy's distribution."""
    at: float
    estimate: Callable[[Array], Any] | None = None
    """From data to the maximum-likelihood parameters."""
    data: Any = Numbers
    discrete: bool = False
    defaults: dict[str, float] = field(default_factory=dict)


_LONG_SERIES = 300_000
"""Past this shape, scipy cuts the series for a gamma's lower tail short, by up to three quarters of its sum."""


def _with_gamma_tails(distribution: Any, shape: float, scale: float) -> Any:
    """A gamma distribution that takes its tails, if need be, from the all but central chi-squared that equals it."""
    if shape > _LONG_SERIES:
        twin = scipy.stats.ncx2(2 * shape, 1e-300, scale=scale / 2)
        distribution.cdf, distribution.sf, distribution.ppf = twin.cdf, twin.sf, twin.ppf
    return distribution


def _gamma(shape: float, scale: float = 1) -> Any:
    return _with_gamma_tails(scipy.stats.gamma(shape, scale=scale), shape, scale)


def _poisson(mean: float) -> Any:
    distribution = scipy.stats.poisson(mean)
    if mean > _LONG_SERIES:
        # More than k events happen if the wait for k + 1 is short. Beyond these counts, the tails are 0 and 1.
        def wait(count: float) -> Any:
            return _gamma(np.clip(count, mean // 2, 2 * mean) + 1)

        distribution.cdf, distribution.sf = lambda k: wait(k).sf(mean), lambda k: wait(k).cdf(mean)
    return distribution


def _moments(values: Array) -> tuple[float, float]:
    return average(values), stats.std(values, 0)


def _standardized_fit(distribution: Any, values: Array) -> tuple[float, ...]:
    """scipy's numerical fits are only reliable near a location of 0 and a scale of 1."""
    center, unit = stats.median(values), stats.iqr(values) or stats.std(values)
    *shapes, location, scale = distribution.fit((values - center) / unit, optimizer=_tight_optimizer)
    require_defined(scale > 1e-6, "So many values are equal that the best fit has no spread.")
    return *shapes, center + unit * location, unit * scale


def _tight_optimizer(loss: Any, start: Any, args: Any, disp: int) -> Any:
    # The default first steps are a share of each starting value, so a location that starts at 0 would never move.
    simplex = np.vstack([start, start + np.eye(len(start)) / 4])
    return scipy.optimize.fmin(loss, start, args, xtol=1e-8, ftol=1e-8, maxfun=2000, disp=disp, initial_simplex=simplex)


def _weibull_fit(values: Array) -> tuple[float, float]:
    # The negated logarithm of a Weibull variable is Gumbel, whose fit is a root of one equation.
    location, scale = _standardized_fit(scipy.stats.gumbel_r, -np.log(values))
    return 1 / scale, math.exp(-location)


def _negative_binomial_fit(values: Array) -> tuple[float, float]:
    mean = average(values)
    require_defined(stats.variance(values, 0) > mean, "The variance isn't above the mean. Fit a Poisson instead.")

    def score(r: float) -> float:
        return average(scipy.special.digamma(values + r) - scipy.special.digamma(r)) - math.log1p(mean / r)

    successes = scipy.optimize.brentq(score, 1e-9, 1e6)
    return successes, successes / (successes + mean)


_LOCATION_SCALE: dict[str, tuple[Any, float]] = {"location": (float, 10), "scale": (Positive, 2)}
_SHAPE_SCALE: dict[str, tuple[Any, float]] = {"shape": (Shape, 2), "scale": (Positive, 3)}

FAMILIES = {
    "normal": Family(
        "normal distribution",
        {"mean": (float, 100), "std": (Positive, 15)},
        lambda mean, std: scipy.stats.norm(mean, std),
        120,
        _moments,
        defaults={"mean": 0, "std": 1},
    ),
    "lognormal": Family(
        "lognormal distribution, whose logarithm has mean mu and deviation sigma",
        {"mu": (float, 1), "sigma": (Positive, 0.5)},
        lambda mu, sigma: scipy.stats.lognorm(sigma, scale=math.exp(mu)),
        3,
        lambda x: _moments(np.log(x)),
        Positives,
    ),
    "uniform": Family(
        "uniform distribution from low to high",
        {"low": (float, 2), "high": (float, 10)},
        lambda low, high: scipy.stats.uniform(low, high - low),
        4,
        lambda x: (x.min(), x.max()),
    ),
    "triangular": Family(
        "triangular distribution",
        {"low": (float, 2), "mode": (float, 5), "high": (float, 10)},
        lambda low, mode, high: scipy.stats.triang(ratio(mode - low, high - low, "its width"), low, high - low),
        4,
    ),
    "exponential": Family(
        "exponential distribution with mean 1 / rate",
        {"rate": (Positive, 0.5)},
        lambda rate: scipy.stats.expon(scale=1 / rate),
        3,
        lambda x: (1 / average(x),),
        NonNegatives,
    ),
    "gamma": Family(
        "gamma distribution with mean shape * scale",
        _SHAPE_SCALE,
        _gamma,
        4,
        lambda x: scipy.stats.gamma.fit(x, floc=0)[::2],
        Positives,
    ),
    "beta": Family(
        "beta distribution on 0 to 1",
        {"alpha": (Shape, 2), "beta": (Shape, 5)},
        lambda alpha, beta: scipy.stats.beta(alpha, beta),
        0.3,
        lambda x: scipy.stats.beta.fit(x, floc=0, fscale=1)[:2],
        Annotated[Array, Column("number", bounds=Meta(gt=0, lt=1))],
    ),
    "weibull": Family(
        "Weibull distribution",
        _SHAPE_SCALE,
        lambda shape, scale: scipy.stats.weibull_min(shape, scale=scale),
        4,
        _weibull_fit,
        Positives,
    ),
    "pareto": Family(
        "Pareto distribution whose least value is scale",
        _SHAPE_SCALE,
        lambda shape, scale: scipy.stats.pareto(shape, scale=scale),
        4,
        lambda x: (1 / average(np.log(x / x.min())), x.min()),
        Positives,
    ),
    "student_t": Family(
        "Student's t distribution",
        {"df": (Shape, 5)} | _LOCATION_SCALE,
        lambda df, location, scale: scipy.stats.t(df, location, scale),
        12,
        lambda x: _standardized_fit(scipy.stats.t, x),
        defaults={"location": 0, "scale": 1},
    ),
    "chi2": Family(
        "chi-squared distribution", {"df": (Shape, 4)}, lambda df: _with_gamma_tails(scipy.stats.chi2(df), df / 2, 2), 3
    ),
    "f": Family("F distribution", {"df1": (Shape, 4), "df2": (Shape, 10)}, lambda df1, df2: scipy.stats.f(df1, df2), 2),
    "logistic": Family(
        "logistic distribution",
        _LOCATION_SCALE,
        lambda location, scale: scipy.stats.logistic(location, scale),
        12,
        lambda x: _standardized_fit(scipy.stats.logistic, x),
    ),
    "laplace": Family(
        "Laplace distribution",
        _LOCATION_SCALE,
        lambda location, scale: scipy.stats.laplace(location, scale),
        12,
        lambda x: scipy.stats.laplace.fit(x),
    ),
    "cauchy": Family(
        "Cauchy distribution",
        _LOCATION_SCALE,
        lambda location, scale: scipy.stats.cauchy(location, scale),
        12,
        lambda x: _standardized_fit(scipy.stats.cauchy, x),
    ),
    "gumbel": Family(
        "Gumbel distribution of maxima",
        _LOCATION_SCALE,
        lambda location, scale: scipy.stats.gumbel_r(location, scale),
        12,
        lambda x: _standardized_fit(scipy.stats.gumbel_r, x),
    ),
    "gev": Family(
        "generalized extreme value distribution, heavy-tailed when shape > 0",
        {"shape": (float, 0.2)} | _LOCATION_SCALE,
        lambda shape, location, scale: scipy.stats.genextreme(-shape, location, scale),
        12,
    ),
    "generalized_pareto": Family(
        "generalized Pareto distribution of excesses over a threshold",
        {"shape": (float, 0.2), "scale": (Positive, 3)},
        lambda shape, scale: scipy.stats.genpareto(shape, scale=scale),
        4,
    ),
    "rayleigh": Family(
        "Rayleigh distribution",
        {"scale": (Positive, 3)},
        lambda scale: scipy.stats.rayleigh(scale=scale),
        4,
        lambda x: (stats.rms(x) / math.sqrt(2),),
        Positives,
    ),
    "inverse_gaussian": Family(
        "inverse Gaussian distribution",
        {"mean": (Positive, 3), "shape": (Shape, 2)},
        lambda mean, shape: scipy.stats.invgauss(mean / shape, scale=shape),
        4,
        lambda x: (average(x), 1 / average(1 / x - 1 / average(x))),
        Positives,
    ),
    "binomial": Family(
        "binomial count of successes in independent trials",
        {"trials": (Whole, 10), "p": (Probability, 0.3)},
        lambda trials, p: scipy.stats.binom(trials, p),
        4,
        discrete=True,
    ),
    "poisson": Family(
        "Poisson count of events with an expected number",
        {"mean": (Shape, 5)},
        _poisson,
        3,
        lambda x: (average(x),),
        NonNegatives,
        discrete=True,
    ),
    "geometric": Family(
        "geometric count of trials up to and including the first success",
        {"p": (Smoothing, 0.3)},
        lambda p: scipy.stats.geom(p),
        4,
        lambda x: (1 / average(x),),
        Positives,
        discrete=True,
    ),
    "negative_binomial": Family(
        "negative binomial count of failures before a number of successes",
        {"successes": (Shape, 3), "p": (Level, 0.4)},
        lambda successes, p: scipy.stats.nbinom(successes, p),
        4,
        _negative_binomial_fit,
        NonNegatives,
        discrete=True,
    ),
    "hypergeometric": Family(
        "hypergeometric count of marked items in draws without replacement",
        {"population": (Items, 50), "marked": (Whole, 10), "draws": (Whole, 12)},
        lambda population, marked, draws: scipy.stats.hypergeom(population, marked, draws),
        3,
        discrete=True,
    ),
}
