"""The descriptions that simulations run: uncertain inputs, and an outcome as a sum of products. None holds code."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.kinds import Array, NonNegative, Positive, Probability
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import invalid, require
from sqai_defs.protocol.errors import did_you_mean

Name = Annotated[str, Meta(min_length=1, max_length=80)]


class Described(msgspec.Struct, forbid_unknown_fields=True):
    """Part of a model. A misspelt key is refused."""


class Distribution(Described, tag_field="distribution", tag=str.lower):
    """An uncertain input. Every sampler reaches it through its quantile function."""


class Normal(Distribution):
    mean: float
    std: Positive

    def quantile(self, u: Array) -> Any:
        return self.mean + self.std * scipy.special.ndtri(u)


class Lognormal(Distribution):
    mu: float
    sigma: Positive

    def quantile(self, u: Array) -> Any:
        return np.exp(Normal(self.mu, self.sigma).quantile(u))


class Uniform(Distribution):
    low: float
    high: float

    def quantile(self, u: Array) -> Any:
        require(self.low < self.high, "A uniform input needs `low` below `high`.")
        return self.low + (self.high - self.low) * u


class Triangular(Distribution):
    low: float
    mode: float
    high: float

    def quantile(self, u: Array) -> Any:
        require(self.low <= self.mode <= self.high != self.low, "A triangular input needs `mode` from `low` to `high`.")
        width = self.high - self.low
        return scipy.stats.triang.ppf(u, (self.mode - self.low) / width, self.low, width)


class Exponential(Distribution):
    rate: Positive

    def quantile(self, u: Array) -> Any:
        return -np.log1p(-u) / self.rate


class Poisson(Distribution):
    mean: Annotated[float, Meta(gt=0, le=1e6)]

    def quantile(self, u: Array) -> Any:
        # A table of the distribution function is a hundred times as fast as inverting it for each draw.
        counts = range(int(self.mean + 10 * math.sqrt(self.mean) + 30))
        first, last = (
            bisect_left(counts, end, key=lambda count: scipy.special.pdtr(count, self.mean))
            for end in (u.min(), u.max())
        )
        return float(first) + np.searchsorted(scipy.special.pdtr(np.arange(first, last), self.mean), u)


class Bernoulli(Distribution):
    p: Probability

    def quantile(self, u: Array) -> Any:
        return (u > 1 - self.p).astype(np.float64)


class Discrete(Distribution):
    values: Annotated[list[float], Meta(min_length=1, max_length=1000)]
    weights: list[NonNegative]

    def quantile(self, u: Array) -> Any:
        require(len(self.weights) == len(self.values) and any(self.weights), "Each discrete value needs a weight.")
        order = np.argsort(self.values, kind="stable")
        cumulative = np.cumsum(np.array(self.weights)[order])
        return np.array(self.values)[order][np.searchsorted(cumulative / cumulative[-1], u)]


class Term(Described):
    """A coefficient times some inputs, divided by others."""

    coefficient: float = 1
    times: Annotated[list[Name], Meta(max_length=10)] = []
    over: Annotated[list[Name], Meta(max_length=10)] = []


Input = float | Normal | Lognormal | Uniform | Triangular | Exponential | Poisson | Bernoulli | Discrete
Inputs = Annotated[dict[Name, Input], Meta(min_length=1, max_length=50)]
Outcome = Annotated[list[Term], Meta(min_length=1, max_length=50)]


def draw(uncertain: Input, u: Array) -> Any:
    """An input's values at probabilities `u`, which are kept off 0 and 1, where a quantile may be infinite."""
    return (
        np.full(len(u), uncertain) if isinstance(uncertain, float) else uncertain.quantile(u.clip(1e-300, 1 - 2**-53))
    )


def sample(inputs: Mapping[str, Input], uniforms: Array) -> dict[str, Array]:
    """Columns go to inputs in order of name, because a request's canonical form doesn't keep the order of keys."""
    return {name: draw(inputs[name], u) for name, u in zip(sorted(inputs), uniforms.T, strict=True)}


def evaluate(outcome: list[Term], drawn: Mapping[str, Array]) -> Array:
    named = {name for term in outcome for name in term.times + term.over}
    for name in sorted(named - drawn.keys()):
        raise invalid(f"`outcome` names {name!r}, which isn't an input.{did_you_mean(name, drawn)}")
    for name in sorted(drawn.keys() - named):
        raise invalid(f"The input {name!r} isn't in any term of `outcome`.")
    result = np.zeros(len(next(iter(drawn.values()))))
    for term in outcome:
        result += term.coefficient * math.prod(drawn[n] for n in term.times) / math.prod(drawn[n] for n in term.over)
    return result
