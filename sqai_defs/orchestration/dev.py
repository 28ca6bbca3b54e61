"""Running Dagster's UI and daemon on a project."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import dagster as dg

from sqai_defs.host.environment import refuse_overrides
from sqai_defs.host.project import Project
from sqai_defs.orchestration.home import dagster_home
from sqai_defs.orchestration.mirror import mirror_ledger
from sqai_defs.protocol.errors import SqaiError

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_dev(project: Project, host: str, port: int) -> int:
    """Serve until interrupted. Gives Dagster's exit status."""
    refuse_overrides(project.directory)
    _refuse_if_taken(host, port)
    home = dagster_home(project)
    with dg.DagsterInstance.from_config(str(home)) as instance:
        mirror_ledger(project, instance)
    has_workspace = (project.directory / "workspace.yaml").exists()
    code = ["--workspace", "workspace.yaml"] if has_workspace else ["--module-name", "sqai_defs.definitions"]
    settings = {
        "DAGSTER_HOME": str(home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "SQAI_PROJECT": str(project.directory),
        # It says to use `dg dev`, which needs a project of dg's own kind.
        "PYTHONWARNINGS": "ignore:Function `dev_command` is superseded",
    }
    command = [sys.executable, "-m", "dagster", "dev", *code, "--host", host, "--port", str(port)]
    return _serve(command, project.directory, os.environ | settings)


def _serve(command: list[str], folder: Path, environment: dict[str, str]) -> int:
    # In a session of its own Dagster hears only from us, and so stops its servers in order. Handling the signals before
    # it starts also keeps it from inheriting the deafness of a shell's background job.
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in _STOPS}
    try:
        server = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)
        while True:
            try:
                return server.wait()
            except KeyboardInterrupt:
                server.send_signal(signal.SIGINT)
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


def _refuse_if_taken(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        message = f"Can't listen on {host}:{port}: {error.strerror}. Choose another with --host or --port."
        raise SqaiError("address_unavailable", message) from None
