"""Time to an event. `observed` is true where the event happened, and false where the row was censored."""

from typing import NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import total, varying
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import PLANS
from sqai_defs.engine.capabilities.kinds import Array, Flags, Labels, NonNegatives, Padded, Positive, Table
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers, Test
from sqai_defs.engine.capabilities.refusals import require_defined, require_rows, require_within, undefined

DURATIONS = [3, 5, 5, 8, 10, 12, 15, 15]
OBSERVED = [1, 1, 0, 1, 1, 0, 1, 0]


def _risk_sets(durations: Array, observed: Array, times: Array) -> tuple[Array, Array]:
    """How many rows are at risk at each of the event `times`, and how many have their event then."""
    at_risk = len(durations) - np.searchsorted(np.sort(durations), times)
    return at_risk, np.bincount(np.searchsorted(times, durations[observed]), minlength=len(times))


class Curve(NamedTuple):
    times: Array
    at_risk: Integers
    events: Integers
    survival: Array
    standard_errors: Padded


@exact(DURATIONS, OBSERVED)
def kaplan_meier(durations: NonNegatives, observed: Flags) -> Curve:
    """Share surviving past each event time, with Greenwood's standard errors (null once none survive)."""
    times = np.unique(durations[observed])
    at_risk, events = _risk_sets(durations, observed, times)
    survival = np.cumprod((at_risk - events) / at_risk)
    errors = survival * np.sqrt(np.cumsum(events / (at_risk * (at_risk - events))))
    return Curve(times, at_risk, events, survival, np.ma.masked_invalid(errors))


class Hazard(NamedTuple):
    times: Array
    cumulative_hazard: Array


@exact(DURATIONS, OBSERVED)
def nelson_aalen(durations: NonNegatives, observed: Flags) -> Hazard:
    """Cumulative hazard at each event time."""
    curve = kaplan_meier(durations, observed)
    return Hazard(curve.times, np.cumsum(curve.events / curve.at_risk))


@exact(DURATIONS, OBSERVED)
def median_survival(durations: NonNegatives, observed: Flags) -> float:
    """First time at which the Kaplan-Meier curve is at or below one half."""
    curve = kaplan_meier(durations, observed)
    reached = curve.times[curve.survival <= 0.5 + 1e-12]
    require_defined(len(reached), "More than half survive the whole observation, so the median isn't known yet.")
    return float(reached[0])


@exact(DURATIONS, OBSERVED, 12)
def restricted_mean(durations: NonNegatives, observed: Flags, horizon: Positive) -> float:
    """Mean survival time up to a horizon: the area under the Kaplan-Meier curve."""
    curve = kaplan_meier(durations, observed)
    require_defined(horizon <= durations.max() or not curve.survival.all(), "`horizon` is beyond what was observed.")
    return total(np.diff(curve.times.clip(max=horizon), prepend=0, append=horizon) * np.append(1, curve.survival))


@pinned(DURATIONS, OBSERVED, PLANS, max_rows=200_000)
def log_rank(durations: NonNegatives, observed: Flags, groups: Labels) -> Test:
    """Test of whether the survival curves of 2 to 50 groups differ."""
    require_rows(len(groups.names), 2, "groups")
    require_within(len(groups.names), 50, "groups")
    times = np.unique(durations[observed])
    sets = [_risk_sets(*group, times) for group in zip(groups.split(durations), groups.split(observed), strict=True)]
    at_risk, events = np.array(sets, dtype=np.float64).transpose(1, 0, 2)
    everyone, deaths = at_risk.sum(axis=0), events.sum(axis=0)
    weights = deaths * (everyone - deaths) / (everyone - 1).clip(min=1)
    # A group that is wholly censored before the first event says nothing, and so adds no degree of freedom.
    compared = np.flatnonzero(at_risk @ weights)[1:]
    require_defined(len(compared), "It needs an event at a time when two groups are at risk, and someone survives it.")
    shares = (at_risk / everyone)[compared]
    excess = events[compared].sum(axis=1) - shares @ deaths
    statistic = float(excess @ np.linalg.solve(np.diag(shares @ weights) - (shares * weights) @ shares.T, excess))
    return Test(statistic, scipy.special.chdtrc(len(excess), statistic))


class Cox(NamedTuple):
    terms: list[str]
    coefficients: Array
    hazard_ratios: Array
    standard_errors: Array
    p_values: Array


@pinned(DURATIONS, OBSERVED, [[4], [1], [5], [2], [7], [3], [9], [6]], min_rows=3, max_rows=200_000)
def cox(durations: NonNegatives, observed: Flags, features: Table) -> Cox:
    """Proportional hazards regression on up to 30 features, with Breslow's handling of ties."""
    require_within(len(features.names), 30, "features")
    require_defined(observed.any(), "It is undefined with no events.")
    order = np.argsort(-durations, kind="stable")
    scale = varying(features.values).std(axis=0)
    x, observed = ((features.values - features.values.mean(axis=0)) / scale)[order], observed[order]
    # With the longest durations first, each event's risk set is the rows up to its last tie.
    ends = np.searchsorted(-durations[order], -durations[order][observed], "right") - 1
    coefficients = np.zeros(x.shape[1])
    for _ in range(60):
        risks = np.exp(x @ coefficients)
        totals = np.cumsum(risks)[ends]
        means = np.cumsum(x * risks[:, None], axis=0)[ends] / totals[:, None]
        exposure = risks * np.cumsum(np.bincount(ends, 1 / totals, len(x))[::-1])[::-1]
        information = (x * exposure[:, None]).T @ x - means.T @ means
        if np.linalg.eigvalsh(information)[0] < 1e-9:
            break
        step = np.linalg.solve(information, (x[observed] - means).sum(axis=0))
        coefficients += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-10:
            errors = np.sqrt(np.diag(np.linalg.inv(information)))
            p_values = 2 * scipy.special.ndtr(-np.abs(coefficients / errors))
            return Cox(features.names, coefficients / scale, np.exp(coefficients / scale), errors / scale, p_values)
    raise undefined("The fit doesn't converge. Features may be collinear, or order the events perfectly.")
