"""A ledger and a store are used together or not at all, and the settings that name them."""

import json
import shutil
import subprocess
import sys

import pytest

from sqai_defs import Project, create_sqai
from sqai_defs.host.base import TRUSTED_KEYS
from sqai_defs.protocol.errors import SqaiError
from tests.support.backends import refusal
from tests.support.projects import command, declare, file_slot, only, published, write, write_rows


def integrated(directory, rows=1):
    write_rows(directory, "a", *((id, "1.00") for id in range(rows)))
    project = declare(directory, {"a": file_slot("a")})
    project.capture("orders")
    project.integrate("orders")
    return project


def test_the_stored_pairing(tmp_path, backend):
    project = integrated(tmp_path)
    with project.ledger.reading() as tables:
        meta = dict(list(tables.connection.execute("select * from meta")))
    assert meta == {"format": "1", "id": meta["id"], "state": "paired"}
    assert json.loads(project.store.objects.marker()) == {"version": "sqai-store/1", "ledger_id": meta["id"]}


def test_another_ledger_cannot_empty_the_store(tmp_path, backend):
    project = integrated(tmp_path)
    if backend:
        backend.use(SQAI_LEDGER_URL=backend.postgres.create_database())
    else:
        (tmp_path / ".sqai/ledger.sqlite").unlink()
    for _ in range(2):
        assert refusal(Project(tmp_path).gc) == refusal(Project(tmp_path).status) == "store_mismatch"
    project.store.objects.delete("store.json")
    assert refusal(Project(tmp_path).gc) == "store_mismatch"
    assert len(list(project.store.objects.listing("rows"))) == 1


def test_a_store_of_a_later_release_is_refused(tmp_path, backend):
    store = integrated(tmp_path).store
    store.objects.put("store.json", write(store.draft("marker"), '{"version": "sqai-store/2"}'))
    assert refusal(Project(tmp_path).gc) == "newer_format"


def test_an_emptied_embedded_store_can_be_filled_again(tmp_path):
    integrated(tmp_path)
    shutil.rmtree(tmp_path / ".sqai/store")
    assert published(integrated(tmp_path)) == [("a", 0, "1.00")]


def test_a_mistyped_or_foreign_store_is_refused_before_anything_is_read(tmp_path, shared):
    integrated(tmp_path / "ours")
    theirs = f"s3://{shared.bucket}/theirs"
    shared.use(SQAI_LEDGER_URL=shared.postgres.create_database(), SQAI_STORE_URL=theirs)
    integrated(tmp_path / "theirs")
    for url in (theirs, f"s3://{shared.bucket}/typo"):
        shared.use(SQAI_STORE_URL=url)
        project = Project(tmp_path / "ours")
        assert refusal(project.gc) == refusal(project.capture, "orders") == "store_mismatch"
        assert only(project.status()).status == "integrated"


@pytest.mark.parametrize(
    "changes",
    [
        {"SQAI_LEDGER_URL": None},
        {"SQAI_STORE_URL": None},
        {"SQAI_STORE_URL": "/mnt/store"},
        {"SQAI_STORE_URL": "s3://key:hunter2@bucket"},
        {"SQAI_STORE_URL": "s3://bucket?secret_key=hunter2"},
    ],
)
def test_wrong_settings_are_a_wrong_call(tmp_path, servers, changes):
    declare(tmp_path, {"a": file_slot("a")})
    servers.use(**changes)
    done = command(tmp_path, "status")
    assert (done.returncode, "invalid_settings" in done.stderr, "hunter2" in done.stderr) == (2, True, False)


def test_the_store_url_may_name_the_server(tmp_path, shared, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{shared.gate.port}")
    shared.gate.refuse(403)
    shared.use(SQAI_STORE_URL=f"s3://{shared.bucket}/?endpoint_override={shared.s3.endpoint}&region=us-east-1")
    assert published(integrated(tmp_path)) == [("a", 0, "1.00")]


def test_a_missing_driver_gets_the_install_line(tmp_path, shared, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "sqai_defs.storage.postgres", raising=False)
    with pytest.raises(SqaiError, match=r"pip install 'sqai-defs\[postgres\]'"):
        declare(tmp_path, {"a": file_slot("a")}).status()


def test_status_needs_neither_arrow_nor_the_store(tmp_path, shared):
    integrated(tmp_path)
    code = "import sys; from sqai_defs import Project; Project().status(); sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0


def test_the_documented_rights_are_enough_to_write(tmp_path, shared):
    declare(tmp_path, {"a": file_slot("a")}).status()
    role = f"writer_{shared.database}"
    shared.sql(f"""
        create role {role} login password 'pw';
        grant select, insert on all tables in schema public to {role};
        grant update on meta, grants, launches, waits to {role};
        grant delete on grants to {role}
    """)
    shared.use(SQAI_LEDGER_URL=shared.postgres.url(shared.database, role, "pw"))
    integrated(tmp_path)
    project = integrated(tmp_path, rows=2)
    assert project.gc(retention="1ms").files == 1
    assert project.verify().ok


def test_a_reader_needs_only_select_get_and_public_keys(tmp_path, shared):
    public = integrated(tmp_path / "writer", rows=3000).key.public
    role = f"reader_{shared.database}"
    shared.sql(f"create role {role} login password 'pw'; grant select on all tables in schema public to {role}")
    shared.use(SQAI_LEDGER_URL=shared.postgres.url(shared.database, role, "pw"), SQAI_SIGNING_KEY=None)
    shared.gate.refuse(403, (b"PUT", b"POST", b"DELETE"))
    reader = declare(tmp_path / "reader", {"a": file_slot("a")})
    assert refusal(reader.status) == "untrusted_issuer"

    write(reader.directory / TRUSTED_KEYS, public)
    answer = create_sqai(project=reader).ask(
        {"kind": "query", "source_name": "orders", "select": ["id"], "store": True}
    )
    assert (answer.status, answer.total_rows) == ("ok", 3000)
    assert create_sqai(project=reader.directory).get_result(answer.result_id).total_rows == 3000
    assert reader.warehouse().exists()
    assert reader.verify().ok
    assert refusal(reader.capture, "orders") == "signing_key_needed"
    assert not (reader.state_folder / "host.key").exists()
    assert shared.gate.refused == 0


def test_a_worker_keeps_no_rows_and_no_secret(tmp_path, shared):
    write_rows(tmp_path, "a", (1, "1.00"))
    declare(tmp_path, {"a": file_slot("a")}).capture("orders")
    assert [path.name for path in (tmp_path / ".sqai").rglob("*") if path.is_file()] == [".gitignore"]
