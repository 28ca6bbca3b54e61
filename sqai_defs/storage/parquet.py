"""Writing one slot's batches to a Parquet draft, in bounded memory."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from sqai_defs.storage.errors import storing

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
                    compression="lz4",
                    use_dictionary=_repetitive_columns(table),
                    store_decimal_as_integer=True,
                    store_schema=False,
                )
                self._writer.add_key_value_metadata({"sqai_format": "sqai-rows/1"})
            if table.num_rows:
                self._writer.write_table(table)
        return self._writer


def _repetitive_columns(table: pa.Table) -> list[str]:
    """A dictionary on any other column costs more time than it saves space."""
    if table.num_rows < _SAMPLE_ROWS:
        return []
    sample = table.slice(0, _SAMPLE_ROWS)
    strings = [field.name for field in table.schema if pa.types.is_string(field.type)]
    return [name for name in strings if len(sample[name].unique()) < _SAMPLE_ROWS // 2]
