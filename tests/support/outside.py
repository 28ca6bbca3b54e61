"""What tests need from outside the repository: reference data, and server programs."""

import os
import shutil
import socket
from glob import glob
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def shared(relative):
    """A path in the reference folder beside the checkout. Skips the test, or module, without it."""
    if not (SHARED / relative).exists():
        pytest.skip(f"no reference data at ../shared/{relative}", allow_module_level=True)
    return SHARED / relative


def program(name):
    """The path of a program. Without it the test skips, except in CI, where it fails."""
    folders = [os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin"), *glob(f"{ROOT}/.venv/tools/*/bin")]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
