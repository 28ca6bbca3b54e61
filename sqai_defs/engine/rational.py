"""The last step of an exact aggregate, in whole numbers of any size. DuckDB calls these for each group.

Terms arrive as text, which loses nothing: a float's shortest spelling if `binary`, or else a decimal.
"""

import math
from collections.abc import Callable
from fractions import Fraction

Terms = list[str | None]


def mean(terms: Terms | None, binary: bool, count: int) -> float | None:
    values, unit = _whole(terms, binary)
    return sum(values) / (unit * count) if values else None


def spread(terms: Terms, binary: bool, squares: Terms, count: int, scale: int, root: bool) -> float | None:
    """The sample variance, or its root. Without `squares`, the terms are the values themselves."""
    if count < 2:
        return None
    values, unit = _whole(terms, binary)
    squared, squared_unit = _whole(squares, True) if squares else ([value * value for value in values], unit * unit)
    above = count * sum(squared) * unit * unit - sum(values) ** 2 * squared_unit
    below: int = count * (count - 1) * squared_unit * unit * unit * 100**scale
    return _root(above, below) if root else above / below


def rank(count: int, share: str) -> int:
    return math.floor(max(count - 1, 0) * Fraction(share))


def quantile(neighbours: Terms | None, binary: bool, count: int, share: str) -> float | None:
    """Interpolates between the value at `rank` and the next."""
    values, unit = _whole(neighbours, binary)
    if not values:
        return None
    return float((values[0] + (values[-1] - values[0]) * ((count - 1) * Fraction(share) % 1)) / unit)


def _whole(terms: Terms | None, binary: bool) -> tuple[list[int], int]:
    """The terms as numerators over one denominator."""
    ratios = [(float(term) if binary else Fraction(term)).as_integer_ratio() for term in terms or () if term]
    unit = math.lcm(*{below for _, below in ratios})
    return [above * (unit // below) for above, below in ratios], unit


def _root(above: int, below: int) -> float:
    """The float nearest to the square root of a ratio."""
    shift = max(0, (below.bit_length() - above.bit_length()) // 2 + 60)
    scaled = above << 2 * shift
    root = math.isqrt(scaled // below)
    # Setting the last of these spare bits keeps an inexact root from passing for a tie.
    return (root | (root * root * below != scaled)) / (1 << shift)


FUNCTIONS: dict[str, tuple[Callable[..., object], list[str], str]] = {
    "rational_mean": (mean, ["VARCHAR[]", "BOOLEAN", "BIGINT"], "DOUBLE"),
    "rational_spread": (spread, ["VARCHAR[]", "BOOLEAN", "VARCHAR[]", "BIGINT", "BIGINT", "BOOLEAN"], "DOUBLE"),
    "rational_rank": (rank, ["BIGINT", "VARCHAR"], "BIGINT"),
    "rational_quantile": (quantile, ["VARCHAR[]", "BOOLEAN", "BIGINT", "VARCHAR"], "DOUBLE"),
}
