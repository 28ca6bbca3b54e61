"""A real PostgreSQL server: `with Postgres() as server: url = server.create_database()`."""

import signal
import uuid

import psycopg

from tests.support.outside import program
from tests.support.server import Server


class Postgres(Server):
    stop_signal = signal.SIGINT
    refuses_root = True
    password = "pg-s3cret-pw"

    def prepare(self):
        (self.folder / "password").write_text(self.password)
        options = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        self.run(program("initdb"), "--pgdata=data", "--no-sync", "--no-locale", *options)

    def command(self):
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        return [program("postgres"), "-D", "data", f"--port={self.port}", *settings]

    def is_ready(self):
        try:
            self.execute("select 1")
        except psycopg.OperationalError:
            return False
        return True

    def url(self, database="postgres", user="postgres", password=None):
        return f"postgresql://{user}:{password or self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"create database {name}")
        return self.url(name)
