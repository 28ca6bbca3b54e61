"""Expected values for distributions and simulate. Each distribution is written out from its definition in mpmath."""

import math
import statistics

import numpy as np
from mpmath import atan, betainc, binomial, diff, exp, factorial, gammainc, log, mpf, ncdf, pi, quad, sqrt

from tests.engine.capabilities.oracles.cases import FLAG, N, W, X, Z, cases_of

CASES = []


def student_cdf(x, df, location, scale):
    t = (x - location) / scale
    tail = betainc(df / 2, 0.5, 0, df / (df + t * t), True) / 2
    return 1 - tail if t > 0 else tail


def inverse_gaussian_cdf(x, mean, shape):
    root = sqrt(shape / x)
    return ncdf(root * (x / mean - 1)) + exp(2 * shape / mean) * ncdf(-root * (x / mean + 1))


# Parameters, a point, the distribution function and data to fit.
CONTINUOUS = {
    "normal": ({"mean": 3, "std": 2}, 4, lambda x, m, s: ncdf(x, m, s), X),
    "lognormal": ({"mu": 1, "sigma": 0.4}, 4, lambda x, m, s: ncdf(log(x), m, s), X),
    "uniform": ({"low": 1, "high": 6}, 4, lambda x, a, b: (x - a) / (b - a), None),
    "triangular": ({"low": 1, "mode": 5, "high": 7}, 4, lambda x, a, c, b: (x - a) ** 2 / (b - a) / (c - a), None),
    "exponential": ({"rate": 0.3}, 4, lambda x, r: 1 - exp(-r * x), X),
    "gamma": ({"shape": 2.5, "scale": 3}, 4, lambda x, k, s: gammainc(k, 0, x / s, True), X),
    "beta": ({"alpha": 2.5, "beta": 4}, 0.3, lambda x, a, b: betainc(a, b, 0, x, True), Z / 10),
    "weibull": ({"shape": 1.5, "scale": 3}, 4, lambda x, k, s: 1 - exp(-((x / s) ** k)), X),
    "pareto": ({"shape": 1.5, "scale": 3}, 4, lambda x, k, s: 1 - (s / x) ** k, None),
    "student_t": ({"df": 4.5, "location": 1, "scale": 2}, 4, student_cdf, [*X[:14], 90, -30]),
    "chi2": ({"df": 5}, 4, lambda x, k: gammainc(k / 2, 0, x / 2, True), None),
    "f": ({"df1": 3, "df2": 8}, 4, lambda x, a, b: betainc(a / 2, b / 2, 0, a * x / (a * x + b), True), None),
    "logistic": ({"location": 1, "scale": 2}, 4, lambda x, m, s: 1 / (1 + exp((m - x) / s)), X),
    "laplace": ({"location": 1, "scale": 2}, 4, lambda x, m, s: 1 - exp((m - x) / s) / 2, None),
    "cauchy": ({"location": 1, "scale": 2}, 4, lambda x, m, s: 0.5 + atan((x - m) / s) / pi, X),
    "gumbel": ({"location": 1, "scale": 2}, 4, lambda x, m, s: exp(-exp((m - x) / s)), X),
    "gev": (
        {"shape": 0.25, "location": 1, "scale": 2},
        4,
        lambda x, k, m, s: exp(-((1 + k * (x - m) / s) ** (-1 / k))),
        None,
    ),
    "generalized_pareto": ({"shape": 0.25, "scale": 2}, 4, lambda x, k, s: 1 - (1 + k * x / s) ** (-1 / k), None),
    "rayleigh": ({"scale": 3}, 4, lambda x, s: 1 - exp(-((x / s) ** 2) / 2), X),
    "inverse_gaussian": ({"mean": 3, "shape": 5}, 4, inverse_gaussian_cdf, X),
}
DISCRETE = {
    "binomial": ({"trials": 12, "p": 0.3}, lambda k, n, p: binomial(n, k) * p**k * (1 - p) ** (n - k), None),
    "poisson": ({"mean": 3.5}, lambda k, m: m**k * exp(-m) / factorial(k), W),
    "geometric": ({"p": 0.3}, lambda k, p: p * (1 - p) ** (k - 1) * (k > 0), W),
    "negative_binomial": (
        {"successes": 2.5, "p": 0.4},
        lambda k, r, p: binomial(k + r - 1, k) * p**r * (1 - p) ** k,
        X // 1,
    ),
    "hypergeometric": (
        {"population": 30, "marked": 11, "draws": 9},
        lambda k, n, m, d: binomial(m, k) * binomial(n - m, d - k) / binomial(n, d),
        None,
    ),
}


