"""Stored rows, read back and reduced again to the identity that their attempt signed."""

import os
from collections.abc import Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from sqai_defs.host.verification.audit import Audit, Claim, Payload
from sqai_defs.host.verification.report import Step
from sqai_defs.protocol.values import schema_from_wire
from sqai_defs.storage.errors import Damaged, MissingFile
from sqai_defs.storage.objects import Objects
from sqai_defs.storage.parquet import read_batches
from sqai_defs.storage.store import RowStore, rows_name
from sqai_defs.tables.digest import PayloadDigest
from sqai_defs.tables.identity import IdentityCheck
from sqai_defs.tables.types import arrow_schema

_MOST_THREADS = 8


def audit_payloads(audit: Audit, objects: Objects, removed: Container[str]) -> set[str]:
    """Gives the files that are absent because a retention removed them."""
    store = RowStore(objects)  # a new one, which takes no file's hash from memory
    excused = set()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), "sqai-verify") as pool:
        futures = [pool.submit(_recompute, store, *each) for each in audit.payloads.items()]
        try:
            for (payload, claim), future in zip(audit.payloads.items(), futures, strict=True):
                if isinstance(future.exception(), MissingFile) and payload.file in removed and not claim.is_current:
                    excused.add(payload.file)
                else:
                    _note(audit, payload, claim, future)
        finally:
            pool.shutdown(cancel_futures=True)
    if excused:
        audit.notes.append(f"Files of superseded rows that were removed by retention, and not read: {len(excused):,}.")
    return excused


def _note(audit: Audit, payload: Payload, claim: Claim, outcome: Future[None]) -> None:
    audit.count(Step.PAYLOADS)
    with audit.within(claim.partition), audit.examining(Step.PAYLOADS, _subject(payload)):
        try:
            outcome.result()
        except Damaged as error:
            raise Damaged(error.subject, f"{error.problem}. It holds rows of slot {claim.slot}") from None


def _subject(payload: Payload) -> str:
    return f"The stored file {rows_name(payload.file)}"


def _recompute(store: RowStore, payload: Payload, claim: Claim) -> None:
    store.objects.fetch(rows_name(payload.file), again=True)
    (path,) = store.locate([payload.file])
    schema = schema_from_wire(claim.union["schema"])
    digest, identities = PayloadDigest(schema), IdentityCheck(claim.union["row_identity_fields"])
    try:
        for batch in _batches(path, arrow_schema(schema), _subject(payload)):
            identities.add(batch, "the file", np.arange(digest.rows, digest.rows + batch.num_rows, dtype=np.int64))
            digest.update(batch)
        if (digest.identity(), digest.rows) != (payload.identity, payload.rows):
            raise Damaged(_subject(payload), f"doesn't hold the payload {payload.identity}")
        if identities.duplicate():
            raise Damaged(_subject(payload), "has two rows with one identity")
    finally:
        identities.close()


def _batches(path: str, schema: pa.Schema, subject: str) -> Iterator[pa.RecordBatch]:
    try:
        for batch in read_batches(path):
            if sorted(batch.schema, key=lambda field: field.name) != sorted(schema, key=lambda field: field.name):
                raise Damaged(subject, "has other fields than its union contract")
            yield batch
    except (pa.ArrowException, OSError) as error:
        raise Damaged(subject, f"can't be read as Parquet ({error})") from None
