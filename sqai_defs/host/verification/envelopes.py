"""One execution as ActQL's envelopes, each a file of canonical JSON. `export` writes them, and `verify` compares."""

import hashlib
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from sqai_defs.host.evidence.records import BindingLink
from sqai_defs.host.evidence.stored import ReplayedExecution
from sqai_defs.host.publishing.integration import stored_binding
from sqai_defs.host.verification.inline_rows import json_rows
from sqai_defs.protocol.cid import Json, canonical
from sqai_defs.protocol.errors import ProtocolError, SqaiError
from sqai_defs.protocol.evidence import admit_evidence, make_execution_evidence, make_inputs
from sqai_defs.protocol.union import bind_inline
from sqai_defs.protocol.values import schema_from_wire
from sqai_defs.storage.errors import storing
from sqai_defs.storage.parquet import read_batches
from sqai_defs.storage.store import RowStore

PATTERNS = ("collection_*.json", "read_collection_*.json")

_CHUNK = 1 << 20


class EnvelopeFile(NamedTuple):
    name: str
    chunks: Iterable[bytes]
    """Good until the next file is asked for."""


class Envelopes:
    def __init__(self, states: Iterable[ReplayedExecution], store: RowStore, *, is_sealed: bool) -> None:
        self._states = states
        self._store = store
        self._is_sealed = is_sealed
        self.link: BindingLink | None = None
        """Known once every file has been made."""

    def __iter__(self) -> Iterator[EnvelopeFile]:
        for stored in self._states:
            name = f"collection_execution_state.{stored.state.revision}.json"
            yield EnvelopeFile(name, stored.state.encoded(stored.state_cid))
        yield _file("read_collection_definition", stored.definition)
        yield _file("collection_execution", stored.execution)
        yield _file("collection_union_contract", stored.union)
        for slot, outcome in stored.state.outcomes.items():
            yield _file(f"read_collection_outcome.{slot}", outcome)
        if self._is_sealed:
            execution_evidence = make_execution_evidence(stored.state.envelope(), stored.definition)
            evidence = admit_evidence(execution_evidence["evidence"], stored.definition)
            yield _file("collection_evidence", evidence)
            yield _file("collection_execution_evidence", execution_evidence)
            yield _file("collection_inputs", make_inputs(evidence))
            yield from self._binding(stored, execution_evidence)

    def _binding(self, stored: ReplayedExecution, execution_evidence: Json) -> Iterator[EnvelopeFile]:
        """Two CIDs cover the rows and the file holds them, so they are spelt once, into a spool, and read thrice."""
        evidence, stand_in = execution_evidence["evidence"], uuid.uuid4().hex
        with storing("spool the rows"), tempfile.TemporaryFile() as spool:
            self._spell_rows(stored, spool)

            def chunks(value: object) -> Iterator[bytes]:
                before, found, after = canonical(value).partition(canonical(stand_in))
                yield before
                if found:
                    spool.seek(1)  # past the comma before the first row
                    yield b"["
                    yield from iter(lambda: spool.read(_CHUNK), b"")
                    yield b"]" + after

            binding = bind_inline(evidence, stored.union, stand_in, lambda value: cid_of_chunks(chunks(value)))
            self.link = BindingLink(
                evidence_cid=evidence["collection_evidence_cid"],
                binding_cid=stored_binding(stored, execution_evidence)["integration_binding_cid"],
                inline_binding_cid=binding["integration_binding_cid"],
            )
            yield EnvelopeFile("collection_integration_binding.json", chunks(binding))

    def _spell_rows(self, stored: ReplayedExecution, spool: IO[bytes]) -> None:
        schema = schema_from_wire(stored.union["schema"])
        for slot, result in stored.results().items():
            (path,) = self._store.locate([result.file])
            try:
                for batch in read_batches(path):
                    spool.write(json_rows(batch, schema, stored.union["source_field"], slot))
            except (ProtocolError, ValueError, RecursionError) as error:
                message = f"Slot {slot} has a value that ActQL's JSON can't hold: {error}"
                raise SqaiError("not_canonical", message, slot=slot) from None


def cid_of_chunks(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return "sha256:" + digest.hexdigest()


def _file(name: str, envelope: Json) -> EnvelopeFile:
    return EnvelopeFile(f"{name}.json", [canonical(envelope)])
