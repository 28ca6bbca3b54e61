"""Simulations. Each needs a seed, and takes its model as data."""

import math
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, centered, total, varying
from sqai_defs.engine.capabilities.catalogue import stats
from sqai_defs.engine.capabilities.declare import pinned
from sqai_defs.engine.capabilities.examples import VALUES
from sqai_defs.engine.capabilities.kinds import Array, Level, Numbers, Probability
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.models import Described, Input, Inputs, Name, Outcome, Term, draw, evaluate, sample
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_within

MAX_DRAWS = 20_000_000
MAX_RESAMPLED = 200_000_000

Samples = Annotated[int, Meta(ge=100, le=1_000_000)]
Rng = np.random.Generator

INPUTS = {
    "units": {"distribution": "normal", "mean": 1000, "std": 100},
    "price": {"distribution": "uniform", "low": 8, "high": 12},
}
PROFIT = [{"times": ["units", "price"]}, {"coefficient": -9000}]


class Summary(NamedTuple):
    mean: float
    std: float
    p05: float
    median: float
    p95: float
    probability_below: float


def _summary(outcomes: Array, threshold: float) -> Summary:
    low, middle, high = stats.quantiles(outcomes, [0.05, 0.5, 0.95])
    return Summary(average(outcomes), stats.std(outcomes), low, middle, high, average(outcomes < threshold))


def _require_affordable(runs: int, inputs: Inputs, outcome: list[Term]) -> None:
    require_within(runs * len(inputs), MAX_DRAWS, "draws (runs of the model times inputs)")
    steps = sum(1 + len(term.times) + len(term.over) for term in outcome)
    require_within(runs * steps, 25 * MAX_DRAWS, "operations (runs of the model times factors)")


@pinned(INPUTS, PROFIT)
def monte_carlo(
    inputs: Inputs, outcome: Outcome, samples: Samples = 10_000, threshold: float = 0, *, rng: Rng
) -> Summary:
    """Distribution of an outcome, a sum of terms over independent inputs, and its chance of being below `threshold`."""
    _require_affordable(samples, inputs, outcome)
    return _summary(evaluate(outcome, sample(inputs, rng.random((samples, len(inputs))))), threshold)


@pinned(INPUTS, PROFIT)
def lhs(inputs: Inputs, outcome: Outcome, samples: Samples = 10_000, threshold: float = 0, *, rng: Rng) -> Summary:
    """As `monte_carlo`, with Latin hypercube sampling, which needs fewer samples."""
    _require_affordable(samples, inputs, outcome)
    uniforms = scipy.stats.qmc.LatinHypercube(len(inputs), rng=rng).random(samples)
    return _summary(evaluate(outcome, sample(inputs, uniforms)), threshold)


def _sobol(dimensions: int, samples: int, rng: Rng) -> Array:
    require(samples.bit_count() == 1, "`samples` must be a power of two, such as 8192, or the sequence is unbalanced.")
    return np.asarray(scipy.stats.qmc.Sobol(dimensions, bits=52, rng=rng).random(samples))


@pinned(INPUTS, PROFIT)
def qmc_sobol(inputs: Inputs, outcome: Outcome, samples: Samples = 8192, threshold: float = 0, *, rng: Rng) -> Summary:
    """As `monte_carlo`, with a scrambled Sobol sequence; `samples` is a power of two."""
    _require_affordable(samples, inputs, outcome)
    return _summary(evaluate(outcome, sample(inputs, _sobol(len(inputs), samples, rng))), threshold)


class RareEvent(NamedTuple):
    probability: float
    standard_error: float
    hits: int


