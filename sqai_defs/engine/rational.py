"""The last step of an exact aggregate, in whole numbers of any size. DuckDB calls these for each group.

Terms arrive as text, which loses nothing: a float's shortest spelling if `binary`, or else a decimal.
"""

import math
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


def quantile(terms: Terms | None, binary: bool, share: str, count: int) -> float | None:
    """The terms are all `count` values, or only those on either side of the quantile."""
    values, unit = _whole(terms, binary)
    if not values:
        return None
    values.sort()
    above, below = Fraction(share).as_integer_ratio()
    rank, past = divmod((count - 1) * above, below)
    if len(values) < count:
        rank = 0
    return interpolated(values[rank], values[rank + bool(past)], past, below, unit)


def interpolated(low: float, high: float, past: int, of: int, unit: int) -> float:
    """The point `past / of` of the way from `low` to `high`, divided by `unit`."""
    (a, b), (c, d) = low.as_integer_ratio(), high.as_integer_ratio()
    return (a * d * (of - past) + c * b * past) / (b * d * of * unit)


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
