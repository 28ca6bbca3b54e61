"""The engine requests that a declaration names under `integration.results`."""

from typing import Any

from sqai_defs.protocol.cid import Json


def parsed_result(request: Json, collection: str) -> Any:
    from sqai_defs.engine.specs import parse_request

    return parse_request(with_source(request, collection))


def with_source(request: Any, collection: str) -> Any:
    """In a declaration, a request that names no source means its own collection."""
    if not isinstance(request, dict):
        return request
    if request.get("kind") != "computation":
        return {"source_name": collection} | request
    if not isinstance(request.get("bindings"), list):
        return request

    def bound(binding: Any) -> Any:
        if not isinstance(binding, dict):
            return binding
        if "query" in binding:
            return binding | {"query": with_source(binding["query"], collection)}
        return {"source": collection} | binding

    return request | {"bindings": [bound(binding) for binding in request["bindings"]]}
