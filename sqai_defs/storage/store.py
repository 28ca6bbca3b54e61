"""The content-addressed store of rows, and the shelf of large query results."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from sqai_defs.protocol.cid import cid_of_bytes
from sqai_defs.storage import durable
from sqai_defs.storage.errors import Damaged, newer_format, storing
from sqai_defs.storage.objects import Objects

_CHUNK = 1 << 20
_RESULT_FORMAT = b"sqai-stored-result/1"


def file_hash(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(min(_CHUNK, os.fstat(file.fileno()).st_size + 1)):
            digest.update(chunk)
    return "sha256:" + digest.hexdigest()


def rows_name(file: str) -> str:
    return f"rows/{file.removeprefix('sha256:')}.parquet"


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
        return file

    def path(self, file: str) -> str:
        """Where the file is once located."""
        return f"{self.objects.root}/{rows_name(file)}"

    def gather(self, files: Iterable[str]) -> None:
        """See that each file is at its `path`. In a local store they are."""

    def locate(self, files: Iterable[str]) -> list[str]:
        """Local paths whose bytes are verified. A file is hashed again only if it was touched since the last time."""
        return [self._locate(file) for file in files]

    def _locate(self, file: str) -> str:
        if self._problem(file):
            self.objects.fetch(rows_name(file), again=True)
            if problem := self._problem(file):
                raise Damaged(f"The stored file {rows_name(file)}", problem)
        return self.path(file)

    def _problem(self, file: str) -> str | None:
        path = self.path(file)
        with storing(f"read {path}"):
            try:
                status = os.stat(path)
            except FileNotFoundError:
                return "is missing"
            stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
            if self._verified.get(file) != stamp:
                if file_hash(path) != file:
                    return "doesn't match its hash"
                self._verified[file] = stamp
        return None


class ResultShelf:
    """Each file is one line, with the format and a hash of the id and the body, and then the body."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def put(self, result_id: str, body: bytes) -> None:
        with storing("keep a result"):
            draft = durable.draft_in(self._objects.root / "drafts")
            draft.write_bytes(self._header(result_id, body) + b"\n" + body)
        self._objects.put(self._name(result_id), draft)

    def get(self, result_id: str) -> bytes | None:
        name = self._name(result_id)
        self._objects.fetch(name)
        with storing("read a result"):
            try:
                header, _, body = (self._objects.root / name).read_bytes().partition(b"\n")
            except FileNotFoundError:
                return None
        if newer := re.match(rb"sqai-stored-result/(?!1 )([0-9]+) ", header):
            raise newer_format(f"The stored result {name}", newer[1].decode())
        if header != self._header(result_id, body):
            raise Damaged(f"The stored result {name}", "doesn't match its hash")
        return body

    @staticmethod
    def _name(result_id: str) -> str:
        return "results/" + hashlib.sha256(result_id.encode(errors="replace")).hexdigest()

    @staticmethod
    def _header(result_id: str, body: bytes) -> bytes:
        return b"%s %s" % (_RESULT_FORMAT, cid_of_bytes(result_id.encode(errors="replace") + b"\n" + body).encode())
