"""A case is a call and its expected value, which comes from a closed form, a published figure or another library."""

import random
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    args: list
    kwargs: dict
    expected: Any
    """A dict may name only some of the result's members. NaN stands for null."""
    rel: float
    near: float


def cases_of(module, into):
    def case(function, args, expected, rel=1e-9, near=1e-12, **kwargs):
        into.append(Case(f"{module}.{function}", plain(args), plain(kwargs), plain(expected), rel, near))

    return case


def plain(value):
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and value != value else value


def tested(result):
    """A statistic and its p-value, from a pair or from an object that has both."""
    statistic, p_value = (result.statistic, result.pvalue) if hasattr(result, "pvalue") else result[:2]
    return {"statistic": statistic, "p_value": p_value}


def interval(estimate, bounds):
    return {"estimate": estimate, "low": bounds[0], "high": bounds[1]}


_random = random.Random(7)
N = 40
X = np.array([round(_random.lognormvariate(3, 0.5), 2) for _ in range(N)])
Y = np.array([round(5 + 0.8 * x + _random.gauss(0, 6), 2) for x in X])
Z = np.array([round(_random.uniform(1, 9), 3) for _ in range(N)])
W = np.array([_random.randint(1, 5) for _ in range(N)])
TABLE = np.column_stack([X, Z, W])
GROUP = np.array([_random.choice("abc") for _ in range(N)])
GUESS = np.array([group if _random.random() < 0.6 else _random.choice("abc") for group in GROUP])
FLAG = np.array([x + _random.gauss(0, 12) > 22 for x in X])
SCORE = np.array([round(0.1 + 0.25 * flag + 0.6 * _random.random(), 1) for flag in FLAG])
SEASONAL = np.array([round(50 + 0.7 * t + (8, -3, -9, 4)[t % 4] + _random.gauss(0, 2), 2) for t in range(N)])
BY_GROUP = [X[group == GROUP] for group in "abc"]
