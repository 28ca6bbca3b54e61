"""`history`, `diff` and `gc`."""

import threading

import pytest

from sqai_defs import SqaiError
from tests.support.projects import SetClock, declare, file_slot, only, published, write, write_rows

SLOTS = {"east": file_slot("east"), "west": file_slot("west", required=False)}


def integrated(directory, *rows, **keys):
    write_rows(directory, "east", *rows)
    project = declare(directory, SLOTS, **keys)
    project.capture("orders")
    project.integrate("orders")
    return project


def row_files(project):
    return set((project.directory / ".sqai/store/rows").iterdir())


def test_history_lists_what_happened_in_order(tmp_path):
    project = integrated(tmp_path, (1, 1), concurrency=1)
    write_rows(tmp_path, "west", (1, 1))
    evidence = only(project.recapture("orders")).evidence_cid
    events = only(project.history("orders")).events
    assert [(each.event, each.slot) for each in events] == [
        ("started", None),
        ("attempted", "east"),
        ("attempted", "west"),
        ("sealed", None),
        ("integrated", None),
        ("attempted", "west"),
        ("sealed", None),
    ]
    assert events[2].summary.startswith("provider_unavailable")
    assert (events[-1].cid, events[-1].usage["requests"]) == (
        evidence,
        sum(e.usage["requests"] for e in events if e.slot),
    )


def test_diff_by_identity(tmp_path):
    project = integrated(tmp_path, (1, 1), (2, 2), (3, 3))
    first = only(project.status("orders")).evidence_cid
    write_rows(tmp_path, "east", (4, 4), (3, 3), (2, 2.5))
    write_rows(tmp_path, "west", (1, 1))
    second = only(project.capture("orders")).evidence_cid
    found = only(project.diff("orders"))
    assert [(s.source, s.before, s.after, s.added, s.removed, s.changed, s.unchanged) for s in found.slots] == [
        ("east", "complete", "complete", 1, 1, 1, 1),
        ("west", "unavailable", "complete", 1, 0, 0, 0),
    ]
    assert [(row.change, row.before, row.after) for row in found.slots[0].examples] == [
        ("removed", {"id": "1", "amount": "1.00"}, None),
        ("changed", {"id": "2", "amount": "2.00"}, {"id": "2", "amount": "2.50"}),
        ("added", None, {"id": "4", "amount": "4.00"}),
    ]
    backwards = only(project.diff("orders", before=second, after=first, limit=0))
    assert (backwards.added, backwards.removed, backwards.changed, backwards.slots[0].examples) == (1, 2, 1, [])


def test_diff_without_an_identity_ignores_order_and_counts_repeats(tmp_path):
    project = integrated(tmp_path, (1, 1), (1, 1), (2, 2), identity=[])
    write_rows(tmp_path, "east", (9, 9), (2, 2), (1, 1))
    project.capture("orders")
    east = only(project.diff("orders")).slots[0]
    assert (east.added, east.removed, east.changed, east.unchanged) == (1, 1, 0, 2)


def test_diff_across_a_schema_change(tmp_path):
    integrated(tmp_path, (1, 1), (2, 2))
    write(tmp_path / "data/east.csv", "id,amount,note\n1,1,x\n2,2.001,y\n")
    project = declare(tmp_path, SLOTS, schema={"id": "integer", "amount": "decimal(12,3)", "note": "string"})
    project.capture("orders")
    found = only(project.diff("orders"))
    assert found.fields == {"amount": ("decimal(10,2)", "decimal(12,3)"), "note": (None, "string")}
    assert found.changed == 1


def test_gc_removes_only_what_nothing_refers_to(tmp_path):
    project = integrated(tmp_path, (1, 1))
    integrated(tmp_path, (1, 2))
    kept = row_files(project)
    orphan = write(tmp_path / f".sqai/store/rows/{'0' * 64}.parquet", "left by a crash")
    write(tmp_path / ".sqai/store/drafts/abc", "so was this")
    assert project.gc(dry_run=True).files == 2
    assert orphan.exists()
    assert project.gc().files == 2
    assert row_files(project) == kept
    assert len(kept) == 2


def test_a_retention_counts_from_when_rows_were_superseded(tmp_path):
    clock = SetClock("2026-01-01T00:00Z")
    project = integrated(tmp_path, (1, 1), clock=clock)
    clock.advance(days=100)
    integrated(tmp_path, (1, 2), clock=clock)
    write_rows(tmp_path, "east", (1, 3))
    project.capture("orders")
    clock.advance(days=29)
    assert project.gc(retention="30d").files == 0
    clock.advance(days=2)
    assert project.gc(retention="30d").files == 1
    assert published(project) == [("east", 1, "2.00")]
    project.integrate("orders")
    assert published(project) == [("east", 1, "3.00")]
    with pytest.raises(SqaiError, match="unit"):
        project.gc(retention="30")


def test_gc_waits_for_a_file_that_the_ledger_is_about_to_refer_to(tmp_path):
    write_rows(tmp_path, "east", (1, 1))
    project = declare(tmp_path, SLOTS)
    put, collected = project.store.put, []
    collector = threading.Thread(target=lambda: collected.append(project.gc()))

    def put_and_linger(draft):
        file = put(draft)
        collector.start()
        collector.join(0.5)
        return file

    project.store.put = put_and_linger
    project.capture("orders")
    collector.join()
    project.integrate("orders")
    assert (collected[0].files, published(project)) == (0, [("east", 1, "1.00")])


def test_a_retention_also_writes_off_superseded_rows_that_were_lost(tmp_path):
    (old,) = row_files(integrated(tmp_path, (1, 1)))
    project = integrated(tmp_path, (1, 2))
    (current,) = row_files(project) - {old}
    old.unlink()
    project.gc()
    project.gc(retention="30d")
    assert old.name in project.verify().error.message
    assert project.gc(retention="0s").written_off == [f"rows/{old.name}"]
    assert project.verify().ok

    current.unlink()
    project.gc(retention="0s")
    assert current.name in project.verify().error.message
