"""Options, keys and members that users write, and that no test of a feature happens to spell out."""

import json
import shlex
from datetime import UTC, datetime
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from sqai_defs import create_sqai
from sqai_defs.cli.main import cli
from tests.support.projects import (
    declare,
    every_state,
    file_slot,
    only,
    published,
    rows_reply,
    standing,
    write,
    write_rows,
)
from tests.support.provider import Provider, Reply


def captured(directory, slots, **keys):
    project = declare(directory, slots, **keys)
    report = only(project.capture("orders"))
    project.integrate("orders")
    return project, report


def test_the_options_that_review_exclude_and_remove(tmp_path):
    def run(line, status=0):
        arguments = [*shlex.split(line), "--json", "--project", str(tmp_path)]
        done = CliRunner().invoke(cli, arguments, catch_exceptions=False, standalone_mode=False)
        assert (done.return_value or 0) == status, done.output
        return json.loads(done.stdout)

    write_rows(tmp_path, "east", (1, 1), (2, 2))
    write_rows(tmp_path, "west", (3, 3))
    project, whole = captured(tmp_path, {"east": file_slot("east"), "west": file_slot("west")})
    assert len(run("peek orders east --limit 1")["rows"]) == 1

    (short,) = run("capture orders --exclude west --reason 'bad password'")["partitions"]
    assert [(slot["status"], slot["reason"]) for slot in short["coverage"]][1] == ("excluded", "bad password")
    (back,) = run(f"diff orders --from {short['evidence_cid']} --to {whole.evidence_cid}")["partitions"]
    assert (back["added"], back["removed"]) == (1, 0)
    assert run("integrate orders", status=1)["partitions"][0]["error"]["code"] == "would_lose_data"
    run("integrate orders --accept-loss")
    assert len(published(project)) == 2
    run(f"integrate orders --evidence {whole.evidence_cid.removeprefix('sha256:')[:8]}")
    assert len(published(project)) == 3
    (exported,) = run(f"export orders --evidence {whole.evidence_cid} --out {tmp_path}/bundle")["partitions"]
    assert exported["evidence_cid"] == whole.evidence_cid

    write_rows(tmp_path, "west", (3, 4))
    run("capture orders")
    run("integrate orders")
    removals = [f"gc {options}" for options in ("", "--retention 1ms --dry-run", "--retention 1ms", "--retention 1ms")]
    assert [run(line)["files"] for line in removals] == [0, 1, 1, 0]


def test_how_and_when_a_collection_is_read_is_not_part_of_its_definition(tmp_path, monkeypatch):
    def definition(slot, **keys):
        stored, _ = every_state(captured(tmp_path, {"east": {"http": http, **slot}}, **keys)[0])
        return stored.definition

    with Provider() as provider:
        http = {"url": provider.on("/east", rows_reply(1)), "auth": {"bearer": "${TOKEN}"}}
        monkeypatch.setenv("TOKEN", "the-old-token")
        first = definition({})
        monkeypatch.setenv("TOKEN", "the-new-token")
        assert first == definition(
            {"timeout": "5s", "tries": 1},
            schedule="0 6 * * *",
            recapture={"every": "1h", "within": "2d"},
            concurrency=2,
            integration={"results": {"rows": {"kind": "query", "aggregation": "count"}}},
        )
        assert first != definition({"max_attempts": 4})


def test_a_secret_is_read_again_at_each_attempt(tmp_path):
    def down_while_rotating(request):
        write(tmp_path / "token", "the-new-token\n")
        return Reply(503)

    write(tmp_path / "token", "the-old-token\n")
    with Provider() as provider:
        http = {"url": provider.on("/east", down_while_rotating, rows_reply(1)), "auth": {"bearer": "${file:token}"}}
        captured(tmp_path, {"east": {"http": http}})
    assert [each.headers["Authorization"] for each in provider.requests] == [
        "Bearer the-old-token",
        "Bearer the-new-token",
    ]


def test_a_total_in_a_header_and_a_post_s_page_in_the_query(tmp_path):
    with Provider() as provider:
        url = provider.on("/east", rows_reply(1, headers={"X-Total": 2}), rows_reply())
        http = {"url": url, "body": {"q": 1}, "read_only": True, "total_header": "X-Total"}
        paginate = {"page": "p", "start": 1, "send_in": "query"}
        _, report = captured(tmp_path, {"east": {"http": http | {"paginate": paginate}}})
    assert standing(report) == {"east": "partial"}
    assert [(each.query, each.json) for each in provider.requests] == [({"p": "1"}, {"q": 1}), ({"p": "2"}, {"q": 1})]


def test_header_row_picks_among_lines_that_could_be_the_header(tmp_path):
    write(tmp_path / "east.csv", "id,amount\n1,1\nid,amount\n2,2\n")
    project, _ = captured(tmp_path, {"east": {"file": {"path": "east.csv", "header_row": 3}}})
    assert published(project) == [("east", 2, "2.00")]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("epoch_s", "1767268800"),
        ("epoch_us", "1767268800000000"),
        ("excel", "46023.5"),
        ("truncate", "2026-01-01T12:00:00.000000999Z"),
    ],
)
def test_named_time_formats(tmp_path, format, text):
    write(tmp_path / "data/east.csv", f"id\n{text}\n")
    slot = file_slot("east", columns={"id": {"format": format}})
    project, _ = captured(tmp_path, {"east": slot}, schema={"id": "timestamp"})
    assert project.observations("orders").rows["id"].to_pylist() == [datetime(2026, 1, 1, 12, tzinfo=UTC)]


def test_an_answer_states_the_scope_of_its_determinism():
    sq = create_sqai().connect({"revenue": [1.5, 2.0]}, name="sales")
    answers = [
        sq.ask({"source_name": "sales", "metric": "revenue", "aggregation": "sum"}),
        sq.compute(module="finance", function="npv", args=[0.1, [1, 2]]),
        sq.compute(module="distributions", function="normal_cdf", args=[1]),
    ]
    assert [(each.deterministic_scope, each.determinism.cpu_level is not None) for each in answers] == [
        ("local_registered_source", False),
        ("any_machine", False),
        ("recorded_envelope", True),
    ]
    for envelope in (each.determinism for each in answers):
        stated = envelope.runtime_bundle_version, envelope.precision_mode, envelope.thread_count
        assert stated == (version("sqai-defs"), "float64", 1)
