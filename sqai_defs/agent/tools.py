"""The three tools that an agent gets. They never raise, and they keep what they say short enough for a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictInt
from pydantic.json_schema import models_json_schema
from pydantic_core import to_json

from sqai_defs.agent.portable import portable
from sqai_defs.engine.answers import FieldInfo, Reply, SourceInfo
from sqai_defs.engine.capabilities.contract import Capability
from sqai_defs.engine.engine import Engine, refusal
from sqai_defs.engine.errors import unknown
from sqai_defs.engine.phrasing import without_blanks
from sqai_defs.engine.results import Page
from sqai_defs.engine.specs import ComputationSpec, QuerySpec, plain_document, validated
from sqai_defs.host.declarations.describing import Described
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.model import Closed

PAGE_BYTES = 8_000
PAGE = Page(rows=50, bytes=PAGE_BYTES)
LISTED = 20
"""The most gaps, stale partitions or slots in one reply."""
ECHOED_BYTES = 4_000

Offset = Annotated[StrictInt, Field(ge=0)]


class Listing(Closed):
    capability_search: str | None = Field(None, alias="capabilitySearch", max_length=500)
    """A function's name or a plain-language question. Lists the functions that fit, in place of the sources."""
    source: str | None = None
    """Describe only this source."""
    offset: Offset = 0
    """The `next_offset` of the previous reply."""


class NextPage(Closed):
    result_id: str
    """With `offset`, and in place of a request: another page of an earlier result."""
    offset: Offset = 0
    """Rows to skip: the `next_offset` of the previous page."""
    limit: Annotated[StrictInt, Field(ge=1)] | None = None


@dataclass(frozen=True)
class Tool:
    """Call it with the model's arguments, as one object, JSON text or keywords. It returns JSON with a `status`."""

    name: str
    description: str
    input_schema: Json
    _run: Callable[[Json], Json]

    def __call__(self, arguments: object = None, /, **keywords: Any) -> Json:
        try:
            return self._run(plain_document(plain_document({} if arguments is None else arguments) | keywords))
        except Exception as error:
            return _for_a_model(refusal(error))


def make_tools(engine: Engine) -> dict[str, Tool]:
    tools = [
        Tool(
            "listSources",
            "Start here. Lists the sources that you may read, with exact field names, types and the operations on "
            "each type. With capabilitySearch, lists matching functions with their signatures. Runs nothing.",
            _input_schema(Listing),
            partial(_list_sources, engine),
        ),
        Tool(
            "explainQuery",
            "Checks a request as queryData would, and returns its resolved plan, coverage and a preview of its "
            "invocation hash. Executes nothing.",
            _input_schema(QuerySpec, ComputationSpec),
            lambda arguments: _for_a_model(engine.explain(arguments)),
        ),
        Tool(
            "queryData",
            'Runs a request. A query: {"kind": "query", "source_name": "orders", "metric": "revenue", "aggregation": '
            '"sum", "group_by": "region"}. A computation: {"kind": "computation", "module": "finance", "function": '
            '"npv", "args": [0.1], "bindings": [{"parameter": "cash_flows", "source": "orders", "field": "revenue", '
            '"order_by": "ordered_at"}]}. When coverage.complete is false, the figures lack the listed gaps: say so '
            'with them. When next_offset is set, send {"result_id": ..., "offset": next_offset} for more rows. '
            "With values_truncated, one row was too long: select fewer fields, or compute for one group. "
            "A policy denial is final.",
            _input_schema(NextPage, QuerySpec, ComputationSpec),
            partial(_query_data, engine),
        ),
    ]
    return {tool.name: tool for tool in tools}


def _query_data(engine: Engine, arguments: Json) -> Json:
    if not arguments.get("result_id"):
        return _for_a_model(engine.ask(without_blanks(arguments, {"result_id"}), page=PAGE))
    wanted = validated(NextPage, without_blanks(arguments, {*QuerySpec.model_fields, *ComputationSpec.model_fields}))
    page = Page(min(wanted.limit or PAGE.rows, PAGE.rows), PAGE.bytes)
    return _for_a_model(engine.get_result(wanted.result_id, wanted.offset, page=page))


