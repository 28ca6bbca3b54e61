"""What the host relies on, from each store."""

import os
import time
from pathlib import Path

import pytest

from sqai_defs.storage.errors import Damaged, StorageError
from sqai_defs.storage.objects import LocalObjects
from sqai_defs.storage.pairing import mark
from sqai_defs.storage.s3 import CachedRows, S3Objects
from sqai_defs.storage.store import ResultShelf, RowStore, rows_name


def in_bucket(servers, cache):
    store = CachedRows(S3Objects(servers.settings["SQAI_STORE_URL"], cache))
    mark(store.objects, "a-ledger")
    return store


@pytest.fixture
def open_store(backend, tmp_path):
    """As one of several machines sees it."""
    return lambda machine: in_bucket(backend, tmp_path / machine) if backend else RowStore(LocalObjects(tmp_path))


def put(store, content):
    draft = store.draft("attempt")
    draft.write_bytes(content)
    file = store.put(draft)
    assert not draft.exists()
    return file


@pytest.mark.parametrize("size", [1, 25_000_000])
def test_what_one_puts_another_reads(open_store, size):
    content = os.urandom(size)
    file, reader = put(open_store("writer"), content), open_store("reader")
    assert Path(reader.locate([file])[0]).read_bytes() == content
    (listed,) = reader.objects.listing("rows")
    assert listed[:2] == (rows_name(file), size)
    assert abs(listed.modified - time.time()) < 600


def test_a_removed_file_is_missing(open_store):
    store = open_store("one")
    file = put(store, b"rows")
    store.locate([file])
    for _ in range(2):
        store.objects.delete(rows_name(file))
    assert list(store.objects.listing("rows")) == []
    with pytest.raises(Damaged, match="is missing"):
        store.locate([file])


def test_an_altered_file_is_refused_until_it_is_put_again(open_store):
    store = open_store("one")
    file, draft = put(store, b"rows"), store.draft("other")
    draft.write_bytes(b"sows")
    store.objects.put(rows_name(file), draft)
    with pytest.raises(Damaged, match="doesn't match its hash"):
        store.locate([file])
    assert Path(store.locate([put(store, b"rows")])[0]).read_bytes() == b"rows"


def test_results_are_kept_for_others(open_store):
    ResultShelf(open_store("one").objects).put("id", b"body")
    shelf = ResultShelf(open_store("other").objects)
    assert (shelf.get("id"), shelf.get("unknown")) == (b"body", None)


def test_an_upload_that_loses_a_part_leaves_the_stored_file_whole(shared, tmp_path):
    store, content = in_bucket(shared, tmp_path), os.urandom(25_000_000)
    file = put(store, content)
    shared.gate.refuse(403, f"PUT /{shared.bucket}/state/{rows_name(file)}?partNumber=2".encode())
    with pytest.raises(StorageError):
        put(store, content)
    assert Path(store.locate([file])[0]).read_bytes() == content


def test_a_spoilt_cache_mends_itself(shared, tmp_path):
    store = in_bucket(shared, tmp_path)
    file = put(store, b"rows")
    assert not Path(store.path(file)).exists()
    Path(store.locate([file])[0]).write_bytes(b"spoilt")
    assert Path(store.locate([file])[0]).read_bytes() == b"rows"


@pytest.mark.parametrize("status", [403, 404, 503])
def test_an_outage_is_never_damage(shared, tmp_path, status):
    store = in_bucket(shared, tmp_path)
    cached, other = put(store, b"cached"), put(store, b"other")
    store.locate([cached])
    shared.gate.refuse(status)
    with pytest.raises(StorageError) as caught:
        store.locate([other])
    assert caught.value.code == "storage_failure"
    with pytest.raises(StorageError):
        put(store, b"new")
    assert Path(store.locate([cached])[0]).read_bytes() == b"cached"
    assert list((tmp_path / "drafts").iterdir()) == []
    shared.gate.refuse(None)
    assert Path(store.locate([other])[0]).read_bytes() == b"other"
