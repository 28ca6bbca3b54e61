"""When a collection is complete, the evidence that says so, and the coverage projected from it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqai_defs.protocol.cid import Json, utf16
from sqai_defs.protocol.definition import permits, require_canonical_order, slots_of
from sqai_defs.protocol.shapes import admit_shape, require, sealed
from sqai_defs.protocol.usage import Usage, total


def check_outcomes(outcomes: Sequence[Json], slots: Mapping[str, Json]) -> None:
    """Each outcome is one that its slot's definition allows."""
    require_canonical_order([outcome["slot"] for outcome in outcomes], "The outcomes")
    for outcome in outcomes:
        name = outcome["slot"]
        require(name in slots, "unknown_slot", f"The definition has no slot {name!r}.")
        bound = ["program_definition_cid"]
        if outcome["status"] == "available":
            bound += ["result", "result_schema_cid"]
        else:
            allowed = permits(slots[name], outcome["failure"])
            require(allowed, "failure_not_permitted", f"Slot {name} doesn't permit {outcome['failure']}.")
        for member in bound:
            same = outcome[member] == slots[name][member]
            require(same, "outcome_mismatch", f"The {member} of slot {name} is not the definition's.")


def check_attempts(attempts: Sequence[Json], slots: Mapping[str, Json], budget: Usage) -> Usage:
    """No attempt repeats, and counts and usage stay within the definition. Gives their usage."""
    distinct = {attempt["attempt_evidence_cid"] for attempt in attempts}
    require(len(distinct) == len(attempts), "attempt_repeated", "An attempt is listed more than once.")
    for name, count in Counter(attempt["slot"] for attempt in attempts).items():
        require(name in slots, "unknown_slot", f"The definition has no slot {name!r}.")
        require(count <= slots[name]["max_attempts"], "attempts_exhausted", f"Slot {name} has too many attempts.")
    usage = total(Usage(**attempt["usage"]) for attempt in attempts)
    require(usage.within(budget), "budget_exhausted", f"Usage exceeds the budget in {', '.join(usage.beyond(budget))}.")
    return usage


def attempts_of(outcomes: Iterable[Json]) -> list[Json]:
    return [attempt | {"slot": outcome["slot"]} for outcome in outcomes for attempt in outcome["attempts"]]


def _completed(outcomes: list[Json], definition: Json) -> Json:
    """The body of the evidence, if the outcomes complete the collection."""
    slots = slots_of(definition)
    check_outcomes(outcomes, slots)
    unresolved = sorted(slots.keys() - {outcome["slot"] for outcome in outcomes})
    require(not unresolved, "slot_unresolved", f"These slots have no outcome: {', '.join(unresolved[:10])}.")
    succeeded = any(outcome["status"] == "available" for outcome in outcomes)
    require(succeeded, "all_unavailable", "Every slot is unavailable, and a collection needs one that succeeded.")
    return {
        "version": "actql-collection-evidence/0.1",
        "collection_definition_cid": definition["collection_definition_cid"],
        "outcomes": outcomes,
        "usage": check_attempts(attempts_of(outcomes), slots, Usage(**definition["budget"])).wire(),
        "coverage_complete": all(outcome.get("completeness") == "complete" for outcome in outcomes),
    }


def make_evidence(outcomes: Iterable[Json], definition: Json) -> Json:
    """A factory, so it orders the outcomes."""
    ordered = sorted(outcomes, key=lambda outcome: utf16(outcome["slot"]))
    return sealed(_completed(ordered, definition), "collection_evidence_cid")


def admit_evidence(envelope: Any, definition: Json) -> Json:
    evidence = admit_shape("collection_evidence", envelope)
    for member, value in _completed(evidence["outcomes"], definition).items():
        require(evidence[member] == value, "evidence_mismatch", f"The evidence's {member} doesn't follow from it.")
    return evidence


def make_execution_evidence(state: Json, definition: Json) -> Json:
    require(state["reservation"] is None, "unresolved_consumption", "A reservation is outstanding.")
    body = {
        "version": "actql-collection-execution-evidence/0.1",
        "collection_execution_cid": state["collection_execution_cid"],
        "state_cid": state["state_cid"],
        "cumulative_usage": total(Usage(**attempt["usage"]) for attempt in state["attempts"]).wire(),
        "evidence": make_evidence(state["outcomes"], definition),
    }
    return sealed(body, "execution_evidence_cid")


def admit_execution_evidence(envelope: Any, state: Json, definition: Json) -> Json:
    admitted = admit_shape("collection_execution_evidence", envelope)
    follows = admitted == make_execution_evidence(state, definition)
    require(follows, "evidence_mismatch", "The execution evidence doesn't follow from this state.")
    return admitted


def coverage_row(outcome: Json) -> Json:
    return {
        "source": outcome["slot"],
        "status": outcome["status"],
        "reason": outcome.get("failure"),
        "observation_completeness": outcome.get("completeness"),
    }


def make_inputs(evidence: Json) -> Json:
    outcomes = evidence["outcomes"]
    return {
        "version": "actql-collection-inputs/0.1",
        "collection_evidence_cid": evidence["collection_evidence_cid"],
        "results": {each["slot"]: each["result_artifact_cid"] for each in outcomes if each["status"] == "available"},
        "coverage": [coverage_row(outcome) for outcome in outcomes],
    }


def admit_inputs(envelope: Any, evidence: Json) -> Json:
    """A status table is evidence only as the projection of admitted evidence."""
    inputs = admit_shape("collection_inputs", envelope)
    require(inputs == make_inputs(evidence), "inputs_mismatch", "The inputs are not the projection of this evidence.")
    return inputs
