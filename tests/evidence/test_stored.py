"""Projects and bundles as earlier releases stored them. If one stops opening, mend the code and not the folder."""

import json
from pathlib import Path

import pytest

from sqai_defs import verify_bundle
from tests.support.projects import only
from tests.support.stored import contents, opened

pytestmark = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda folder: folder.name
)


def test_the_project_opens_whole(folder, tmp_path):
    project = opened(folder, tmp_path / "project")
    assert project.verify().findings == []
    assert contents(project) == json.loads((folder / "contents.json").read_text("utf-8"))
    assert len(project.history("orders").partitions) == 4


def test_work_on_it_goes_on(folder, tmp_path):
    project = opened(folder, tmp_path / "project")
    (blocked,) = project.reconcile("orders").partitions
    assert only(project.capture("orders", blocked.partition)).execution_cid == blocked.execution_cid
    project.recapture("orders", "2026-01-01", slots=["east"])
    assert len(project.integrate("orders", pending=True).partitions) == 2
    assert project.gc().files == 0
    assert project.verify().findings == []


def test_its_bundle_verifies_and_is_exported_alike(folder, tmp_path):
    assert verify_bundle(folder / "bundle", [folder / "TEST_ONLY_public_key.txt"]).findings == []
    opened(folder, tmp_path / "project").export("orders", "2026-01-01", out=tmp_path / "out")
    for path in (folder / "bundle").glob("*.json"):
        assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()
