"""Aggregates in SQL that are exact and then rounded once, so that row order, chunking and CPU can't change a bit.

A float is cut into limbs, each on a grid so coarse that its sum over all the rows is exact in any order. Where the sums
fit in two floats, SQL rounds them. Otherwise `rational.py` does, from text, one group at a time.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from sqai_defs.protocol.values import ValueContract

_TWO_FLOATS = 100  # Bits that a pair of floats holds with room to add and to divide.
_WHOLE_FLOAT = 48  # Bits of a decimal's digits that survive a trip through a float.
_HALF_FLOAT = 26  # Two numbers of this many bits have an exact product.
_SAFE_EXPONENT = 900  # Within this, no step overflows or underflows.


class Span(NamedTuple):
    """Every value is at most 2^top in size, and a multiple of 2^least. A decimal counts in its last digit."""

    top: int
    least: int

    @staticmethod
    def sql(column: str, contract: ValueContract) -> str:
        """The two aggregates that `of` takes."""
        if contract.type == "number":
            return f"max(abs({column})), min(nullif(abs({column}), 0))"
        return f"max({column}), min({column})"

    @classmethod
    def of(cls, contract: ValueContract, first: Any, second: Any) -> "Span":
        if contract.type == "number":
            return cls(math.frexp(first or 1)[1], max(math.frexp(second or 1)[1] - 53, -1074))
        largest = max(abs(Fraction(first or 0)), abs(Fraction(second or 0))) * 10 ** (contract.scale or 0)
        return cls(int(largest).bit_length(), 0)


class Steps:
    """Named expressions that build on each other. Inlined, their text would double at every step."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._names: dict[str, str] = {}
        self._depths: dict[str, int] = {}

    def let(self, expression: str) -> str:
        if expression not in self._names:
            used = re.findall(rf"\b{self._prefix}[0-9]+\b", expression)
            name = self._names[expression] = f"{self._prefix}{len(self._names)}"
            self._depths[name] = 1 + max((self._depths[step] for step in used), default=-1)
        return self._names[expression]

    def layers(self) -> list[list[str]]:
        layers: list[list[str]] = [[] for _ in set(self._depths.values())]
        for expression, name in self._names.items():
            layers[self._depths[name]].append(f"{expression} AS {name}")
        return layers

    def over(self, sql: str) -> str:
        for layer in self.layers():
            sql = f"SELECT *, {', '.join(layer)} FROM ({sql})"
        return sql


