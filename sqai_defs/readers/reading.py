"""One attempt at a slot: its rows in the declared schema, or a `SlotFailure` that is safe to show and store."""

from collections.abc import Generator, Iterator
from contextlib import closing
from importlib import import_module
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.readers.admission import asks_only_for
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import exception_rule, failure, misconfigured
from sqai_defs.readers.request import Meter, ReadRequest, captured_schema
from sqai_defs.readers.shaping import Shaper, shown
from sqai_defs.readers.source import SlotSource
from sqai_defs.readers.templates import Templates
from sqai_defs.tables.arrays import from_numpy
from sqai_defs.tables.identity import IdentityCheck
from sqai_defs.tables.raw import RawBatch
from sqai_defs.tables.turns import turn
from sqai_defs.tables.types import arrow_schema

_T = TypeVar("_T")

# Loaded on first use, since each brings its own libraries.
_READERS = {"file": "files", "http": "http_pages", "sql": "databases", "model": "model", "python": "python_slot"}


def raw_batches(attempt: Attempt) -> Generator[RawBatch, None, None]:
    kind = attempt.source.kind
    yield from import_module(f"sqai_defs.readers.{_READERS[kind]}").read(attempt.source.reader, attempt)


def guarded(items: Iterator[_T], attempt: Attempt) -> Generator[_T, None, None]:
    """The items, with any exception replaced by a classified failure that carries no secret and no cause."""
    try:
        yield from items
        return
    except SlotFailure as error:
        found = error
    except SqaiError as error:
        found = misconfigured(error.message)
    except Exception as error:
        message = f"The read failed with {type(error).__name__}: {attempt.quoted(error)}"
        found = failure(exception_rule(error), message)
    # An interrupted call fails in its own way, but the cause is what ended the attempt.
    try:
        attempt.meter.spend()
    except SlotFailure as ended:
        found = ended
    message = attempt.templates.redact(found.message)
    raise SlotFailure(found.failure, message, rule=found.rule, retry_after=found.retry_after, definite=found.definite)


class SlotRead:
    """Iterate once. Afterwards `partial` holds the reasons why the rows may not be all, or nothing."""

    def __init__(self, source: SlotSource, request: ReadRequest, meter: Meter) -> None:
        self._attempt = Attempt(source, request, meter, Templates(request))
        self.partial = self._attempt.partial
        self.schema = arrow_schema(captured_schema(request.schema, request.identity))

    def __iter__(self) -> Generator[pa.RecordBatch, None, None]:
        return guarded(self._batches(), self._attempt)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        attempt, identity = self._attempt, self._attempt.request.identity
        shaper, rows = Shaper(attempt), 0
        with closing(raw_batches(attempt)) as batches, closing(IdentityCheck(identity)) as check:
            for raw in batches:
                with turn(rows=raw.rows):
                    columns, row_numbers = shaper.shape(raw)
                    if not len(row_numbers):
                        continue
                    if not identity:
                        columns.append(from_numpy(np.arange(rows + 1, rows + len(row_numbers) + 1)))
                    batch = pa.RecordBatch.from_arrays(columns, schema=self.schema)
                    if identity:
                        check.add(batch, raw.place, row_numbers)
                rows += batch.num_rows
                yield batch
            # An interrupted stream can look like one that ended.
            attempt.meter.spend()
            if duplicate := check.duplicate():
                key = ", ".join(f"{name} = {shown(attempt, name, value)}" for name, value in duplicate.key.items())
                raise failure(
                    "data.duplicate",
                    f"{duplicate.second} has the same identity as {duplicate.first}: {key}. "
                    "Remove one, or add a field to `identity`.",
                )
        self._conclude(shaper, rows)

    def _conclude(self, shaper: Shaper, rows: int) -> None:
        if shaper.no_data_rows and not rows:
            raise failure("marker.no_data", "The provider marked every row as having no data.", definite=True)
        if shaper.no_data_rows:
            self.partial.append(
                f"unavailable_when: {shaper.no_data_rows} of {shaper.no_data_rows + rows} rows had no data"
            )
        if shaper.partial_rows:
            self.partial.append(f"partial_when: {shaper.partial_rows} of {rows} rows are marked partial")
        for key, where in shaper.absent_keys.suspects().items():
            where = self._attempt.templates.redact(where)
            self.partial.append(
                f"absent key: no row of {where} has {key!r}. If it was renamed, list its names in `columns`; if it is "
                "often left out, set `sparse: true` there"
            )
        source, before, after = self._attempt.source, shaper.rows_before_window, shaper.rows_after_window
        window, is_one_sided = self._attempt.request.window, not rows and bool(before) != bool(after)
        if window and is_one_sided and source.expect_rows is None and asks_only_for(source, window):
            self.partial.append(
                f"window: all {before + after:,} rows are {'before' if before else 'after'} it, so they may be another "
                "period's. If that means no rows, set `expect_rows: 0`"
            )
        if rows < (expected := source.expect_rows or 0):
            self.partial.append(f"expect_rows: {rows} of {expected} rows")
