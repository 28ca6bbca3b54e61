"""Running one read under its meter, into a Parquet draft.

The read has a thread of its own, so that one stuck in a call that nothing can interrupt still ends on time. Such a
thread is left behind with a closed meter, and can spend and store nothing.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from sqai_defs.host.capture.meter import AttemptMeter
from sqai_defs.host.capture.planning import AdmittedSlot
from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.readers.reading import SlotRead
from sqai_defs.readers.request import captured_schema
from sqai_defs.storage.errors import StorageError
from sqai_defs.storage.parquet import ParquetDraft
from sqai_defs.tables.digest import PayloadDigest
from sqai_defs.tables.turns import SMALL_ROWS, turn
from sqai_defs.tables.types import arrow_schema

_T = TypeVar("_T")

_WATCH_SECONDS = 0.1
_GRACE_SECONDS = 0.5


class Drafted(NamedTuple):
    path: Path
    payload: str
    rows: int
    partial: list[str]


def read_into(path: Path, slot: AdmittedSlot, meter: AttemptMeter) -> Drafted:
    """Raises `SlotFailure`, and then leaves no draft."""
    return watched(lambda: _copy(path, slot, meter), meter)


def watched(read: Callable[[], _T], meter: AttemptMeter) -> _T:
    """Run `read` while keeping its time granted, and stop it when the meter ends the attempt."""
    reader = _Reader(read)
    reader.start()
    try:
        while reader.is_alive():
            reader.join(min(_WATCH_SECONDS, meter.seconds_covered()))
            if reader.is_alive() or reader.error:
                meter.spend()
    except SlotFailure:
        meter.interrupt()
        reader.join(_GRACE_SECONDS)
        raise
    if reader.error:
        raise reader.error
    return reader.result


class _Reader(threading.Thread, Generic[_T]):
    result: _T

    def __init__(self, read: Callable[[], _T]) -> None:
        super().__init__(name="sqai-read", daemon=True)
        self._read = read
        self.error: SlotFailure | None = None

    def run(self) -> None:
        try:
            self.result = self._read()
        except SlotFailure as failure:
            self.error = failure
        except StorageError as error:
            self.error = SlotFailure(FailureClass.STORAGE_FAILURE, error.message, rule="host.store")
        except BaseException as error:
            # Its text may hold a secret or a row, and we can't know.
            message = f"sqai-defs failed with {type(error).__name__}. Please report it."
            self.error = SlotFailure(FailureClass.ENGINE_FAILURE, message, rule="host.fault")


def _copy(path: Path, slot: AdmittedSlot, meter: AttemptMeter) -> Drafted:
    request = slot.request
    schema = captured_schema(request.schema, request.identity)
    read, digest = SlotRead(slot.source, request, meter), PayloadDigest(schema)
    draft = ParquetDraft(path, arrow_schema(schema))

    def keep(batch: pa.RecordBatch) -> None:
        with turn(rows=batch.num_rows):
            digest.update(batch)
        draft.write(batch)

    try:
        # A large batch is hashed and written on another core while the next is parsed.
        with ThreadPoolExecutor(1, "sqai-write") as writer:
            keeping: Future[None] | None = None
            for batch in read:
                meter.spend()
                if keeping:
                    keeping.result()
                if batch.num_rows < SMALL_ROWS:
                    keep(batch)
                else:
                    keeping = writer.submit(keep, batch)
            if keeping:
                keeping.result()
        with turn(rows=digest.rows):
            draft.finish()
        meter.spend()
    except BaseException:
        draft.discard()
        raise
    return Drafted(path, digest.identity(), digest.rows, list(read.partial))
