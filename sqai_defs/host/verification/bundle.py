"""Verifying a bundle, with no project: check its proof, derive every envelope again, and compare."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sqai_defs.host.base import Host
from sqai_defs.host.evidence.records import BindingLink
from sqai_defs.host.evidence.rotation import given_keys, trusted_keys
from sqai_defs.host.evidence.stored import signed
from sqai_defs.host.verification.audit import Audit
from sqai_defs.host.verification.bundle_layout import (
    LINK,
    MANIFEST,
    PROOF,
    RECORDS,
    Manifest,
    bundle_files,
    existing,
    is_bundle,
    read_json,
    read_records,
)
from sqai_defs.host.verification.chain import audit_partition, replay
from sqai_defs.host.verification.disclosure import audit_authority
from sqai_defs.host.verification.envelopes import EnvelopeFile, Envelopes, cid_of_chunks
from sqai_defs.host.verification.heads import audit_heads, parsed_heads
from sqai_defs.host.verification.payloads import audit_payloads
from sqai_defs.host.verification.project import audit_removals
from sqai_defs.host.verification.report import Step, Verification
from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.shapes import admit_shape
from sqai_defs.storage.errors import Damaged, storing
from sqai_defs.storage.ledger import Record, intact
from sqai_defs.storage.objects import LocalObjects
from sqai_defs.storage.store import RowStore, file_hash, rows_name

# Up to this size, a file that isn't canonical is parsed, to see whether only its layout differs.
LARGEST_REFORMATTED_BYTES = 64_000_000


def verify_bundle(
    bundle: str | os.PathLike[str],
    keys: Sequence[str | os.PathLike[str]] = (),
    *,
    heads: Sequence[str] = (),
    project: Host | None = None,
) -> Verification:
    """Trusts `keys`. Without any it trusts what `project` does, unless that project came in the bundle."""
    top, heads, trusted = Path(bundle).expanduser().resolve(), parsed_heads(heads), given_keys(keys)
    if not trusted and project and not project.directory.is_relative_to(top):
        trusted = trusted_keys(project)
    with storing(f"read {bundle}"):
        folders = [top] if is_bundle(top) else sorted(filter(is_bundle, top.iterdir())) if top.is_dir() else []
    if not folders:
        raise UsageError("no_bundle", f"{top} holds no bundle. Name the folder that `sqai-defs export` wrote.")
    records: dict[str, Record] = {}
    audit = Audit(lambda cids: {each: records[each] for each in cids if each in records}, trusted)
    for folder in folders:
        # Each must stand alone, so it gets no help from the last one's records or rows.
        records.clear()
        audit.payloads.clear()
        audit.referred.clear()
        with audit.examining(Step.RECORDS, f"The bundle {folder}"):
            _audit_bundle(audit, folder, records)
    audit_heads(audit, heads)
    return audit.finish("Get the issuer's public key from the issuer, not from the bundle, and pass it with --key.")


def _audit_bundle(audit: Audit, folder: Path, records: dict[str, Record]) -> None:
    earlier = audit.damage
    manifest = signed(audit, Manifest, _only_record(folder, MANIFEST))
    index = manifest.index
    if len(index.executions) != 1 or index.executions[0][:2] != (index.collection, index.partition):
        raise Damaged(f"The file {MANIFEST}", "doesn't name one execution of its partition")
    records |= read_records(folder, RECORDS)
    partition = audit_partition(audit, index)
    objects = LocalObjects(folder / PROOF)
    audit_payloads(audit, objects, audit_removals(audit, manifest.removals))
    with audit.within(partition):
        audit_authority(audit, index.collection, manifest.authority)
        if audit.damage > earlier:
            audit.notes.append(f"The envelopes of {index.partition} were not compared, since their proof is damaged.")
            return
        for stray in records.keys() - audit.referred:
            audit.find(Step.RECORDS, f"The record {stray}", "is no part of the bundle")
        envelopes = Envelopes(
            replay(audit, index, index.executions[0]), RowStore(objects), is_sealed=bool(partition.evidence_cid)
        )
        expected = {MANIFEST, RECORDS, *(f"{PROOF}/{rows_name(payload.file)}" for payload in audit.payloads)}
        for file in envelopes:
            audit.count(Step.ENVELOPES)
            expected.add(file.name)
            with audit.examining(Step.ENVELOPES, f"The file {file.name}"):
                _compare(folder, file)
        if envelopes.link:
            expected.add(LINK)
            audit.heads |= {envelopes.link.binding_cid, envelopes.link.inline_binding_cid}
            with audit.examining(Step.ENVELOPES, f"The file {LINK}"):
                if signed(audit, BindingLink, _only_record(folder, LINK)) != envelopes.link:
                    raise Damaged(f"The file {LINK}", "links other bindings than this evidence's")
        else:
            audit.notes.append(f"The execution of {index.partition} is not sealed, so the bundle has no evidence.")
        for name in bundle_files(folder):
            if name not in expected:
                audit.find(Step.ENVELOPES, f"The file {name}", "is no part of the bundle")


def _only_record(folder: Path, name: str) -> Record:
    records = list(read_records(folder, name).values())
    with suppress(Damaged):
        if len(records) == 1:
            return intact(records[0].cid, records[0])
    raise Damaged(f"The file {name}", "doesn't hold one record that matches its CID")


def _compare(folder: Path, file: EnvelopeFile) -> None:
    path, wanted = existing(folder, file.name), cid_of_chunks(file.chunks)
    with storing(f"read {file.name}"):
        if file_hash(path) == wanted:
            return
        is_small = path.stat().st_size <= LARGEST_REFORMATTED_BYTES
    if not is_small or cid(admit_shape(file.name.partition(".")[0], read_json(folder, file.name))) != wanted:
        raise Damaged(f"The file {file.name}", "is not the envelope that the signed records give")
