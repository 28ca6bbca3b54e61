"""A collection's Definition, and the Execution that binds it to one scope and one budget."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from sqai_defs.protocol.cid import Json, in_canonical_order, utf16
from sqai_defs.protocol.shapes import admit_shape, require, sealed
from sqai_defs.protocol.usage import Usage

MAX_SLOTS = 10_000


def require_canonical_order(names: Sequence[str], what: str) -> None:
    ordered = all(utf16(first) < utf16(second) for first, second in pairwise(names))
    require(ordered, "not_in_canonical_order", f"{what} must be distinct and in canonical order.")


def make_definition(slots: Iterable[Json], budget: Usage) -> Json:
    """A factory, so it orders the sets that it is given."""
    ordered = [
        slot | {"allowed_failures": in_canonical_order(slot["allowed_failures"])}
        for slot in sorted(slots, key=lambda slot: utf16(slot["slot"]))
    ]
    body = {"version": "actql-read-collection/0.1", "slots": ordered, "budget": budget.wire()}
    return admit_definition(sealed(body, "collection_definition_cid"))


def admit_definition(envelope: Any) -> Json:
    definition = admit_shape("read_collection_definition", envelope)
    require(len(definition["slots"]) <= MAX_SLOTS, "limit_exceeded", f"A collection has at most {MAX_SLOTS} slots.")
    require_canonical_order([slot["slot"] for slot in definition["slots"]], "The slots")
    for slot in definition["slots"]:
        require_canonical_order(slot["allowed_failures"], f"The allowed failures of {slot['slot']}")
    return definition


def slots_of(definition: Json) -> dict[str, Json]:
    return {slot["slot"]: slot for slot in definition["slots"]}


def permits(slot: Json, failure: str) -> bool:
    """Whether `failure` may stand as the slot's outcome."""
    return not slot["required"] and failure in slot["allowed_failures"]


def make_execution(
    definition: Json, *, execution_id: str, scope_cid: str, accounting_cid: str, invocations: Mapping[str, str]
) -> Json:
    body = {
        "version": "actql-collection-execution/0.1",
        "execution_id": execution_id,
        "collection_definition_cid": definition["collection_definition_cid"],
        "scope_cid": scope_cid,
        "accounting_contract_cid": accounting_cid,
        "invocation_bindings": dict(invocations),
        "initial_budget": definition["budget"],
    }
    return admit_execution(sealed(body, "collection_execution_cid"), definition)


def admit_execution(envelope: Any, definition: Json) -> Json:
    execution = admit_shape("collection_execution", envelope)
    require(
        execution["collection_definition_cid"] == definition["collection_definition_cid"]
        and execution["invocation_bindings"].keys() == slots_of(definition).keys()
        and execution["initial_budget"] == definition["budget"],
        "execution_mismatch",
        "The execution doesn't bind this definition, each of its slots and its budget.",
    )
    return execution