@pinned(INPUTS, PROFIT, -3500)
def importance_sampling(
    inputs: Inputs,
    outcome: Outcome,
    threshold: float,
    side: Literal["below", "above"] = "below",
    samples: Annotated[int, Meta(ge=1000, le=100_000)] = 20_000,
    *,
    rng: Rng,
) -> RareEvent:
    """Chance of a rare outcome beyond `threshold`, from samples that cross-entropy steps have moved towards it."""
    rounds, pilot = 15, 4000
    _require_affordable(samples + rounds * pilot, inputs, outcome)
    centers = np.zeros((1, len(inputs)))

    def trial(count: int) -> tuple[Array, Array, Array]:
        """Normal scores around the centers, how far each outcome is past the threshold, and its likelihood ratio."""
        scores = rng.standard_normal((count, len(inputs))) + rng.choice(centers, count)
        beyond = evaluate(outcome, sample(inputs, scipy.special.ndtr(scores))) - threshold
        tilts = np.exp(scores @ centers.T - np.square(centers).sum(axis=1) / 2)
        return scores, beyond if side == "above" else -beyond, 1 / tilts.mean(axis=1)

    for _ in range(rounds):
        scores, beyond, weights = trial(pilot)
        level = np.quantile(beyond, 0.9)
        elite = beyond > min(level, 0)
        elite = elite if elite.any() else beyond >= level
        centers = _centers(scores[elite], weights[elite] / weights[elite].sum(), rng)
        if level > 0:
            break
    _, beyond, weights = trial(samples)
    require_defined(
        (beyond > 0).any(), "No sample passed `threshold`: the outcome is impossible, or too rare to reach."
    )
    estimates = weights * (beyond > 0)
    return RareEvent(min(1, average(estimates)), stats.standard_error(estimates), int((beyond > 0).sum()))


def _centers(scores: Array, shares: Array, rng: Rng) -> Array:
    """Where to sample next. An outcome may be reached in separate ways, such as by either of two large losses.

    So each center is the mean of the scores, except where one of them is too far from it to be noise.
    """
    mean, picked = shares @ scores, rng.choice(scores, 100, p=shares)
    return np.where(np.abs(picked - mean) > 2, picked, mean)


class Influence(NamedTuple):
    input: str
    first_order: float
    total: float


@pinned(INPUTS, PROFIT)
def sensitivity(inputs: Inputs, outcome: Outcome, samples: Samples = 8192, *, rng: Rng) -> list[Influence]:
    """Sobol indices: the share of an outcome's variance due to each input, alone and with its interactions."""
    _require_affordable(samples * (len(inputs) + 2), inputs, outcome)
    first, second = (sample(inputs, half) for half in np.hsplit(_sobol(2 * len(inputs), samples, rng), 2))
    base, other = evaluate(outcome, first), evaluate(outcome, second)
    variance = stats.variance(varying(np.concatenate([base, other])))
    changes = {name: evaluate(outcome, first | {name: second[name]}) - base for name in first}
    found = [
        Influence(name, average(centered(other) * c) / variance, average(c * c) / 2 / variance)
        for name, c in changes.items()
    ]
    return sorted(found, key=lambda influence: -influence.total)


class Scenario(Described):
    name: Name
    probability: Probability
    overrides: dict[Name, Input] = {}  # noqa: RUF012 (msgspec copies an empty default)


class ScenarioOutcome(NamedTuple):
    name: str
    outcome: Summary


class Scenarios(NamedTuple):
    expected: float
    probability_below: float
    scenarios: list[ScenarioOutcome]


def _require_certainty(probabilities: list[float], what: str) -> None:
    require(abs(math.fsum(probabilities) - 1) < 1e-9, f"The probabilities of {what} must add up to 1.")


@pinned(
    INPUTS,
    PROFIT,
    [{"name": "base", "probability": 0.7}, {"name": "price war", "probability": 0.3, "overrides": {"price": 7}}],
)
def scenario(
    inputs: Inputs,
    outcome: Outcome,
    scenarios: Annotated[list[Scenario], Meta(min_length=1, max_length=50)],
    samples: Samples = 10_000,
    threshold: float = 0,
    *,
    rng: Rng,
) -> Scenarios:
    """An outcome under named scenarios that override inputs, on common random numbers, and their weighted mean."""
    _require_affordable(samples * len(scenarios), inputs, outcome)
    _require_certainty([case.probability for case in scenarios], "the scenarios")
    for case in scenarios:
        require(case.overrides.keys() <= inputs.keys(), f"The scenario {case.name!r} overrides an unknown input.")
    uniforms = rng.random((samples, len(inputs)))
    found = [
        ScenarioOutcome(case.name, _summary(evaluate(outcome, sample(inputs | case.overrides, uniforms)), threshold))
        for case in scenarios
    ]
    chances = np.array([case.probability for case in scenarios])
    return Scenarios(
        total(chances * [f.outcome.mean for f in found]),
        total(chances * [f.outcome.probability_below for f in found]),
        found,
    )


