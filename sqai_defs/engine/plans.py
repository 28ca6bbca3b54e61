"""Resolves a query against the sources and the policy into a plan, which names every field that it touches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from typing import get_args
from zoneinfo import ZoneInfo

from sqai_defs.engine import limits
from sqai_defs.engine.errors import RequestError, invalid, too_large, unknown
from sqai_defs.engine.filtering import Clock, Predicate, comparisons, filter_json, resolve_filter
from sqai_defs.engine.sources import Source, Sources
from sqai_defs.engine.specs import Aggregation, Bucket, Key, Metric, QuerySpec
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.filters import conditions_in
from sqai_defs.protocol.values import INTEGER, Schema, ValueContract

NUMBER = ValueContract("number")
DATE = ValueContract("date")
_EVERY_FIELD = "*"


@dataclass(frozen=True)
class Column:
    """A column of the result: a field, a bucket of one, or an aggregate."""

    name: str
    contract: ValueContract
    field: str | None
    bucket: Bucket | None = None
    aggregation: Aggregation | None = None
    q: float | None = None

    def json(self) -> Json:
        members = {"field": self.field, "bucket": self.bucket, "aggregation": self.aggregation, "q": self.q}
        return {name: value for name, value in members.items() if value is not None} | {"as": self.name}


@dataclass(frozen=True)
class QueryPlan:
    source: Source
    inferred: bool
    plain: bool
    """Whether it returns rows as they are, and doesn't aggregate."""
    columns: Sequence[Column]
    filter: Predicate | None
    having: Predicate | None
    order: Sequence[tuple[str, str]]
    """Names and directions, as asked. The keys, or the selected fields, then break ties."""
    partitions: Json
    timezone: str
    limit: int | None
    offset: int
    require_complete: bool

    @property
    def keys(self) -> list[Column]:
        return [column for column in self.columns if column.aggregation is None]

    @property
    def metrics(self) -> list[Column]:
        return [column for column in self.columns if column.aggregation is not None]

    @cached_property
    def fields(self) -> Schema:
        """Every field of the source that the plan touches."""
        names = [column.field for column in self.columns] + [test.column for test in comparisons(self.filter)]
        names += [name for name, _ in self.order if self.plain]
        return {name: self.source.fields[name] for name in names if name is not None}

    @property
    def ordering(self) -> list[tuple[str, str]]:
        """The whole order of the result. Empty for plain rows that stay as they are stored."""
        if self.plain and not self.order:
            return []
        return [*self.order, *((key.name, "asc") for key in self.keys if key.name not in dict(self.order))]

    @cached_property
    def request(self) -> Json:
        """The plan as a request that resolves to the same plan."""
        members = {
            "select": [column.name for column in self.columns if self.plain],
            "group_by": [key.json() for key in self.keys if not self.plain],
            "metrics": [metric.json() for metric in self.metrics],
            "filter": self.filter and filter_json(self.filter),
            "having": self.having and filter_json(self.having),
            "order_by": [{"field": name, "direction": direction} for name, direction in self.order],
            "partitions": self.partitions,
            "timezone": any(field.type == "timestamp" for field in self.fields.values()) and self.timezone,
            "offset": self.offset,
            "require_complete": self.require_complete,
        }
        request: Json = {"kind": "query", "version": "1", "source_name": self.source.name}
        request |= {name: value for name, value in members.items() if value}
        return request if self.limit is None else request | {"limit": self.limit}


def aggregations_for(contract: ValueContract) -> tuple[str, ...]:
    if contract.type in ("number", "decimal"):
        return get_args(Aggregation)
    return ("count",) if contract.type == "json" else ("count", "count_distinct", "min", "max")


def buckets_for(contract: ValueContract) -> tuple[str, ...]:
    return {"timestamp": get_args(Bucket), "date": get_args(Bucket)[1:]}.get(contract.type, ())


