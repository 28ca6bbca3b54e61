"""Capture, resume, replay and recapture, against a real HTTP server and real files."""

import json
import threading
from itertools import pairwise

import pytest

from sqai_defs import SqaiError
from sqai_defs.host.capture.launching import LaunchOptions, join_launch, open_launch
from sqai_defs.protocol.evidence import make_execution_evidence, make_inputs
from sqai_defs.protocol.execution import admit_state, admit_successor
from tests.support.envelopes import actql_schema, independent_cid
from tests.support.outside import ROOT
from tests.support.projects import (
    SCHEMA,
    SetClock,
    declare,
    every_state,
    failing,
    file_slot,
    http_slot,
    only,
    published,
    rows_reply,
    standing,
    wait_until,
    write,
    write_rows,
)
from tests.support.provider import Reply

NOW = "2026-01-10T12:00:00Z"


def two_slots(tmp_path, provider, *west, keys=(), **slot_keys):
    slots = {
        "east": http_slot(provider.on("/east", rows_reply(1, 2))),
        "west": http_slot(provider.on("/west", *west), **slot_keys),
    }
    return declare(tmp_path, slots, clock=SetClock(NOW), **dict(keys))


def test_capture_seals_and_publishes_nothing(tmp_path, provider):
    project = two_slots(tmp_path, provider, rows_reply(1))
    report = only(project.capture("orders"))
    assert (report.status, report.coverage_complete, report.rows, report.binding_cid) == ("sealed", True, 3, None)
    assert report.usage.requests == len(provider.requests) == 2
    assert published(project) == []
    assert not project.observations("orders").complete