class Node(Described):
    name: Name
    parent: Name | None = None
    probability: Probability | None = None
    payoff: Input = 0.0


class Decision(NamedTuple):
    choices: dict[str, str]
    expected: dict[str, float]
    outcome: Summary


TREE = [
    {"name": "plan"},
    {"name": "wait", "parent": "plan"},
    {"name": "launch", "parent": "plan", "payoff": -100},
    {
        "name": "hit",
        "parent": "launch",
        "probability": 0.4,
        "payoff": {"distribution": "normal", "mean": 400, "std": 50},
    },
    {"name": "flop", "parent": "launch", "probability": 0.6, "payoff": 20},
]


def _branches(nodes: list[Node]) -> dict[str, list[Node]]:
    children: dict[str, list[Node]] = {}
    for node in nodes:
        require(node.name not in children, f"Two nodes are named {node.name!r}.")
        if children:
            require(node.parent in children, f"The parent of {node.name!r} must be a node listed before it.")
            children[str(node.parent)].append(node)
        else:
            require(
                node.parent is None and node.probability is None,
                "The first node is the root: it has no parent or probability.",
            )
        children[node.name] = []
    return children


@pinned(TREE)
def decision_tree(
    nodes: Annotated[list[Node], Meta(min_length=1, max_length=200)],
    samples: Samples = 10_000,
    threshold: float = 0,
    *,
    rng: Rng,
) -> Decision:
    """Best choices in a tree, root first. Branches with probabilities are chance, others a choice; payoffs add up."""
    require_within(samples * len(nodes), MAX_DRAWS, "draws (samples times nodes)")
    children, strata = _branches(nodes), (np.arange(samples) + 0.5) / samples
    choices: dict[str, str] = {}
    expected: dict[str, float] = {}
    outcomes: dict[str, Array] = {}
    for node in reversed(nodes):
        payoffs, branches = rng.permutation(draw(node.payoff, strata)), children[node.name]
        chances = [branch.probability for branch in branches if branch.probability is not None]
        expected[node.name] = average(payoffs)
        if chances:
            require(len(chances) == len(branches), f"Either all branches of {node.name!r} have a probability, or none.")
            _require_certainty(chances, f"the branches of {node.name!r}")
            expected[node.name] += total(np.array(chances) * [expected[branch.name] for branch in branches])
            taken = rng.choice(len(branches), samples, p=chances)
            payoffs += np.array([outcomes[branch.name] for branch in branches])[taken, np.arange(samples)]
        elif branches:
            best = choices[node.name] = max(branches, key=lambda branch: expected[branch.name]).name
            expected[node.name] += expected[best]
            payoffs += outcomes[best]
        outcomes[node.name] = payoffs
    return Decision(choices, expected, _summary(outcomes[nodes[0].name], threshold))


class Bootstrap(NamedTuple):
    estimate: float
    standard_error: float
    low: float
    high: float


@pinned(VALUES, "median", min_rows=2, max_rows=1_000_000)
def bootstrap(
    values: Numbers,
    statistic: Literal["mean", "median", "sum", "std"] = "mean",
    samples: Samples = 2000,
    confidence: Level = 0.95,
    *,
    rng: Rng,
) -> Bootstrap:
    """Percentile confidence interval of a statistic, by resampling the rows with replacement."""
    require_within(samples * len(values), MAX_RESAMPLED, "draws (samples times rows)")
    measures: dict[str, Any] = {"mean": np.mean, "median": np.median, "sum": np.sum, "std": partial(np.std, ddof=1)}
    values, batch = np.sort(values), max(1, 1_000_000 // len(values))
    sizes = [min(batch, samples - done) for done in range(0, samples, batch)]
    estimates = np.concatenate([measures[statistic](rng.choice(values, (size, len(values))), axis=1) for size in sizes])
    low, high = stats.quantiles(estimates, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Bootstrap(measures[statistic](values), stats.std(estimates), low, high)
