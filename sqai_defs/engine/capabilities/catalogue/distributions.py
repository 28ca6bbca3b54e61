"""Common probability distributions. Each family becomes a density, a cdf, a quantile and often a fit."""

import inspect
import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import total, varying
from sqai_defs.engine.capabilities.catalogue.distributions_families import FAMILIES, Family
from sqai_defs.engine.capabilities.declare import pinned
from sqai_defs.engine.capabilities.examples import SCORES, SPIKED
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Level,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require, require_defined, undefined

MAX_FITTED_ROWS = 100_000


class Fit(NamedTuple):
    parameters: dict[str, float]
    log_likelihood: float
    aic: float


def _frozen(family: Family, parameters: dict[str, float]) -> Any:
    distribution = family.freeze(**parameters)
    require(not math.isnan(distribution.support()[0]), f"These parameters don't describe the {family.title}.")
    return distribution


def _evaluate(family: Family, method: str, at: Any, parameters: dict[str, float]) -> Any:
    with np.errstate(over="ignore"):  # Far tails overflow on their way to an honest 0 or 1.
        return getattr(_frozen(family, parameters), method)(at)


def _declare(name: str, family: Family) -> None:
    density = "pmf" if family.discrete else "pdf"

    def mass(x: float, **parameters: float) -> float:
        return float(_evaluate(family, density, x, parameters))

    def cdf(x: float, upper_tail: bool, **parameters: float) -> float:
        return float(_evaluate(family, "sf" if upper_tail else "cdf", x // 1 if family.discrete else x, parameters))

    def quantile(q: float, **parameters: float) -> float:
        if not family.discrete:
            return float(_evaluate(family, "ppf", q, parameters))
        # scipy's own search may never end for extreme parameters.
        distribution, counts = _frozen(family, parameters), range(2**53)
        # A cdf that equals q, as a fair coin's does at one half, may be computed a hair under it.
        least = bisect_left(counts, q - math.ulp(q) - 1e-12 * min(q, 1 - q), key=distribution.cdf)
        require_defined(least in counts, "The quantile is too large to count exactly.")
        return least

    def publish(
        function: Any,
        suffix: str,
        summary: str,
        first: inspect.Parameter,
        at: float,
        *last: inspect.Parameter,
    ) -> None:
        own = [
            _keyword(key, kind, family.defaults.get(key, inspect.Parameter.empty))
            for key, (kind, _) in family.parameters.items()
        ]
        function.__signature__ = inspect.Signature([first, *own, *last], return_annotation=float)
        function.__name__, function.__doc__ = f"{name}_{suffix}", f"{summary}, for the {family.title}."
        pinned(at, *(value for _, value in family.parameters.values()))(function)

    x = _keyword("x", float)
    publish(mass, density, "Probability of exactly x" if family.discrete else "Density at x", x, family.at)
    publish(
        cdf,
        "cdf",
        "Probability of at most x or, with `upper_tail`, of more",
        x,
        family.at,
        _keyword("upper_tail", bool, False),
    )
    publish(quantile, "quantile", "Least value whose cdf reaches q", _keyword("q", Level), 0.9)
    if family.estimate:
        _declare_fit(name, family, family.estimate, f"log{density}")


def _declare_fit(name: str, family: Family, estimate: Callable[[Array], Any], log_density: str) -> None:
    def fit(values: Array) -> Fit:
        require(not family.discrete or (values % 1 == 0).all(), "Every value must be a whole number.")
        try:
            with np.errstate(over="ignore"):
                estimates = estimate(values if len(family.parameters) == 1 else varying(values))
        except scipy.stats.FitError:
            raise undefined("The fit doesn't converge for these values.") from None
        parameters = dict(zip(family.parameters, map(float, estimates), strict=True))
        likelihood = total(_evaluate(family, log_density, values, parameters))
        return Fit(parameters, likelihood, 2 * len(parameters) - 2 * likelihood)

    fit.__name__, fit.__doc__ = f"{name}_fit", f"Maximum-likelihood parameters of the {family.title}."
    fit.__annotations__["values"] = family.data
    pinned(SCORES if name == "beta" else SPIKED, min_rows=2, max_rows=MAX_FITTED_ROWS)(fit)


def _keyword(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


for _name, _family in FAMILIES.items():
    _declare(_name, _family)
