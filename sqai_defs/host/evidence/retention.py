"""Telling the rows that `gc --retention` removed from rows that were lost."""

from collections.abc import Sequence

from sqai_defs.host.base import Host
from sqai_defs.host.evidence.records import Removal
from sqai_defs.host.evidence.stored import signed
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.storage.errors import MissingFile
from sqai_defs.storage.ledger import Tables
from sqai_defs.storage.store import rows_name


def removals(host: Host, tables: Tables) -> list[Removal]:
    return [signed(host, Removal, record) for record in tables.records(tables.removals()).values()]


def located(host: Host, files: Sequence[str], *, in_store: bool = False) -> list[str]:
    """`store.locate`, for rows that may have been superseded. With `in_store`, a cached copy alone won't do."""
    try:
        if in_store:
            host.store.confirm(files)
        return host.store.locate(files)
    except MissingFile as missing:
        with host.ledger.reading() as tables:
            noted = removals(host, tables)
        for removal in noted:
            if missing.name in map(rows_name, removal.files):
                raise SqaiError(
                    "removed_by_retention",
                    f"The superseded rows in {missing.name} were removed by retention at {removal.removed_at}. "
                    "Use newer evidence, or restore the file from a backup.",
                ) from None
        raise
