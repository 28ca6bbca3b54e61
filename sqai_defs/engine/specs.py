"""Requests as people and agents write them. No member has a place for SQL or code, and none can widen a policy."""

import json
import math
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, StrictBool, StrictInt, ValidationError, model_validator

from sqai_defs.engine import limits
from sqai_defs.engine.errors import invalid, too_large
from sqai_defs.engine.phrasing import refusal_of, usual_filter, without_blanks
from sqai_defs.protocol.filters import Filter
from sqai_defs.protocol.model import Closed

Aggregation = Literal["sum", "avg", "count", "min", "max", "count_distinct", "median", "quantile", "stddev", "variance"]
Bucket = Literal["hour", "day", "week", "month", "quarter", "year"]
Direction = Literal["asc", "desc"]

Alias = Annotated[str | None, Field(alias="as", min_length=1, max_length=300)]
Share = Annotated[float | None, Field(ge=0, le=1, strict=True)]


class Metric(Closed):
    aggregation: Aggregation
    field: str | None = None
    """Left out, `count` counts rows."""
    q: Share = None
    """For `quantile`: 0.95 is the 95th percentile."""
    as_: Alias = None


class Key(Closed):
    field: str
    bucket: Bucket | None = None
    """Groups dates or timestamps by the period that they fall in. Weeks start on Monday."""
    as_: Alias = None


class Ordering(Closed):
    field: str
    """A column of the result; with `select`, any field."""
    direction: Direction | None = None


class PartitionRange(Closed):
    """Partition keys, both ends included. `2026-01` stands for that month, and `today-7d` for a date."""

    from_: str | None = Field(None, alias="from")
    to: str | None = None


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def _listed_fields(value: Any) -> Any:
    return [{"field": item} if isinstance(item, str) else item for item in _listed(value)]


def _range(value: Any) -> Any:
    return {"from": value, "to": value} if isinstance(value, str) else value


Version = Annotated[Literal["1"], BeforeValidator(lambda value: "1" if type(value) is int and value == 1 else value)]
Partitions = Annotated[PartitionRange | None, BeforeValidator(_range, str | PartitionRange | None)]
Where = Annotated[Filter | None, BeforeValidator(lambda node: None if node in ({}, []) else usual_filter(node))]
_FEW: Any = Field(max_length=limits.COLUMNS, default_factory=list)
Names = Annotated[list[str], _FEW, BeforeValidator(_listed, str | list[str])]
Keys = Annotated[list[Key], _FEW, BeforeValidator(_listed_fields, str | Key | list[str | Key])]
Orderings = Annotated[list[Ordering], _FEW, BeforeValidator(_listed_fields, str | Ordering | list[str | Ordering])]


class QuerySpec(Closed):
    """Aggregates a source (`metric` or `metrics`, `group_by`), or reads its rows (`select`)."""

    kind: Literal["query"] = "query"
    version: Version = "1"
    source_name: str | None = None
    metric: str | None = None
    """The field to aggregate."""
    aggregation: Aggregation | None = None
    """`count` with no `metric` counts rows."""
    q: Share = None
    """For `quantile`: 0.95 is the 95th percentile."""
    metrics: Annotated[list[Metric], _FEW]
    group_by: Keys
    select: Names
    """Fields to return as plain rows, or `*`."""
    filter: Where = None
    having: Where = None
    """A filter on the columns of the aggregated result."""
    order: Direction | None = None
    """Alone, it sorts by the first metric. Groups are otherwise in the order of their keys."""
    order_by: Orderings
    limit: Annotated[StrictInt, Field(ge=0, le=limits.RESULT_ROWS)] | None = None
    offset: Annotated[StrictInt, Field(ge=0, lt=2**53)] = 0
    partitions: Partitions = None
    timezone: str | None = None
    """For buckets and for times with no offset. By default, the collection's."""
    require_complete: StrictBool = False
    """Refuse to answer when the coverage has gaps."""
    store: StrictBool = False
    """Keep the result under its `result_id`, even if it isn't truncated."""

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        single = self.metric is not None or self.aggregation is not None or self.q is not None
        if single and self.metrics:
            raise ValueError("give `metric` and `aggregation`, or `metrics`, not both")
        if single and self.aggregation is None:
            raise ValueError("`aggregation` is missing; use sum, avg, count, min, max or median, for example")
        aggregates = single or self.metrics or self.group_by
        if self.select and (aggregates or self.having):
            raise ValueError("`select` returns plain rows, so it can't go with metrics, `group_by` or `having`")
        if not self.select and not aggregates:
            raise ValueError("a query needs `metric` and `aggregation`, `metrics`, `group_by` or `select`")
        return self


class Binding(Closed):
    """Feeds parameters from fields of a source, or from columns of a nested `query`."""

    parameter: str | None = None
    field: str | None = None
    parameters: Names
    """Several parameters fed by the same rows, one for each of `fields`. A row with a null is dropped from all."""
    fields: Annotated[list[str | list[str]], _FEW]
    source: str | None = None
    filter: Where = None
    partitions: Partitions = None
    query: QuerySpec | None = None
    order: Direction | None = None
    order_by: Orderings
    fill: Annotated[float, Field(strict=True)] | Literal["previous"] | None = None
    """What stands in for nulls and for missing periods."""

    @model_validator(mode="after")
    def _pairs_up(self) -> Self:
        if (self.parameter is None) == (not self.parameters):
            raise ValueError("a binding takes `parameter` or `parameters`")
        if self.field is not None and (self.fields or self.parameters):
            raise ValueError("`field` goes with `parameter` alone; for several, use `fields`")
        if self.parameters and len(self.parameters) != len(self.fields):
            raise ValueError("`parameters` and `fields` must be equally long")
        if self.query is None and self.field is None and not self.fields:
            raise ValueError("a binding needs `field`, `fields` or `query`")
        if self.query is not None and (self.filter or self.partitions):
            raise ValueError("put `filter` and `partitions` inside the nested `query`")
        return self


