"""Aggregates in SQL that are exact and then rounded once, so that row order, chunking and CPU can't change a bit.

A float is cut into limbs, each on a grid so coarse that its sum over all the rows is exact in any order. Where the sums
fit in two floats, SQL rounds them. Otherwise `rational.py` does, from text, one group at a time.
"""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from sqai_defs.protocol.values import ValueContract

_TWO_FLOATS = 100  # Bits that a pair of floats holds with room to add and to divide.
_WHOLE_FLOAT = 48  # Bits of a decimal's digits that survive a trip through a float.
_HALF_FLOAT = 26  # Two numbers of this many bits have an exact product.
_SAFE_EXPONENT = 900  # Within this, no step overflows or underflows.
_WHOLE_WINDOW = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"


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

    def __init__(self, keys: Mapping[str, str], rows: int, span_of: Callable[[str], Span], spills: bool) -> None:
        """`keys` gives each key's SQL by its name. With `spills`, quantiles sort on disk, which is slower."""
        self._keys = keys
        self._spills = spills
        self._headroom = max(rows.bit_length(), 2)
        self._span_of = span_of
        self._per_row, self._totals, self._per_group = Steps("r"), Steps("a"), Steps("g")
        self.functions: set[str] = set()
        """The Python functions that the SQL calls."""

    def sql(self, rows: str) -> str:
        """The groups of `rows`, with their keys and everything that the metrics' expressions name."""
        keys = [f"{key} AS {name}" for name, key in self._keys.items()]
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
                return self._float_total(column, mean=aggregation == "avg")
            case "stddev" | "variance":
                return self._spread(column, contract, root=aggregation == "stddev")
            case _ if self._spills:
                return self._ranked_quantile(column, contract, 0.5 if q is None else q)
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
        self.functions.add(f"rational_{function}")
        rest = ", ".join(map(str, arguments))
        return f"rational_{function}(CAST({terms} AS VARCHAR[]), {contract_type == 'number'}, {rest})"

    def _float_total(self, column: str, mean: bool) -> str:
        span = self._span_of(column)
        divisor = self._count(column) if mean else None
        if span.top > _SAFE_EXPONENT:
            return self._rational("mean", "number", self._every(column), divisor or 1)
        sums = self._limb_sums(column, span)
        if not mean and len(sums) <= 2:
            return " + ".join(sums)
        room = min(_TWO_FLOATS - (span.top - span.least), _HALF_FLOAT)
        if room <= 0 or span.least < -_SAFE_EXPONENT:
            return self._rational("mean", "number", _list(sums), divisor or 1)
        quick = self._in_two_floats(sums, span.least, divisor)
        return self._while_few(column, room, quick, lambda: self._rational("mean", "number", _list(sums), divisor or 1))

    def _while_few(self, column: str, room: int, quick: str, general: Callable[[], str]) -> str:
        """`quick` is exact for groups of fewer than 2^room values. Where groups are many, they are mostly small."""
        if self._headroom <= room:
            return quick
        return f"CASE WHEN {self._count(column)} < {2 ** max(room, 0)} THEN {quick} ELSE {general()} END"

    def _in_two_floats(self, sums: list[str], least: int, count: str | None) -> str:
        let = self._per_group.let
        highs = [_on_grid(total, least + _TWO_FLOATS // 2) for total in sums]
        high = let(" + ".join(highs))
        low = let(" + ".join(f"({total} - {part})" for total, part in zip(sums, highs, strict=True)))
        total = f"({high} + {low})"
        if count is None:
            return total
        # The first quotient may be an ulp off. Its remainder is exact, and corrects it.
        quotient = let(f"{total} / {count}")
        head = _head(quotient)
        remainder = f"{total} - {head} * {count} - ({quotient} - {head}) * {count} + ({low} - ({total} - {high}))"
        return f"{quotient} + ({remainder}) / {count}"

    def _decimal_mean(self, column: str, contract: ValueContract) -> str:
        total, count = self._totals.let(f"sum({column})"), self._count(column)
        room = _WHOLE_FLOAT - max(self._span_of(column).top, _unit(contract).bit_length())
        quick = f"{_digits(total, contract)} / ({count} * {_double(_unit(contract))})"
        return self._while_few(column, room, quick, lambda: self._rational("mean", "decimal", _list([total]), count))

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
        if contract.type == "decimal" and self._span_of(column).top > _WHOLE_FLOAT:
            return self._rational("quantile", "decimal", self._every(column), f"'{q!r}'", self._count(column))
        self.functions.add("float_quantile")
        value = column if contract.type == "number" else self._per_row.let(_digits(column, contract))
        return f"float_quantile({self._every(value)}, '{q!r}', {contract.scale or 0})"

    def _ranked_quantile(self, column: str, contract: ValueContract, q: float) -> str:
        """Windows can spill where lists can't, and only the two values around the quantile leave them."""
        group = f"PARTITION BY {', '.join(self._keys.values())} " if self._keys else ""
        window = f"{group}ORDER BY {column} NULLS LAST"
        rank = self._per_row.let(f"row_number() OVER ({window}) - 1")
        count = self._per_row.let(f"count({column}) OVER ({window} {_WHOLE_WINDOW})")
        above, below = Fraction(repr(q)).as_integer_ratio()
        # A share too small for 128 bits points at the first value, and so does the least that fits.
        low = f"(CAST({count} AS HUGEINT) - 1) * {above} // {min(below, 10**37)}"
        around = self._totals.let(f"list({column}) FILTER (WHERE {column} IS NOT NULL AND {rank} - {low} IN (0, 1))")
        return self._rational("quantile", contract.type, around, f"'{q!r}'", self._count(column))


def _double(value: float) -> str:
    return f"{value:.17e}"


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
