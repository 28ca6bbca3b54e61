"""A row filter evaluated on Arrow columns, with SQL's three truth values."""

import math
from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.protocol.filters import AnyOf, Condition, Filter, Not, Operand, branches
from sqai_defs.tables.arrays import Mask, from_numpy, scalar, true_in

_COMPARISONS = {"eq": "equal", "gt": "greater", "gte": "greater_equal", "lt": "less", "lte": "less_equal"}


def matches(node: Filter, test: Callable[[Condition], pa.Array], rows: int) -> Mask:
    """The rows for which the filter is true. `test` gives one condition's value for each row."""

    def truth(node: Filter) -> pa.Array:
        if isinstance(node, Condition):
            return test(node)
        if isinstance(node, Not):
            return pc.invert(truth(node.not_))
        is_any = isinstance(node, AnyOf)
        neutral = from_numpy(np.full(rows, not is_any))
        return reduce(pc.or_kleene if is_any else pc.and_kleene, map(truth, branches(node)), neutral)

    return true_in(truth(node))


def holds(column: pa.Array, operator: str, values: Sequence[Operand]) -> pa.Array:
    match operator:
        case "is_null":
            return column.is_null()
        case "is_not_null":
            return column.is_valid()
        case "starts_with":
            return pc.starts_with(column, values[0])
        case "contains":
            return pc.match_substring(column, values[0])
        case "ne" | "not_in":
            return pc.invert(holds(column, "in", values))
        case "in":
            return reduce(pc.or_, [_compare(column, "eq", value) for value in values], _constant(column, False))
        case "between":
            return pc.and_(_compare(column, "gte", values[0]), _compare(column, "lte", values[1]))
    return _compare(column, operator, values[0])


def _constant(column: pa.Array, truth: bool) -> pa.Array:
    return from_numpy(np.full(len(column), truth), true_in(column.is_valid()))


def _compare(column: pa.Array, operator: str, value: Operand) -> pa.Array:
    text = value.isoformat() if isinstance(value, date) else str(value)
    if isinstance(value, Decimal):
        # The operand may be finer or wider than the column, so it moves to the step that gives the same answers.
        scale = getattr(column.type, "scale", 0)
        most = 10**column.type.precision - 1 if pa.types.is_decimal(column.type) else 2**63 - 1
        least = -most if pa.types.is_decimal(column.type) else -most - 1
        exact = Fraction(value) * 10**scale
        steps = math.ceil(exact) if operator in ("gte", "lt") else math.floor(exact)
        if operator == "eq" and (steps != exact or not least <= steps <= most):
            return _constant(column, False)
        if not least <= steps <= most:
            return _constant(column, (steps < least) == (operator in ("gt", "gte")))
        text = f"{Decimal(f'{steps}e-{scale}'):f}"
    return pc.call_function(_COMPARISONS[operator], [column, scalar(text, column.type)])
