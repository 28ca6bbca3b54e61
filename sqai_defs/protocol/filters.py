"""Row filters, shared by declarations and requests.

Nulls behave as in SQL: a comparison with null is unknown, `not` keeps it unknown, and only true rows match.
"""

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, JsonValue, Tag, model_validator

from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.model import Closed
from sqai_defs.protocol.values import ValueContract

Operator = Literal[
    "eq", "ne", "gt", "gte", "lt", "lte", "between", "starts_with", "contains", "is_null", "is_not_null", "in", "not_in"
]
Operand = str | bool | float | Decimal | date | datetime

_PRESENCE: tuple[Operator, ...] = ("is_null", "is_not_null")
_EQUALITY: tuple[Operator, ...] = ("eq", "ne", "in", "not_in", *_PRESENCE)
_ORDERED: tuple[Operator, ...] = (*_EQUALITY, "gt", "gte", "lt", "lte", "between")


class Condition(Closed):
    column: str
    op: Operator
    value: JsonValue = None
    """What to compare with; for `between`, `[low, high]`, both included."""
    values: list[JsonValue] | None = None
    """The list for `in` and `not_in`."""

    @model_validator(mode="after")
    def _has_its_operands(self) -> Self:
        if self.op in _PRESENCE:
            if not (self.value is None or self.value is True) or self.values is not None:
                raise ValueError(f"`{self.op}` takes no value but `true`")
        elif self.op in ("in", "not_in"):
            if self.values is None or self.value is not None:
                raise ValueError(f"`{self.op}` takes `values`, a list")
        elif self.value is None or self.values is not None:
            raise ValueError(f"`{self.op}` takes `value`; to match nulls, use `is_null`")
        elif self.op == "between" and not (isinstance(self.value, list) and len(self.value) == 2):
            raise ValueError("`between` takes `value: [low, high]`")
        return self


class Conditions(Closed):
    conditions: list["Filter"]
    """All of these hold."""


class AllOf(Closed):
    all: list["Filter"]


class AnyOf(Closed):
    any: list["Filter"]


class Not(Closed):
    not_: "Filter" = Field(alias="not")


def _form(value: Any) -> str:
    keys = value if isinstance(value, dict) else [key.rstrip("_") for key in getattr(value, "__dict__", ())]
    return next((f"<{key}>" for key in ("conditions", "all", "any", "not") if key in keys), "<condition>")


Filter = Annotated[
    Annotated[Condition, Tag("<condition>")]
    | Annotated[Conditions, Tag("<conditions>")]
    | Annotated[AllOf, Tag("<all>")]
    | Annotated[AnyOf, Tag("<any>")]
    | Annotated[Not, Tag("<not>")],
    Discriminator(_form),
]
"""Union tags are in angle brackets so that messages can leave them out of an error's location."""


def branches(node: Conditions | AllOf | AnyOf | Not) -> list[Filter]:
    if isinstance(node, Not):
        return [node.not_]
    return node.conditions if isinstance(node, Conditions) else node.all if isinstance(node, AllOf) else node.any


def conditions_in(node: Filter) -> Iterator[Condition]:
    if isinstance(node, Condition):
        yield node
    else:
        for branch in branches(node):
            yield from conditions_in(branch)


def operators_for(contract: ValueContract) -> tuple[Operator, ...]:
    if contract.type == "string":
        return (*_ORDERED, "starts_with", "contains")
    return {"json": _PRESENCE, "boolean": _EQUALITY}.get(contract.type, _ORDERED)


def operands(condition: Condition, contract: ValueContract, zone: tzinfo = UTC) -> list[Operand]:
    """The values in the column's type. Decimals stay exact at any scale; times with no offset are in `zone`."""
    if condition.op not in operators_for(contract):
        raise UsageError(
            "invalid_filter",
            f"`{condition.op}` doesn't apply to {condition.column!r}, a {contract}. "
            f"Use one of: {', '.join(operators_for(contract))}.",
        )
    if condition.op in _PRESENCE:
        return []
    written = condition.value if condition.op == "between" else condition.values
    result = []
    for value in written if isinstance(written, list) else [condition.value]:
        try:
            result.append(_operand(value, contract, zone))
        except (ValueError, InvalidOperation, OverflowError) as error:
            reason = str(error) if isinstance(error, _Mismatch) else f"it is not a valid {contract}".rstrip("?")
            raise UsageError(
                "invalid_filter", f"{condition.column!r} can't be compared with {value!r:.80}: {reason}."
            ) from None
    return result


class _Mismatch(ValueError):
    """A reason that is fit to show."""


def _operand(value: JsonValue, contract: ValueContract, zone: tzinfo) -> Operand:
    match contract.type, value:
        case ("string", str() as same) | ("boolean", bool() as same):
            return same
        case "string", int() | float():
            raise _Mismatch("the column is text, so put the value in quotes")
        case "number" | "decimal", str() | int() | float() if not isinstance(value, bool):
            exact = Decimal(str(value))
            if not math.isfinite(exact) or abs(exact.adjusted()) > 400:
                raise ValueError
            return float(exact) + 0.0 if contract.type == "number" else exact
        case "date", str() as text:
            return date.fromisoformat(text)
        case "timestamp", str() as text:
            moment = datetime.fromisoformat(text)
            if moment.tzinfo is None:
                moment = moment.replace(tzinfo=zone)
                if moment.utcoffset() != moment.replace(fold=1).utcoffset() and len(text) > len("2000-01-01"):
                    raise _Mismatch(f"that time is skipped or repeated in {zone}, so add an offset")
            return moment.astimezone(UTC)
    raise ValueError