class ComputationSpec(Closed):
    """Runs one function of the contract on literal arguments and bound columns."""

    kind: Literal["computation"] = "computation"
    version: Version = "1"
    module: str
    function: str
    args: list[Any] = Field(default_factory=list)
    """Literals for the parameters that aren't bound, in order."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    bindings: Annotated[
        list[Binding], Field(max_length=limits.BINDINGS, default_factory=list), BeforeValidator(_listed)
    ]
    group_by: Keys
    """The keys to group rows by. A computation runs once for each group."""
    seed: StrictInt | None = None
    allow_gaps: StrictBool = False
    """Compute even though sources or periods are missing."""
    store: StrictBool = False
    """Keep the result under its `result_id`, even if it isn't truncated."""


Request = QuerySpec | ComputationSpec
M = TypeVar("M", bound=BaseModel)


def parse_request(data: object) -> Request:
    """Read a request from a mapping, a model or JSON text. Raises `RequestError`."""
    document = plain_document(data)
    kind = document.get("kind", "computation" if document.get("function") or document.get("module") else "query")
    if kind not in ("query", "computation"):
        raise invalid('`kind` is "query" or "computation".')
    of_queries, of_computations = set(QuerySpec.model_fields), set(ComputationSpec.model_fields)
    if kind == "query":
        return validated(QuerySpec, without_blanks(document, of_computations - of_queries))
    if isinstance(name := document.get("function"), str) and "." in name:
        module, _, function = name.partition(".")
        if document.get("module", module) == module:
            document |= {"module": module, "function": function}
    return validated(ComputationSpec, without_blanks(document, of_queries - of_computations))


def validated(model: type[M], document: dict[str, Any]) -> M:
    try:
        return model.model_validate(document)
    except ValidationError as failure:
        raise refusal_of(failure.errors(include_url=False)[0], model.__name__) from None


def plain_document(data: object) -> dict[str, Any]:
    """A JSON object within the limits, without its null members."""
    if isinstance(data, BaseModel):
        data = data.model_dump(exclude_defaults=True)
    elif isinstance(data, str | bytes):
        data = _decoded(data)
    if not isinstance(data, Mapping):
        raise invalid("A request is a JSON object.")
    return {key: value for key, value in _Walk().plain(data, 0, False).items() if value is not None}


def _decoded(text: str | bytes) -> Any:
    if len(text) > limits.REQUEST_BYTES:
        raise too_large(f"A request has at most {limits.REQUEST_BYTES:,} bytes. Connect large data as a source.")
    try:
        return json.loads(text, parse_float=Decimal, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise too_large(f"A request nests at most {limits.REQUEST_DEPTH} deep.") from None
    except (ValueError, ArithmeticError) as error:
        raise invalid(f"The request is not valid JSON: {error}.") from None


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    document = dict(members)
    if len(document) < len(members):
        raise ValueError("an object has the same key twice")
    return document


class _Walk:
    """Copies Python values into plain JSON, counting as it goes so that a cycle or a giant ends early."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def plain(self, value: Any, depth: int, compared: bool) -> Any:
        if value is None or type(value) is bool:
            return value
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, int):
            if value.bit_length() > 1000:
                raise invalid("The request holds a number that is too large.")
            return int(value)
        if isinstance(value, float | Decimal):
            return _number(value, compared)
        if isinstance(value, list | tuple):
            self._enter(len(value), depth)
            return [self.plain(item, depth + 1, compared) for item in value]
        if isinstance(value, Mapping):
            self._enter(len(value), depth)
            return {self._text(key): self.plain(item, depth + 1, "op" in value) for key, item in value.items()}
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, BaseModel):
            return self.plain(value.model_dump(exclude_defaults=True), depth, compared)
        if hasattr(value, "tolist"):
            return self.plain(value.tolist(), depth + 1, compared)
        raise invalid(f"A request holds JSON values, and a {type(value).__name__} isn't one.")

    def _enter(self, size: int, depth: int) -> None:
        self._values += size
        if depth >= limits.REQUEST_DEPTH:
            raise too_large(f"A request nests at most {limits.REQUEST_DEPTH} deep.")
        if self._values > limits.REQUEST_VALUES:
            raise too_large(f"A request has at most {limits.REQUEST_VALUES:,} values. Connect large data as a source.")

    def _text(self, text: object) -> str:
        if not isinstance(text, str):
            raise invalid("The keys of a request are strings.")
        self._characters += len(text)
        if self._characters > limits.REQUEST_BYTES:
            raise too_large(f"A request has at most {limits.REQUEST_BYTES:,} bytes. Connect large data as a source.")
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise invalid("The request holds text that is not valid Unicode.")
        return text


def _number(value: float | Decimal, compared: bool) -> float | str:
    number = math.nan if isinstance(value, Decimal) and value.is_nan() else float(value) + 0.0
    if not math.isfinite(number):
        raise invalid("The request holds a number that is not finite.")
    # A filter compares exactly, so it keeps the digits that a float would round away.
    return str(value) if compared and isinstance(value, Decimal) and Decimal(repr(number)) != value else number
