"""S3 objects as a file slot's files."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import IO, Any

import pyarrow.fs

from sqai_defs.protocol.failures import TOLERABLE, SlotFailure
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import failure
from sqai_defs.readers.files import is_hidden
from sqai_defs.readers.source import Remote, S3Access

_STALL_SECONDS = 30


@lru_cache(maxsize=64)
def _filesystem(**options: Any) -> pyarrow.fs.S3FileSystem:
    # The host does the retrying, and counts it.
    once = pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1)
    return pyarrow.fs.S3FileSystem(retry_strategy=once, connect_timeout=10, request_timeout=_STALL_SECONDS, **options)


def _matches(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**":
        return _matches(names, parts[1:] or ["*"]) or (not is_hidden(names[0], "*") and _matches(names[1:], parts))
    return fnmatchcase(names[0], parts[0]) and not is_hidden(names[0], parts[0]) and _matches(names[1:], parts[1:])


class S3Files:
    def __init__(self, access: S3Access | None, attempt: Attempt) -> None:
        access, templates = access or S3Access(), attempt.templates
        self._attempt = attempt
        self._listed: dict[str, int] = {}
        endpoint = access.endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        self._endpoint = endpoint and templates.url(endpoint)
        keys = {name: getattr(access, name) for name in ("access_key", "secret_key", "session_token")}
        self._files = _filesystem(
            endpoint_override=self._endpoint,
            region=access.region and templates.fill(access.region),
            anonymous=access.anonymous,
            **{name: templates.secret(value) for name, value in keys.items() if value},
        )

    def find(self, path: str, pattern: str | None) -> dict[str, int]:
        self._attempt.meter.spend(requests=1)
        with self.classified(path):
            if pattern is None:
                found = [self._files.get_file_info(path.removeprefix("s3://"))]
            else:
                parts = pattern.removeprefix("s3://").split("/")
                fixed = next(index for index, part in enumerate(parts) if re.search(r"[*?[]", part))
                is_deep = len(parts) > fixed + 1 or parts[fixed] == "**"
                selector = pyarrow.fs.FileSelector("/".join(parts[:fixed]), allow_not_found=True, recursive=is_deep)
                found = [info for info in self._files.get_file_info(selector) if _matches(info.path.split("/"), parts)]
        self._listed = {f"s3://{info.path}": info.mtime_ns for info in found if info.is_file}
        return self._listed

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self.classified(name):
            file = self._files.open_input_file(name.removeprefix("s3://"))
        with closing(file):
            yield io.BufferedReader(_Object(self, name, file))
            with self.classified(name):
                after = self._files.get_file_info(name.removeprefix("s3://"))
            # A listing may give fractions of a second, which a single object's time lacks.
            if after.size != file.size() or after.mtime_ns // 10**9 != self._listed[name] // 10**9:
                raise failure("file.changed", f"{name} was replaced while it was read.")

    @contextmanager
    def classified(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise failure("file.changed", f"{name} was listed, but is gone.") from None
        except OSError as error:
            raise self._diagnosis(f"Reading {name} failed: {self._attempt.quoted(error)}.") from None

    def _diagnosis(self, message: str) -> SlotFailure:
        """Arrow's errors carry no status. So ask the server: if it answers, it was this request that it refused."""
        from sqai_defs.readers.http_session import Call, Session

        url = self._endpoint or f"https://s3.{self._files.region}.amazonaws.com"
        remote = Remote(url=url if "://" in url else f"https://{url}")
        try:
            with closing(Session(remote, self._attempt)) as session, session.fetch(Call(session.url), "S3"):
                pass
        except SlotFailure as probe:
            if probe.failure in TOLERABLE and probe.rule and not probe.definite:
                return SlotFailure(probe.failure, message, rule=probe.rule, retry_after=probe.retry_after)
        return failure("s3.refused", f"{message} Check the keys, the region and the bucket's policy.")


class _Object(io.RawIOBase):
    """Classifies a failed read where it happens, before a parser can take it for damaged data."""

    def __init__(self, files: S3Files, name: str, file: Any) -> None:
        self._files, self._name, self._file = files, name, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with self._files.classified(self._name):
            return int(self._file.readinto(buffer))
