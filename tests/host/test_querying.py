"""create_sqai over real projects."""

import subprocess
import sys

import pytest

from sqai_defs import Project, create_sqai
from sqai_defs.protocol.errors import UsageError
from sqai_defs.storage.keys import signer_of
from tests.support.engine import ok, refused, where
from tests.support.italy import control_totals, declare_italy
from tests.support.projects import declare, file_slot, only, write, write_rows

TOTAL = {"source_name": "orders", "metric": "amount", "aggregation": "sum"}


@pytest.fixture
def project(tmp_path):
    write_rows(tmp_path, "east", (1, "2.50"), (2, "4.00"))
    project = declare(tmp_path, {"east": file_slot("east"), "west": file_slot("west", required=False, tries=1)})
    project.capture("orders")
    project.integrate("orders")
    return project


def test_the_italian_total_for_16_march_comes_with_its_two_gaps(tmp_path):
    day = "2020-03-16"
    project = Project(declare_italy(tmp_path))
    project.capture("italy", day)
    project.integrate("italy", day)
    sq = create_sqai(project=tmp_path)
    that_day = {"partitions": {"from": day, "to": day}}
    total = {"source_name": "italy", "metric": "nuovi_positivi", "aggregation": "sum"} | that_day

    answer = ok(sq.ask(total))
    assert answer.rows == [[control_totals()[day]]] == [[3233]]
    assert (answer.coverage.complete, answer.coverage.available, answer.coverage.expected) == (False, 19, 21)
    assert [(gap.source, gap.status) for gap in answer.coverage.gaps] == [
        ("p_a_trento", "unavailable"),
        ("puglia", "unavailable"),
    ]
    assert refused(sq.ask(total | {"require_complete": True}), "incomplete_coverage").coverage == answer.coverage

    bindings = [{"parameter": "values", "source": "italy", "field": "nuovi_positivi"} | that_day]
    refused(sq.compute("stats", "mean", bindings=bindings), "incomplete_coverage")
    assert ok(sq.compute("stats", "mean", bindings=bindings, allow_gaps=True)).value == 3233 / 19

    healthy = ok(sq.ask(total | {"filter": where("source", "eq", "lombardia"), "require_complete": True}))
    assert (healthy.rows, healthy.coverage.complete) == ([[1377]], True)


def test_an_answer_replays_and_pages_after_a_recapture_and_a_restart(project):
    sq = create_sqai(project)
    total, first = ok(sq.ask(TOTAL)), ok(sq.ask({"select": "id", "limit": 1}))
    write_rows(project.directory, "west", (3, "10.00"))
    project.recapture("orders")
    assert ok(sq.ask(TOTAL)).coverage.stale_partitions == ["all"]
    project.integrate("orders")
    assert ok(sq.ask(TOTAL)).rows == [["16.50"]]

    restarted = create_sqai(project.directory)
    again = ok(restarted.replay(total.model_dump_json()))
    assert (again.rows, again.replay.identical) == ([["6.50"]], True)
    assert ok(restarted.get_result(first.result_id, first.next_offset)).rows == [[2]]
    refused(create_sqai(project, allowed_fields=["orders.amount"]).get_result(first.result_id), "policy_denied_field")


def test_damaged_rows_are_not_answered_from_even_when_warm(project):
    sq = create_sqai(project)
    ok(sq.ask(TOTAL))
    (stored,) = project.state_folder.rglob("*.parquet")
    stored.chmod(0o644)
    stored.write_bytes(stored.read_bytes()[:-1])
    assert sq.ask(TOTAL).status == "error"


def test_the_host_key_signs_the_runtime(project):
    envelope = ok(create_sqai(project).ask(TOTAL)).determinism
    assert signer_of(envelope.runtime_signature, f"sha256:{envelope.runtime_bundle_sha256}") == project.key.public


def test_arguments_only_narrow_the_projects_policy(project):
    write(project.directory / "contracts/policy.yaml", "allowed_fields: {orders: [amount]}")
    sq = create_sqai(project, allowed_fields={"orders": ["id", "amount"]}, policy={"allowed_functions": []})
    ok(sq.ask(TOTAL))
    refused(sq.ask(TOTAL | {"metric": "id"}), "policy_denied_field")
    refused(sq.compute("stats", "mean", args=[[1]]), "policy_denied_function")
    refused(create_sqai(project, allowed_sources=[]).ask(TOTAL), "policy_denied_source")


@pytest.mark.parametrize(
    "arguments",
    [
        {"allowed_fields": {"order": ["id"]}},
        {"allowed_fields": ["id"]},
        {"allowed_fields": []},
        {"allowed_sources": "orders"},
        {"policy": {"allowed_field": {}}},
    ],
)
def test_a_policy_that_would_not_mean_what_it_says_is_refused(project, arguments):
    with pytest.raises(UsageError) as caught:
        create_sqai(project, **arguments)
    assert caught.value.code == "invalid_policy"


def test_with_no_project_it_writes_nothing_and_loads_only_what_it_needs(tmp_path):
    script = """
import sys, sqai_defs
sq = sqai_defs.create_sqai()
assert sq.compute("finance", "npv", args=[0, [1, 2]]).value == 3
assert not {"duckdb", "pyarrow", "scipy", "dagster"} & set(sys.modules)
assert sq.connect({"n": list(range(2000))}, name="t").ask({"select": "n", "store": True}).truncated
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []


def test_a_query_pays_nothing_for_the_catalogue(project):
    script = f"""
import sys, sqai_defs
assert sqai_defs.create_sqai(".").ask({TOTAL}).rows == [["6.50"]]
assert not {{"numpy", "pyarrow", "pandas", "scipy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=project.directory, check=True)


def test_an_integrations_declared_result_is_the_answer_that_ask_gives(tmp_path):
    write_rows(tmp_path, "east", (1, "2.50"), (2, "4.00"))
    total = {"kind": "query", "metric": "amount", "aggregation": "sum"}
    project = declare(tmp_path, {"east": file_slot("east")}, integration={"results": {"total": total}})
    project.capture("orders")
    stored = only(project.integrate("orders")).results["total"]
    sq = create_sqai(project)
    assert stored["rows"] == [["6.50"]]
    assert stored["computation_hash"] == ok(sq.ask(total)).computation_hash
    write_rows(tmp_path, "east", (1, "9.99"))
    project.capture("orders")
    project.integrate("orders")
    assert ok(sq.replay(stored)).replay.identical
