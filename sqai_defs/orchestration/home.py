"""The Dagster instance that `demo` and `dev` share."""

import os
from pathlib import Path

from sqai_defs.host.project import Project
from sqai_defs.protocol.errors import UsageError
from sqai_defs.storage.errors import storing

_SETTINGS = """\
telemetry: {enabled: false}
nux: {enabled: false}
run_queue: {dequeue_interval_seconds: 1}
"""


def dagster_home(project: Project) -> Path:
    """The user's own DAGSTER_HOME, or else one in the project's state."""
    if own := os.environ.get("DAGSTER_HOME"):
        if not (folder := Path(own).expanduser().resolve()).is_dir():
            raise UsageError("invalid_call", f"DAGSTER_HOME is {folder}, which is not a folder. Make it, or unset it.")
        return folder
    settings = project.state_folder / "dagster/dagster.yaml"
    if not settings.exists():
        with storing(f"write {settings}"):
            settings.parent.mkdir(exist_ok=True)
            settings.write_text(_SETTINGS)
    return settings.parent
