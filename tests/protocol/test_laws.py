"""The protocol's rules, on the pure state machine. `docs/protocol.md` says which sentence each one holds."""

import copy
from itertools import pairwise

import pytest

from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.definition import admit_definition, admit_execution, make_definition
from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.protocol.evidence import (
    admit_evidence,
    admit_execution_evidence,
    admit_inputs,
    make_evidence,
    make_execution_evidence,
    make_inputs,
)
from sqai_defs.protocol.execution import Effect, admit_state, admit_successor
from sqai_defs.protocol.failures import TOLERABLE, FailureClass
from sqai_defs.protocol.union import (
    COVERAGE_SCHEMA,
    admit_inline_binding,
    make_binding,
    make_inline_binding,
    make_pipeline,
    make_start_request,
    make_union,
)
from sqai_defs.protocol.usage import Usage
from sqai_defs.protocol.values import INTEGER, STRING, parse_type
from tests.support.envelopes import BUDGET, SPENT, UNION, Run, independent_cid, mixed_run, resealed, result, slot

ROWS = {"c": [{"id": "1", "name": "z"}], "a": [{"id": "2", "name": None}, {"id": "1", "name": "y"}]}
RESULTS = {"a": result("a"), "c": result("c", "partial")}


def refusal(function, *args, **kwargs):
    with pytest.raises(ProtocolError) as caught:
        function(*args, **kwargs)
    return caught.value.code


def evidence_of(run):
    return make_evidence(run.state.outcomes.values(), run.definition)


def times(count):
    return Usage(*(count * amount for amount in SPENT))


def test_factories_put_sets_in_canonical_order():
    definition = make_definition([slot("b", allowed=TOLERABLE[::-1]), slot("_"), slot("B")], BUDGET)
    assert [each["slot"] for each in definition["slots"]] == ["B", "_", "b"]
    assert definition["slots"][2]["allowed_failures"] == sorted(TOLERABLE)


def test_sealed_admission_never_reorders():
    run = mixed_run()
    slots = run.definition["slots"]
    for bad in (slots[::-1], [slots[0], *slots], [slots[1] | {"allowed_failures": slots[1]["allowed_failures"][::-1]}]):
        definition = resealed(run.definition, "collection_definition_cid", slots=bad)
        before = copy.deepcopy(definition)
        assert refusal(admit_definition, definition) == "not_in_canonical_order"
        assert definition == before
    evidence = evidence_of(run)
    backwards = resealed(evidence, "collection_evidence_cid", outcomes=evidence["outcomes"][::-1])
    assert refusal(admit_evidence, backwards, run.definition) == "not_in_canonical_order"


def test_a_collection_is_finite():
    assert refusal(make_definition, [], BUDGET) == "invalid_envelope"
    assert refusal(make_definition, [slot(f"s{n}") for n in range(10_001)], BUDGET) == "limit_exceeded"


def test_exactly_once_slot_evidence():
    run = mixed_run()
    evidence = admit_evidence(evidence_of(run), run.definition)
    a, b, c = evidence["outcomes"]
    for outcomes, code in [
        ([a, c], "slot_unresolved"),
        ([a, b, b, c], "not_in_canonical_order"),
        ([a, b, c, c | {"slot": "d"}], "unknown_slot"),
        ([a | {"program_definition_cid": cid("other")}, b, c], "outcome_mismatch"),
        ([a | {"result": "other"}, b, c], "outcome_mismatch"),
        ([a | {"result_schema_cid": cid("other")}, b, c], "outcome_mismatch"),
        ([a, b | {"attempts": c["attempts"]}, c], "attempt_repeated"),
    ]:
        forged = resealed(evidence, "collection_evidence_cid", outcomes=outcomes)
        assert refusal(admit_evidence, forged, run.definition) == code


