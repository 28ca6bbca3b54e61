"""A slot's first rows, with nothing recorded, and a schema to start from where there is none yet."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.reading import SlotRead, guarded, raw_batches
from sqai_defs.readers.request import Meter, ReadRequest
from sqai_defs.readers.source import SlotSource
from sqai_defs.readers.templates import Templates
from sqai_defs.tables.proposal import proposed_table
from sqai_defs.tables.spelling import Spelling

_SAMPLE_ROWS = 1000


class Peek(NamedTuple):
    rows: pa.Table
    proposed: dict[str, str] | None
    """Field names and their types, when the collection declares none."""
    partial: list[str]
    """Known only if the slot ended within the rows that were read."""


def peek(source: SlotSource, request: ReadRequest, meter: Meter, limit: int) -> Peek:
    if not request.schema:
        attempt = Attempt(source, request, meter, Templates(request))
        (result,) = guarded(_proposing(attempt, limit), attempt)
        return result
    read, taken = SlotRead(source, request, meter), []
    with closing(iter(read)) as batches:
        for batch in batches:
            taken.append(batch)
            if sum(map(len, taken)) > limit:
                break
    return Peek(pa.Table.from_batches(taken, read.schema).slice(0, limit), None, read.partial)


def _proposing(attempt: Attempt, limit: int) -> Iterator[Peek]:
    sample = []
    with closing(raw_batches(attempt)) as batches:
        for batch in batches:
            sample.append(batch)
            if sum(part.rows for part in sample) >= max(limit, _SAMPLE_ROWS):
                break
    reader = attempt.source.reader
    spelling = Spelling(
        zone=attempt.request.timezone,
        decimal=getattr(reader, "decimal", None),
        null_values=getattr(reader, "null_values", ()),
    )
    schema, table = proposed_table(sample, spelling)
    # A field's name has no dot. With an underscore it still matches the source's column.
    names = [name.replace(".", "_") for name in schema]
    proposed = dict(zip(names, map(str, schema.values()), strict=True))
    yield Peek(table.rename_columns(names).slice(0, limit), proposed, attempt.partial)
