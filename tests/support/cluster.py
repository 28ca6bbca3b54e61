"""Dagster's Celery executor on loopback: Redis, its own storage on PostgreSQL, and workers in their own folders."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import yaml

from sqai_defs import Project
from tests.support.outside import program
from tests.support.postgres import Postgres
from tests.support.projects import write
from tests.support.server import Server

# As in docs/deployment.md.
DEFINITIONS = """
import os

import dagster as dg
from dagster_celery import celery_executor

from sqai_defs import build_definitions

redis = {"env": "REDIS_URL"}
executor = celery_executor.configured({"broker": redis, "backend": redis})


@dg.asset(ins={"orders": dg.AssetIn(["orders", "integration"])})
def downstream(orders) -> None:
    with open(os.environ["DOWNSTREAM_FILE"], "w") as file:
        print(orders.rows.num_rows, len(orders.gaps), file=file)


defs = dg.Definitions.merge(build_definitions(in_process=False), dg.Definitions([downstream], executor=executor))
"""
CELERY_CONFIG = """
import os

broker_url = result_backend = os.environ["REDIS_URL"]
worker_prefetch_multiplier = 1
"""


class Redis(Server):
    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]


class Cluster:
    """Each machine gets a copy of the project in `source`, without its state."""

    def __init__(self, folder, source):
        self.folder = folder
        self.source = source
        self.workers = {}

    def __enter__(self):
        with ExitStack() as stack:
            redis, storage = stack.enter_context(Redis()), stack.enter_context(Postgres())
            write(self.folder / "code/deployed.py", DEFINITIONS)
            write(self.folder / "code/dagster_celery_config.py", CELERY_CONFIG)
            settings = {
                "storage": {"postgres": {"postgres_url": storage.url().replace("://", "+psycopg2://")}},
                "compute_logs": {
                    "module": "dagster._core.storage.noop_compute_log_manager",
                    "class": "NoOpComputeLogManager",
                },
                "telemetry": {"enabled": False},
            }
            write(self.folder / "home/dagster.yaml", yaml.safe_dump(settings))
            self._environment = {
                "DAGSTER_HOME": str(self.folder / "home"),
                "DOWNSTREAM_FILE": str(self.folder / "downstream.txt"),
                "PYTHONPATH": str(self.folder / "code"),
                "REDIS_URL": f"redis://127.0.0.1:{redis.port}/0",
            }
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def machine(self, name):
        if not (self.folder / name).exists():
            shutil.copytree(self.source, self.folder / name, ignore=shutil.ignore_patterns(".sqai"))
        return self.folder / name

    def project(self, name):
        return Project(self.machine(name))

    def start_worker(self, name):
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        self.workers[name] = self._start(
            name, "celery", "--app=dagster_celery.app", "worker", "--pool=solo", f"--hostname={name}@test", *quiet
        )

    def launch(self, asset):
        return self._start("launcher", "dagster", "asset", "materialize", "-m", "deployed", "--select", asset)

    def run(self, asset):
        assert self.launch(asset).wait(600) == 0, self.logs()

    def logs(self):
        return "\n".join(f"--- {path.name}\n{path.read_text()[-4000:]}" for path in self.folder.glob("*.log"))

    def _start(self, name, *arguments):
        directory = self.machine(name)
        environment = os.environ | self._environment | {"SQAI_PROJECT": str(directory), "MACHINE": name}
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments], cwd=directory, env=environment, stdout=log, stderr=log
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process