def maximum_of(density, data, names):
    """Checks that no small step improves on a fit, under the likelihood that is written out here."""

    def likelihood(parameters):
        return float(sum(log(density(mpf(float(x)), *parameters.tolist())) for x in data))

    def check(fit):
        found = np.array([fit["parameters"][name] for name in names])
        best = likelihood(found)
        assert all(
            likelihood(found * (1 + step * axis)) < best for axis in np.eye(len(found)) for step in (1e-4, -1e-4)
        )
        assert math.isclose(fit["log_likelihood"], best, rel_tol=1e-9)
        assert math.isclose(fit["aic"], 2 * len(found) - 2 * best, rel_tol=1e-9)

    return check


case = cases_of("distributions", CASES)
for name, (parameters, at, cdf, data) in CONTINUOUS.items():

    def pdf(x, *values, cdf=cdf):
        return diff(lambda point: cdf(point, *map(mpf, values)), x)

    below = float(cdf(mpf(at), *parameters.values()))
    case(f"{name}_pdf", [at], float(pdf(at, *parameters.values())), **parameters)
    case(f"{name}_cdf", [at], below, **parameters)
    case(f"{name}_cdf", [at], 1 - below, upper_tail=True, **parameters)
    case(f"{name}_quantile", [below], at, **parameters)
    if data is not None:
        case(f"{name}_fit", [data], maximum_of(pdf, data, parameters))
for name, (parameters, pmf, data) in DISCRETE.items():
    below = float(sum(pmf(k, *parameters.values()) for k in range(5)))
    case(f"{name}_pmf", [4], float(pmf(4, *parameters.values())), **parameters)
    case(f"{name}_cdf", [4.5], below, **parameters)
    case(f"{name}_cdf", [4], 1 - below, upper_tail=True, **parameters)
    case(f"{name}_quantile", [below - 1e-6], 4, **parameters)
    case(f"{name}_quantile", [below + 1e-6], 5, **parameters)
    if data is not None:
        case(f"{name}_fit", [data], maximum_of(pmf, data, parameters))
case("normal_cdf", [10], float(ncdf(-10)), upper_tail=True, near=0)
case("gumbel_cdf", [-5000, 0, 1], 0)
case("uniform_fit", [[2, 3, 6]], {"parameters": {"low": 2, "high": 6}, "log_likelihood": -3 * math.log(4)})
case("pareto_fit", [[2, 2 * math.e]], {"parameters": {"shape": 2, "scale": 2}})
case("laplace_fit", [[1, 2, 6]], {"parameters": {"location": 2, "scale": 5 / 3}})

# A simulation's tolerance is about four of its standard errors.
case = cases_of("simulate", CASES)
inputs = {
    "a": {"distribution": "normal", "mean": 10, "std": 3},
    "b": {"distribution": "normal", "mean": 2, "std": 2},
    "half": 2,
}
outcome = [{"times": ["a"]}, {"coefficient": -4, "times": ["b"], "over": ["half"]}]
law = statistics.NormalDist(6, 5)
summary = {"mean": 6, "std": 5, "p05": law.inv_cdf(0.05), "median": 6, "p95": law.inv_cdf(0.95)}
case("monte_carlo", [inputs, outcome, 200_000], summary, near=0.1)
case("monte_carlo", [inputs, outcome, 200_000, 1], {"probability_below": law.cdf(1)}, near=0.004)
case("lhs", [inputs, outcome, 50_000], summary, near=0.15)
case("lhs", [inputs, outcome, 50_000], {"mean": 6}, near=0.001)
case("qmc_sobol", [inputs, outcome, 65_536], summary, near=0.03)
for uncertain, mean, variance in (
    ({"distribution": "lognormal", "mu": 0, "sigma": 0.5}, math.exp(0.125), math.exp(0.5) - math.exp(0.25)),
    ({"distribution": "uniform", "low": 2, "high": 8}, 5, 3),
    ({"distribution": "triangular", "low": 0, "mode": 3, "high": 9}, 4, 3.5),
    ({"distribution": "exponential", "rate": 4}, 0.25, 1 / 16),
    ({"distribution": "poisson", "mean": 7}, 7, 7),
    ({"distribution": "bernoulli", "p": 0.2}, 0.2, 0.16),
    ({"distribution": "discrete", "values": [8, 0], "weights": [1, 3]}, 2, 12),
):
    case("qmc_sobol", [{"x": uncertain}, [{"times": ["x"]}]], {"mean": mean, "std": math.sqrt(variance)}, rel=0.01)
