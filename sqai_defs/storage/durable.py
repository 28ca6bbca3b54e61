"""Putting a file in place so that a power cut leaves all of it or none."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def draft_in(folder: Path) -> Path:
    """A fresh name for a file that isn't finished."""
    make_folder(folder)
    return folder / f"{uuid.uuid4().hex}.draft"


def replace(draft: Path, target: Path) -> None:
    sync(draft)
    make_folder(target.parent)
    draft.replace(target)
    sync(target.parent)
    _secure(target.parent, target.parent.stat().st_ino)


@lru_cache(maxsize=64)
def _secure(folder: Path, inode: int) -> None:
    """Whoever made the folder may have died, or failed, before syncing it. `inode` tells one that was made anew."""
    sync(folder.parent)


def write(target: Path, content: bytes, mode: int = 0o644) -> None:
    with _drafted(target, content, mode) as draft:
        replace(draft, target)


def create(target: Path, content: bytes, mode: int = 0o644) -> None:
    """Write `target` unless it exists. Of several processes that race, one wins and none sees half a file."""
    with _drafted(target, content, mode) as draft, suppress(FileExistsError):
        sync(draft)
        os.link(draft, target)
    sync(target.parent)


@contextmanager
def _drafted(target: Path, content: bytes, mode: int) -> Iterator[Path]:
    draft = draft_in(target.parent)
    try:
        draft.touch(mode)
        draft.write_bytes(content)
        yield draft
    finally:
        draft.unlink(missing_ok=True)
