"""Simulations that move step by step: future paths of a series, and Markov chains over a posterior."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, total, varying
from sqai_defs.engine.capabilities.catalogue import simulate, stats
from sqai_defs.engine.capabilities.declare import pinned
from sqai_defs.engine.capabilities.examples import VALUES
from sqai_defs.engine.capabilities.kinds import Array, Level, NonNegative, Numbers, Positive, Probability, Rate, Steps
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.models import Described
from sqai_defs.engine.capabilities.refusals import require, require_within


class Process(Described, tag_field="process"):
    """How a series moves in one step, given standard normal shocks."""


class RandomWalk(Process, tag="random_walk"):
    std: NonNegative
    drift: float = 0

    def step(self, level: Array, shocks: Array) -> Array:
        return np.asarray(level + self.drift + self.std * shocks)


class Geometric(Process, tag="geometric"):
    volatility: NonNegative
    growth: Rate = 0

    def step(self, level: Array, shocks: Array) -> Array:
        return np.asarray(level * (1 + self.growth) * np.exp(self.volatility * shocks - self.volatility**2 / 2))


class MeanReverting(Process, tag="mean_reverting"):
    mean: float
    speed: Probability
    std: NonNegative

    def step(self, level: Array, shocks: Array) -> Array:
        return np.asarray(level + self.speed * (self.mean - level) + self.std * shocks)


class Fan(NamedTuple):
    mean: Array
    low: Array
    median: Array
    high: Array


@pinned(100, {"process": "geometric", "growth": 0.01, "volatility": 0.05}, 3)
def time_series(
    start: float,
    model: RandomWalk | Geometric | MeanReverting,
    steps: Steps,
    samples: simulate.Samples = 2000,
    confidence: Level = 0.9,
    *,
    rng: simulate.Rng,
) -> Fan:
    """Mean and bands of simulated future paths: a random walk, geometric growth or mean reversion, all per step."""
    require_within(samples * steps, simulate.MAX_DRAWS, "draws (samples times steps)")
    level, rows = np.full(samples, start), []
    for _ in range(steps):
        level = model.step(level, rng.standard_normal(samples))
        rows.append([level.mean(), *stats.quantiles(level, [(1 - confidence) / 2, 0.5, (1 + confidence) / 2])])
    return Fan(*np.array(rows).T)


class Likelihood(Described, tag_field="likelihood", tag=str.lower):
    """A model of the data with a prior. Its chain moves on an unbounded scale, near which the posterior is normal."""


class Target(NamedTuple):
    start: list[float]
    scales: list[float]
    log_density: Callable[[Array], Array]
    parameters: Callable[[Array], dict[str, Array]]


class Normal(Likelihood):
    """A normal prior on the mean, and a flat one on the logarithm of the standard deviation."""

    prior_mean: float
    prior_std: Positive

    def target(self, values: Array) -> Target:
        n, mean, variance = len(values), average(values), stats.variance(varying(values), 0)

        def log_density(at: Array) -> Array:
            misfit = n * (variance + (at[0] - mean) ** 2) * np.exp(-2 * at[1])
            return np.asarray(-n * at[1] - (misfit + ((at[0] - self.prior_mean) / self.prior_std) ** 2) / 2)

        # A prior that disagrees with the data moves the mode, so the chain starts at the best point between them.
        means = np.linspace(mean, self.prior_mean, 10_001)
        path = np.array([means, np.log(variance + (means - mean) ** 2) / 2])
        start = path[:, log_density(path).argmax()]
        scales = [(n * math.exp(-2 * start[1]) + self.prior_std**-2) ** -0.5, (2 * n) ** -0.5]
        return Target(start.tolist(), scales, log_density, lambda at: {"mean": at[0], "std": np.exp(at[1])})


class Poisson(Likelihood):
    """A gamma prior on the rate."""

    prior_shape: Positive = 1
    prior_rate: NonNegative = 0

    def target(self, values: Array) -> Target:
        require(((values >= 0) & (values % 1 == 0)).all(), "A Poisson likelihood needs whole numbers >= 0.")
        shape, rate = self.prior_shape + total(values), self.prior_rate + len(values)
        return Target(
            [math.log(shape / rate)],
            [shape**-0.5],
            lambda at: shape * at[0] - rate * np.exp(at[0]),
            lambda at: {"rate": np.exp(at[0])},
        )


class Bernoulli(Likelihood):
    """A beta prior on the chance of a 1."""

    prior_alpha: Positive = 1
    prior_beta: Positive = 1

    def target(self, values: Array) -> Target:
        require(np.isin(values, (0, 1)).all(), "A Bernoulli likelihood needs values of 0 or 1.")
        ones, zeros = self.prior_alpha + total(values), self.prior_beta + total(1 - values)
        return Target(
            [math.log(ones / zeros)],
            [math.sqrt(1 / ones + 1 / zeros)],
            lambda at: ones * at[0] - (ones + zeros) * np.logaddexp(0, at[0]),
            lambda at: {"p": scipy.special.expit(at[0])},
        )


class Marginal(NamedTuple):
    mean: float
    std: float
    low: float
    high: float
    r_hat: float


class Posterior(NamedTuple):
    parameters: dict[str, Marginal]
    acceptance_rate: float


_CHAINS, _WARM_UP = 50, 500


@pinned(VALUES, {"likelihood": "normal", "prior_mean": 10, "prior_std": 20})
def mcmc(
    values: Numbers,
    model: Normal | Poisson | Bernoulli,
    samples: Annotated[int, Meta(ge=1000, le=1_000_000)] = 20_000,
    confidence: Level = 0.95,
    *,
    rng: simulate.Rng,
) -> Posterior:
    """Posterior of a normal, Poisson or Bernoulli model, from 50 Metropolis chains; r_hat near 1 means they agree."""
    target = model.target(values)
    stride = np.array(target.scales)[:, None] * 2.4 / math.sqrt(len(target.scales))
    at = np.repeat(np.array(target.start)[:, None], _CHAINS, axis=1)
    states = []
    with np.errstate(over="ignore"):  # A proposal so far out that it overflows is simply rejected.
        for _ in range(_WARM_UP + math.ceil(samples / _CHAINS)):
            proposed = at + stride * rng.standard_normal(at.shape)
            accepted = target.log_density(proposed) - target.log_density(at) > -rng.standard_exponential(_CHAINS)
            at = np.where(accepted, proposed, at)
            states.append(at)
    kept = np.stack(states[_WARM_UP:], axis=1)
    marginals = {name: _marginal(draws, confidence) for name, draws in target.parameters(kept).items()}
    return Posterior(marginals, average(np.diff(kept[0], axis=0).ravel() != 0))


def _marginal(draws: Array, confidence: float) -> Marginal:
    """`draws` has a column for each chain."""
    within, between = draws.var(axis=0, ddof=1).mean(), draws.mean(axis=0).var(ddof=1)
    low, high = stats.quantiles(draws.ravel(), [(1 - confidence) / 2, (1 + confidence) / 2])
    return Marginal(draws.mean(), draws.std(ddof=1), low, high, math.sqrt(1 - 1 / len(draws) + between / within))