def _for_a_model(reply: Reply) -> Json:
    document = reply.model_dump(mode="json")
    if coverage := document.get("coverage"):
        coverage["gaps_truncated"] |= len(coverage["gaps"]) > LISTED
        # A field that was added lately is a gap in every earlier partition, and would crowd out the missing rows.
        coverage["gaps"] = sorted(coverage["gaps"], key=lambda gap: gap["status"] == "field_not_captured")[:LISTED]
        _shorten(coverage, "stale_partitions")
    if len(to_json(document.get("request"))) > ECHOED_BYTES:
        document |= {"request": None, "request_truncated": True}
    if len(to_json(document.get("rows", document.get("value")))) > PAGE_BYTES:
        document |= _abridged(document) | {"truncated": True, "values_truncated": True}
    return document


def _abridged(answer: Json) -> Json:
    """One row can be too long by itself. Its texts and lists are then cut, ever shorter, until it fits."""
    for most in (4_000, 1_000, 250, 60, 15, 4):
        if "rows" in answer:
            body: Json = {"rows": [[_cut(cell, most) for cell in row] for row in answer["rows"]]}
        else:
            body = {"value": _cut(answer["value"], most)}
        if len(to_json(body)) <= PAGE_BYTES:
            break
    return body


def _cut(value: Any, most: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, most) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, most) for item in value[:most]] + [f"… {len(value) - most:,} more"] * (len(value) > most)
    # Decimals and timestamps are text too, and must stay whole.
    if isinstance(value, str) and len(value) > (kept := max(most, 60)):
        return f"{value[:kept]}… {len(value) - kept:,} more"
    return value


def _shorten(document: Json, member: str) -> None:
    if len(listed := document.get(member, ())) > LISTED:
        document |= {member: listed[:LISTED], f"total_{member}": len(listed), f"{member}_truncated": True}


def _list_sources(engine: Engine, arguments: Json) -> Json:
    listing = validated(Listing, arguments)
    if listing.capability_search:
        found = engine.search_capabilities(listing.capability_search, listing.offset + 6)[listing.offset :]
        return _listed("capabilities", [_capability(one) for one in found[:5]], listing.offset, len(found) > 5)
    sources = engine.list_sources()
    if listing.source is not None:
        names = [source.name for source in sources]
        if listing.source not in names:
            raise unknown("unknown_source", "There is no source", listing.source, names)
        sources = [sources[names.index(listing.source)]]
    # A page is counted in fields, so that one very wide source can't overflow it.
    fields: list[tuple[SourceInfo, FieldInfo | None]] = [
        (source, field) for source in sources for field in source.fields or (None,)
    ]
    page = fields[listing.offset : listing.offset + 150]
    described: dict[str, Json] = {}
    operations: Json = {}
    for source, field in page:
        entry = described.get(source.name) or described.setdefault(source.name, _source(source))
        if field is not None:
            entry["fields"].append({"name": field.name, "type": field.type})
            operations[field.type.rstrip("?")] = field.model_dump(exclude={"name", "type"})
    more = listing.offset + len(page) < len(fields)
    reply = _listed("sources", list(described.values()), listing.offset, more, len(page))
    return reply | {"operations_by_type": operations}


def _listed(member: str, entries: Sequence[Json], offset: int, more: bool, step: int = 5) -> Json:
    return {"status": "ok", member: entries, "truncated": more, "next_offset": offset + step if more else None}


def _source(source: SourceInfo) -> Json:
    described: Json = source.model_dump(exclude={"fields"}, exclude_none=True) | {"fields": []}
    _shorten(described, "slots")
    return described


def _capability(capability: Capability) -> Json:
    return {
        "name": capability.name,
        "module": capability.module,
        "function": capability.function,
        "signature": capability.signature,
        "summary": capability.summary,
        "bindable": [parameter.name for parameter in capability.parameters if parameter.binds],
        "seed_required": capability.seeded,
        "determinism": capability.determinism,
        "example": capability.example,
    }


def _input_schema(*models: type[BaseModel]) -> Json:
    """One flat object for all the forms, because model providers refuse a union at the top of a tool's schema."""
    _, schema = models_json_schema([(model, "validation") for model in models], schema_generator=Described)
    definitions = schema["$defs"]
    properties = {name: member for m in models for name, member in definitions[m.__name__]["properties"].items()}
    if "kind" in properties:
        properties["kind"] = {"type": "string", "enum": ["query", "computation"]}
    return portable({"type": "object", "properties": properties, "additionalProperties": False, "$defs": definitions})
