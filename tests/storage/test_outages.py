"""A capture while the shared ledger or store fails."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sqai_defs import Project
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.storage.errors import StorageError
from sqai_defs.storage.s3 import S3Objects
from tests.support.projects import (
    declare,
    failing,
    file_slot,
    http_slot,
    only,
    rows_reply,
    standing,
    wait_until,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("shared")


def test_a_restart_in_mid_read_costs_nothing(tmp_path, shared, provider):
    url = provider.on("/a", lambda _: shared.postgres.restart() and rows_reply(1))
    report = only(declare(tmp_path, {"a": http_slot(url)}).capture("orders"))
    assert (report.status, report.usage.requests, len(provider.requests)) == ("sealed", 1, 1)


def test_a_lost_session_between_upload_and_settlement_costs_nothing(tmp_path, shared, provider, monkeypatch):
    project = declare(tmp_path, {"a": http_slot(provider.on("/a", rows_reply(1)))})
    put = project.store.put
    monkeypatch.setattr(project.store, "put", lambda draft: (put(draft), shared.disconnect())[0])
    assert only(project.capture("orders")).usage.requests == 1
    assert project.verify().ok


def test_sessions_that_end_at_random_never_overrun_or_lose(tmp_path, shared, provider):
    slots = {f"s{id}": http_slot(provider.on(f"/{id}", rows_reply(id))) for id in range(60)}
    project, chance = declare(tmp_path, slots, concurrency=6), random.Random(1)
    project.status()

    def disturb():
        for seen in (5, 20, 35, 50):
            wait_until(lambda seen=seen: len(provider.requests) >= seen)
            time.sleep(chance.uniform(0, 0.02))
            shared.disconnect()

    with ThreadPoolExecutor(1) as pool:
        disturbing = pool.submit(disturb)
        for _ in range(5):
            with suppress(SqaiError):  # a read of the ledger that is cut in two fails
                project.reconcile("orders")
                project.capture("orders", "all", missing=True)
        disturbing.result()
    report = only(project.integrate("orders"))
    assert (report.rows, report.usage.requests, len(provider.requests)) == (60, 60, 60)
    assert project.verify().ok


def test_a_refusing_store_is_no_gap_even_in_an_optional_slot(tmp_path, shared, provider):
    project = declare(tmp_path, {"a": http_slot(provider.on("/a", rows_reply(1)), required=False)})
    project.status()
    shared.gate.refuse(403, b"PUT")
    report = failing(project.capture, "orders")
    assert (report.status, report.error.code, standing(report)) == ("failed", "storage_failure", {"a": "failed"})
    shared.gate.refuse(None)
    resumed = only(project.capture("orders"))
    assert (resumed.execution_cid, resumed.usage.requests) == (report.execution_cid, 2)


def test_verify_looks_past_the_cache_and_calls_no_outage_damage(tmp_path, shared):
    write_rows(tmp_path, "a", (1, "1.00"))
    project = declare(tmp_path, {"a": file_slot("a")})
    project.capture("orders")
    assert project.verify().ok
    shared.gate.refuse(403)
    with pytest.raises(SqaiError) as caught:
        project.verify()
    assert caught.value.code == "storage_failure"
    shared.gate.refuse(None)
    (file,) = project.store.objects.listing("rows")
    shared.s3.filesystem().delete_file(f"{shared.bucket}/state/{file.name}")
    assert not project.verify().ok
    assert (project.store.objects.root / file.name).exists()


def test_rows_that_only_a_cache_still_has_are_not_published(tmp_path):
    project = declare(tmp_path / "one", {"a": file_slot("a")})
    evidence = []
    for amount in ("1.00", "2.00"):
        write_rows(project.directory, "a", (1, amount))
        evidence.append(only(project.capture("orders")).evidence_cid)
        project.integrate("orders")
    assert declare(tmp_path / "other", {"a": file_slot("a")}).gc(retention="1ms").files == 1
    assert failing(project.integrate, "orders", evidence=evidence[0]).error.code == "removed_by_retention"


def test_gc_stops_when_it_loses_its_lock(tmp_path, shared, monkeypatch):
    store = declare(tmp_path, {"a": file_slot("a")}).store
    for content in (b"one", b"two", b"three"):
        store.draft("orphan").write_bytes(content)
        store.put(store.draft("orphan"))
    delete = S3Objects.delete
    monkeypatch.setattr(S3Objects, "delete", lambda *arguments: (delete(*arguments), shared.disconnect()))
    with pytest.raises(StorageError):
        Project(tmp_path).gc()
    assert len(list(store.objects.listing("rows"))) == 2
