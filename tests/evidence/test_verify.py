"""The three verdicts, heads kept elsewhere, backups, and formats from the future."""

import shutil
from contextlib import closing
from sqlite3 import connect

import duckdb
import pytest

from sqai_defs import Project, SqaiError
from sqai_defs.host.evidence.records import Captured
from sqai_defs.storage.ledger import Record
from tests.support.evidence import PUBLISHED
from tests.support.invariants import query
from tests.support.projects import (
    command,
    command_json,
    declare,
    failing,
    file_slot,
    only,
    published,
    write,
    write_rows,
)


def verdicts(verification):
    return verification.integrity, verification.issuer_trust, verification.disclosure


def test_the_command_lists_its_checks_and_three_verdicts(project):
    done = command(project.directory, "verify")
    lines = done.stdout.splitlines()
    assert done.returncode == 0
    assert [line.split()[:2] for line in lines[:8]] == [[f"{number}.", "ok"] for number in range(1, 9)]
    assert lines[-3:] == ["integrity: passed", "issuer trust: passed", "disclosure: passed"]
    assert "removed by retention" in done.stdout


def test_a_failed_verdict_is_exit_status_1_with_the_object_named(project):
    path = next((project.directory / ".sqai/store/rows").iterdir())
    path.unlink()
    report = command_json(project.directory, "verify", "orders", status=1)
    assert (report["integrity"], report["issuer_trust"], report["error"]["code"]) == ("failed", "passed", "damaged")
    (finding,) = [finding for check in report["checks"] for finding in check["findings"]]
    assert (finding["object"], finding["partition"]) == (f"stored file rows/{path.name}", "all")


def test_without_its_key_the_evidence_is_intact_but_untrusted(project, original):
    (project.directory / ".sqai/host.key").unlink()
    assert verdicts(project.verify()) == ("passed", "failed", "passed")
    assert not (project.directory / ".sqai/host.key").exists()
    assert project.verify(keys=[original.key.public]).ok


def test_keys_that_are_given_replace_the_project_s_own(project, tmp_path):
    another = declare(tmp_path / "another", {"east": file_slot("east")}).key.public
    assert verdicts(project.verify(keys=[another])) == ("passed", "failed", "passed")


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ("allowed_sources: []", "policy_denied_source"),
        ("allowed_fields: {orders: [id]}", "policy_denied_field"),
        ("allowed_fields: {orders: [amount]}", None),
    ],
)
def test_disclosure_is_judged_by_today_s_policy(project, policy, code):
    write(project.directory / "contracts/policy.yaml", policy)
    verification = project.verify()
    assert verdicts(verification) == ("passed", "passed", "failed" if code else "passed")
    assert [finding.code for finding in verification.findings] == [code] * bool(code)


def test_python_slots_are_reported_as_attested(tmp_path):
    write(tmp_path / "crm.py", "def read(*args, **keys):\n    return [{'id': 1, 'amount': '2.00'}]\n")
    write(tmp_path / "contracts/policy.yaml", "trusted_programs: ['crm:read']")
    write_rows(tmp_path, "east", (1, 1))
    project = declare(tmp_path, {"crm": {"python": {"call": "crm:read"}}, "east": file_slot("east")})
    project.capture("orders")
    assert only(project.verify()).attested == only(project.export("orders", out=tmp_path / "out")).attested == ["crm"]
    assert "attested" in command(tmp_path, "verify", "--bundle", "out").stdout


def test_a_payload_is_recomputed_even_if_its_attempt_is_rightly_signed(tmp_path, monkeypatch):
    write_rows(tmp_path, "east", (1, 1))
    project = declare(tmp_path, {"east": file_slot("east")})
    wrong = "sha256:" + "0" * 64
    monkeypatch.setattr(
        "sqai_defs.host.capture.dispatch.Captured", lambda schema, _, *rest: Captured(schema, wrong, *rest)
    )
    project.capture("orders")
    (finding,) = project.verify().findings
    assert f"doesn't hold the payload {wrong}" in finding.message


def test_only_the_named_partitions_are_judged(tmp_path):
    for key in "ab":
        write_rows(tmp_path, key, (ord(key), 1))
    project = declare(tmp_path, {"east": file_slot("{partition}")}, partitions={"static": ["a", "b"]})
    project.capture("orders", ["a", "b"])
    query(tmp_path, "delete from seals where partition_key = 'b'")
    assert project.verify("orders", "a").ok
    assert not project.verify("orders", "b").ok
    assert not project.verify("orders").ok