@pytest.mark.parametrize(
    "change", [{"coverage_complete": True}, {"usage": Usage().wire()}, {"collection_definition_cid": cid("other")}]
)
def test_evidence_binds_its_definition_usage_and_coverage(change):
    run = mixed_run()
    forged = resealed(evidence_of(run), "collection_evidence_cid", **change)
    assert refusal(admit_evidence, forged, run.definition) == "evidence_mismatch"


@pytest.mark.parametrize("failure", FailureClass)
def test_closed_failure_allowlist(failure):
    if failure in ("provider_unavailable", "transport_timeout", "provider_rate_limit"):
        assert Run().lose("b", str(failure)).state.outcomes["b"]["failure"] == failure
        assert refusal(Run(slot("b", allowed=[])).lose, "b", str(failure)) == "failure_not_permitted"
    else:
        assert refusal(Run().lose, "b", str(failure)) == "failure_not_permitted"
        assert refusal(Run, slot("b", allowed=[failure])) == "invalid_envelope"


def test_required_and_all_unavailable_fail():
    assert refusal(Run().lose, "a") == "failure_not_permitted"
    assert refusal(evidence_of, Run().settle("a", Effect.UNRESOLVES).succeed("b").succeed("c")) == "slot_unresolved"
    assert refusal(evidence_of, Run(slot("b"), slot("c")).lose("b").lose("c")) == "all_unavailable"


def test_unattempted_work_is_not_unavailability():
    run = mixed_run()
    evidence = evidence_of(run)
    a, b, c = evidence["outcomes"]
    forged = resealed(evidence, "collection_evidence_cid", outcomes=[a, b | {"attempts": []}, c])
    assert refusal(admit_evidence, forged, run.definition) == "invalid_envelope"


def test_failed_attempt_budget_retained():
    run = mixed_run()
    assert evidence_of(run)["usage"] == times(4).wire()
    assert [each["attempt_evidence_cid"] for each in run.state.outcomes["a"]["attempts"]] == [cid(0), cid(1)]
    assert run.state.outcomes["b"].keys() == {"slot", "program_definition_cid", "attempts", "status", "failure"}


def test_coverage_preserves_observation_completeness():
    evidence = evidence_of(mixed_run())
    inputs = admit_inputs(make_inputs(evidence), evidence)
    assert [tuple(row.values()) for row in inputs["coverage"]] == [
        ("a", "available", None, "complete"),
        ("b", "unavailable", "provider_unavailable", None),
        ("c", "available", None, "partial"),
    ]
    assert inputs["results"].keys() == {"a", "c"}


def test_required_means_successful_not_complete():
    evidence = evidence_of(Run().succeed("a", "partial").succeed("b").succeed("c"))
    assert evidence["coverage_complete"] is False
    assert evidence_of(Run().succeed("a").succeed("b").succeed("c"))["coverage_complete"] is True


def test_a_status_table_alone_is_not_evidence():
    evidence = evidence_of(mixed_run())
    inputs = make_inputs(evidence)
    inputs["coverage"][2]["observation_completeness"] = "complete"
    assert refusal(admit_inputs, inputs, evidence) == "inputs_mismatch"


def test_execution_binds_scope_invocations_and_accounting():
    run, other = Run(), Run(execution_id="two")
    assert run.definition == other.definition
    assert run.state.execution_cid != other.state.execution_cid
    assert refusal(admit_state, other.states[0], run.execution, run.definition) == "execution_mismatch"
    for member in ("scope_cid", "accounting_contract_cid"):
        assert refusal(admit_execution, run.execution | {member: cid("other")}, run.definition) == "cid_mismatch"
    for change in (
        {"invocation_bindings": {"a": cid("a")}},
        {"initial_budget": SPENT.wire()},
        {"collection_definition_cid": cid("other")},
    ):
        forged = resealed(run.execution, "collection_execution_cid", **change)
        assert refusal(admit_execution, forged, run.definition) == "execution_mismatch"


