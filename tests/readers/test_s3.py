"""S3 objects as files: what differs from a disk, and what a server's refusals mean."""

import pytest

from sqai_defs.readers import s3 as reader
from tests.support.gate import Gate
from tests.support.provider import Provider, Reply
from tests.support.reading import fails, read
from tests.support.s3 import S3


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch, S3() as running:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        running.bucket = running.create_bucket()
        yield running


def put(server, key, value):
    with server.filesystem().open_output_stream(f"{server.bucket}/{key}") as stream:
        stream.write(f"id\n{value}\n".encode())


def ids(server, key, endpoint=None):
    access = {name: getattr(server, name) for name in ("region", "access_key", "secret_key")}
    source = {"path": f"s3://{server.bucket}/{key}", "s3": access | {"endpoint": endpoint or server.endpoint}}
    return [value for (value,) in read({"file": source}, {"id": "integer"})]


def test_a_name_with_brackets_means_its_own_object(server):
    put(server, "names/report1.csv", 1)
    assert ids(server, "names/report[1].csv") == [1]
    put(server, "names/report[1].csv", 2)
    assert ids(server, "names/report[1].csv") == [2]


def test_a_folder_named_like_a_file_is_not_passed_over(server):
    put(server, "spark/a.csv", 1)
    put(server, "spark/b.csv/part-0.csv", 2)
    assert ids(server, "spark/**/*.csv") == [1, 2]
    for key in ("spark/*.csv", "spark/b.csv", "spark"):
        with fails("configuration", "is a folder"):
            ids(server, key)
    with fails("configuration", "two slashes"):
        ids(server, "spark//*.csv")


def test_an_object_replaced_within_the_second_by_one_of_its_size_is_noticed(server, monkeypatch):
    readinto = reader._Object.readinto

    def replacing(self, buffer):
        put(server, "live.csv", 222)
        return readinto(self, buffer)

    put(server, "live.csv", 111)
    monkeypatch.setattr(reader._Object, "readinto", replacing)
    with fails("provider_unavailable", "was replaced"):
        ids(server, "live.csv")


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (500, "provider_unavailable"),
        (503, "provider_unavailable"),
        (504, "provider_unavailable"),
        (429, "provider_rate_limit"),
        (403, "authorization"),
    ],
)
def test_a_server_that_fails_only_some_requests_has_not_refused_the_keys(server, status, code):
    with Gate(server.port) as gate, fails(code):
        gate.refuse(status, (b"HEAD",))
        ids(server, "a.csv", f"http://127.0.0.1:{gate.port}")


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(503, body="<Error><Code>SlowDown</Code></Error>"), "provider_rate_limit"),
        (Reply(500, body="<Error><Code>InternalError</Code></Error>"), "provider_unavailable"),
        (Reply(400, body="<Error><Code>ExpiredToken</Code></Error>"), "authorization"),
        (Reply(hang_up=True), "provider_unavailable"),
    ],
)
def test_a_listing_fails_by_its_code(server, reply, code):
    with Provider() as provider, fails(code):
        provider.on(f"/{server.bucket}", reply)
        ids(server, "*.csv", provider.url(""))


def test_https_to_a_server_without_tls_is_no_outage(server):
    with fails("configuration"):
        ids(server, "a.csv", server.endpoint.replace("http", "https"))
