"""Publishing, and what readers see as evidence and declarations change."""

import pickle
from contextlib import suppress

import msgspec
import pytest

from sqai_defs import Project, SqaiError, create_sqai
from sqai_defs.host.evidence.stored import StoredExecution
from tests.support.projects import (
    SCHEMA,
    SetClock,
    declare,
    failing,
    file_slot,
    http_slot,
    only,
    published,
    rows_reply,
    standing,
    write,
    write_rows,
)

SLOTS = {"west": file_slot("west", required=False), "east": file_slot("east")}
ROWS = [("east", 2, "20.00"), ("east", 1, "10.00"), ("west", 1, "5.50")]
TOTAL = {"kind": "query", "metric": "amount", "aggregation": "sum"}


@pytest.fixture
def project(tmp_path):
    write_rows(tmp_path, "east", (2, 20), (1, 10))
    write_rows(tmp_path, "west", (1, 5.5))
    project = declare(tmp_path, SLOTS)
    project.capture("orders")
    project.integrate("orders")
    return project


def ask(project, **keys):
    return create_sqai(project=project.directory).ask(TOTAL | {"source_name": "orders"} | keys)


def test_rows_come_in_slot_order_and_each_slot_s_own(project):
    assert published(project) == ROWS
    assert only(project.status("orders")).status == "integrated"


def test_readers_see_the_last_binding_until_the_next_launch(project):
    before = project.observations("orders")
    write_rows(project.directory, "west", (1, 6))
    report = only(project.recapture("orders", slots=["west"]))
    assert (report.status, report.binding_cid) == ("sealed", before.bindings["all"])
    assert published(project) == ROWS
    assert ask(project).coverage.stale_partitions == ["all"]
    assert only(project.integrate("orders")).binding_cid != report.binding_cid
    assert published(project)[2] == ("west", 1, "6.00")
    assert str(before.rows["amount"][2]) == "5.50"


def test_integrating_again_changes_nothing(project):
    assert "already" in only(project.integrate("orders")).notes[0]
    with project.ledger.reading() as tables:
        assert tables.last_sequence("orders") == 1


@pytest.mark.parametrize("worse", ["unavailable", "partial", "absent", "excluded"])
def test_a_capture_that_comes_back_worse_does_not_replace_published_rows(project, worse):
    if worse == "unavailable":
        (project.directory / "data/west.csv").unlink()
        project.recapture("orders", slots=["west"])
    elif worse == "excluded":
        project.capture("orders", exclude=["west"], reason="audit")
    else:
        slots = SLOTS | {"west": file_slot("west", expect_rows=5)} if worse == "partial" else {"east": SLOTS["east"]}
        declare(project.directory, slots).capture("orders")
    error = failing(project.integrate, "orders").error
    assert (error.code, error.slot) == ("would_lose_data", "west")
    assert f"complete to {worse}" in error.message
    assert published(project) == ROWS
    assert standing(only(project.integrate("orders", accept_loss=True))).get("west", "absent") == worse


@pytest.mark.parametrize(
    ("expected", "left", "is_loss"), [(None, 0, True), (None, 1, False), (5, 1, True), (5, 3, False)]
)
def test_a_slot_that_empties_or_grows_more_partial_is_a_loss_too(tmp_path, expected, left, is_loss):
    project = declare(
        write_rows(tmp_path, "east", (1, 1), (2, 2)).parents[1], {"east": file_slot("east", expect_rows=expected)}
    )
    project.capture("orders")
    project.integrate("orders")
    write_rows(tmp_path, "east", *((id, 1) for id in range(left)))
    project.capture("orders")
    if is_loss:
        assert f"east (2 rows to {left})" in failing(project.integrate, "orders").error.message
    assert only(project.integrate("orders", accept_loss=is_loss)).rows == left


