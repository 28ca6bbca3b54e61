"""Resolves a computation: its function in the contract, its literals, and a query plan behind each binding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from sqai_defs.engine import limits
from sqai_defs.engine.capabilities.contract import Call, Capability, Contract
from sqai_defs.engine.errors import RequestError, denied, invalid, too_large, unknown
from sqai_defs.engine.plans import Column, QueryPlan, key_column, plan_query
from sqai_defs.engine.sources import Sources
from sqai_defs.engine.specs import Binding, ComputationSpec, Key, QuerySpec
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import nearest
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import ValueContract


@dataclass(frozen=True)
class Feed:
    """One query's rows, feeding one parameter or several in step."""

    query: QueryPlan
    parameters: dict[str, list[str]]
    """The result columns that each parameter takes."""
    fill: float | Literal["previous"] | None
    groups: Sequence[Column] = ()
    """The computation's group keys, named so that they can't clash with the query's own columns."""

    @property
    def plan(self) -> QueryPlan:
        return replace(self.query, columns=[*self.groups, *self.query.columns]) if self.groups else self.query

    @property
    def bound_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.parameters.values() for name in names))

    @property
    def has_times(self) -> bool:
        """A function that is given the dates themselves, as xnpv is, needs no row for every period."""
        return any(self.column(name).contract.type in ("date", "timestamp") for name in self.bound_names)

    @property
    def axis(self) -> Column | None:
        """The field or key that the rows are first ordered by."""
        first = next((self.column(name) for name, _ in self.query.ordering), None)
        return first if first and first.aggregation is None else None

    def column(self, name: str) -> Column:
        """A column of the result or, for plain rows, any field that they are ordered by."""
        found = next((column for column in self.query.columns if column.name == name), None)
        return found or Column(name, self.query.fields[name], name)

    def json(self) -> Json:
        fields = [names[0] if len(names) == 1 else names for names in self.parameters.values()]
        zone = {"timezone": self.query.timezone} if any(key.bucket for key in self.groups) else {}
        written: Json = {"parameters": list(self.parameters), "fields": fields, "query": self.query.request | zone}
        return written if self.fill is None else written | {"fill": self.fill}


@dataclass(slots=True)
class ComputationPlan:
    call: Call
    feeds: list[Feed]
    groups: list[Column]
    seed: int | None
    allow_gaps: bool

    @property
    def request(self) -> Json:
        """The plan as a request that resolves to the same plan."""
        capability = self.call.capability
        request: Json = {
            "kind": "computation",
            "version": "1",
            "module": capability.module,
            "function": capability.function,
            "kwargs": self.call.arguments,
            "bindings": [feed.json() for feed in self.feeds],
            "seed": self.seed,
            "allow_gaps": self.allow_gaps,
        }
        return request | {"group_by": [key.json() for key in self.groups]} if self.groups else request


def plan_computation(
    spec: ComputationSpec, contract: Contract, policy: Policy, sources: Sources, now: datetime
) -> ComputationPlan:
    capability = _capability(f"{spec.module}.{spec.function}", contract, policy)
    feeds = [_feed(binding, capability, sources, now) for binding in spec.bindings]
    bound = [name for binding in spec.bindings for name in binding.parameters or [binding.parameter or ""]]
    if len(set(bound)) < len(bound):
        raise invalid("In `bindings`: a parameter is bound twice.")
    call = capability.prepare(spec.args, spec.kwargs, bound, spec.seed)
    for feed in feeds:
        for parameter, names in feed.parameters.items():
            call.check_binding(parameter, [feed.column(name).contract for name in names])
    feeds = _in_step(feeds, capability)
    groups = _groups(spec.group_by, feeds)
    if groups:
        feeds = [replace(feed, groups=_group_columns(spec.group_by, feed)) for feed in feeds]
    return ComputationPlan(call, feeds, groups, spec.seed, spec.allow_gaps)


def _capability(name: str, contract: Contract, policy: Policy) -> Capability:
    capability = contract.get(name)
    if capability is None:
        words = name[:200].replace(".", " ").replace("_", " ")
        alike = nearest(name, filter(policy.allows_function, contract.names))
        related = [found.name for found in contract.search(words, allows=policy.allows_function, limit=3)]
        matches = list(dict.fromkeys(alike + related))[:5]
        advice = f"Did you mean {matches[0]}?" if matches else "Search the capabilities for one that fits."
        raise RequestError("unsupported_operation", f"There is no function {name[:80]!r}. {advice}", matches)
    if not policy.allows_function(name):
        raise denied("function", "this function")
    return capability


