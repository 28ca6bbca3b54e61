"""Keeping `.sqai/warehouse.duckdb` in step with the ledger.

Even a reader locks writers out of a DuckDB file. So we never open the file itself: we change a copy, and swap it in.
"""

import shutil
import socket
import tempfile
from collections.abc import Iterable
from pathlib import Path

import duckdb

from sqai_defs.host.base import Host
from sqai_defs.host.evidence.kept import Kept
from sqai_defs.host.evidence.status import standings
from sqai_defs.host.publishing.duck import connect
from sqai_defs.host.publishing.views import PRIVATE, TABLES, heads_statement, private, status_statement, view_statements
from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.errors import SqaiError, UsageError
from sqai_defs.storage import durable
from sqai_defs.storage.errors import Damaged, StorageError, newer_format, storing
from sqai_defs.storage.ledger import Head
from sqai_defs.tables.relation import identifier, literal

FORMAT = 1

_LOCK_SECONDS = 600
_VIEWS = ("observations", "coverage", "partitions")
# Small blocks keep the file, and so each copy, small. The storage version lets older DuckDB clients attach it.
_ATTACH = "ATTACH {} AS warehouse (BLOCK_SIZE 16384, STORAGE_VERSION 'v1.2.0')"
_OBJECTS = " UNION ALL ".join(
    f"SELECT schema_name, {column} FROM duckdb_{kind}() WHERE database_name = 'warehouse' AND {made}"
    for kind, column, made in (
        ("schemas", "NULL", "schema_name != 'main'"),
        ("tables", "table_name", "true"),
        ("indexes", "index_name", "true"),
        ("sequences", "sequence_name", "true"),
        ("views", "view_name", "NOT internal"),
        ("types", "type_name", "NOT internal"),
        ("functions", "function_name", "NOT internal"),
    )
)


def warehouse_path(host: Host) -> Path:
    return host.state_folder / "warehouse.duckdb"


def refresh_warehouse(host: Host, names: Iterable[str] | None = None) -> Path:
    """Bring the views of `names`, by default of every collection, up to date. Gives the file's path."""
    target = warehouse_path(host)
    draft = target.with_name("warehouse.draft")
    # The file is this machine's own, even when the ledger is shared.
    lock = host.ledger.database.lock(f"the views at {socket.gethostname()}:{target}", wait=_LOCK_SECONDS)
    with lock, storing("update the views"):
        _remove(draft)
        if target.with_name(f"{target.name}.wal").exists():
            raise _not_ours(target, "another program has written to it")
        try:
            if target.exists():
                shutil.copyfile(target, draft)
            with connect(host.state_folder) as connection:
                changed = _update(host, connection, draft, names)
            if changed:
                durable.replace(draft, target)
        except duckdb.Error as error:
            raise StorageError(f"Could not update {target}: {error} If it is damaged, delete it.") from error
        finally:
            _remove(draft)
    return target


def kept_heads(host: Host) -> dict[str, Kept]:
    """What the file remembers of each collection's ledger."""
    target = warehouse_path(host)
    if not target.exists():
        return {}
    try:
        with storing("read the views"), tempfile.TemporaryDirectory() as folder, connect(Path(folder)) as connection:
            copy = shutil.copyfile(target, f"{folder}/warehouse.duckdb")
            connection.execute(f"ATTACH {literal(copy)} AS warehouse (READ_ONLY); USE warehouse")
            return {name: _kept(connection, name) for name in _entries(connection, target)}
    except duckdb.Error as error:
        problem = f"can't be read ({str(error).splitlines()[0]}). It holds only views, so it can be deleted"
        raise Damaged(f"The file {target}", problem) from None


def _kept(connection: duckdb.DuckDBPyConnection, name: str) -> Kept:
    sql = f"SELECT sequence, publication_cid FROM {PRIVATE}.collections WHERE name = {literal(name)}"
    ((sequence, publication_cid),) = connection.execute(sql).fetchall()
    states = connection.execute(f"FROM {private(name, 'heads')}").fetchall()
    return Kept(sequence, publication_cid, list(map(Head._make, states)))


def _refuse_if_behind(host: Host, connection: duckdb.DuckDBPyConnection, name: str) -> None:
    """A refresh would erase the only sign that the ledger was put back to an older copy."""
    with host.ledger.reading() as tables:
        lost = _kept(connection, name).missing_from(tables, name)
    if lost:
        raise SqaiError(
            "ledger_behind",
            f"The views were not updated. {lost[0]} is known to them but not to the ledger, which may be an older "
            f"copy. Put the newer ledger back or, if you restored this one on purpose, delete {warehouse_path(host)}.",
        )