@pytest.mark.parametrize(
    ("reply", "keys", "code", "cause"),
    [
        (Reply(503), {}, "provider_unavailable", "503"),
        (Reply(401), {"required": False}, "authentication", "401"),
        (Reply(403), {"required": False}, "authorization", "403"),
        (rows_reply(1, amount="1.005"), {"required": False}, "schema_invalid", "1.005"),
        (rows_reply(7, 7), {"required": False}, "duplicate_identity", "7"),
        (Reply(429), {"required": False, "allowed_failures": ["transport_timeout"]}, "provider_rate_limit", "429"),
        (rows_reply(*range(500)), {"required": False, "budget": {"bytes": 100}}, "budget_exhausted", "bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_names_its_slot_and_keeps_the_usage_and_the_other_slots(tmp_path, provider, reply, keys, code, cause):
    project = two_slots(tmp_path, provider, reply, **keys)
    report = failing(project.capture, "orders")
    assert (report.status, report.error.code, report.error.slot) == ("failed", code, "west")
    assert "west" in report.error.message
    assert cause in report.error.message
    assert standing(report) == {"east": "complete", "west": "failed"}
    assert report.usage.requests == len(provider.requests)
    assert only(project.status("orders")) == report
    assert failing(project.integrate, "orders").error.code == "not_sealed"


def test_only_tolerable_failures_are_retried_and_with_backoff(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(503), Reply(503), Reply(401), rows_reply(1), tries=10)
    assert failing(project.capture, "orders").error.code == "authentication"
    assert len(provider.seen("/west")) == 3
    first, second = project.clock.slept
    assert 0.1 < first < second


def test_resume_reads_only_what_has_no_outcome(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(503), rows_reply(9), tries=1)
    failed = failing(project.capture, "orders")
    resumed = only(project.capture("orders"))
    assert (resumed.execution_cid, resumed.status, resumed.usage.requests) == (failed.execution_cid, "sealed", 3)
    assert len(provider.seen("/east")) == 1


def test_every_slot_down_fails_and_a_resume_reads_them_all_again(tmp_path, provider):
    slots = {name: http_slot(provider.on(f"/{name}", Reply(503), rows_reply(1))) for name in ("east", "west")}
    project = declare(tmp_path, slots, defaults={"required": False, "tries": 1})
    report = failing(project.capture, "orders")
    assert (report.status, report.error.code, report.usage.requests) == ("failed", "all_unavailable", 2)
    assert "west (provider_unavailable" in report.error.message
    resumed = only(project.capture("orders"))
    assert (resumed.execution_cid, resumed.coverage_complete) == (report.execution_cid, True)


def test_a_source_with_no_rows_is_available(tmp_path):
    write_rows(tmp_path, "east")
    project = declare(tmp_path, {"east": file_slot("east")})
    assert only(project.capture("orders")).coverage == [("east", "available", None, "complete", 0)]
    project.integrate("orders")
    observations = project.observations("orders")
    assert observations.complete
    assert observations.rows.num_rows == 0
    assert observations.rows.column_names == ["id", "amount", "source", "partition_key", "coverage_complete"]


def test_replay_without_dispatch(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(503), required=False, tries=1)
    assert failing(project.capture, "orders", replay=True).error.code == "not_captured"
    first = only(project.capture("orders"))
    assert only(project.capture("orders", replay=True)) == first == only(project.capture("orders", missing=True))
    assert len(provider.requests) == 2


def test_a_launch_by_hand_on_a_sealed_partition_starts_another_execution(tmp_path, provider):
    project = two_slots(tmp_path, provider, rows_reply(1))
    first, second = only(project.capture("orders")), only(project.capture("orders"))
    assert first.execution_cid != second.execution_cid
    assert first.usage.requests == second.usage.requests == 2


def test_recapture_reads_only_the_gaps_on_the_same_ledger(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(503), rows_reply(9), required=False, tries=1)
    first = only(project.capture("orders"))
    assert first.coverage[1] == ("west", "unavailable", "provider_unavailable", None, None)
    second = only(project.recapture("orders"))
    assert (second.execution_cid, second.coverage_complete, second.usage.requests) == (first.execution_cid, True, 3)
    assert second.evidence_cid != first.evidence_cid
    assert only(project.recapture("orders")).evidence_cid == second.evidence_cid
    assert only(project.recapture("orders", slots=["east"])).usage.requests == 4


def test_recapture_uses_the_stored_definition(tmp_path, provider):
    two_slots(tmp_path, provider, Reply(503), required=False, tries=1, max_attempts=2).capture("orders")
    edited = {"schema": SCHEMA | {"note": "string?"}}
    project = two_slots(tmp_path, provider, rows_reply(9), required=False, max_attempts=50, keys=edited)
    assert only(project.recapture("orders")).coverage_complete
    assert failing(project.recapture, "orders", slots=["west"]).error.code == "attempts_exhausted"
    assert only(project.status("orders")).status == "sealed"


def test_a_slot_that_now_reads_from_elsewhere_is_not_recaptured(tmp_path):
    write_rows(tmp_path, "east", (1, 1))
    declare(tmp_path, {"east": file_slot("east"), "west": file_slot("west", required=False)}).capture("orders")
    project = declare(tmp_path, {"east": file_slot("east"), "west": file_slot("east", required=False)})
    assert failing(project.recapture, "orders").error.code == "declaration_changed"


def test_a_changed_declaration_starts_anew_but_a_new_password_or_timeout_resumes(tmp_path, provider, monkeypatch):
    def check(request):
        return rows_reply(1) if request.headers["Authorization"] == "Bearer right-secret" else Reply(401)

    slot = {"http": {"url": provider.on("/east", check), "auth": {"bearer": "${EAST_TOKEN}"}}}
    monkeypatch.setenv("EAST_TOKEN", "wrong-secret")
    first = failing(declare(tmp_path, {"east": slot}).capture, "orders")
    second = failing(declare(tmp_path, {"east": slot}, budget={"requests": 9}).capture, "orders")
    monkeypatch.setenv("EAST_TOKEN", "right-secret")
    project = declare(tmp_path, {"east": slot | {"timeout": "5s"}}, budget={"requests": 9}, concurrency=2)
    assert first.execution_cid != second.execution_cid == only(project.capture("orders")).execution_cid
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".sqai").rglob("*") if path.is_file())
    assert b"-secret" not in stored


def test_finite_effect_free_sources(tmp_path, provider):
    writer = {"http": {"url": provider.on("/west", rows_reply(1)), "method": "POST", "body": {"delete": True}}}
    with pytest.raises(SqaiError, match="west"):
        declare(tmp_path, {"east": http_slot(provider.on("/east", rows_reply(1))), "west": writer}).capture("orders")
    assert provider.requests == []


def test_an_excluded_slot_is_a_gap(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(401))
    failing(project.capture, "orders")
    report = only(project.capture("orders", exclude=["west"], reason="password expired"))
    assert report.coverage[1] == ("west", "excluded", "password expired", None, None)
    assert not only(project.integrate("orders")).coverage_complete
    assert project.observations("orders").rows["coverage_complete"].to_pylist() == [False, False]
    with pytest.raises(SqaiError, match="go together"):
        project.capture("orders", exclude=["west"])


def test_a_failed_attempt_gives_no_rows_whichever_page_it_died_on(tmp_path, provider):
    first_page = Reply(json={"data": [{"id": 1, "amount": "1"}], "next": provider.on("/two", Reply(503))})
    paged = {"url": provider.on("/one", first_page), "rows": "data", "paginate": {"next_url": "next"}}
    write_rows(tmp_path, "east", (5, 5))
    project = declare(tmp_path, {"east": file_slot("east"), "west": {"http": paged, "required": False, "tries": 1}})
    assert only(project.capture("orders")).usage.requests == 3
    project.integrate("orders")
    assert published(project) == [("east", 5, "5.00")]
    assert list((tmp_path / ".sqai/store/drafts").iterdir()) == []


def test_a_short_retry_after_is_waited_out(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(429, headers={"Retry-After": 20}), rows_reply(1))
    assert only(project.capture("orders")).coverage_complete
    assert project.clock.slept == [20]


def test_a_long_retry_after_binds_later_launches(tmp_path, provider):
    limited = Reply(429, headers={"Retry-After": 3600})
    project = two_slots(
        tmp_path, provider, limited, rows_reply(1), required=False, keys={"partitions": {"static": ["a", "b"]}}
    )
    for report in project.capture("orders", "a..b").partitions:
        assert report.coverage[1].reason == "provider_rate_limit"
    assert "asked not to be called" in only(project.recapture("orders", "a")).notes[0]
    assert len(provider.seen("/west")) == 1
    project.clock.advance(hours=1)
    assert only(project.recapture("orders", "a")).coverage_complete


def test_a_slot_s_timeout_is_a_transport_timeout(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(body="[", drip=0.02), required=False, timeout="300ms", tries=1)
    assert only(project.capture("orders")).coverage[1].reason == "transport_timeout"


def test_a_running_partition_refuses_and_cancellation_leaves_nothing_blocked(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(delay=600), rows_reply(1))
    with open_launch(project, project.collection("orders"), "all", LaunchOptions()) as launch:
        launch.start()
        wait_until(lambda: provider.seen("/west"))
        assert launch.wait("east").coverage.complete
        assert only(project.status("orders")).status == "running"
        assert failing(project.capture, "orders", new=True).error.code == "running"
        assert failing(project.reconcile, "orders", "all").error.code == "running"
    report = only(project.status("orders"))
    assert (report.status, report.error.code, report.usage.requests) == ("failed", "cancelled", 2)
    assert only(project.capture("orders")).usage.requests == 3


def test_a_cancelled_recapture_leaves_the_outcome_standing(tmp_path, provider):
    project = two_slots(tmp_path, provider, rows_reply(1), Reply(delay=600))
    before = only(project.capture("orders"))
    with open_launch(project, project.collection("orders"), "all", LaunchOptions("recapture", ["west"])) as launch:
        launch.start()
        wait_until(lambda: len(provider.seen("/west")) == 2)
    after = only(project.status("orders"))
    assert (after.status, after.evidence_cid, after.usage.requests) == ("sealed", before.evidence_cid, 3)


def test_a_launch_opened_twice_or_joined_reads_each_slot_once(tmp_path, provider):
    project = two_slots(tmp_path, provider, rows_reply(1, delay=0.1))
    project.capture("orders")
    collection, options = project.collection("orders"), LaunchOptions("recapture", ["west"])
    open_launch(project, collection, "all", options, "run").close()

    def take_part():
        with join_launch(project, collection, "all", "run") as launch:
            launch.wait("west")

    threads = [threading.Thread(target=take_part) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with open_launch(project, collection, "all", options, "run") as launch:
        assert launch.run().status == "sealed"
    assert len(provider.seen("/west")) == 2


@pytest.mark.parametrize("concurrency", [1, 8])
def test_every_state_and_envelope_is_exact_actql(tmp_path, provider, concurrency):
    slots = {f"s{n}": http_slot(provider.on(f"/{n}", *[Reply(503)] * n, rows_reply(n))) for n in range(6)}
    project = declare(tmp_path, slots, defaults={"required": False}, concurrency=concurrency, clock=SetClock(NOW))
    project.capture("orders")
    report = only(project.recapture("orders", slots=["s0", "s3"]))
    stored, states = every_state(project)
    for state in states:
        admit_state(state, stored.execution, stored.definition)
    for previous, state in pairwise(states):
        admit_successor(previous, state)
    assert sum(state["reservation"] is not None for state in states) == (
        len(provider.requests) if concurrency == 1 else 0
    )
    final = make_execution_evidence(states[-1], stored.definition)
    assert final["evidence"]["collection_evidence_cid"] == report.evidence_cid
    for name, envelope in [
        ("read_collection_definition", stored.definition),
        ("collection_execution", stored.execution),
        ("collection_union_contract", stored.union),
        ("collection_execution_evidence", final),
        ("collection_evidence", final["evidence"]),
        ("collection_inputs", make_inputs(final["evidence"])),
        *(("collection_execution_state", state) for state in states),
    ]:
        actql_schema(name).validate(envelope)


def test_a_value_that_the_policy_hides_is_not_quoted(tmp_path):
    write_rows(tmp_path, "east", (1, "top-secret"))
    write(tmp_path / "contracts/policy.yaml", "allowed_fields: {orders: [id]}")
    error = failing(declare(tmp_path, {"east": file_slot("east")}).capture, "orders").error
    assert error.code == "schema_invalid"
    assert "top-secret" not in error.message


def test_a_failure_cites_the_classification_table_and_ignores_message_text(tmp_path, provider):
    project = two_slots(tmp_path, provider, Reply(401, body="rate limit: service unavailable, timeout"), required=False)
    failing(project.capture, "orders")
    failure = every_state(project)[0].last_attempt("west").failure
    table = json.loads((ROOT / "contracts/failure_classification.json").read_text("utf-8"))
    assert (failure.failure, failure.classification_cid) == ("authentication", independent_cid(table))
    assert failure.rule


def test_a_model_s_prompt_is_sent_as_declared(tmp_path, provider):
    choice = {"finish_reason": "stop", "message": {"content": '{"rows": [{"id": 1, "amount": "2"}]}'}}
    answer = Reply(json={"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}})
    model = {"url": provider.on("/v1/chat/completions", answer), "model": "m", "prompt": "List the orders."}
    project = declare(tmp_path, {"east": {"model": model}}, budget={"tokens": 10_000})
    assert only(project.capture("orders")).usage.tokens == 7
    assert provider.requests[0].json["messages"] == [{"role": "user", "content": "List the orders."}]
