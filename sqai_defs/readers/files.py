"""File slots: which files a path means, and reading each in turn."""

import glob
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from typing import IO, Protocol

from sqai_defs.readers.attempt import Attempt, layout_of
from sqai_defs.readers.classification import failure, misconfigured
from sqai_defs.readers.source import FileSource
from sqai_defs.tables.content import Content
from sqai_defs.tables.formats import format_of, parse
from sqai_defs.tables.raw import RawBatch


class Files(Protocol):
    def find(self, path: str, pattern: str | None) -> dict[str, int]:
        """The file at `path` or else the matches of `pattern`, each with its time of modification."""

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]: ...


class _LocalFiles:
    def __init__(self, attempt: Attempt) -> None:
        self._directory = attempt.request.directory

    def _located(self, name: str) -> str:
        return os.path.join(self._directory, os.path.expanduser(name) if name.startswith("~/") else name)

    def find(self, path: str, pattern: str | None) -> dict[str, int]:
        is_literal = pattern is None or os.path.lexists(self._located(path))
        found = {}
        for name in [path] if is_literal else self._matches("", str(pattern).split("/")):
            try:
                status = os.stat(self._located(name))
            except (FileNotFoundError, NotADirectoryError):
                if is_literal:
                    continue
                raise failure(
                    "file.changed", f"{name} is listed but can't be opened. It may have just moved."
                ) from None
            if stat.S_ISREG(status.st_mode):
                found[name] = status.st_mtime_ns
            elif is_literal or (stat.S_ISDIR(status.st_mode) and format_of(name) and not path.endswith("*")):
                # Spark saves a table as a folder named like a file, which a glob must not pass over.
                raise misconfigured(f"{name} is not a file. To read a folder, use a glob such as {name}/*.csv.")
        # A link such as latest -> 2026 must not have a file read twice.
        names = {os.path.realpath(self._located(name)): name for name in sorted(found, reverse=True)}
        return {name: found[name] for name in names.values()}

    def _matches(self, folder: str, parts: list[str]) -> Iterator[str]:
        """Like `glob.glob`, which would pass over a folder that it may not read and so lose its rows."""
        part, *rest = parts
        if not glob.has_magic(part):
            path = posixpath.join(folder, part) or "/"
            if rest:
                yield from self._matches(path, rest)
            elif os.path.lexists(self._located(path)):
                yield path
            return
        if part == "**":
            yield from self._matches(folder, rest or ["*"])
        try:
            entries = list(os.scandir(self._located(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            path = posixpath.join(folder, entry.name)
            if is_hidden(entry.name, part) or not fnmatchcase(entry.name, part):
                continue
            if part == "**":
                yield from self._matches(path, parts) if entry.is_dir() else ()
            else:
                yield from self._matches(path, rest) if rest else [path]

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with open(self._located(name), "rb") as file:
            before = os.fstat(file.fileno())
            yield file
            after = os.fstat(file.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise failure("file.changed", f"{name} was being written while it was read.")


def is_hidden(name: str, pattern: str) -> bool:
    """Office's lock files, and dot files unless the pattern asks for them."""
    return name.startswith("~$") or (name.startswith(".") and not pattern.startswith("."))


def _within_folder(value: str) -> str:
    if ".." in value.split("/") or value.startswith("/"):
        raise misconfigured(f"The placeholder's value {value!r} would lead out of the path's folder.")
    return value


def read(source: FileSource, attempt: Attempt) -> Iterator[RawBatch]:
    path = attempt.templates.fill(source.path, _within_folder)
    is_glob = glob.has_magic(attempt.templates.fill(source.path, lambda value: ""))
    pattern = attempt.templates.fill(source.path, glob.escape) if is_glob else None
    files: Files = _LocalFiles(attempt)
    if path.startswith("s3://"):
        from sqai_defs.readers.s3 import S3Files

        files = S3Files(source.s3, attempt)
    elif "://" in path:
        raise misconfigured("`path` is a local path or an s3:// URL. For a download, use an `http` slot.")
    found = files.find(path, pattern)
    if not found:
        raise attempt.missing(f"No file matches {path}" if is_glob else f"The file {path} doesn't exist")
    names = [max(found, key=lambda name: (found[name], name))] if source.pick == "latest" else sorted(found)
    layout, wanted, is_blank = layout_of(source), attempt.wanted, True
    for name in names:
        attempt.meter.spend(requests=1)
        with files.open(name) as file:
            for batch in parse(Content.of_file(name, file, attempt.spend_bytes), layout, wanted):
                is_blank = False
                yield batch
    # Only JSON Lines can't show that it has no rows: its empty file is also what a failed export leaves.
    if is_blank and attempt.source.expect_rows is None:
        attempt.partial.append("empty file: its export may have failed. If it means no rows, set `expect_rows: 0`")
    if len(names) < (expected := attempt.source.expect_files or 0):
        attempt.partial.append(f"expect_files: {len(names)} of {expected} files")
