"""How our own storage fails. None of these is ever recorded as a provider's failure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.failures import FailureClass


class StorageError(SqaiError):
    """The operation failed, and did not take effect."""

    def __init__(self, message: str) -> None:
        super().__init__(FailureClass.STORAGE_FAILURE.value, message)


class CommitUnknown(StorageError):
    """The commit raised, but may have landed."""


class ServerError(StorageError):
    """The shared ledger or store was out of reach, or refused. That says nothing of what it holds."""


class Damaged(SqaiError):
    """A stored object is missing, or isn't what its name says."""

    def __init__(self, subject: str, problem: str) -> None:
        super().__init__("damaged", f"{subject} {problem}. Run `sqai-defs verify`, and restore it from a backup.")
        self.subject = subject
        self.problem = problem


class MissingFile(Damaged):
    def __init__(self, name: str) -> None:
        super().__init__(f"The stored file {name}", "is missing")
        self.name = name


def is_newer(found: object, ours: str) -> bool:
    """Whether `found` is a later version of the format `ours`, such as `sqai-seal/1`. Anything else is damage."""
    family, version = ours.rstrip("0123456789"), ours.rpartition("/")[2]
    match = re.fullmatch(re.escape(family) + "([0-9]{1,9})", str(found))
    return match is not None and int(match[1]) > int(version)


def newer_format(subject: str, found: object) -> SqaiError:
    return SqaiError("newer_format", f"{subject} has format {found}, which this release can't read. Upgrade sqai-defs.")


@contextmanager
def storing(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Could not {action}: {error}") from error
