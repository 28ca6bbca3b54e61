"""JSON keys that may have been renamed. A row may leave a key out, so a renamed one would quietly read as null."""

from sqai_defs.protocol.values import Schema
from sqai_defs.readers.source import SlotSource
from sqai_defs.tables.raw import RawBatch

_TELLING_ROWS = 5


class AbsentKeys:
    """Watches the keys that hold numbers or that `columns` names."""

    def __init__(self, source: SlotSource, schema: Schema) -> None:
        columns = {name: source.column(name) for name in schema}
        self._watched = [
            column.from_ or name
            for name, column in columns.items()
            if (column.from_ or schema[name].type in ("number", "decimal"))
            and not (column.sparse or column.is_constant)
        ]
        self._reads_files = source.file is not None
        self._unseen: dict[str, list[str]] = {}  # by file or page
        self._seen: set[str] = set()
        self._usual: set[str] = set()  # in every row of some batch

    def note(self, batch: RawBatch) -> None:
        if batch.rows:
            present = {key for key in self._watched if key not in batch.absent}
            self._seen |= present
            if batch.rows >= _TELLING_ROWS:
                self._usual |= present.difference(batch.uneven)
            unseen = self._unseen.get(batch.place, self._watched)
            self._unseen[batch.place] = [key for key in unseen if key not in present]

    def suspects(self) -> dict[str, str]:
        """Each key that a whole file or page lacks, with the first such. A page may lack one that is never usual."""
        found: dict[str, str] = {}
        for place, keys in self._unseen.items():
            for key in keys:
                if self._reads_files or key in self._usual or key not in self._seen:
                    found.setdefault(key, place)
        return found
