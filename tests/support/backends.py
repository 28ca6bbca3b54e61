"""Fixtures that put a project's state on real servers. A conftest imports those that its tests use."""

import os
from dataclasses import dataclass

import pytest

from sqai_defs.protocol.errors import SqaiError
from sqai_defs.storage.keys import new_key_pem
from tests.support.gate import Gate
from tests.support.postgres import Postgres
from tests.support.provider import Provider
from tests.support.s3 import S3


@dataclass
class Servers:
    """An empty database and an empty bucket, with the settings that name them."""

    postgres: Postgres
    s3: S3
    gate: Gate
    """In front of S3."""
    bucket: str
    settings: dict
    patch: pytest.MonkeyPatch

    @property
    def database(self):
        return self.settings["SQAI_LEDGER_URL"].rpartition("/")[2]

    def use(self, **changes):
        """Put the settings in the environment, without those that are changed to None."""
        for name, value in (self.settings | changes).items():
            self.patch.delenv(name, raising=False) if value is None else self.patch.setenv(name, value)
        return self

    def forget(self):
        self.use(SQAI_LEDGER_URL=None, SQAI_STORE_URL=None, SQAI_SIGNING_KEY=None)

    def sql(self, statement):
        return self.postgres.execute(statement, self.database)

    def disconnect(self):
        """End every session of the product, as a restart does."""
        mine = "datname = current_database() and application_name = 'sqai-defs'"
        self.sql(f"select pg_terminate_backend(pid, 10000) from pg_stat_activity where {mine}")


def refusal(verb, *args):
    with pytest.raises(SqaiError) as caught:
        verb(*args)
    return caught.value.code


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture
def servers(postgres, s3, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with Gate(s3.port) as gate:
        for name, value in (s3.environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{gate.port}"}).items():
            monkeypatch.setenv(name, value)
        bucket = s3.create_bucket()
        settings = {
            "SQAI_LEDGER_URL": postgres.create_database(),
            "SQAI_STORE_URL": f"s3://{bucket}/state",
            "SQAI_SIGNING_KEY": new_key_pem().decode(),
        }
        made = Servers(postgres, s3, gate, bucket, settings, monkeypatch)
        yield made
    postgres.execute(f"drop database {made.database} with (force)")  # far quicker now than once it is on the disk


@pytest.fixture
def shared(servers):
    return servers.use()


@pytest.fixture(params=["embedded", "shared"])
def backend(request):
    """Runs the test on SQLite with a local store, and on PostgreSQL with S3."""
    return request.getfixturevalue("shared") if request.param == "shared" else None


@pytest.fixture
def provider():
    with Provider() as running:
        yield running
