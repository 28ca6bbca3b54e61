"""The shared store: objects in an S3 bucket, read through a local cache that can be deleted at any time."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pyarrow.fs

from sqai_defs.protocol.errors import UsageError
from sqai_defs.storage import durable
from sqai_defs.storage.errors import Damaged, MissingFile, ServerError
from sqai_defs.storage.objects import MARKER, Listed, LocalObjects, Objects
from sqai_defs.storage.store import RowStore, file_hash, rows_name

_TRANSFERS = 16
_CHUNK = 8 << 20
_OPTIONS = {"region", "endpoint_override", "scheme"}


class S3Objects:
    def __init__(self, url: str, cache: Path) -> None:
        self.root = cache
        self._prefix, options = _parse(url)
        with self._reaching("open"):
            self._bucket = pyarrow.fs.S3FileSystem(
                **options,
                connect_timeout=5,
                request_timeout=30,
                allow_delayed_open=True,  # a small file then takes one request, not three
            )

    def put(self, name: str, draft: Path) -> None:
        """No copy stays, so a worker that only captures doesn't fill its disk."""
        try:
            self.upload(name, draft)
        finally:
            with suppress(OSError):
                draft.unlink()

    def upload(self, name: str, path: Path) -> None:
        # In one write, since closing the stream after half of them would store half a file over a whole one.
        # pyarrow.fs.copy_files won't do: it reports success when the bucket refuses.
        with self._reaching(f"write {name} to"), pa.memory_map(str(path)) as source:
            content = source.read_buffer()
            with self._bucket.open_output_stream(f"{self._prefix}/{name}", compression=None) as target:
                target.write(content)

    def fetch(self, name: str, *, again: bool = False) -> None:
        """Rows enter the cache only if they match their name. A good copy outlives the loss of the original."""
        if not again and (self.root / name).exists():
            return
        is_rows = name.startswith("rows/")
        with self._reaching(f"read {name} from"):
            draft = durable.draft_in(self.root / "drafts")
            try:
                if not self._download(name, draft):
                    if is_rows:
                        raise self._missing(name)
                elif is_rows and rows_name(file_hash(draft)) != name:
                    raise Damaged(f"The stored file {name}", "doesn't match its hash")
                else:
                    durable.replace(draft, self.root / name)
            finally:
                draft.unlink(missing_ok=True)

    def confirm(self, name: str) -> None:
        with self._reaching(f"look for {name} in"):
            if not self._bucket.get_file_info(f"{self._prefix}/{name}").is_file:
                raise self._missing(name)

    def marker(self) -> bytes | None:
        with self._reaching(f"read {MARKER} from"), suppress(FileNotFoundError):
            return bytes(self._bucket.open_input_file(f"{self._prefix}/{MARKER}").read())
        return None

    def listing(self, folder: str) -> Iterator[Listed]:
        with self._reaching(f"list {folder} in"):
            found = self._bucket.get_file_info(pyarrow.fs.FileSelector(f"{self._prefix}/{folder}", True))
        return (Listed(f"{folder}/{each.base_name}", each.size, each.mtime_ns / 1e9) for each in found if each.is_file)

    def delete(self, name: str) -> None:
        with self._reaching(f"remove {name} from"), suppress(FileNotFoundError):
            self._bucket.delete_file(f"{self._prefix}/{name}")
        LocalObjects(self.root).delete(name)

    def _download(self, name: str, draft: Path) -> bool:
        try:
            source = self._bucket.open_input_file(f"{self._prefix}/{name}")
        except FileNotFoundError:
            return False
        with source, draft.open("wb") as target:
            shutil.copyfileobj(source, target, _CHUNK)
        return True

    def _missing(self, name: str) -> Exception:
        if self.marker() is None:
            # A gateway without its back end, or a bucket that is gone, answers "not found" to everything.
            return ServerError(f"The store s3://{self._prefix} has stopped showing any of its files.")
        return MissingFile(name)

    @contextmanager
    def _reaching(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise ServerError(f"Could not {action} the store s3://{self._prefix}: {error}") from error


class CachedRows(RowStore):
    objects: S3Objects

    def locate(self, files: Iterable[str]) -> list[str]:
        files = list(files)
        self.gather(files)
        return super().locate(files)

    def gather(self, files: Iterable[str]) -> None:
        transfer(self.objects.fetch, {rows_name(file) for file in files if not os.path.exists(self.path(file))})

    def confirm(self, files: Iterable[str]) -> None:
        transfer(self.objects.confirm, {rows_name(file) for file in files if os.path.exists(self.path(file))})


class ReadersObjects(LocalObjects):
    """For a machine that may only read the bucket: what it puts stays in its cache."""

    def __init__(self, shared: Objects) -> None:
        super().__init__(shared.root)
        self._shared = shared

    def fetch(self, name: str, *, again: bool = False) -> None:
        self._shared.fetch(name, again=again)


def transfer(act: Callable[[str], None], names: Collection[str]) -> None:
    """Several at once, since each mostly waits for the network."""
    if names:
        with ThreadPoolExecutor(_TRANSFERS, "sqai-transfer") as pool:
            list(pool.map(act, names))


def _parse(url: str) -> tuple[str, dict[str, str | None]]:
    """The bucket with its prefix, and the client's options. The URL is never quoted, since it may hold a key."""
    with suppress(ValueError):
        parts = urlsplit(url)
        given = dict(parse_qsl(parts.query, strict_parsing=True))
        if parts.scheme == "s3" and parts.netloc and "@" not in url and not parts.fragment and set(given) <= _OPTIONS:
            prefix = "/".join(filter(None, [parts.netloc, *unquote(parts.path).split("/")]))
            return prefix, {
                "region": os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
                "endpoint_override": os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
                **given,
            }
    raise UsageError(
        "invalid_settings",
        "SQAI_STORE_URL must be like s3://bucket/prefix, with no options but region, endpoint_override and scheme. "
        "Keys go where AWS clients look for them, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    )
