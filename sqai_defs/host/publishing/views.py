"""The SQL behind one collection's views in the warehouse file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from sqai_defs.host.base import Host
from sqai_defs.host.clock import stamp
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.status import Standing
from sqai_defs.host.publishing.published import dataset_partitions
from sqai_defs.protocol.dataset import COVERAGE_FIELDS
from sqai_defs.storage.ledger import Head
from sqai_defs.tables.relation import identifier, is_complete, literal, observations_sql, sql_type

PRIVATE = "_sqai"
"""The schema of the small tables that the views are made from."""

# Windows this far ahead are written too, and each appears when it ends, so a stopped pipeline shows as missing data.
_HORIZON = timedelta(days=400)

_CALENDAR = {
    "partition_key": "VARCHAR",
    "position": "BIGINT",
    "window_start": "TIMESTAMPTZ",
    "window_end": "TIMESTAMPTZ",
}
_SLOTS = {"source": "VARCHAR", "first": "BIGINT", "stop": "BIGINT"}
_STATUS = {"partition_key": "VARCHAR", "status": "VARCHAR", "stale": "BOOLEAN"}
_HEADS = {"partition_key": "VARCHAR", "execution_cid": "VARCHAR", "revision": "BIGINT", "state_cid": "VARCHAR"}
_PUBLISHED = {
    "partition_key": "VARCHAR",
    "binding_cid": "VARCHAR",
    "integrated_at": "TIMESTAMPTZ",
    "coverage_complete": "BOOLEAN",
    "rows": "BIGINT",
    "missing_fields": "VARCHAR[]",
}
_COVERAGE = {name: sql_type(contract) for name, contract in COVERAGE_FIELDS.items()}

TABLES = ("calendar", "slots", "status", "published", "coverage", "heads")


def private(collection: str, table: str) -> str:
    return f"{PRIVATE}.{identifier(f'{collection}/{table}')}"


def status_statement(collection: str, standings: Mapping[str, Standing]) -> str:
    rows = [(key, standing.status, standing.is_stale) for key, standing in standings.items()]
    return _table(private(collection, "status"), _STATUS, rows)


def heads_statement(collection: str, heads: Sequence[Head]) -> str:
    return _table(private(collection, "heads"), _HEADS, heads)


def view_statements(host: Host, collection: Collection) -> Iterator[str]:
    """Everything but the status table, which must exist already."""
    name, schema = collection.name, identifier(collection.name)
    published = dataset_partitions(host, collection, [], only=False)
    summaries = []
    for each in published:
        missing, rows = each.missing_fields(collection.shape), sum(part.rows for part in each.parts)
        complete = is_complete(each, collection.shape) and not each.unreadable
        summaries.append((each.key, each.binding_cid, each.integrated_at, complete, rows, missing))
    yield _table(private(name, "published"), _PUBLISHED, summaries)
    yield _table(
        private(name, "coverage"), _COVERAGE, [(each.key, *slot) for each in published for slot in each.coverage]
    )
    slots = [(slot.name, slot.active.start, slot.active.stop) for slot in collection.slots.values()]
    yield _table(private(name, "slots"), _SLOTS, slots)
    yield _table(private(name, "calendar"), _CALENDAR, list(_calendar(host, collection)))

    files = {part.file for each in published for part in each.parts}
    host.store.gather(files)
    observations = observations_sql(collection.shape, published, {file: host.store.path(file) for file in files})
    yield f"CREATE SCHEMA IF NOT EXISTS {schema}"
    yield f"CREATE OR REPLACE VIEW {schema}.observations AS {observations}"
    expected = f"""
        {private(name, "calendar")} AS calendar
        LEFT JOIN {private(name, "published")} AS published USING (partition_key)
        LEFT JOIN {private(name, "status")} AS standing USING (partition_key)
    """
    is_expected = f"""
        (binding_cid IS NOT NULL OR (window_end IS NULL OR window_end <= now() OR standing.status IS NOT NULL)
            AND EXISTS (FROM {private(name, "slots")} WHERE position >= first AND position < stop))
    """
    yield f"""
        CREATE OR REPLACE VIEW {schema}.partitions AS
        SELECT partition_key, window_start, window_end, coalesce(status, 'missing') AS status, binding_cid,
            integrated_at, coalesce(coverage_complete, false) AS coverage_complete, coalesce(stale, false) AS stale,
            "rows", missing_fields
        FROM {expected} WHERE {is_expected} ORDER BY position
    """
    yield f"""
        CREATE OR REPLACE VIEW {schema}.coverage AS
        FROM {private(name, "coverage")}
        UNION ALL
        SELECT partition_key, slot.source, 'not_integrated', NULL, NULL, NULL
        FROM {expected} JOIN {private(name, "slots")} AS slot ON position >= slot.first AND position < slot.stop
        WHERE binding_cid IS NULL AND {is_expected}
    """


def _calendar(host: Host, collection: Collection) -> Iterator[tuple[object, ...]]:
    partitions = collection.partitions
    for position, key in enumerate(partitions.keys(partitions.begun(host.clock.now() + _HORIZON))):
        window = partitions.window(key)
        yield key, position, *(map(stamp, window) if window else (None, None))


def _table(name: str, columns: Mapping[str, str], rows: Sequence[Sequence[object]]) -> str:
    """The rows go in as one JSON text, which is far quicker to parse than as many SQL literals."""
    by_column = {column: [row[index] for row in rows] for index, column in enumerate(columns)}
    structure = json.dumps({column: [kind] for column, kind in columns.items()})
    selected = ", ".join(f"unnest(data.{identifier(column)}) AS {identifier(column)}" for column in columns)
    data = f"from_json_strict({literal(json.dumps(by_column))}, {literal(structure)})"
    return f"CREATE OR REPLACE TABLE {name} AS SELECT {selected} FROM (SELECT {data} AS data)"
