"""The content-addressed store of rows, and the shelf of large query results."""

import hashlib
import os
import stat
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sqai_defs.protocol.cid import cid_of_bytes
from sqai_defs.storage import durable
from sqai_defs.storage.errors import Damaged, MissingFile, is_newer, newer_format, storing
from sqai_defs.storage.objects import Objects

_CHUNK = 1 << 20
_RESULT_FORMAT = "sqai-stored-result/1"


def file_hash(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        # Sized to the file, since most are tiny and `hashlib.file_digest` would allocate far more for each.
        buffer = memoryview(bytearray(min(_CHUNK, os.fstat(file.fileno()).st_size + 1)))
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return "sha256:" + digest.hexdigest()


def rows_name(file: str) -> str:
    return f"rows/{file.removeprefix('sha256:')}.parquet"


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_ctime_ns


class RowStore:
    """Parquet files, each named by the hash of its bytes."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._verified: dict[str, tuple[int, int, int]] = {}

    def draft(self, attempt_id: str) -> Path:
        with storing("start a file in the store"):
            durable.make_folder(self.objects.root / "drafts")
        return self.objects.root / "drafts" / attempt_id

    def put(self, draft: Path) -> str:
        """Keep a finished draft, and give its hash. Writing over the same name also mends a damaged copy."""
        with storing("read back a captured file"):
            file = file_hash(draft)
        self.objects.put(rows_name(file), draft)
        with suppress(OSError):
            self._verified[file] = _stamp(os.stat(self.path(file)))
        return file

    def path(self, file: str) -> str:
        """Where the file is once located."""
        return f"{self.objects.root}/{rows_name(file)}"

    def gather(self, files: Iterable[str]) -> None:
        """See that each file is at its `path`. In a local store they are."""

    def confirm(self, files: Iterable[str]) -> None:
        """Raise if `locate` would find one of the files only in a cache. A local store has none."""

    def locate(self, files: Iterable[str]) -> list[str]:
        """Local paths whose bytes are verified. A file is hashed again only if it was touched since the last time."""
        files = list(files)
        unseen = [file for file in files if file not in self._verified]
        # Threads only get in each other's way on tiny files, and a sample tells which kind these are.
        if sum(map(self._is_large, unseen[:: len(unseen) // 64 + 1])) > 1:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(self._problem, unseen))
        return [self._locate(file) for file in files]

    def _is_large(self, file: str) -> bool:
        try:
            return os.stat(self.path(file)).st_size > _CHUNK
        except OSError:
            return False

    def _locate(self, file: str) -> str:
        if self._problem(file):
            self.objects.fetch(rows_name(file), again=True)
            if problem := self._problem(file):
                raise problem
        return self.path(file)

    def _problem(self, file: str) -> Damaged | None:
        path = self.path(file)
        with storing(f"read {path}"):
            try:
                status = os.stat(path)
            except FileNotFoundError:
                return MissingFile(rows_name(file))
            if self._verified.get(file) != _stamp(status):
                if not stat.S_ISREG(status.st_mode) or file_hash(path) != file:
                    return Damaged(f"The stored file {rows_name(file)}", "doesn't match its hash")
                self._verified[file] = _stamp(status)
        return None


class ResultShelf:
    """Each file is one line, with the format and a hash of its name and the body, and then the body."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def put(self, result_id: str, body: bytes) -> None:
        name = self._name(result_id)
        with storing("keep a result"):
            draft = durable.draft_in(self._objects.root / "drafts")
            draft.write_bytes(self._header(name, body) + b"\n" + body)
        self._objects.put(name, draft)

    def get(self, result_id: str) -> bytes | None:
        return self.read(self._name(result_id))

    def names(self) -> list[str]:
        return [each.name for each in self._objects.listing("results") if "." not in each.name]

    def read(self, name: str) -> bytes | None:
        self._objects.fetch(name)
        with storing("read a result"):
            try:
                header, _, body = (self._objects.root / name).read_bytes().partition(b"\n")
            except FileNotFoundError:
                return None
        if is_newer(version := header.partition(b" ")[0].decode(errors="replace"), _RESULT_FORMAT):
            raise newer_format(f"The stored result {name}", version)
        if header != self._header(name, body):
            raise Damaged(f"The stored result {name}", "doesn't match its hash")
        return body

    @staticmethod
    def _name(result_id: str) -> str:
        return "results/" + hashlib.sha256(result_id.encode(errors="replace")).hexdigest()

    @staticmethod
    def _header(name: str, body: bytes) -> bytes:
        digest = cid_of_bytes(f"{name}\n".encode() + body)
        return f"{_RESULT_FORMAT} {digest}".encode()
