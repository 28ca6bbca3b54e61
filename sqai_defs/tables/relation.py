"""Stored Parquet parts as one DuckDB relation, and the quoting that keeps users' text as text in SQL."""

import glob
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from os import PathLike, fspath

from sqai_defs.protocol.dataset import COVERAGE_COMPLETE, PARTITION_KEY, DatasetPartition, Shape
from sqai_defs.protocol.values import Schema, ValueContract

Paths = Mapping[str, str | PathLike[str]]
"""Where each part's file is, by the hash of its bytes."""

BOOLEAN = ValueContract("boolean")

# DuckDB copies the list of labels for each file that it looks one up for, so one long list takes quadratic time.
_FILES_A_READ = 256
_SQL_TYPES = {
    "string": "VARCHAR",
    "json": "VARCHAR",
    "number": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMPTZ",
}


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: str | int | None) -> str:
    """Text, an integer, a boolean or null, as SQL."""
    if not isinstance(value, str):
        return "NULL" if value is None else str(value).upper()
    quoted = "'" + value.replace("'", "''") + "'"
    # A NUL would end the statement for DuckDB's parser.
    return "concat(" + quoted.replace("\0", "', chr(0), '") + ")" if "\0" in value else quoted


def list_literal(values: Iterable[str | int | None]) -> str:
    return f"[{','.join(map(literal, values))}]"


def sql_type(contract: ValueContract) -> str:
    if contract.type == "decimal":
        return "BIGINT" if contract.is_integer else f"DECIMAL({contract.precision},{contract.scale})"
    return _SQL_TYPES[contract.type]


def observation_fields(shape: Shape) -> Schema:
    return {**shape.observations, COVERAGE_COMPLETE: BOOLEAN}


def is_complete(partition: DatasetPartition, shape: Shape) -> bool:
    """The `coverage_complete` of a partition's rows."""
    return partition.complete and not partition.missing_fields(shape)


def observations_sql(
    shape: Shape, partitions: Sequence[DatasetPartition], paths: Paths, columns: Mapping[str, str] | None = None
) -> str:
    """A self-contained SELECT of the rows in today's types, in the order of partitions, then slots, then files.

    `columns` maps the fields wanted to their names in the result; by default, all the observation fields.
    A read that includes an unreadable partition fails with the reason.
    """
    types = observation_fields(shape)
    names = {name: name for name in types} if columns is None else columns

    def select(expressions: Mapping[str, str]) -> str:
        return "SELECT " + ", ".join(
            f"CAST({expressions.get(field, 'NULL')} AS {sql_type(types[field])}) AS {identifier(name)}"
            for field, name in names.items()
        )

    selects = []
    for partition in partitions:
        if partition.unreadable:
            # Every other column fails too: were it null, a filter on it would quietly prune the partition.
            failure = f"error({literal(partition.unreadable)})"
            failing = dict.fromkeys(names, failure) | {PARTITION_KEY: literal(partition.key)}
            selects.append(f"{select(failing)} WHERE {failure}")
    readable = (partition for partition in partitions if partition.parts and not partition.unreadable)
    for stored, alike in groupby(readable, key=lambda partition: partition.schema):
        files: list[tuple[str, str, str, bool]] = []
        for partition in alike:
            complete = is_complete(partition, shape)
            files += [(fspath(paths[p.file]), p.source, partition.key, complete) for p in partition.parts if p.rows]
        # A field called file_index hides DuckDB's own, and then each file must be read by itself.
        step = 1 if any(name.lower() == "file_index" for name in stored) else _FILES_A_READ
        for start in range(0, len(files), step):
            locations, *labels = zip(*files[start : start + step], strict=True)
            expressions = {name: f"part.{identifier(name)}" for name in stored}
            for name, values in zip((shape.source_field, PARTITION_KEY, COVERAGE_COMPLETE), labels, strict=True):
                if name in names:
                    expressions[name] = _per_file(values)
            listed = list_literal(map(glob.escape, locations))
            selects.append(f"{select(expressions)} FROM read_parquet({listed}, hive_partitioning = false) AS part")
    return "\nUNION ALL\n".join(selects) or f"{select({})} WHERE FALSE"


def _per_file(values: Sequence[str | bool]) -> str:
    if len(set(values)) == 1:
        return literal(values[0])
    return f"{list_literal(values)}[CAST(part.file_index AS BIGINT) + 1]"
