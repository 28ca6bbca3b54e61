import pytest

from tests.support.projects import declare, file_slot, write_rows
from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def orders(tmp_path):
    """Unpartitioned. `east` is there, and the optional `west` is not."""
    write_rows(tmp_path, "east", (1, "10.00"), (2, "2.50"))
    return declare(tmp_path, {"east": file_slot("east"), "west": file_slot("west", required=False)})
