"""Dagster for tests: a code location run in this process, and the real UI and daemon as `sqai-defs dev` starts them."""

import atexit
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request

import dagster as dg

from sqai_defs import build_definitions
from tests.support.outside import free_port

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def key(text):
    return dg.AssetKey(text.split("/"))


def run_config(asset, options):
    return {"ops": {key(asset).to_python_identifier(): {"config": options}}} if options else {}


class Location:
    def __init__(self, project, *others, instance=None):
        self.defs = dg.Definitions.merge(build_definitions(project.directory), *others)
        self.instance = instance or dg.DagsterInstance.ephemeral()
        # Else a slot's thread may be the one to collect it, and SQLite objects.
        atexit.register(self.instance.dispose)
        self.job = self.defs.resolve_implicit_global_asset_job_def()

    def run(self, assets, partition=None, *, tags=None, **options):
        """`assets` are separated by spaces, and `options` are the first one's config."""
        return self.job.execute_in_process(
            run_config(assets.split()[0], options) | QUIET,
            self.instance,
            partition_key=partition,
            asset_selection=list(map(key, assets.split())),
            raise_on_error=False,
            tags=tags,
        )

    def tick(self, sensor):
        context = dg.build_sensor_context(instance=self.instance, definitions=self.defs)
        with context:
            return self.defs.resolve_sensor_def(sensor).evaluate_tick(context)

    def fulfil(self, job, request):
        return self.defs.resolve_job_def(job).execute_in_process(
            {**request.run_config, **QUIET}, self.instance, tags=request.tags, raise_on_error=False
        )


def plain(metadata):
    def value(entry):
        return [record.data for record in entry.records] if isinstance(entry, dg.TableMetadataValue) else entry.value

    return {name: value(entry) for name, entry in metadata.items()}


def materialized(result):
    """Each asset's metadata."""
    events = [event.materialization for event in result.get_asset_materialization_events()]
    return {event.asset_key.to_user_string(): plain(event.metadata) for event in events}


def failures(result):
    """Each failed step's metadata."""
    return {
        event.step_key: plain(event.step_failure_data.user_failure_data.metadata)
        for event in result.get_step_failure_events()
    }


def checks(result):
    return {
        f"{each.asset_key.path[-1]} {each.check_name}": each.passed for each in result.get_asset_check_evaluations()
    }


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


class Dev:
    def __init__(self, directory):
        self.directory = directory
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
        command = [sys.executable, "-m", "sqai_defs", "dev", "--port", str(self.port)]
        self.log = self.directory / "dev.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.directory, env=environment, stdout=log, stderr=log)
        try:
            until(self._is_loaded)
        except BaseException:
            self.__exit__()
            raise
        self.instance = dg.DagsterInstance.from_config(str(self.directory / ".sqai/dagster"))
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.wait(120)

    def _is_loaded(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.graphql("{ assetNodes { id } }")["assetNodes"]
        except (urllib.error.URLError, ConnectionError):
            return False

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=120) as response:
            reply = json.load(response)
        assert "errors" not in reply, reply
        return reply["data"]

    def launch(self, assets, partition, **lineage):
        """As the Materialize button does. Gives the run's id."""
        selector = {
            "repositoryLocationName": "sqai",
            "repositoryName": "__repository__",
            "jobName": "__ASSET_JOB",
            "assetSelection": [{"path": asset.split("/")} for asset in assets.split()],
        }
        parameters = {
            "selector": selector,
            "executionMetadata": {"tags": [{"key": "dagster/partition", "value": partition}], **lineage},
        }
        query = """mutation($p: ExecutionParams!) {
            launchRun(executionParams: $p) { ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
        return self.graphql(query, p=parameters)["launchRun"]["run"]["id"]

    def backfill(self, assets, partitions):
        """Gives the backfill's id."""
        parameters = {
            "assetSelection": [{"path": asset.split("/")} for asset in assets.split()],
            "partitionNames": partitions,
        }
        query = """mutation($p: LaunchBackfillParams!) {
            launchPartitionBackfill(backfillParams: $p) { ... on LaunchBackfillSuccess { backfillId } } }"""
        return self.graphql(query, p=parameters)["launchPartitionBackfill"]["backfillId"]

    def finished(self, run_id):
        return until(lambda: (run := self.instance.get_run_by_id(run_id)).is_finished and run).status.value

    def staleness(self, asset, partition):
        query = """query($key: AssetKeyInput!, $partition: String) {
            assetNodeOrError(assetKey: $key) { ... on AssetNode { staleStatus(partition: $partition) } } }"""
        return self.graphql(query, key={"path": asset.split("/")}, partition=partition)["assetNodeOrError"][
            "staleStatus"
        ]

    def newest(self, asset):
        event = self.instance.get_latest_materialization_event(key(asset))
        return event and plain(event.asset_materialization.metadata)
