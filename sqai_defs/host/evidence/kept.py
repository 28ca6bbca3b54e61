"""The heads that the warehouse file remembers, apart from the ledger, so that an older copy of the ledger shows."""

from typing import NamedTuple

from sqai_defs.storage.ledger import Head, Tables


class Kept(NamedTuple):
    """Of one collection, when its views were last refreshed."""

    sequence: int
    publication_cid: str | None
    states: list[Head]

    def missing_from(self, tables: Tables, name: str) -> list[str]:
        lost = [
            f"The state {head.state_cid} of {name} {head.partition_key}"
            for head in sorted(set(self.states).difference(tables.heads(name)))
            if not tables.has_state(head)
        ]
        if self.sequence and tables.publication_cid(name, self.sequence) != self.publication_cid:
            lost.insert(0, f"The publication {self.publication_cid} of {name}")
        return lost