class Aggregates:
    """Collects the SQL of a query's metrics: steps on each row, aggregates, and steps on each group."""

    def __init__(self, rows: int, span_of: Callable[[str], Span]) -> None:
        self._headroom = max(rows.bit_length(), 2)
        self._span_of = span_of
        self._per_row, self._totals, self._per_group = Steps("r"), Steps("a"), Steps("g")
        self.needs_rational = False

    def sql(self, rows: str, keys: list[str]) -> str:
        """The groups of `rows`, with their keys and everything that the metrics' expressions name."""
        totals = [total for layer in self._totals.layers() for total in layer]
        grouping = f" GROUP BY {', '.join(map(str, range(1, len(keys) + 1)))}" if keys else ""
        return self._per_group.over(f"SELECT {', '.join(keys + totals)} FROM ({self._per_row.over(rows)}){grouping}")

    def metric(self, aggregation: str, column: str, contract: ValueContract, q: float | None) -> str:
        match aggregation:
            case "count" | "min" | "max":
                return self._totals.let(f"{aggregation}({column})")
            case "count_distinct":
                return self._totals.let(f"count(DISTINCT {column})")
            case "sum" if contract.type == "decimal":
                return self._totals.let(f"sum({column})")
            case "avg" if contract.type == "decimal":
                return self._decimal_mean(column, contract)
            case "sum" | "avg":
                return self._float_total(column, self._count(column) if aggregation == "avg" else None)
            case "stddev" | "variance":
                return self._spread(column, contract, root=aggregation == "stddev")
            case _:
                return self._median(column, contract) if q in (None, 0.5) else self._quantile(column, contract, q)

    def _count(self, column: str) -> str:
        return self._totals.let(f"count({column})")

    def _limb_sums(self, value: str, span: Span) -> list[str]:
        """Exact sums that add up to the sum of `value`."""
        limbs, top = [], span.top
        while (grid := top + self._headroom - 53) > span.least:
            limbs.append(self._per_row.let(_on_grid(value, grid)))
            value = self._per_row.let(f"{value} - {limbs[-1]}")
            top = grid - 1
        return [self._totals.let(f"sum({limb})") for limb in (*limbs, value)]

    def _every(self, column: str) -> str:
        return self._totals.let(f"list({column}) FILTER (WHERE {column} IS NOT NULL)")

    def _rational(self, function: str, contract_type: str, terms: str, *arguments: object) -> str:
        self.needs_rational = True
        rest = ", ".join(map(str, arguments))
        return f"rational_{function}(CAST({terms} AS VARCHAR[]), {contract_type == 'number'}, {rest})"

    def _float_total(self, column: str, count: str | None) -> str:
        span = self._span_of(column)
        if span.top > _SAFE_EXPONENT:
            return self._rational("mean", "number", self._every(column), count or 1)
        sums = self._limb_sums(column, span)
        if count is None and len(sums) <= 2:
            return " + ".join(sums)
        narrow = span.top + self._headroom - span.least <= _TWO_FLOATS and span.least > -_SAFE_EXPONENT
        if not narrow or (count and self._headroom > _HALF_FLOAT):
            return self._rational("mean", "number", _list(sums), count or 1)
        let = self._per_group.let
        highs = [_on_grid(total, span.least + _TWO_FLOATS // 2) for total in sums]
        high = let(" + ".join(highs))
        low = let(" + ".join(f"({total} - {part})" for total, part in zip(sums, highs, strict=True)))
        if count is None:
            return f"{high} + {low}"
        # The first quotient may be an ulp off. Its remainder is exact, and corrects it.
        total = f"({high} + {low})"
        quotient = let(f"{total} / {count}")
        head = _head(quotient)
        remainder = f"{total} - {head} * {count} - ({quotient} - {head}) * {count} + ({low} - ({total} - {high}))"
        return f"{quotient} + ({remainder}) / {count}"

    def _decimal_mean(self, column: str, contract: ValueContract) -> str:
        total, count = self._totals.let(f"sum({column})"), self._count(column)
        if self._headroom + max(self._span_of(column).top, _unit(contract).bit_length()) > _WHOLE_FLOAT:
            return self._rational("mean", "decimal", _list([total]), count)
        return f"{_digits(total, contract)} / ({count} * {_double(_unit(contract))})"

    def _spread(self, column: str, contract: ValueContract, root: bool) -> str:
        span, count = self._span_of(column), self._count(column)
        is_float = contract.type == "number"
        if not (max(span.top, -span.least) < _SAFE_EXPONENT // 2 if is_float else span.top <= _WHOLE_FLOAT):
            return self._rational("spread", contract.type, self._every(column), "[]", count, 0, root)
        let = self._per_row.let
        value = column if is_float else let(_digits(column, contract))
        square = let(f"{value} * {value}")
        squares = self._limb_sums(square, Span(2 * span.top, 2 * span.least + 52 * is_float))
        if span.top - span.least > _HALF_FLOAT:
            head = let(_head(value))
            tail = f"({value} - {head})"
            error = let(f"{head} * {head} - {square} + 2 * {head} * {tail} + {tail} * {tail}")
            squares += self._limb_sums(error, Span(2 * span.top - 53, 2 * span.least))
        sums, as_text = _list(self._limb_sums(value, span)), f"CAST({_list(squares)} AS VARCHAR[])"
        return self._rational("spread", "number", sums, as_text, count, contract.scale or 0, root)

    def _median(self, column: str, contract: ValueContract) -> str:
        # A hair above one half picks the upper of two middle values, and the same one when there is only one.
        middle = self._totals.let(f"quantile_disc({column}, CAST([0.5, 0.500000000001] AS DOUBLE[]))")
        low, high = f"{middle}[1]", f"{middle}[2]"
        if contract.type == "number":
            return f"CASE WHEN isinf({low} + {high}) THEN {low} / 2 + {high} / 2 ELSE ({low} + {high}) / 2 END"
        if max(self._span_of(column).top, _unit(contract).bit_length()) > _WHOLE_FLOAT:
            return self._rational("mean", "decimal", middle, 2)
        return f"({_digits(low, contract)} + {_digits(high, contract)}) / {_double(2 * _unit(contract))}"

    def _quantile(self, column: str, contract: ValueContract, q: float) -> str:
        share = Decimal(repr(q))
        count = self._count(column)
        rank = self._per_group.let(f"rational_rank({count}, '{share}')")
        pair = f"list_sort({self._every(column)})[{rank} + 1 : {rank} + 2]"
        return self._rational("quantile", contract.type, pair, count, f"'{share}'")


def _double(value: float) -> str:
    return f"CAST('{float(value)!r}' AS DOUBLE)"


def _list(items: list[str]) -> str:
    return f"[{', '.join(items)}]"


def _on_grid(value: str, grid: int) -> str:
    """`value` rounded to a multiple of 2^grid, by adding a number whose last bit is worth that much."""
    shift = _double(math.ldexp(1.5, grid + 52))
    return f"({value} + {shift} - {shift})"


def _head(value: str) -> str:
    """The leading half of a float's bits (Veltkamp's split)."""
    spread = f"{value} * {_double(2**27 + 1)}"
    return f"({spread} - ({spread} - {value}))"


def _unit(contract: ValueContract) -> int:
    return int(10 ** (contract.scale or 0))


def _digits(value: str, contract: ValueContract) -> str:
    """A decimal without its point, as a whole float."""
    as_float = f"CAST({value} AS DOUBLE)"
    return f"round({as_float} * {_double(_unit(contract))})" if contract.scale else as_float