def test_states_start_empty_and_chain():
    run = mixed_run()
    first = run.states[0]
    assert [first[key] for key in ("revision", "previous_state_cid", "attempts", "outcomes", "reservation")] == [
        0,
        None,
        [],
        [],
        None,
    ]
    for state in run.states:
        admit_state(state, run.execution, run.definition)
        assert state["state_cid"] == independent_cid({key: value for key, value in state.items() if key != "state_cid"})
    for previous, state in pairwise(run.states):
        admit_successor(previous, state)
    assert refusal(admit_successor, run.states[1], run.states[3]) == "broken_chain"
    for change in ({"revision": 0}, {"previous_state_cid": None}):
        forged = resealed(run.states[-1], "state_cid", **change)
        assert refusal(admit_state, forged, run.execution, run.definition) == "invalid_state"


def test_attempts_never_repeat_or_exceed_their_count():
    run = Run().lose("b")
    assert refusal(run.succeed, "c", attempt=cid(0)) == "attempt_repeated"
    run.lose("b").lose("b")
    assert refusal(run.lose, "b") == refusal(run.reserve, "b") == "attempts_exhausted"
    assert run.state.envelope() == run.states[-1]


@pytest.mark.parametrize("dimension", Usage._fields)
def test_every_dimension_stays_within_the_budget(dimension):
    run = Run().succeed("a", usage=Usage(**{dimension: getattr(BUDGET, dimension)}))
    assert refusal(run.succeed, "b", usage=Usage(**{dimension: 1})) == "budget_exhausted"
    assert refusal(run.succeed, "b", usage=Usage(**{dimension: -1})) == "invalid_transition"


def test_outcomes_cite_only_ledgered_attempts():
    run = mixed_run()
    state = run.states[-1]
    forged = resealed(state, "state_cid", attempts=state["attempts"][1:])
    assert refusal(admit_state, forged, run.execution, run.definition) == "invalid_state"
    assert refusal(admit_successor, run.states[-2], forged) == "invalid_transition"


def test_the_serial_adapter_reserves_all_that_remains():
    run = Run().succeed("a").reserve("b")
    assert run.state.reservation == {"slot": "b", "usage": BUDGET.minus(SPENT).wire()}
    greedy = resealed(run.states[-1], "state_cid", reservation={"slot": "b", "usage": BUDGET.wire()})
    assert refusal(admit_state, greedy, run.execution, run.definition) == "budget_exhausted"


def test_unresolved_consumption_remains_reserved():
    run = Run().succeed("a").succeed("b").succeed("c").reserve("b")
    assert refusal(run.reserve, "b") == refusal(run.succeed, "c") == "unresolved_consumption"
    reserved = run.states[-1]
    assert refusal(make_execution_evidence, reserved, run.definition) == "unresolved_consumption"
    reset = resealed(reserved, "state_cid", revision=5, previous_state_cid=reserved["state_cid"], reservation=None)
    assert refusal(admit_successor, reserved, reset) == "unresolved_consumption"
    assert run.succeed("b").state.reservation is None


def test_recapture_retains_cumulative_usage():
    run = mixed_run()
    before = make_execution_evidence(run.states[-1], run.definition)
    after = make_execution_evidence(run.succeed("b").states[-1], run.definition)
    assert after["cumulative_usage"] == times(5).wire()
    assert after["evidence"]["usage"] == times(4).wire()  # so the snapshot alone doesn't account for the execution
    assert [
        old == new for old, new in zip(before["evidence"]["outcomes"], after["evidence"]["outcomes"], strict=True)
    ] == [
        True,
        False,
        True,
    ]
    assert admit_execution_evidence(after, run.states[-1], run.definition) is after
    assert refusal(admit_execution_evidence, before, run.states[-1], run.definition) == "evidence_mismatch"


def test_an_outcome_changes_only_with_an_attempt():
    run = mixed_run()
    previous = run.states[-1]
    state = run.succeed("b").states[-1]
    assert refusal(admit_successor, previous, state | {"outcomes": state["outcomes"][:2]}) == "invalid_transition"