case("importance_sampling", [inputs, outcome, -24], {"probability": float(ncdf(-6))}, rel=0.12, near=0)
case("importance_sampling", [inputs, outcome, 26, "above"], {"probability": float(ncdf(-4))}, rel=0.1, near=0)
standard = {"distribution": "normal", "mean": 0, "std": 1}
case(
    "importance_sampling",
    [{"z": standard}, [{"times": ["z", "z"]}], 25, "above"],
    {"probability": 2 * float(ncdf(-5))},
    rel=0.1,
    near=0,
)
many = {f"z{place}": standard for place in range(25)}
case(
    "importance_sampling",
    [many, [{"times": [name]} for name in many], -25],
    {"probability": float(ncdf(-5))},
    rel=0.25,
    near=0,
)
# A sum of heavy-tailed losses this large is all but surely one of them alone.
losses = {name: {"distribution": "lognormal", "mu": 0, "sigma": 2} for name in "abc"}
case(
    "importance_sampling",
    [losses, [{"times": [name]} for name in losses], math.exp(10), "above"],
    {"probability": 3 * float(ncdf(-5))},
    rel=0.15,
    near=0,
)
case(
    "sensitivity",
    [inputs, outcome],
    [{"input": n, "first_order": s, "total": s} for n, s in (("b", 0.64), ("a", 0.36), ("half", 0))],
    near=0.01,
)
cases = [{"name": "base", "probability": 0.75}, {"name": "slump", "probability": 0.25, "overrides": {"a": -2, "b": 1}}]
case(
    "scenario",
    [inputs, outcome, cases],
    {"expected": 3.5, "scenarios": [{"outcome": {"mean": 6}}, {"outcome": {"mean": -4}}]},
    near=0.2,
)
tree = [
    {"name": "plan"},
    {"name": "wait", "parent": "plan", "payoff": 50},
    {"name": "launch", "parent": "plan", "payoff": -100},
    {
        "name": "hit",
        "parent": "launch",
        "probability": 0.4,
        "payoff": {"distribution": "uniform", "low": 300, "high": 500},
    },
    {"name": "flop", "parent": "launch", "probability": 0.6, "payoff": 20},
]
case("decision_tree", [tree], {"choices": {"plan": "launch"}, "expected": {"plan": 72, "wait": 50}})
case("decision_tree", [tree], {"outcome": {"probability_below": 0.6, "median": -80}}, near=0.02)
error = X.std() / math.sqrt(N)
case(
    "bootstrap",
    [X, "mean", 20_000],
    {"estimate": X.mean(), "standard_error": error, "low": X.mean() - 1.96 * error, "high": X.mean() + 1.96 * error},
    rel=0.025,
)
case("bootstrap", [[1, 2, 9], "median"], {"estimate": 2, "low": 1, "high": 9})
z = statistics.NormalDist().inv_cdf(0.95)
case(
    "time_series",
    [10, {"process": "random_walk", "drift": 1, "std": 2}, 2, 100_000],
    {"mean": [11, 12], "high": [11 + 2 * z, 12 + 2 * z * 2**0.5]},
    near=0.08,
)
case(
    "time_series",
    [100, {"process": "geometric", "growth": 0.1, "volatility": 0.2}, 2, 100_000],
    {"mean": [110, 121], "median": [110 * math.exp(-0.02), 121 * math.exp(-0.04)]},
    rel=0.005,
)
case("time_series", [0, {"process": "mean_reverting", "mean": 8, "speed": 0.5, "std": 0}, 3], {"median": [4, 6, 7]})
shape, rate, ones = 2 + W.sum(), 1 + N, 1 + FLAG.sum()
case(
    "mcmc",
    [W, {"likelihood": "poisson", "prior_shape": 2, "prior_rate": 1}],
    {"parameters": {"rate": {"mean": shape / rate, "std": shape**0.5 / rate, "r_hat": 1}}},
    rel=0.04,
)
case("mcmc", [FLAG * 1, {"likelihood": "bernoulli"}], {"parameters": {"p": {"mean": ones / (N + 2)}}}, near=0.005)


def posterior(mean):
    """With the standard deviation integrated out."""
    return (1 + (mean - X.mean()) ** 2 / X.var()) ** (-N / 2) * exp(-(((mean - 15) / 2) ** 2) / 2)


expected_mean = float(
    quad(lambda mean: mean * posterior(mean), [0, 15, 20, 25, 40]) / quad(posterior, [0, 15, 20, 25, 40])
)
case(
    "mcmc",
    [X, {"likelihood": "normal", "prior_mean": 15, "prior_std": 2}],
    {"parameters": {"mean": {"mean": expected_mean}}},
    near=0.12,
)