@pytest.mark.parametrize("publishing", [True, False])
def test_a_ledger_that_is_put_back_is_noticed_until_someone_accepts_it(project, publishing):
    ledger = project.directory / ".sqai/ledger.sqlite"
    older = ledger.read_bytes()
    write_rows(project.directory, "west", (1, 7))
    newest = only(project.recapture("orders", slots=["west"]))
    head = only(project.integrate("orders")).binding_cid if publishing else newest.state_cid
    assert project.verify(heads=[head, newest.state_cid.removeprefix("sha256:")[:12]]).ok
    ledger.write_bytes(older)

    project = Project(project.directory)
    assert {finding.code for finding in project.verify().findings} == {"ledger_behind"}
    # Work that takes the lost revisions' numbers must not hide the loss.
    assert "older copy" in project.recapture("orders", slots=["west"]).notes[0]
    with pytest.raises(SqaiError, match="older copy"):
        project.integrate("orders")
    assert project.verify("orders").error.code == "ledger_behind"

    (project.directory / ".sqai/warehouse.duckdb").unlink()
    project.integrate("orders")
    assert project.verify().ok
    assert [finding.object for finding in project.verify(heads=[head]).findings] == [f"head {head}"]


def test_someone_s_use_of_the_warehouse_file_is_no_damage(project):
    with closing(duckdb.connect(project.directory / ".sqai/warehouse.duckdb")) as views:
        views.execute("create table mine as select 1")
        assert command(project.directory, "verify").returncode == 0


def test_a_damaged_warehouse_file_is_named_since_its_heads_are_lost(project):
    path = project.directory / ".sqai/warehouse.duckdb"
    path.write_bytes(path.read_bytes()[:20_000])
    assert [finding.object for finding in project.verify().findings] == [f"file {path}"]


def test_a_head_must_look_like_a_cid(project):
    assert command_json(project.directory, "verify", "--head", "sha256:", status=2)["error"]["code"] == "invalid_call"


def test_rows_removed_by_retention_say_so_when_read(project, tmp_path):
    (first,) = query(project.directory, "select evidence_cid from seals where generation = 1")[0]
    assert failing(project.integrate, "orders", evidence=first, accept_loss=True).error.code == "removed_by_retention"
    with pytest.raises(SqaiError, match="removed by retention"):
        project.diff("orders", before=first)
    with pytest.raises(SqaiError, match="removed by retention"):
        project.export("orders", out=tmp_path / "out", evidence=first)


def test_an_old_removal_does_not_excuse_rows_that_are_current_again(project):
    write_rows(project.directory, "east", (1, 9))
    rows = project.directory / ".sqai/store/rows"
    before = set(rows.iterdir())
    project.capture("orders")
    (again,) = set(rows.iterdir()) - before
    again.unlink()
    assert again.name in project.verify().error.message


def test_the_documented_backup_restores_whole_though_work_went_on(project, tmp_path):
    backup = tmp_path / "backup"
    shutil.copytree(project.directory, backup, ignore=shutil.ignore_patterns(".sqai"))
    (backup / ".sqai").mkdir()
    with closing(connect(project.directory / ".sqai/ledger.sqlite")) as ledger:
        ledger.execute("vacuum into ?", [str(backup / ".sqai/ledger.sqlite")])
    write_rows(project.directory, "west", (1, 7))
    project.capture("orders")
    shutil.copytree(project.directory / ".sqai/store", backup / ".sqai/store")
    shutil.copy(project.directory / ".sqai/host.key", backup / ".sqai")
    restored = Project(backup)
    assert restored.verify().ok
    assert published(restored) == PUBLISHED
    assert only(restored.capture("orders")).status == "sealed"


def test_a_newer_ledger_is_refused_and_left_alone(project):
    query(project.directory, "update meta set value = '2' where name = 'format'")
    before = (project.directory / ".sqai/ledger.sqlite").read_bytes()
    for verb in (project.verify, project.status, project.gc, lambda: project.capture("orders")):
        with pytest.raises(SqaiError, match=r"format 2.*Upgrade") as caught:
            verb()
        assert caught.value.code == "newer_format"
    assert (project.directory / ".sqai/ledger.sqlite").read_bytes() == before


def test_a_newer_record_is_refused_and_not_called_damage(project):
    newer = Record.of({"version": "sqai-seal/2"}, project.key.sign)
    query(project.directory, "insert into records values (?, ?, ?)", *newer)
    query(project.directory, "update seals set seal_cid = ?", newer.cid)
    for verb in (project.verify, project.status):
        with pytest.raises(SqaiError, match="sqai-seal/2") as caught:
            verb()
        assert caught.value.code == "newer_format"
