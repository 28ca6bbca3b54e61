"""Turns a file or an in-memory table into a source: typed, checked, identified and copied into the session."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from sqai_defs.engine.session import Session
from sqai_defs.engine.sources import ConnectedTable
from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.values import ValueContract
from sqai_defs.tables.conversion import BadValue, Converter
from sqai_defs.tables.digest import PayloadDigest
from sqai_defs.tables.spelling import Spelling
from sqai_defs.tables.types import arrow_type, contract_of

_CONVERTED_AT_ONCE = 500_000


def connect_table(data: Any, session: Session) -> ConnectedTable:
    table = _as_arrow(data)
    names = table.column_names
    if not names or len(set(names)) < len(names):
        raise UsageError("invalid_source", "A table needs at least one column, and a different name for each.")
    contracts, columns = zip(*map(_converted, table.schema, table.columns), strict=True)
    schema = dict(zip(names, contracts, strict=True))
    table = pa.Table.from_arrays(list(columns), names)
    digest = PayloadDigest(schema)
    for batch in table.to_batches():
        digest.update(batch)
    # DuckDB takes `a` and `A` for one name, so it gets none of the user's.
    sql_name = session.load(table.rename_columns([f"f{place}" for place in range(len(names))]))
    return ConnectedTable(schema, digest.identity().removeprefix("sha256:"), table.num_rows, sql_name)


def _as_arrow(data: Any) -> pa.Table:
    if isinstance(data, str | PathLike):
        from sqai_defs.tables.loading import load_table

        return load_table(Path(data).expanduser())
    if isinstance(data, pa.Table):
        return data
    try:
        if type(data).__module__.partition(".")[0] == "pandas":
            # An index with a name is data. One without is only what is left of row numbers.
            return pa.Table.from_pandas(data, preserve_index=any(data.index.names))
        return pa.table(data)
    except (pa.ArrowException, AttributeError, TypeError, ValueError, OverflowError) as error:
        advice = "Connect a path, or an Arrow, pandas or polars table with one type in each column."
        raise UsageError("invalid_source", f"This {type(data).__name__} is not a table ({error}). {advice}") from None


def _converted(field: pa.Field, column: pa.ChunkedArray) -> tuple[ValueContract, pa.ChunkedArray]:
    contract = contract_of(field.type)
    converter = Converter(contract.or_null(), Spelling(), "table")
    chunks: list[pa.Array] = []
    for start in range(0, len(column), _CONVERTED_AT_ONCE):
        try:
            chunks.append(converter.convert(column.slice(start, _CONVERTED_AT_ONCE).combine_chunks()))
        except BadValue as bad:
            where = f"Row {start + bad.index + 1:,} of {field.name!r}"
            raise UsageError("invalid_source", f"{where} {bad.reason}. Correct it, or make it null.") from None
    converted = pa.chunked_array(chunks, arrow_type(contract))
    return replace(contract, nullable=converted.null_count > 0), converted
