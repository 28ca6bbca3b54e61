"""Filters in a plan: resolved to one spelling, then written as SQL or tried on a slot's and partition's names."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor
from typing import Any, Literal

from sqai_defs.engine import limits
from sqai_defs.engine.errors import too_large
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.filters import AnyOf, Condition, Filter, Not, Operand, branches, operands
from sqai_defs.protocol.values import ValueContract
from sqai_defs.tables.relation import literal, sql_type

_RELATIVE = re.compile(r"(now|today|yesterday)(?: *([+-]) *([0-9]{1,5}) *([hdw]))?")
_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_SYMBOLS = {"eq": "=", "ne": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_ON_NAMES: dict[str, Callable[..., bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "between": lambda name, low, high: low <= name <= high,
    "starts_with": str.startswith,
    "contains": operator.contains,
    "is_null": lambda name: False,
    "is_not_null": lambda name: True,
    "in": lambda name, *listed: name in listed,
    "not_in": lambda name, *listed: name not in listed,
}


@dataclass(frozen=True)
class Comparison:
    column: str
    op: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Combination:
    how: Literal["all", "any", "not"]
    parts: tuple["Predicate", ...]


Predicate = Comparison | Combination


@dataclass(frozen=True)
class Clock:
    """The moment and the zone that give a request's relative and local times their meaning."""

    now: datetime
    zone: tzinfo

    def fixed(self, value: Any) -> Any:
        """`today-7d` as a date and `now-2h` as a timestamp; any other value as it is."""
        match = _RELATIVE.fullmatch(value) if isinstance(value, str) else None
        if match is None or (match[4] == "h" and match[1] != "now"):
            return value
        shift = int(match[2] + match[3]) * _UNITS[match[4]] if match[2] else timedelta()
        if match[1] == "now":
            return (self.now + shift).isoformat()
        return (self.now.astimezone(self.zone).date() - _UNITS["d"] * (match[1] == "yesterday") + shift).isoformat()


def resolve_filter(node: Filter, contract_of: Callable[[str], ValueContract], clock: Clock) -> Predicate:
    nodes = list(_nodes(node))
    listed = sum(len(node.values or ()) for node in nodes if isinstance(node, Condition))
    if len(nodes) > limits.CONDITIONS or listed > limits.OPERANDS:
        raise too_large(f"A filter has at most {limits.CONDITIONS} conditions and {limits.OPERANDS:,} listed values.")

    def resolve(node: Filter) -> Predicate:
        if isinstance(node, Condition):
            return _comparison(node, contract_of(node.column), clock)
        how: Literal["all", "any", "not"] = (
            "not" if isinstance(node, Not) else "any" if isinstance(node, AnyOf) else "all"
        )
        return _combined(how, [resolve(branch) for branch in branches(node)])

    return resolve(node)


def _nodes(node: Filter) -> Iterator[Filter]:
    yield node
    for branch in [] if isinstance(node, Condition) else branches(node):
        yield from _nodes(branch)


def _combined(how: Literal["all", "any", "not"], parts: list[Predicate]) -> Predicate:
    return parts[0] if how != "not" and len(parts) == 1 else Combination(how, tuple(parts))


def _comparison(condition: Condition, contract: ValueContract, clock: Clock) -> Predicate:
    if contract.type not in ("date", "timestamp"):
        return Comparison(condition.column, condition.op, tuple(operands(condition, contract)))
    member = "value" if condition.values is None else "values"
    given = getattr(condition, member)
    given = [clock.fixed(value) for value in given] if isinstance(given, list) else clock.fixed(given)
    values = operands(condition.model_copy(update={member: given}), contract, clock.zone)
    written = given if isinstance(given, list) else [given]
    if contract.type == "date" or not any(isinstance(text, str) and _DAY.fullmatch(text) for text in written):
        return Comparison(condition.column, condition.op, tuple(values))
    if len(values) > limits.CONDITIONS // 2:
        raise too_large(f"A timestamp is compared with at most {limits.CONDITIONS // 2} dates. Use `between`.")
    lasts = [
        _last_moment(text, clock.zone) if _DAY.fullmatch(text) else value
        for text, value in zip(written, values, strict=True)
    ]
    return _over_whole_days(condition.column, condition.op, values, lasts)


def _last_moment(day: str, zone: tzinfo) -> datetime:
    try:
        following = datetime.combine(date.fromisoformat(day) + timedelta(days=1), time(), zone)
        return following.astimezone(UTC) - timedelta(microseconds=1)
    except OverflowError:
        return datetime.max.replace(tzinfo=UTC)