def _feed(binding: Binding, capability: Capability, sources: Sources, now: datetime) -> Feed:
    listed = [[entry] if isinstance(entry, str) else entry for entry in binding.fields]
    if binding.parameter is None:
        parameters = dict(zip(binding.parameters, listed, strict=True))
    else:
        names = [name for entry in listed for name in entry] if binding.field is None else [binding.field]
        parameters = {binding.parameter: names}
    wanted = list(dict.fromkeys(name for names in parameters.values() for name in names))
    query = plan_query(_query_of(binding, wanted), sources, now)

    columns = {column.name: column.contract for column in query.columns}
    if not wanted and binding.parameter is not None:
        wanted = parameters[binding.parameter] = [column.name for column in query.metrics or query.columns]
        if len(wanted) > 1 and capability.parameter(binding.parameter).binds == "column":
            raise invalid(f"In `bindings`: say with `field` which of {', '.join(wanted)} feeds `{binding.parameter}`.")
    for name in wanted:
        if name not in columns:
            query.source.refuse_hidden(name, "bindings")
            raise unknown("unknown_field", "In `bindings`: the nested query has no column", name, columns)
    if isinstance(binding.fill, float) and not all(_is_numeric(columns[name]) for name in wanted):
        raise invalid("In `bindings`: a number can only `fill` fields that hold numbers.")
    return Feed(query, parameters, binding.fill)


def _is_numeric(contract: ValueContract) -> bool:
    return contract.type in ("number", "decimal")


def _query_of(binding: Binding, fields: list[str]) -> QuerySpec:
    query = binding.query
    if query is None:
        if not fields:
            raise invalid("In `bindings`: `fields` names no field.")
        if binding.order and not binding.order_by:
            raise invalid("In `bindings`: `order` needs `order_by`.")
        if len(fields) > limits.COLUMNS:
            raise too_large(f"A binding takes at most {limits.COLUMNS} fields.")
        members = {name: getattr(binding, name) for name in ("filter", "partitions", "order", "order_by")}
        return QuerySpec.model_construct(source_name=binding.source, select=fields, **members)
    if query.store:
        raise invalid("In `bindings`: a nested `query` isn't stored. Put `store` on the computation.")
    if binding.source is not None:
        if query.source_name not in (None, binding.source):
            raise invalid("In `bindings`: `source` and the nested query's `source_name` differ.")
        query = query.model_copy(update={"source_name": binding.source})
    if binding.order or binding.order_by:
        if query.order or query.order_by or query.offset or query.limit is not None or not binding.order_by:
            raise invalid("In `bindings`: state the order once, inside the nested `query`.")
        query = query.model_copy(update={"order": binding.order, "order_by": binding.order_by})
    return query


def is_aligned(feed: Feed, capability: Capability) -> bool:
    return any(capability.parameter(name).aligned for name in feed.parameters)


def _in_step(feeds: list[Feed], capability: Capability) -> list[Feed]:
    """Join bindings of the same rows that must pair up, so that a null or a tie can't part them."""
    joined: list[Feed] = []
    for feed in feeds:
        for place, earlier in enumerate(joined):
            if is_aligned(feed, capability) and is_aligned(earlier, capability) and _same_rows(earlier, feed):
                columns = {column.name: column for column in (*earlier.query.columns, *feed.query.columns)}
                query = replace(
                    earlier.query, columns=list(columns.values()), order=earlier.query.order or feed.query.order
                )
                joined[place] = Feed(query, earlier.parameters | feed.parameters, feed.fill)
                break
        else:
            joined.append(feed)
    return joined


def _same_rows(first: Feed, second: Feed) -> bool:
    one, other = first.query, second.query
    if first.fill != second.fill or one.plain != other.plain:
        return False
    if not one.plain or one.limit is not None or one.offset:
        return one.request == other.request
    # A request states its zone only when it touches a timestamp.
    apart = {"select": None, "order_by": None, "timezone": None}
    same_order = one.order == other.order or not (one.order and other.order)
    return same_order and one.timezone == other.timezone and one.request | apart == other.request | apart


def _groups(keys: Sequence[Key], feeds: Sequence[Feed]) -> list[Column]:
    if not keys:
        return []
    if not feeds:
        raise invalid("`group_by` splits bound rows, so it needs `bindings`.")
    first, *others = ([key_column(key, feed.query.source) for key in keys] for feed in feeds)
    if any(a.contract.or_null() != b.contract.or_null() for other in others for a, b in zip(first, other, strict=True)):
        raise invalid("In `group_by`: a key has different types in the bound sources.")
    names = [key.name for key in first]
    if len({*names, "value"}) <= len(names):
        raise invalid("In `group_by`: each key needs a name of its own, other than `value`. Rename one with `as`.")
    return first


def _group_columns(keys: Sequence[Key], feed: Feed) -> list[Column]:
    prefix = "_" * max(map(len, [*feed.query.fields, *(column.name for column in feed.query.columns)]))
    return [replace(key_column(key, feed.query.source), name=f"{prefix}{place}") for place, key in enumerate(keys)]
