import itertools
import shutil

import pytest

from sqai_defs import Project
from tests.support.evidence import with_a_history


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """Tests change only its copies."""
    return with_a_history(tmp_path_factory.mktemp("original"))


@pytest.fixture(scope="session")
def bundle(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    original.export("orders", out=folder)
    return folder


@pytest.fixture
def copied(tmp_path):
    """Gives a fresh copy of a folder each time."""
    numbers = itertools.count()
    return lambda folder, *without: shutil.copytree(
        folder, tmp_path / f"copy{next(numbers)}", ignore=shutil.ignore_patterns(*without)
    )


@pytest.fixture
def project(original, copied):
    return Project(copied(original.directory))