@pytest.mark.parametrize(
    ("schema", "source_field", "identity"),
    [
        ({"id": INTEGER}, "id", ["id"]),
        ({"id": INTEGER.or_null()}, "source", ["id"]),
        ({"id": parse_type("json")}, "source", ["id"]),
        ({"id": INTEGER}, "source", ["other"]),
    ],
)
def test_the_union_needs_a_fresh_source_field_and_a_primitive_identity(schema, source_field, identity):
    assert refusal(make_union, schema, source_field, identity) == "invalid_union"


def test_homogeneous_union_with_explicit_coverage():
    evidence = evidence_of(mixed_run())
    binding = admit_inline_binding(make_inline_binding(evidence, UNION, ROWS), evidence, UNION)
    assert [(row["source"], row["id"]) for row in binding["inputs"]["observations"]["rows"]] == [
        ("a", "2"),
        ("a", "1"),
        ("c", "1"),
    ]
    assert binding["input_cids"] == {name: independent_cid(each) for name, each in binding["inputs"].items()}
    pipeline = make_pipeline(UNION, ["a", "c"])
    assert [step["op"] for step in pipeline["steps"]] == ["REL.derive", "REL.derive", "REL.unionAll"]
    assert binding["pipeline_cid"] == independent_cid(pipeline)
    assert refusal(make_binding, evidence, make_union({"id": INTEGER}, "source", ["id"]), RESULTS) == "binding_mismatch"
    assert refusal(make_binding, evidence, UNION, RESULTS | {"a": result("other")}) == "binding_mismatch"


def test_identity_is_unique_within_a_source():
    evidence = evidence_of(mixed_run())
    twice = make_inline_binding(evidence, UNION, ROWS | {"c": ROWS["c"] * 2})
    assert refusal(admit_inline_binding, twice, evidence, UNION) == "duplicate_identity"


def test_no_nullification():
    evidence = evidence_of(mixed_run())
    assert (
        refusal(make_inline_binding, evidence, UNION, ROWS | {"b": [{"id": "0", "name": None}]}) == "binding_mismatch"
    )
    binding = make_inline_binding(evidence, UNION, ROWS)
    binding["inputs"]["observations"]["rows"].insert(2, {"id": "0", "name": None, "source": "b"})
    binding["input_cids"]["observations"] = cid(binding["inputs"]["observations"])
    assert (
        refusal(admit_inline_binding, resealed(binding, "integration_binding_cid"), evidence, UNION)
        == "binding_mismatch"
    )


def test_coverage_not_business_completeness():
    inputs = make_binding(evidence_of(mixed_run()), UNION, RESULTS)["inputs"]
    assert {name: each["completeness"] for name, each in inputs.items()} == {
        "observations": "partial",
        "coverage": "complete",
    }


def test_a_start_request_needs_bound_assignable_inputs():
    binding = make_binding(evidence_of(mixed_run()), UNION, RESULTS)
    program, plans = {"results": {"total": {}}}, {"total": cid("plan")}
    observations = {"id": INTEGER.or_null(), "name": STRING.or_null(), "source": STRING}
    declared = {"observations": observations, "coverage": COVERAGE_SCHEMA}
    request = make_start_request(binding, program, plans, declared)
    # What was captured is stronger than the Program asks, and that is what is pinned.
    assert request["environment"]["observations"]["schema"]["id"]["nullable"] is False
    assert request["environment"]["observations"]["completeness"] == "partial"
    assert request["input_cids"] == binding["input_cids"]
    assert refusal(make_start_request, binding, program, {}, declared) == "unbound_template"
    assert refusal(make_start_request, binding, program, plans, {"observations": observations}) == "unbound_template"
    narrower = declared | {"observations": observations | {"name": STRING}}
    assert refusal(make_start_request, binding, program, plans, narrower) == "not_assignable"
