"""Writing one slot's batches to a Parquet draft, and reading them back, in bounded memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from sqai_defs.storage.errors import is_newer, newer_format, storing

FORMAT = "sqai-rows/1"

_BATCH_ROWS = 32_768
_GROUP_ROWS = 122_880  # DuckDB's own row group size
_GROUP_BYTES = 8_000_000
_SAMPLE_ROWS = 2048
_LOCAL = pyarrow.fs.LocalFileSystem()


class ParquetDraft:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.path = path
        self._schema = schema
        self._writer: pq.ParquetWriter | None = None
        self._pending: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._pending.append(batch)
        self._rows += batch.num_rows
        self._bytes += batch.get_total_buffer_size()
        if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        writer = self._flush()
        with storing("write captured rows"):
            writer.close()

    def discard(self) -> None:
        with suppress(OSError, pa.ArrowException):
            if self._writer is not None:
                self._writer.close()
        with suppress(OSError):
            self.path.unlink()

    def _flush(self) -> pq.ParquetWriter:
        table = pa.Table.from_batches(self._pending, self._schema)
        self._pending, self._rows, self._bytes = [], 0, 0
        with storing("write captured rows"):
            if self._writer is None:
                self._writer = pq.ParquetWriter(
                    str(self.path),
                    self._schema,
                    filesystem=_LOCAL,
                    store_decimal_as_integer=True,
                    store_schema=False,
                    write_batch_size=16_384,
                    **_encodings(table),
                )
                self._writer.add_key_value_metadata({"sqai_format": FORMAT})
            if table.num_rows:
                self._writer.write_table(table)
        return self._writer


def read_batches(path: str) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(path) as source, pq.ParquetFile(source, pre_buffer=False) as file:
        if is_newer(version := (file.metadata.metadata or {}).get(b"sqai_format", b"").decode("latin-1"), FORMAT):
            raise newer_format(f"The stored file {path}", version)
        # A batch never spans row groups, which are bounded in bytes.
        for group in range(file.num_row_groups):
            yield from file.iter_batches(_BATCH_ROWS, [group], use_threads=False)


def _encodings(table: pa.Table) -> dict[str, object]:
    """The writer's options that are quickest for each column, judging by the first rows."""
    if table.num_rows < _SAMPLE_ROWS:
        return {"compression": "lz4", "use_dictionary": False}
    sample = table.slice(0, _SAMPLE_ROWS)
    texts = [field.name for field in table.schema if pa.types.is_string(field.type)]
    integers = {field.name for field in table.schema if _is_stored_as_integer(field.type)}
    return {
        # Differences between integers pack smaller than lz4 makes them, in less time.
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "compression": {name: "none" if name in integers else "lz4" for name in table.column_names},
        "use_dictionary": [name for name in texts if len(sample[name].unique()) < _SAMPLE_ROWS // 2],
        "write_statistics": [name for name in table.column_names if name not in texts],
    }


def _is_stored_as_integer(type_: pa.DataType) -> bool:
    is_short_decimal = pa.types.is_decimal(type_) and type_.precision <= 18
    return bool(is_short_decimal or pa.types.is_integer(type_) or pa.types.is_temporal(type_))
