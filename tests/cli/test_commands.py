"""The command, as a process."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from sqai_defs import create_sqai
from sqai_defs.cli import displays
from tests.support.italy import FIRST, LAST, control_totals, declare_italy
from tests.support.projects import (
    command,
    command_json,
    declare,
    failing,
    file_slot,
    published,
    rows_reply,
    standing,
    wait_until,
    write,
    write_rows,
)
from tests.support.provider import Provider, Reply

TOTAL = json.dumps({"kind": "query", "source_name": "orders", "metric": "amount", "aggregation": "sum"})


@pytest.fixture
def folder(tmp_path):
    write_rows(tmp_path, "east", (1, 10), (2, 20))
    declare(tmp_path, {"east": file_slot("east"), "west": file_slot("west", required=False)})
    return tmp_path


def test_the_main_job_by_command(folder):
    (captured,) = command_json(folder, "capture", "orders")["partitions"]
    assert (captured["status"], captured["coverage_complete"], captured["error"]) == ("sealed", False, None)
    assert list(captured["usage"]) == ["requests", "bytes", "tokens", "cost_units", "duration_ms"]
    assert captured["coverage"][1] == {
        "source": "west",
        "status": "unavailable",
        "reason": "provider_unavailable",
        "observation_completeness": None,
        "rows": None,
    }
    assert "integrated" in command(folder, "integrate", "orders").stdout
    answer = json.loads(command(folder, "ask", "-", input=TOTAL).stdout)
    assert (answer["rows"], answer["coverage"]["complete"]) == ([["30.00"]], False)
    assert json.loads(command(folder, "explain", TOTAL).stdout)["invocation_hash"] == answer["invocation_hash"]

    write_rows(folder, "west", (1, 5))
    assert "2 of 2 slots complete" in command(folder, "recapture", "orders").stdout
    assert "1 added, 0 removed, 0 changed" in command(folder, "diff", "orders").stdout
    assert command(folder, "history", "orders").stdout.count("sealed") == 2
    assert command_json("/", "--project", folder, "integrate", "orders", "--pending")["partitions"][0][
        "coverage_complete"
    ]
    assert command_json(folder, "gc")["files"] == 0


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [
        (["capture", "order"], 2, "unknown_collection"),
        (["capture", "orders", "-p", "2026-01-01"], 2, "unknown_partition"),
        (["capture", "orders", "--new", "--replay"], 2, "invalid_call"),
        (["capture", "orders", "--no-such-option"], 2, "invalid_call"),
        (["recapture", "orders", "--slot", "wset"], 2, "unknown_slot"),
        (["status", "--project", "nowhere"], 2, "no_project"),
        (["integrate", "orders"], 1, "not_sealed"),
    ],
)
def test_failures_are_one_json_object_and_an_exit_status(folder, arguments, status, code):
    printed = command_json(folder, *arguments, status=status)
    assert (printed["error"] or printed["partitions"][0]["error"])["code"] == code


def test_a_source_cannot_write_to_the_terminal(folder):
    write(folder / "data/east.csv", "id,amount\n1,\x1b]0;owned\x07\x9b\u202e\n")
    for arguments in (["capture", "orders"], ["status"], ["peek", "orders", "east"]):
        done = command(folder, *arguments)
        assert "owned" in done.stdout + done.stderr
        assert not set("\x1b\x07\x9b\u202e") & set(done.stdout + done.stderr)


def test_peek_proposes_a_schema_and_records_nothing(tmp_path):
    write(tmp_path / "east.csv", "code,day\n001,2026-01-05\n")
    write(tmp_path / "sources/orders.yaml", "slots: {east: {file: {path: east.csv}}}")
    peeked = command_json(tmp_path, "peek", "orders", "east")
    assert (peeked["rows"], [kind.rstrip("?") for kind in peeked["schema"].values()]) == (
        [["001", "2026-01-05"]],
        ["string", "date"],
    )
    assert not (tmp_path / ".sqai").exists()
    assert command(tmp_path, "check").returncode == 2


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], ["pydantic", "dagster"]),
        (["status"], ["pyarrow", "duckdb", "dagster"]),
        (["capture", "orders"], ["dagster", "scipy", "pandas"]),
    ],
)
def test_commands_import_only_what_they_need(folder, arguments, unneeded):
    argv = [sys.executable, "-X", "importtime", "-m", "sqai_defs", *arguments]
    log = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint(unneeded)


def test_italy_by_command(tmp_path):
    declare_italy(tmp_path)
    command_json(tmp_path, "capture", "italy", "-p", f"{FIRST}..{LAST}")
    days = {each["partition"]: each for each in command_json(tmp_path, "integrate", "italy", "--pending")["partitions"]}
    request = {"kind": "query", "source_name": "italy", "metric": "nuovi_positivi", "aggregation": "sum"}
    by_day = command_json(tmp_path, "ask", json.dumps(request | {"group_by": "partition_key"}))
    assert dict(by_day["rows"]) == control_totals()
    assert len(days) == 98

    def gaps(day):
        return {
            s["source"]: s["observation_completeness"] or s["status"]
            for s in days[day]["coverage"]
            if s["observation_completeness"] != "complete"
        }

    assert gaps("2020-03-16") == {"puglia": "unavailable", "p_a_trento": "unavailable"}
    assert gaps("2020-03-10") == {"lombardia": "partial"}
    that_day = {"partitions": {"from": "2020-03-16", "to": "2020-03-16"}, "group_by": "source"}
    answer = command_json(tmp_path, "ask", json.dumps(request | that_day))
    assert (sum(dict(answer["rows"]).values()), answer["coverage"]["available"], answer["coverage"]["expected"]) == (
        3233,
        19,
        21,
    )
    assert dict(answer["rows"]).keys().isdisjoint({"puglia", "p_a_trento"})
    grid = command(tmp_path, "status").stdout
    assert "98 integrated" in grid
    assert next(line for line in grid.splitlines() if line.startswith("  puglia")).split()[1].index("·") == 21


@pytest.fixture
def days(tmp_path):
    """Five days. The optional slot has a file for the third alone."""
    for day in range(1, 6):
        write_rows(tmp_path, f"east/2026-01-0{day}", (day, 10))
    write_rows(tmp_path, "west/2026-01-03", (1, 5))
    return tmp_path


def declare_days(directory, west=None, **keys):
    slots = {"east": file_slot("east/{partition}"), "west": west or file_slot("west/{partition}", required=False)}
    return declare(directory, slots, partitions={"daily": {"start": "2026-01-01", "end": "2026-01-06"}}, **keys)


def follow_hint(directory, printed, purpose):
    return command(directory, *shlex.split(re.search(f"{purpose}:? `?sqai-defs ([^`\n]*)", printed)[1]))


def test_the_hints_lead_from_nothing_to_a_healed_month(days):
    project = declare_days(days)
    captured = follow_hint(days, command(days, "status").stdout, "what is missing")
    assert command(days, "diff", "orders").stdout.count("\n") == 5
    follow_hint(days, captured.stdout, "To publish")
    write_rows(days, "west/2026-01-02", (1, 7))
    recaptured = follow_hint(days, command(days, "status").stdout, "gaps again")
    assert re.findall("2026-01-0(.)  ", recaptured.stdout) == ["1", "2", "4", "5"]
    assert "amount=7.00" in command(days, "diff", "orders", "-p", "2026-01-02").stdout
    follow_hint(days, recaptured.stdout, "To publish")
    assert ("west", 1, "7.00") in published(project)


def test_one_cause_is_said_once(days):
    declare_days(days, west=file_slot("west/{partition}", missing="fail"))
    (error,) = command(days, "capture", "orders", "-p", "2026-01").stderr.splitlines()
    assert error.startswith("error (source_missing): 2026-01-01 (and 3 more like it): Slot west")
    assert command(days, "status").stdout.count("source_missing") == 4  # each names its own file


def test_an_outage_is_one_line_for_as_long_as_it_lasts(days):
    with Provider() as provider:
        url = provider.on("/west", lambda request: rows_reply(1) if request.query["d"][-1] == "3" else Reply(503))
        west = {"http": {"url": url, "params": {"d": "{partition}"}}, "required": False, "tries": 1}
        declare_days(days, west=west).capture("orders", missing=True)
    lines = [line.split()[0] for line in command(days, "status").stdout.splitlines() if "HTTP 503" in line]
    assert lines == ["2026-01-01..2026-01-02", "2026-01-04..2026-01-05"]


def test_capture_missing_uses_the_mended_declaration(days):
    mistaken = file_slot("west/{partition}", required=False, columns={"amount": "amont"})
    assert failing(declare_days(days, west=mistaken).capture, "orders", "2026-01-03").error.code == "schema_invalid"
    assert [each.status for each in declare_days(days).capture("orders", missing=True).partitions] == ["sealed"] * 5


def test_capture_missing_fails_while_a_partition_is_blocked(days):
    with Provider() as provider:
        url = provider.on("/west", Reply(delay=600), rows_reply(1))
        declare_days(days, west={"http": {"url": url, "params": {"d": "{partition}"}}})
        with subprocess.Popen(
            [sys.executable, "-m", "sqai_defs", "capture", "orders", "--missing"], cwd=days
        ) as worker:
            wait_until(lambda: provider.seen("/west"))
            worker.kill()
        report = command_json(days, "capture", "orders", "--missing", status=1)
    assert [each["status"] for each in report["partitions"]] == ["blocked"] + ["sealed"] * 4


def test_status_names_what_a_changed_declaration_cannot_read(days):
    project = declare_days(days)
    project.capture("orders", ["2026-01-01..2026-01-02", "2026-01-04"])
    project.integrate("orders", pending=True)
    project = declare_days(days, schema={"id": "string", "amount": "decimal(10,2)"})
    assert "can't be read" not in command(days, "status", "orders", "-p", "2026-01-03").stdout
    follow_hint(days, command(days, "status").stdout, "Run")
    project.integrate("orders", pending=True)
    assert published(project) == [("east", id, "10.00") for id in "124"]
    assert "can't be read" not in command(days, "status").stdout


def test_commands_see_the_env_file_that_dagster_sees(folder):
    declare(folder, {"east": {"file": {"path": "data/${SHOP}.csv"}}})
    write_rows(folder, "west", (9, 1))
    write(folder / ".env", "# which shop\nSHOP='east'\n")
    assert command_json("/", "--project", folder, "peek", "orders", "east")["rows"][0] == [1, "10.00"]
    other = os.environ | {"SHOP": "west"}
    assert json.loads(command(folder, "peek", "orders", "east", "--json", env=other).stdout)["rows"] == [[9, "1.00"]]
    assert "disagree on SHOP" in command(folder, "dev", env=other).stderr
    write(folder / ".env", "SQAI_LEDGER_URL=nonsense\n")
    assert command_json(folder, "ask", TOTAL, status=2)["code"] == "invalid_settings"


def test_peek_says_how_to_choose_another_partition(days):
    declare_days(days, west=file_slot("west/{partition}", missing="fail"))
    assert "give -p" in command(days, "peek", "orders", "west").stderr


def test_status_says_how_to_take_in_a_new_slot(days):
    keys = {"partitions": {"daily": {"start": "2026-01-01", "end": "2026-01-06"}}}
    declare(days, {"east": file_slot("east/{partition}")}, **keys).capture("orders", ["2026-01-01", "2026-01-03"])
    project = declare_days(days)
    follow_hint(days, command(days, "status").stdout, "added since")
    west = [standing(each)["west"] for each in project.status("orders").partitions if each.evidence_cid]
    assert west == ["unavailable", "complete"]


def test_an_answer_in_a_terminal_lists_each_cause_once(days, capsys):
    project = declare_days(days)
    project.capture("orders", "2026-01")
    project.integrate("orders", pending=True)
    displays.answer(create_sqai(project).ask(TOTAL).model_dump(mode="json"))
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "west" in line)
    assert line.endswith("2026-01-01 and 3 more, up to 2026-01-05")


def test_ask_prints_a_refusal_to_a_pipe_whatever_is_wrong(folder):
    write(folder / "contracts/policy.yaml", "allowed_source: [orders]\n")
    for directory, spec, status, code in [
        (folder, TOTAL, 2, "invalid_declaration"),
        (folder / "data", "total revenue", 2, "invalid_call"),
        (folder / "data", TOTAL, 1, "unknown_source"),
    ]:
        done = command(directory, "ask", spec)
        assert (done.returncode, json.loads(done.stdout)["code"]) == (status, code)
    assert "--project" in done.stderr