def test_evidence_picks_exactly_what_was_reviewed(project):
    write_rows(project.directory, "west", (1, 6))
    reviewed = only(project.capture("orders")).evidence_cid
    write_rows(project.directory, "west", (1, 7))
    project.capture("orders")
    assert only(project.integrate("orders", evidence=reviewed[7:19])).evidence_cid == reviewed
    assert published(project)[2] == ("west", 1, "6.00")
    assert only(project.status("orders")).status == "sealed"
    with pytest.raises(SqaiError, match="doesn't name"):
        project.integrate("orders", evidence="0" * 64)


def test_damaged_rows_are_never_integrated_or_read(project):
    project.capture("orders")
    file = next((project.directory / ".sqai/store/rows").iterdir())
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert failing(project.integrate, "orders").error.code == ask(project).code == "damaged"
    with pytest.raises(SqaiError, match=file.name):
        published(project)
    project.capture("orders")  # reading the same rows again mends the file
    assert published(project) == ROWS


def test_declared_results_are_stored_with_their_coverage(project):
    (project.directory / "data/west.csv").unlink()
    project = declare(project.directory, SLOTS, integration={"results": {"total": TOTAL}})
    project.capture("orders")
    total = only(project.integrate("orders", accept_loss=True)).results["total"]
    assert total["rows"] == [["30.00"]]
    assert [gap["source"] for gap in total["coverage"]["gaps"]] == ["west"]
    assert only(project.integrate("orders")).results == {"total": total}


@pytest.mark.parametrize(
    ("request_", "policy", "schema", "code"),
    [
        ({"kind": "computation", "module": "os", "function": "remove"}, "", SCHEMA, "unsupported_operation"),
        (TOTAL, "allowed_fields: {orders: [id]}", SCHEMA, "policy_denied_field"),
        (TOTAL, "allowed_sources: []", SCHEMA, "policy_denied_source"),
        (TOTAL, "", SCHEMA | {"amount": "decimal(12,2)"}, "not_assignable"),
    ],
)
def test_integration_admission_effect_free(project, request_, policy, schema, code):
    before = only(project.capture("orders"))
    write(project.directory / "contracts/policy.yaml", policy)
    project = declare(project.directory, SLOTS, schema=schema, integration={"results": {"result": request_}})
    report = failing(project.integrate, "orders")
    assert (report.error.code, report.binding_cid) == (code, before.binding_cid)


def test_an_added_slot_is_a_gap_and_a_removed_one_keeps_its_rows(project):
    project = declare(project.directory, {"east": SLOTS["east"], "north": file_slot("north")})
    assert standing(only(project.status("orders"))) == {"east": "complete", "north": "not_captured", "west": "complete"}
    assert published(project) == ROWS
    answer = ask(project)
    assert (answer.rows, answer.coverage.complete, answer.coverage.gaps[0].source) == ([["35.50"]], False, "north")


def test_old_partitions_stay_readable_through_safe_changes(project):
    project = declare(project.directory, SLOTS, schema={"id": "integer", "amount": "decimal(14,3)?", "tax": "number?"})
    observations = project.observations("orders")
    assert [str(row["amount"]) for row in observations.rows.to_pylist()] == ["20.000", "10.000", "5.500"]
    assert (observations.complete, observations.missing_fields) == (False, {"all": ["tax"]})
    assert set(observations.rows["coverage_complete"].to_pylist()) == {False}
    assert ask(project).coverage.complete
    assert not ask(project, metric="tax").coverage.complete


@pytest.mark.parametrize(
    "schema", [{"id": "integer", "amount": "number"}, {"id": "integer", "renamed": "decimal(10,2)"}]
)
def test_any_other_change_names_the_partitions_to_capture_again(project, schema):
    project = declare(project.directory, SLOTS, schema=schema)
    with pytest.raises(SqaiError, match="Partition all of orders"):
        project.observations("orders")
    assert "Partition all" in ask(project, metric=list(schema)[1]).message
    assert failing(project.integrate, "orders").error.code == "declaration_changed"
    assert list(schema)[1] in project.check().collections[0].warnings[0]


