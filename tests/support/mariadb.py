"""A real MariaDB server."""

import pymysql

from tests.support.outside import program
from tests.support.server import Server


class MariaDB(Server):
    refuses_root = True
    password = "maria-s3cret-pw"

    def prepare(self):
        self._common = ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=4M"]
        self.run(program("mariadb-install-db"), *self._common, "--skip-test-db", "--innodb-flush-method=nosync")
        (self.folder / "init.sql").write_text(
            "create database if not exists shop;\n"
            f"grant all on shop.* to reader@'127.0.0.1' identified by '{self.password}';\n"
        )

    def command(self):
        network = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        setup = [f"--init-file={self.folder}/init.sql", "--skip-name-resolve", "--default-time-zone=-07:00"]
        return [program("mariadbd"), *self._common, *network, *setup]

    def url(self, password=None):
        return f"mysql://reader:{password or self.password}@127.0.0.1:{self.port}/shop"

    def execute(self, *statements):
        address = {"host": "127.0.0.1", "port": self.port, "database": "shop"}
        with pymysql.connect(user="reader", password=self.password, autocommit=True, **address) as connection:
            for statement in statements:
                connection.cursor().execute(statement)
