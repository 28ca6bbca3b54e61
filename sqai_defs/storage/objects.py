"""Where immutable files are kept, under names such as `rows/<hash>.parquet`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from sqai_defs.storage import durable
from sqai_defs.storage.errors import storing

MARKER = "store.json"
"""Names the ledger that the store belongs to."""


class Listed(NamedTuple):
    name: str
    size: int
    modified: float


class Objects(Protocol):
    """Failures raise `StorageError`."""

    root: Path
    """The local folder that holds the objects, or copies of them."""

    def put(self, name: str, draft: Path) -> None:
        """Keep the finished local file `draft` durably, and take it away."""

    def fetch(self, name: str, *, again: bool = False) -> None:
        """See that the object, if it exists, is at `root / name`. `again` distrusts a local copy."""

    def marker(self) -> bytes | None: ...

    def listing(self, folder: str) -> Iterator[Listed]: ...

    def delete(self, name: str) -> None: ...


class LocalObjects:
    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, name: str, draft: Path) -> None:
        with storing(f"store {name}"):
            durable.replace(draft, self.root / name)

    def fetch(self, name: str, *, again: bool = False) -> None:
        """They are already there."""

    def marker(self) -> bytes | None:
        with storing(f"read {MARKER}"):
            return (self.root / MARKER).read_bytes() if (self.root / MARKER).exists() else None

    def listing(self, folder: str) -> Iterator[Listed]:
        with storing(f"list {folder}"):
            for entry in list(os.scandir(self.root / folder)) if (self.root / folder).is_dir() else ():
                yield Listed(f"{folder}/{entry.name}", entry.stat().st_size, entry.stat().st_mtime)

    def delete(self, name: str) -> None:
        with storing(f"remove {name}"):
            (self.root / name).unlink(missing_ok=True)
