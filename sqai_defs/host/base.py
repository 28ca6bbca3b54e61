"""A project folder: its declarations, its policy, and the storage and key that every host function works with."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sqai_defs.host.backends import Embedded, Shared, shared_urls
from sqai_defs.host.clock import Clock
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.loading import load_collection, load_policy
from sqai_defs.protocol.errors import SqaiError, UsageError, did_you_mean
from sqai_defs.protocol.policy import Policy
from sqai_defs.storage import durable
from sqai_defs.storage.database import STORE_LOCK
from sqai_defs.storage.errors import Damaged, storing
from sqai_defs.storage.keys import HostKey, signer_of
from sqai_defs.storage.ledger import Ledger
from sqai_defs.storage.pairing import check_pair, identify
from sqai_defs.storage.store import ResultShelf, RowStore

TRUSTED_KEYS = "contracts/trusted_keys.txt"

_T = TypeVar("_T")
_STORE_LOCK_SECONDS = 600
_YAML = (".yaml", ".yml")


class Host:
    """Files are read again when they change, so a long-lived process follows edits. Safe to share between threads."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, *, clock: Clock | None = None) -> None:
        self.directory = Path(directory or os.environ.get("SQAI_PROJECT") or ".").expanduser().resolve()
        if not (self.directory / "sources").is_dir():
            above = next((folder for folder in self.directory.parents if (folder / "sources").is_dir()), None)
            advice = (
                f"Did you mean {above}?" if above else "Run `sqai-defs init` there, or point --project at a project."
            )
            raise UsageError("no_project", f"{self.directory} has no sources folder. {advice}")
        self.clock = clock or Clock()
        self._urls = shared_urls()
        self._loaded: dict[Path, tuple[tuple[int, int], Any]] = {}
        self._mutex = threading.RLock()

    def declaration_files(self) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for path in sorted((self.directory / "sources").iterdir()):
            if path.suffix.lower() in _YAML and not path.name.startswith("."):
                if twin := next((other for name, other in files.items() if name.lower() == path.stem.lower()), None):
                    raise UsageError("invalid_declaration", f"{twin.name} and {path.name} name the same collection.")
                files[path.stem] = path
        return files

    def collection_names(self) -> list[str]:
        return list(self.declaration_files())

    def declaration_file(self, name: str) -> Path:
        usual = self.directory / "sources" / f"{name}.yaml"
        if usual in self._loaded and usual.exists():
            return usual
        files = self.declaration_files()
        if name not in files:
            hint = did_you_mean(name, files) or f" It has: {', '.join(files) or 'none'}."
            raise UsageError("unknown_collection", f"The project has no collection {name!r}.{hint}")
        return files[name]

    def collection(self, name: str) -> Collection:
        return self._current(self.declaration_file(name), load_collection)

    @property
    def policy(self) -> Policy:
        # Under either ending: a policy that went unread would allow everything.
        paths = [path for ending in _YAML if (path := self.directory / f"contracts/policy{ending}").exists()]
        if len(paths) > 1:
            raise UsageError("invalid_declaration", "contracts has both policy.yaml and policy.yml. Keep one.")
        if not paths:
            return Policy()
        return self._current(paths[0], lambda path: load_policy(path, self.collection_names()))

    @cached_property
    def state_folder(self) -> Path:
        folder = self.directory / ".sqai"
        if not (folder / ".gitignore").exists():
            with storing(f"make {folder}"):
                # It holds the private key and the rows, and neither belongs in version control.
                durable.create(folder / ".gitignore", b"*\n")
        return folder

    @property
    def is_shared(self) -> bool:
        return self._urls is not None

    @cached_property
    def backends(self) -> Embedded | Shared:
        return Shared(self.state_folder, *self._urls) if self._urls else Embedded(self.state_folder)

    @cached_property
    def ledger(self) -> Ledger:
        return self.backends.open_ledger()

    @cached_property
    def store(self) -> RowStore:
        return self.backends.open_store(self.ledger)

    @cached_property
    def shelf(self) -> ResultShelf:
        if self.signer is None:
            from sqai_defs.storage.s3 import ReadersObjects

            return ResultShelf(ReadersObjects(self.store.objects))
        return ResultShelf(self.store.objects)

    @cached_property
    def signer(self) -> HostKey | None:
        """None on a machine that only reads a shared ledger."""
        if pem := os.environ.get("SQAI_SIGNING_KEY"):
            return HostKey(pem.encode(), "SQAI_SIGNING_KEY")
        return None if self.is_shared else HostKey.at(self.state_folder / "host.key")

    @cached_property
    def key(self) -> HostKey:
        if self.signer is None:
            raise UsageError(
                "signing_key_needed",
                "Writing to a shared ledger needs SQAI_SIGNING_KEY: an Ed25519 private key in PEM form, the same for "
                "every worker. Use .sqai/host.key of a moved project, or `openssl genpkey -algorithm ed25519`.",
            )
        return self.signer

    def prepare_to_write(self) -> None:
        """Find a missing key or a wrong store now, and not after a provider has been read."""
        _ = self.key, self.store

    def store_lock(self, *, shared: bool = True) -> AbstractContextManager[None]:
        """Shared while a file is in use that the ledger doesn't yet refer to. `gc` takes it alone."""
        if not shared:
            self.prepare_to_write()
            check_pair(identify(self.ledger).id, self.store.objects)  # either may have been replaced since they opened
        return self.ledger.database.lock(STORE_LOCK, shared=shared, wait=_STORE_LOCK_SECONDS)

    def trusts(self, public_key: str) -> bool:
        if self.signer and public_key == self.signer.public:
            return True
        path = self.directory / TRUSTED_KEYS
        return path.exists() and public_key in self._current(path, read_public_keys)

    def authenticate(self, subject: str, cid: str, signature: str | None) -> None:
        signer = signer_of(signature, cid)
        if signer is None:
            raise Damaged(subject, "has no valid signature")
        if not self.trusts(signer):
            raise SqaiError(
                "untrusted_issuer",
                f"{subject} is signed by {signer}, which isn't trusted. If the key is yours, add it to {TRUSTED_KEYS}.",
            )

    def _current(self, path: Path, load: Callable[[Path], _T]) -> _T:
        with self._mutex, storing(f"read {path}"):
            status = path.stat()
            version = (status.st_ctime_ns, status.st_size)
            if path not in self._loaded or self._loaded[path][0] != version:
                self._loaded[path] = version, load(path)
            value: _T = self._loaded[path][1]
            return value


def read_public_keys(path: Path) -> frozenset[str]:
    """One key a line. What follows it, and lines that start with #, are comments."""
    lines = map(str.split, path.read_text("utf-8-sig", "replace").splitlines())
    return frozenset(words[0] for words in lines if words and not words[0].startswith("#"))