def _over_whole_days(column: str, op: str, firsts: list[Operand], lasts: list[Operand]) -> Predicate:
    """Against a timestamp, a date means all of that day: `lte` a date must not stop at its first instant."""
    if op == "between":
        return Comparison(column, op, (firsts[0], lasts[1]))
    if op in ("gt", "gte", "lt", "lte"):
        return Comparison(column, op, (lasts[0] if op in ("gt", "lte") else firsts[0],))
    inside = _combined("any", [Comparison(column, "between", day) for day in zip(firsts, lasts, strict=True)])
    return inside if op in ("eq", "in") else Combination("not", (inside,))


def comparisons(predicate: Predicate | None) -> Iterator[Comparison]:
    if isinstance(predicate, Comparison):
        yield predicate
    elif predicate is not None:
        for part in predicate.parts:
            yield from comparisons(part)


def filter_json(predicate: Predicate) -> Json:
    if isinstance(predicate, Combination):
        parts = [filter_json(part) for part in predicate.parts]
        return {predicate.how: parts[0] if predicate.how == "not" else parts}
    written: Json = {"column": predicate.column, "op": predicate.op}
    values = [_operand_json(value) for value in predicate.operands]
    if predicate.op in ("in", "not_in"):
        return written | {"values": values}
    return written | {"value": values if predicate.op == "between" else values[0]} if values else written


def _operand_json(value: Operand) -> str | bool | float:
    if isinstance(value, datetime):
        return timestamp_text(value.replace(tzinfo=None))
    if isinstance(value, Decimal):
        digits = format(value, "f") if value else "0"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return value.isoformat() if isinstance(value, date) else value


def timestamp_text(moment: datetime) -> str:
    """A UTC moment that has no zone, with three digits after the seconds, or six where three would lose some."""
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds"
    return moment.isoformat("T", digits) + "Z"


def verdict(predicate: Predicate, known: Mapping[str, str]) -> bool | None:
    """What the filter says of every row with these names; None when that depends on the row's other fields."""
    if isinstance(predicate, Comparison):
        name = known.get(predicate.column)
        return None if name is None else _ON_NAMES[predicate.op](name, *predicate.operands)
    verdicts = {verdict(part, known) for part in predicate.parts}
    decisive = predicate.how == "any"
    if predicate.how == "not":
        return None if None in verdicts else False in verdicts
    return decisive if decisive in verdicts else None if None in verdicts else not decisive


def filter_sql(predicate: Predicate, columns: Mapping[str, tuple[str, ValueContract]]) -> str:
    """`columns` gives each name's SQL and type."""
    if isinstance(predicate, Comparison):
        return _comparison_sql(*columns[predicate.column], predicate.op, predicate.operands)
    parts = [f"({filter_sql(part, columns)})" for part in predicate.parts]
    if predicate.how == "not":
        return f"NOT {parts[0]}"
    return (" AND ".join(parts) or "TRUE") if predicate.how == "all" else (" OR ".join(parts) or "FALSE")


def _comparison_sql(column: str, contract: ValueContract, op: str, values: tuple[Any, ...]) -> str:
    # These stand for true and false, but stay unknown on a null as the comparison would.
    always, never = f"{column} = {column}", f"{column} <> {column}"
    if op in ("is_null", "is_not_null"):
        return f"{column} {op.replace('_', ' ')}"
    if op == "between":
        low = _comparison_sql(column, contract, "gte", values[:1])
        return f"{low} AND {_comparison_sql(column, contract, 'lte', values[1:])}"
    if op in ("starts_with", "contains"):
        return f"{op}({column}, {literal(values[0])})"
    if op in ("eq", "ne", "in", "not_in"):
        listed = [sql for value in values if (sql := _operand_sql(value, contract)) is not None]
        inside = f"{column} IN ({', '.join(listed)})" if listed else never
        return inside if op in ("eq", "in") else f"NOT ({inside})"
    bound = _operand_sql(values[0], contract, floor if op in ("gt", "lte") else ceil)
    if bound is None:
        return always if (values[0] > 0) == (op in ("lt", "lte")) else never
    return f"{column} {_SYMBOLS[op]} {bound}"


def _operand_sql(
    value: Operand, contract: ValueContract, rounded: Callable[[Fraction], int] | None = None
) -> str | None:
    """None for a decimal that the column can't hold, even once `rounded` to its scale."""
    if isinstance(value, str | bool):
        return literal(value)
    if not isinstance(value, Decimal):
        return f"CAST('{value}' AS {sql_type(contract)})"
    scale = contract.scale or 0
    exact = Fraction(value) * 10**scale
    units = (rounded or floor)(exact)
    fits = -(2**63) <= units < 2**63 if contract.is_integer else abs(units) < 10 ** (contract.precision or 0)
    if not fits or (rounded is None and units != exact):
        return None
    return f"CAST('{Decimal(f'{units}e-{scale}'):f}' AS {sql_type(contract)})"