def test_moving_the_windows_is_such_a_change(tmp_path):
    def in_zone(zone):
        partitions = {"daily": {"start": "2026-01-01", "timezone": zone}}
        return declare(
            tmp_path, {"east": file_slot("{partition}")}, partitions=partitions, clock=SetClock("2026-01-03T06:00Z")
        )

    write_rows(tmp_path, "2026-01-01", (1, 1))
    in_zone("UTC").capture("orders", "2026-01-01")
    in_zone("UTC").integrate("orders", "2026-01-01")
    assert in_zone("Europe/London").observations("orders", "2026-01-01").complete  # the same bounds, in January
    with pytest.raises(SqaiError, match="2026-01-01"):
        in_zone("Europe/Rome").observations("orders")


def test_without_an_identity_rows_are_numbered(tmp_path):
    write_rows(tmp_path, "east", (1, 1), (1, 1))
    project = declare(tmp_path, {"east": file_slot("east")}, identity=[])
    project.capture("orders")
    project.integrate("orders")
    assert project.observations("orders").rows["row_number"].to_pylist() == [1, 2]


def test_integration_calls_no_provider(tmp_path, provider):
    project = declare(
        tmp_path, {"east": http_slot(provider.on("/", rows_reply(1)))}, integration={"results": {"t": TOTAL}}
    )
    project.capture("orders")
    project.integrate("orders")
    assert (published(project), len(provider.requests)) == ([("east", 1, "1.00")], 1)


def test_evidence_from_an_untrusted_key_is_not_integrated(project):
    project.capture("orders")
    (project.directory / ".sqai/host.key").unlink()
    stranger = Project(project.directory)
    assert failing(stranger.integrate, "orders").error.code == "untrusted_issuer"
    assert failing(stranger.recapture, "orders", slots=["east"]).error.code == "untrusted_issuer"
    write(project.directory / "contracts/trusted_keys.txt", f"# the first key\n{project.key.public}\n")
    assert only(stranger.integrate("orders")).status == "integrated"


@pytest.mark.parametrize("member", ["execution_cid", "scope_cid", "program_definition_cid", "invocation_cid"])
def test_an_attempt_of_another_execution_is_not_integrated(project, monkeypatch, member):
    honest = StoredExecution.attempt_evidence

    def misfiled(*args, **kwargs):
        return msgspec.structs.replace(honest(*args, **kwargs), **{member: "sha256:" + "0" * 64})

    with monkeypatch.context() as patch, suppress(SqaiError):
        patch.setattr(StoredExecution, "attempt_evidence", misfiled)
        project.capture("orders")
    assert failing(project.integrate, "orders").error.code == "damaged"


def test_a_broken_declaration_hides_no_other_source(tmp_path):
    project = declare(tmp_path, {"east": file_slot("east")})
    (tmp_path / "sources/broken.yaml").write_text("schema: {id: integr}\nslots: {a: {file: {path: a.csv}}}\n")
    listed = {source.name: source for source in create_sqai(project).list_sources()}
    assert (listed["orders"].error, listed["orders"].slots) == (None, ["east"])
    assert listed["broken"].fields == []
    assert "integr" in listed["broken"].error


def test_a_failure_crosses_to_another_process_whole(tmp_path):
    with pytest.raises(SqaiError) as raised:
        declare(tmp_path, {"east": file_slot("east")}).integrate("orders")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.code, str(copy)) == (type(raised.value), "not_sealed", raised.value.message)
    assert copy.report == raised.value.report


def test_a_number_that_is_renamed_in_one_file_of_a_glob_is_a_gap(tmp_path):
    (tmp_path / "1.jsonl").write_text('{"id": 1, "amount": 5}\n{"id": 2}\n')
    (tmp_path / "2.jsonl").write_text('{"id": 3, "total": 7}\n')
    slots, schema = {"east": {"file": {"path": "*.jsonl"}}}, {"id": "integer", "amount": "integer?"}
    report = only(declare(tmp_path, slots, schema=schema).capture("orders"))
    assert not report.coverage_complete
    assert "no row of 2.jsonl has 'amount'" in report.details["east"]
