"""Requests that are nearly right.

A shape with only one meaning, such as a list of conditions, is rewritten to the usual one. A name is never guessed: it
is refused with the name that was most likely meant, and an example of the member that it is in.
"""

import re
from difflib import SequenceMatcher
from typing import Any

from pydantic_core import ErrorDetails

from sqai_defs.engine.errors import RequestError
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import nearest

# Words from SQL, pandas and other tools. By spelling alone, `mean` would lead to `median`.
_CHOICES = {
    "avg": "mean average",
    "sum": "total",
    "stddev": "std stdev sd stddev_samp",
    "quantile": "percentile p90 p95 p99",
    "count_distinct": "distinct nunique unique",
    "eq": "= == equals is",
    "ne": "!= <> neq",
    "gt": "> after",
    "gte": ">= ge",
    "lt": "< before",
    "lte": "<= le",
    "contains": "like ilike",
}
_QUERY_KEYS = {
    "source_name": "source table from",
    "select": "columns fields",
    "filter": "where",
    "order_by": "sort sort_by",
    "require_complete": "allow_gaps",
}
_FILTER_KEYS = {"column": "field name", "op": "operator", "any": "or logic", "all": "and"}
_KEYS = {
    "QuerySpec": _QUERY_KEYS,
    "query": _QUERY_KEYS,
    "filter": _FILTER_KEYS,
    "having": _FILTER_KEYS,
    "metrics": {"field": "column metric", "aggregation": "function op", "as": "alias name"},
    "group_by": {"field": "column", "bucket": "granularity interval period", "as": "alias name"},
    "order_by": {"field": "column metric", "direction": "order"},
    "partitions": {"from": "start first", "to": "end last"},
    "bindings": {"field": "column", "parameter": "name"},
}
_QUERY = 'A query is like {"source_name": "orders", "metric": "revenue", "aggregation": "sum"}.'
_FILTER = 'A filter is like {"column": "revenue", "op": "gt", "value": 0}, or {"any": [...]} or {"all": [...]} of them.'
_ORDER = 'To sort by a column: "order_by": {"field": "revenue", "direction": "desc"}.'
_METRICS = 'Several metrics: "metrics": [{"field": "revenue", "aggregation": "sum", "as": "total"}, ...].'
_EXAMPLES = {
    "QuerySpec": _QUERY,
    "query": _QUERY,
    "ComputationSpec": "A computation's source, filter, partitions and order go in each of its `bindings`.",
    "NextPage": 'Send a request, or {"result_id": ..., "offset": ...} alone.',
    "filter": _FILTER,
    "having": _FILTER,
    "order": _ORDER,
    "order_by": _ORDER,
    "metric": _METRICS,
    "metrics": _METRICS,
    "group_by": 'A key is a field, or like {"field": "ordered_at", "bucket": "month"}.',
    "partitions": 'It is one key, or like {"from": "2026-01-01", "to": "2026-01-31"}.',
    "bindings": 'A binding is like {"parameter": "values", "source": "orders", "field": "revenue"}.',
    "args": "Arguments by name go in `kwargs`.",
}


def usual_filter(node: Any) -> Any:
    """A list means all of its conditions, and a list of operands may be under `value` or `values`."""
    if isinstance(node, list):
        node = {"all": node}
    if not isinstance(node, dict):
        return node
    if "not" in node:
        return node | {"not": usual_filter(node["not"])}
    for how in ("conditions", "all", "any"):
        if isinstance(node.get(how), list):
            return node | {how: [usual_filter(part) for part in node[how]]}
    given, usual = ("values", "value") if node.get("op") == "between" else ("value", "values")
    if node.get("op") in ("between", "in", "not_in") and isinstance(node.get(given), list) and node.get(usual) is None:
        return node | {given: None, usual: node[given]}
    return node


def without_blanks(document: Json, foreign: set[str]) -> Json:
    """The tools have one schema for both kinds of request, and models fill the other kind's members with blanks."""
    blank = foreign - {"allow_gaps", "limit"}  # False and 0 ask for something there.
    return {key: value for key, value in document.items() if value or key not in blank}


def refusal_of(error: ErrorDetails, model: str) -> RequestError:
    steps = [str(step) for step in error["loc"] if re.fullmatch(r"\w+", str(step)) and step not in ("str", "float")]
    member = next((step for step in reversed(steps) if step in _EXAMPLES), "") if steps else model
    context = error.get("ctx", {})
    message = error["msg"].removeprefix("Value error, ")[:400]
    message = re.sub(r"a valid dictionary or instance of \w+", "an object", message)
    example = _EXAMPLES.get(member, "")
    matches: list[str] = []
    if error["type"] == "unknown_key":
        key = context["key"][:80]
        alike = [name for name in context["nearest"] if SequenceMatcher(None, key.casefold(), name).ratio() > 0.6]
        message, matches = f"Unknown key {key!r}", _meant(key, _KEYS.get(member, {})) or alike
    elif error["type"] == "literal_error" and isinstance(error["input"], str):
        choices = re.findall(r"'(\w+)'", context["expected"])
        meant = [name for name in _meant(error["input"], _CHOICES) if name in choices]
        matches, example = meant or nearest(error["input"], choices), ""
    too_much = error["type"] == "too_long" or (error["type"] == "less_than_equal" and "limit" in error["loc"])
    where = f"`{'.'.join(steps)}`" if steps else "the request"
    sentences = [f"In {where}: {message.rstrip('.')}.", matches and f"Did you mean {matches[0]!r}?", example]
    code = "limit_exceeded" if too_much else "invalid_request"
    return RequestError(code, " ".join(str(sentence) for sentence in sentences if sentence), matches)


def _meant(word: str, others_by_name: dict[str, str]) -> list[str]:
    return [name for name, others in others_by_name.items() if word.casefold() in others.split()]
