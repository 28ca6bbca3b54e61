"""Parquet. A few bytes of it can stand for gigabytes, so each row group is sized and paid for before it is decoded."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sqai_defs.tables import limits
from sqai_defs.tables.columnar import selection, size_of, table_batch, table_batches
from sqai_defs.tables.content import Content
from sqai_defs.tables.errors import invalid
from sqai_defs.tables.names import Wanted
from sqai_defs.tables.raw import BATCH_ROWS, RawBatch

_BATCH_BYTES = 4 * limits.MIB
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}
_FEW_ROWS = 1024


def read_parquet(content: Content, wanted: Wanted) -> Iterator[RawBatch]:
    with content.seekable() as (file, spend):
        try:
            yield from _Reader(file, wanted, content.place).batches(spend)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            reason = str(error).partition("\n")[0][:200]
            raise invalid(f"{content.place} is not a whole Parquet file ({reason}). Fetch it again.") from None


def _opened(file: IO[bytes], **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        buffer_size=limits.MIB // 4,
        pre_buffer=False,
        # In nanoseconds, an INT96 time after 2262 would wrap around.
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        **options,
    )


class _Reader:
    def __init__(self, file: IO[bytes], wanted: Wanted, place: str) -> None:
        self._wanted, self._place = wanted, place
        self._parquet = _opened(file)
        schema = self._parquet.schema_arrow
        kept = sorted({path[0] for path in selection(schema, wanted, place).values()}) or [0]
        self._schema = pa.schema([schema.field(at) for at in kept])
        prefixes = tuple(f"{name}." for name in self._schema.names)
        self._leaves = {
            at: leaf for at, leaf in enumerate(self._parquet.schema) if f"{leaf.path}.".startswith(prefixes)
        }
        texts = [at for at, leaf in self._leaves.items() if leaf.physical_type == "BYTE_ARRAY"]
        self._unexpanded = _opened(
            file, metadata=self._parquet.metadata, read_dictionary=texts, arrow_extensions_enabled=False
        )

    def batches(self, spend: Callable[[int], None]) -> Iterator[RawBatch]:
        rows = 0
        for group in range(self._parquet.num_row_groups):
            paid = self._stated_bytes(group)
            spend(paid)
            batch_rows = self._batch_rows(group, paid)
            for decoded in self._parquet.iter_batches(batch_rows, [group], self._schema.names, use_threads=False):
                # Parquet's reader trusts a file's claim that its text is UTF-8.
                decoded.validate(full=True)
                batch = table_batch(decoded, self._wanted, self._place, rows)
                size = size_of(batch)
                spend(max(size - paid, 0))
                paid, rows = max(paid - size, 0), rows + batch.rows
                yield batch
        if not rows:
            yield from table_batches(pa.RecordBatchReader.from_batches(self._schema, []), self._wanted, self._place)

    def _stated_bytes(self, group: int) -> int:
        """The least that the row group decodes to, by its metadata."""
        size, metadata = 0, self._parquet.metadata.row_group(group)
        for at, leaf in self._leaves.items():
            chunk, width = metadata.column(at), leaf.length or _WIDTHS.get(leaf.physical_type, 8)
            size += max(chunk.total_uncompressed_size, chunk.num_values * width)
        self._check_rows(size // max(metadata.num_rows, 1), limits.ROW_BYTES)
        return size

    def _batch_rows(self, group: int, stated: int) -> int:
        """As many as are small on average, and bearable if each repeats the longest text of every dictionary."""
        metadata = self._parquet.metadata.row_group(group)
        rows, worst = min(_BATCH_BYTES * metadata.num_rows // (stated + 1) + 1, 2 * BATCH_ROWS), 0
        for chunk in map(metadata.column, self._leaves):
            if "DELTA_BYTE_ARRAY" in chunk.encodings:
                # Nothing tells how long the prefixes are that these values share.
                rows = min(rows, _FEW_ROWS)
            elif chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and metadata.num_rows:
                path = [chunk.path_in_schema]
                first = next(self._unexpanded.iter_batches(min(rows, _FEW_ROWS), [group], path, use_threads=False))
                worst += max(map(_longest_entry, first.columns)) * chunk.num_values // metadata.num_rows
        self._check_rows(worst, limits.DOCUMENT_BYTES)
        return int(min(rows, limits.ROW_BYTES // (worst + 1) + 1))

    def _check_rows(self, size: int, most: int) -> None:
        if size > most:
            raise limits.exceeded(f"{self._place} has rows past the limit of {limits.ROW_BYTES // limits.MIB} MiB.")


def _longest_entry(array: pa.Array) -> int:
    if isinstance(array, pa.StructArray):
        return max(map(_longest_entry, array.flatten()))
    if pa.types.is_nested(array.type):
        return _longest_entry(array.values)
    return int(pc.max(pc.binary_length(array.dictionary)).as_py() or 0) if pa.types.is_dictionary(array.type) else 0
