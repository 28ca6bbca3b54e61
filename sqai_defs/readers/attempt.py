"""What every reader has at hand during one attempt."""

from dataclasses import dataclass, field, fields

from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.readers.classification import failure
from sqai_defs.readers.request import Meter, ReadRequest
from sqai_defs.readers.source import Formatted, SlotSource
from sqai_defs.readers.templates import Templates
from sqai_defs.tables.formats import Layout


@dataclass
class Attempt:
    source: SlotSource
    request: ReadRequest
    meter: Meter
    templates: Templates
    partial: list[str] = field(default_factory=list)

    @property
    def wanted(self) -> list[str] | None:
        """The source's columns that the schema needs, or None for all when there is no schema yet."""
        columns = {name: self.source.column(name) for name in self.request.schema}
        names = [column.from_ or name for name, column in columns.items() if not column.is_constant]
        return list(dict.fromkeys(names)) if columns else None

    def spend_bytes(self, size: int) -> None:
        self.meter.spend(bytes=size)

    def missing(self, what: str) -> SlotFailure:
        if self.source.missing == "unavailable":
            return failure("missing.unavailable", f"{what}.", definite=True)
        return failure("missing.fail", f"{what}. If it may be late, set `missing: unavailable`.")

    def quoted(self, words: object) -> str:
        """A provider's own words, to follow a colon. They may hold any row, so a field policy hides them."""
        if self.request.collection in self.request.policy.allowed_fields:
            return "(its words are withheld by the policy)"
        text = " ".join(self.templates.redact(str(words)).split())[:300]
        return "".join(character if character.isprintable() else "?" for character in text)


def layout_of(reader: Formatted) -> Layout:
    return Layout(**{key.name: getattr(reader, key.name) for key in fields(Layout)})
