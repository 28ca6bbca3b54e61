"""The product as someone else gets it: installed outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.outside import ROOT, program
from tests.support.projects import write

PACKAGED = ("pyproject.toml", "README.md", "sqai_defs", "contracts", "sources")


def run(folder, *command, **environment):
    inherited = {name: value for name, value in os.environ.items() if name not in ("DAGSTER_HOME", "PYTHONPATH")}
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=inherited | environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def uv():
    return shutil.which("uv", path=Path(sys.executable).parent) or program("uv")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in PACKAGED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "A copy"]):
        run(folder, *git, *step)
    return folder


@pytest.fixture(scope="module")
def wheel(uv, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(repository, uv, "build", "--wheel", "--python", sys.executable, "--out-dir", folder)
    return next(folder.glob("*.whl"))


def install(uv, folder, requirement, *others):
    """Gives the `bin` of a new environment. Unless SQAI_TEST_FULL is set, it borrows this one's libraries."""
    run(folder, uv, "venv", "--python", sys.executable, "venv")
    command = [uv, "pip", "install", "--python", "venv/bin/python", "--compile-bytecode", requirement]
    if os.environ.get("SQAI_TEST_FULL"):
        run(folder, *command, *others)
    else:
        run(folder, *command, "--no-deps")
        write(next(folder.glob("venv/lib/*/site-packages")) / "borrowed.pth", site.getsitepackages()[0])
    found = run(folder, "venv/bin/python", "-c", "import sqai_defs; print(sqai_defs.__file__)")
    assert found.startswith(str(folder))
    return folder / "venv/bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_then_demo(uv, source, wheel, repository, tmp_path):
    command = install(uv, tmp_path, wheel if source == "wheel" else f"git+{repository.as_uri()}") / "sqai-defs"
    run(tmp_path, command, "init", "my project")
    assert "3 of 3 slots complete" in run(tmp_path / "my project", command, "demo")


def test_two_components_in_a_fresh_dg_project(uv, wheel, tmp_path):
    tools, shop = install(uv, tmp_path, wheel, "dagster-dg-cli"), tmp_path / "shop"
    settings = write(tmp_path / "settings.toml", "[cli.telemetry]\nenabled = false\n")
    environment = {
        "DG_CLI_CONFIG": str(settings),
        "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0",
        "VIRTUAL_ENV": str(tools.parent),
    }
    run(tmp_path, Path(sys.executable).with_name("create-dagster"), "project", "shop", "--no-uv-sync", **environment)

    def dg(*arguments):
        command = [tools / "python", "-c", "from dagster_dg_cli.cli import main; main()"]
        return run(shop, *command, *arguments, PYTHONPATH="src", **environment)

    for name in ("orders", "refunds"):
        dg("scaffold", "defs", "sqai_defs.ReadCollectionComponent", name)
    write(shop / "data/orders/east.csv", "id,amount,note\n1,2.50,\n")
    listed = json.loads(dg("list", "defs", "--json"))
    assert [asset["asset_key"] for asset in listed["assets"]] == [
        f"{name}/{step}" for name in ("orders", "refunds") for step in ("capture", "integration")
    ]
    for asset in ("orders/capture", "orders/integration"):
        dg("launch", "--assets", asset)
    (report,) = json.loads(run(shop, tools / "sqai-defs", "status", "orders", "--json"))["partitions"]
    assert (report["status"], [slot["rows"] for slot in report["coverage"]]) == ("integrated", [1, None])
