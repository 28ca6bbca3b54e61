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
from sqai_defs.readers.classification import failure, misconfigured
from sqai_defs.readers.files import is_hidden
from sqai_defs.readers.source import Remote, S3Access
from sqai_defs.tables.formats import format_of

_STALL_SECONDS = 30
_VERSION = ("ETag", "Content-Length", "Last-Modified")
# Arrow's errors have no member for the AWS SDK's code, the HTTP status or curl's code, but state them in a fixed form.
_CODES = re.compile(r"AWS Error (\w+)(?: \(HTTP status (\d+)\))? during \w+ operation:(?: curlCode: (\d+))?")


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
        key = _key(path)
        with self.classified(path):
            found = [self._files.get_file_info(key)] if pattern is None else self._matching(key, pattern)
        files = [info for info in found if info.is_file]
        for folder in (info.path for info in found if info.type == pyarrow.fs.FileType.Directory):
            # Spark saves a table as a folder named like a file, which a glob must not pass over.
            is_table = format_of(folder) and not path.endswith("*")
            if (pattern is None or is_table) and not any(info.path.startswith(f"{folder}/") for info in files):
                raise misconfigured(f"s3://{folder} is a folder. To read it, use a glob such as s3://{folder}/*.csv.")
        return {f"s3://{info.path}": info.mtime_ns for info in files}

    def _matching(self, key: str, pattern: str) -> list[pyarrow.fs.FileInfo]:
        parts = pattern.removeprefix("s3://").split("/")
        fixed = next(index for index, part in enumerate(parts) if re.search(r"[*?[]", part))
        is_deep = len(parts) > fixed + 1 or parts[fixed] == "**"
        selector = pyarrow.fs.FileSelector("/".join(parts[:fixed]), allow_not_found=True, recursive=is_deep)
        listed = self._files.get_file_info(selector)
        # As on a disk, report[1].csv is the object of that name if there is one, and not report1.csv.
        named = [info for info in listed if info.path == key and info.is_file]
        return named or [info for info in listed if _matches(info.path.split("/"), parts)]

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self.classified(name):
            file = self._files.open_input_file(_key(name))
        with closing(file):
            yield io.BufferedReader(_Object(self, name, file))
            # Each block was a request of its own, for whatever the key held by then.
            with self.classified(name), self._files.open_input_file(_key(name)) as newest:
                if any(file.metadata().get(header) != newest.metadata().get(header) for header in _VERSION):
                    raise failure("file.changed", f"{name} was replaced while it was read.")

    @contextmanager
    def classified(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise failure("file.changed", f"{name} was listed, but is gone.") from None
        except OSError as error:
            rule = _rule(str(error))
            if rule == "curl.35":
                rule = self._outage() or rule
            advice = " Check the keys, the region and the bucket's policy." * (rule == "s3.refused")
            raise failure(rule, f"Reading {name} failed: {self._attempt.quoted(error)}.{advice}") from None

    def _outage(self) -> str | None:
        """curl has one code for a server that hangs up in the handshake and for one without TLS, so we ask again."""
        from sqai_defs.readers.http_session import Call, Session

        url = self._endpoint or f"https://s3.{self._files.region}.amazonaws.com"
        remote = Remote(url=url if "://" in url else f"https://{url}")
        try:
            with closing(Session(remote, self._attempt)) as session, session.fetch(Call(session.url), "S3"):
                pass
        except SlotFailure as probe:
            if probe.failure in TOLERABLE and not probe.definite:
                return probe.rule
        return None


def _key(name: str) -> str:
    if "//" in (key := name.removeprefix("s3://")):
        raise misconfigured(f"{name} has two slashes in a row. Such a key can't be read, so use one.")
    return key


def _rule(error: str) -> str:
    if not (codes := _CODES.search(error)):
        return "s3.other"
    name, status, curl = codes.groups()
    if curl:
        return f"curl.{curl}"
    if status and (int(status) >= 500 or status in ("408", "429")):
        return f"http.{status}"
    is_busy = name in ("INTERNAL_FAILURE", "REQUEST_TIMEOUT", "SERVICE_UNAVAILABLE", "SLOW_DOWN", "THROTTLING")
    return f"s3.{name}" if is_busy else "s3.refused"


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
