"""A file as a table when there is no declared schema to read it by."""

from pathlib import Path

import pyarrow as pa

from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.tables.content import Content
from sqai_defs.tables.formats import Layout, parse
from sqai_defs.tables.proposal import proposed_table
from sqai_defs.tables.spelling import Spelling


def load_table(path: Path) -> pa.Table:
    try:
        with path.open("rb") as file:
            content = Content.of_file(str(path), file, lambda size: None)
            schema, table = proposed_table(parse(content, Layout(), None), Spelling())
    except OSError as error:
        raise UsageError("invalid_source", f"{path} can't be read: {error.strerror}.") from None
    except SlotFailure as error:
        raise UsageError("invalid_source", f"{error.message} A collection's `file` slot takes such keys.") from None
    for index, (name, contract) in enumerate(schema.items()):
        if contract.type == "json":
            table = table.set_column(index, name, table[name].cast(pa.json_()))
    return table