def _remove(database: Path) -> None:
    database.unlink(missing_ok=True)
    database.with_name(f"{database.name}.wal").unlink(missing_ok=True)


def _update(host: Host, connection: duckdb.DuckDBPyConnection, draft: Path, names: Iterable[str] | None) -> bool:
    existed = draft.exists()
    connection.execute(f"ATTACH {literal(str(draft))} AS warehouse" if existed else _ATTACH.format(literal(str(draft))))
    connection.execute("USE warehouse; BEGIN")
    made = _contents(connection, warehouse_path(host)) if existed else {}
    declared = host.collection_names()
    statements = [statement for name in made if name not in declared for statement in _dropping(name)]
    wanted = set(declared if names is None else names)
    for name in made:
        if name in wanted or name not in declared:
            _refuse_if_behind(host, connection, name)
    for name in declared:
        if name in wanted or name not in made:
            try:
                statements += _updating(host, name, made.get(name))
            except UsageError:
                # One collection's broken declaration must not hold up another's views.
                if name in wanted:
                    raise
    if existed and not statements:
        return False
    connection.execute(f"CREATE SCHEMA IF NOT EXISTS {PRIVATE}")
    connection.execute(
        f"CREATE TABLE IF NOT EXISTS {PRIVATE}.collections"
        " (name VARCHAR, format INTEGER, views VARCHAR, status VARCHAR, sequence BIGINT, publication_cid VARCHAR)"
    )
    for statement in statements:
        connection.execute(statement)
    connection.execute("COMMIT; CHECKPOINT")
    return True


def _entries(connection: duckdb.DuckDBPyConnection, target: Path) -> dict[str, tuple[str, str]]:
    """Each collection in the file, with the versions of its views and its status."""
    ours = f"database_name = 'warehouse' AND schema_name = '{PRIVATE}' AND table_name = 'collections'"
    if not connection.execute(f"SELECT 1 FROM duckdb_tables() WHERE {ours}").fetchall():
        return {}
    rows = connection.execute(f"SELECT name, format, views, status FROM {PRIVATE}.collections").fetchall()
    if (found := max((row[1] for row in rows), default=FORMAT)) > FORMAT:
        raise newer_format(str(target), found)
    return {name: (views, status) for name, _, views, status in rows}


def _contents(connection: duckdb.DuckDBPyConnection, target: Path) -> dict[str, tuple[str, str]]:
    """Its entries. Refuses a file that holds anything else."""
    objects, entries = set(connection.execute(_OBJECTS).fetchall()), _entries(connection, target)
    ours = {(PRIVATE, None), (PRIVATE, "collections")}
    for name in entries:
        ours |= {(name, None), *((name, view) for view in _VIEWS), *((PRIVATE, f"{name}/{table}") for table in TABLES)}
    if foreign := sorted(".".join(filter(None, each)) for each in objects - ours):
        raise _not_ours(target, f"it holds {', '.join(foreign[:5])}, which we didn't make")
    return entries


def _updating(host: Host, name: str, made: tuple[str, str] | None) -> list[str]:
    collection = host.collection(name)
    found = standings(host, name)
    published = [each.publication for each in found.values() if each.publication]
    head = max(published, key=lambda row: row.sequence, default=None)
    sequence, publication_cid = (head.sequence, head.publication_cid) if head else (0, None)
    with host.ledger.reading() as tables:
        status = f"{status_statement(name, found)}; {heads_statement(name, tables.heads(name))}"
    month = host.clock.now().strftime("%Y-%m")  # moves the calendar's horizon on
    versions = cid([collection.digest, publication_cid, str(host.store.objects.root), month]), cid(status)
    if made == versions:
        return []
    views = [] if made and made[0] == versions[0] else list(view_statements(host, collection))
    entry = ", ".join(map(literal, (name, FORMAT, *versions, sequence, publication_cid)))
    return [status, *views, _forgetting(name), f"INSERT INTO {PRIVATE}.collections VALUES ({entry})"]


def _forgetting(name: str) -> str:
    return f"DELETE FROM {PRIVATE}.collections WHERE name = {literal(name)}"


def _dropping(name: str) -> list[str]:
    tables = [f"DROP TABLE IF EXISTS {private(name, table)}" for table in TABLES]
    return [f"DROP SCHEMA IF EXISTS {identifier(name)} CASCADE", *tables, _forgetting(name)]


def _not_ours(target: Path, why: str) -> SqaiError:
    return SqaiError(
        "warehouse_not_ours",
        f"The views were not updated, because that would replace {target} and {why}. Move the file away, keep your own "
        "objects in a database that attaches ours read-only, and run `sqai-defs integrate` again.",
    )