def plan_query(spec: QuerySpec, sources: Sources, now: datetime) -> QueryPlan:
    metrics = [Metric(aggregation=spec.aggregation, field=spec.metric, q=spec.q)] if spec.aggregation else spec.metrics
    if spec.source_name is None:
        named = [*spec.select, *(key.field for key in spec.group_by), *(m.field for m in metrics if m.field)]
        named += [condition.column for condition in conditions_in(spec.filter)] if spec.filter else []
        named += [ordering.field for ordering in spec.order_by if spec.select]
        source = sources.inferred([name for name in named if name != _EVERY_FIELD])
    else:
        source = sources.named(spec.source_name)
    timezone = source.timezone if spec.timezone is None else spec.timezone
    clock = Clock(now, _zone(timezone))

    selected = _selected(spec.select, source)
    columns = [Column(name, source.contract(name, "select"), name) for name in selected]
    columns += [key_column(key, source) for key in spec.group_by] + [_metric_column(m, source) for m in metrics]
    aliases = [*(None for _ in selected), *(key.as_ for key in spec.group_by), *(m.as_ for m in metrics)]
    columns = _named_apart(columns, aliases)
    by_name = {column.name: column.contract for column in columns}

    def in_result(name: str, where: str) -> ValueContract:
        if spec.select:
            return source.contract(name, where)
        if name not in by_name:
            source.refuse_hidden(name, where)
            raise unknown("unknown_field", f"In `{where}`: the result has no column", name, by_name)
        return by_name[name]

    order = [(ordering.field, ordering.direction or spec.order or "asc") for ordering in spec.order_by]
    if spec.order and not order:
        order = [(next((column for column in columns if column.aggregation), columns[0]).name, spec.order)]
    for name, _ in order:
        if in_result(name, "order_by").type == "json":
            raise invalid(f"In `order_by`: {name!r} is JSON, which has no order.")
    if spec.partitions and source.kind == "table":
        raise invalid(f"{source.name} is a connected table, which has no partitions. Use a `filter`.")
    bounds = spec.partitions.model_dump(exclude_none=True) if spec.partitions else {}

    return QueryPlan(
        source=source,
        inferred=spec.source_name is None,
        plain=bool(spec.select),
        columns=columns,
        filter=resolve_filter(spec.filter, lambda f: source.contract(f, "filter"), clock) if spec.filter else None,
        having=resolve_filter(spec.having, lambda name: in_result(name, "having"), clock) if spec.having else None,
        order=order,
        partitions={end: clock.fixed(key) for end, key in bounds.items()},
        timezone=timezone,
        limit=spec.limit,
        offset=spec.offset,
        require_complete=spec.require_complete,
    )


def _selected(names: list[str], source: Source) -> list[str]:
    if names != [_EVERY_FIELD] or _EVERY_FIELD in source.fields:
        return names
    if not 0 < len(source.fields) <= limits.COLUMNS:
        raise too_large(f"`select` takes 1 to {limits.COLUMNS} fields, and {source.name} shows {len(source.fields):,}.")
    return list(source.fields)


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError, RecursionError):
        raise invalid(f"In `timezone`: {name[:80]!r} is not an IANA time zone, such as Europe/Rome.") from None


def key_column(key: Key, source: Source) -> Column:
    contract = source.contract(key.field, "group_by")
    if contract.type == "json":
        raise invalid(f"In `group_by`: {key.field!r} is JSON, which can't be a key.")
    if key.bucket and key.bucket not in buckets_for(contract):
        fitting = [name for name, other in source.fields.items() if key.bucket in buckets_for(other)][:20]
        fault = f"In `group_by`: {key.field!r} is a {contract}, which can't be bucketed by {key.bucket}."
        raise RequestError("invalid_request", f"{fault} Fields that can: {', '.join(fitting) or 'none'}.", fitting)
    if key.bucket and key.bucket != "hour":
        contract = replace(DATE, nullable=contract.nullable)
    return Column(key.as_ or key.field, contract, key.field, key.bucket)


def _metric_column(metric: Metric, source: Source) -> Column:
    aggregation = metric.aggregation
    if (aggregation, metric.field) == ("count", _EVERY_FIELD) and _EVERY_FIELD not in source.fields:
        metric = metric.model_copy(update={"field": None})
    if metric.field is None and aggregation != "count":
        raise invalid(f"`{aggregation}` needs a field to aggregate.")
    contract = INTEGER if metric.field is None else source.contract(metric.field, "metric")
    if aggregation not in aggregations_for(contract):
        usable = aggregations_for(contract)
        fault = f"`{aggregation}` doesn't apply to {metric.field!r}, a {contract}. Use one of: {', '.join(usable)}."
        raise RequestError("unsupported_operation", fault, usable)
    if (metric.q is None) == (aggregation == "quantile"):
        raise invalid("`quantile` takes `q`, such as 0.95, and no other aggregation does.")
    if aggregation in ("count", "count_distinct"):
        result = INTEGER
    elif aggregation in ("min", "max"):
        result = contract.or_null()
    elif aggregation == "sum" and contract.type == "decimal":
        result = replace(contract, precision=38, nullable=True)
    else:
        result = NUMBER.or_null()
    return Column(metric.as_ or metric.field or "count", result, metric.field, None, aggregation, metric.q)


def _named_apart(columns: list[Column], aliases: list[str | None]) -> list[Column]:
    """A column is called after its field, unless another one is too."""
    uses = Counter(column.name for column in columns)
    named = [
        column if alias or uses[column.name] == 1 else replace(column, name=_long_name(column))
        for column, alias in zip(columns, aliases, strict=True)
    ]
    name, count = Counter(column.name for column in named).most_common(1)[0]
    if count > 1:
        raise invalid(f"Two columns of the result are called {name!r}. Drop one, or rename it with `as`.")
    return named


def _long_name(column: Column) -> str:
    return "_".join(part for part in (column.aggregation, column.field, column.bucket) if part)
