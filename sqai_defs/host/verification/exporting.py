"""`export`: verify one execution, and write it out with all that a stranger needs to do the same."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import Field

from sqai_defs.host.base import Host
from sqai_defs.host.clock import stamp
from sqai_defs.host.evidence.records import Publication, decode
from sqai_defs.host.evidence.retention import located
from sqai_defs.host.evidence.rotation import trusted_keys
from sqai_defs.host.evidence.sealing import find_seal
from sqai_defs.host.evidence.stored import ReplayedExecution
from sqai_defs.host.reports import Problem, Reported
from sqai_defs.host.verification.audit import Audit
from sqai_defs.host.verification.bundle_layout import (
    LINK,
    MANIFEST,
    PROOF,
    RECORDS,
    Manifest,
    bundle_files,
    read_records,
    record_file,
)
from sqai_defs.host.verification.chain import Index, audit_partition, replay
from sqai_defs.host.verification.disclosure import Authority
from sqai_defs.host.verification.envelopes import Envelopes
from sqai_defs.host.verification.payloads import audit_payloads
from sqai_defs.host.verification.project import TRUST_IN_A_PROJECT, audit_removals, project_audit
from sqai_defs.host.verification.report import VerifiedPartition
from sqai_defs.protocol.errors import SqaiError, some
from sqai_defs.storage.errors import Damaged, storing
from sqai_defs.storage.store import rows_name

# Each state holds the whole ledger, so together they grow with the square of the attempts.
MOST_STATE_BYTES = 10_000_000_000

_STATE_BYTES_PER_ATTEMPT = 800


class ExportedPartition(VerifiedPartition):
    """`binding_cid` is set if the evidence was published."""

    directory: str
    files: int
    bytes: int
    inline_binding_cid: str | None
    signers: list[str]
    """The public keys that a stranger must trust."""
    notes: list[str] = Field(default_factory=list)


class Exported(Reported):
    partitions: list[ExportedPartition]
    error: Problem | None = None


def export(host: Host, name: str, keys: Sequence[str], out: Path, evidence: str | None) -> Exported:
    """One partition goes straight into `out`, and each of several into a folder of its own there."""
    with host.store_lock():
        indexes = [_chosen(host, name, key, evidence) for key in keys]
        folders = [out] if len(keys) == 1 else [out / quote(key, safe="").replace(".", "%2E") for key in keys]
        return Exported(
            partitions=[_export(host, *each, folder) for each, folder in zip(indexes, folders, strict=True)]
        )


def _chosen(host: Host, name: str, key: str, evidence: str | None) -> tuple[Index, list[str]]:
    """The current execution, or the one that sealed `evidence` as it stood then. With what a person should know."""
    with host.ledger.reading() as tables:
        whole = Index.read(tables, name, key)
        seal = find_seal(tables, name, evidence, [key]) if evidence else None
    executions = [row for row in whole.executions if seal is None or row.generation == seal.generation][-1:]
    if not executions:
        raise SqaiError("not_captured", f"{key} has never been captured. Run `sqai-defs capture {name} -p {key}`.")
    (row,) = executions
    revisions = [each for each in whole.revisions if each.execution_cid == row.execution_cid]
    revisions = [each for each in revisions if seal is None or each.revision <= seal.revision]
    seals = [each for each in whole.seals if each.generation == row.generation]
    seals = [each for each in seals if seal is None or each.revision <= seal.revision]
    sealed = [each.evidence_cid for each in seals if revisions and each.revision == revisions[-1].revision]
    seal_cids = {each.seal_cid for each in seals}
    with host.ledger.reading() as tables:
        publications = [
            each
            for each in whole.publications
            if each.evidence_cid in sealed
            and decode(Publication, tables.record(each.publication_cid)).seal_cid in seal_cids
        ]
    notes = [] if sealed else ["The execution is not sealed, so the bundle has its states but no evidence."]
    if whole.publications and (published := whole.publications[-1].evidence_cid) not in sealed:
        notes.append(f"What is published is other evidence. To export that, add --evidence {published}")
    return Index(name, key, executions, revisions, seals, publications), notes


def _export(host: Host, index: Index, notes: list[str], folder: Path) -> ExportedPartition:
    _refuse_too_many_states(index)
    _refuse_another_bundle(folder, index)
    audit = project_audit(host, trusted_keys(host))
    partition = audit_partition(audit, index)
    with host.ledger.reading() as tables:
        removal_cids = tables.removals()
    removed = audit_removals(project_audit(host, ()), removal_cids)
    absent = audit_payloads(audit, host.store.objects, removed)
    removals = sorted({removed[file] for file in absent})
    audit_removals(audit, removals)
    verification = audit.finish(TRUST_IN_A_PROJECT)
    if problem := verification.error:
        located(host, [payload.file for payload, claim in audit.payloads.items() if claim.is_current])
        raise SqaiError(problem.code, f"{index.partition} was not exported. {problem.message}")
    with storing(f"write the bundle in {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging:
            writer = _Writer(host, audit, index, Path(staging))
            inline_binding_cid = writer.envelopes(is_sealed=bool(partition.evidence_cid))
            notes += writer.proof(absent, removals).notes()
            names = _move(Path(staging), folder)
        size = sum((folder / name).stat().st_size for name in names)
        if others := sorted({path.name for path in folder.iterdir()} - {PROOF, *names}):
            notes.append(f"The folder also holds what is no part of the bundle: {some(others)}.")
    return ExportedPartition(
        **partition.model_dump(),
        directory=str(folder),
        files=len(names),
        bytes=size,
        inline_binding_cid=inline_binding_cid,
        signers=sorted({*verification.signers, host.key.public}),
        notes=notes + verification.notes,
    )


class _Writer:
    def __init__(self, host: Host, audit: Audit, index: Index, folder: Path) -> None:
        self._host = host
        self._audit = audit
        self._index = index
        self._folder = folder
        (folder / PROOF / "rows").mkdir(parents=True)

    def envelopes(self, *, is_sealed: bool) -> str | None:
        """Gives the CID of the inline binding."""
        envelopes = Envelopes(self._states(), self._host.store, is_sealed=is_sealed)
        for file in envelopes:
            self._write(*file)
        if envelopes.link is None:
            return None
        self._write(LINK, [record_file([envelopes.link.record(self._host.key)])])
        return envelopes.link.inline_binding_cid

    def proof(self, absent: set[str], removals: list[str]) -> Authority:
        host, audit, index = self._host, self._audit, self._index
        files = sorted({payload.file for payload in audit.payloads} - absent)
        for file, path in zip(files, host.store.locate(files), strict=True):
            shutil.copyfile(path, self._folder / PROOF / rows_name(file))
        self._write(RECORDS, [record_file(audit.records(sorted(audit.referred)).values())])
        stored = next(self._states())
        authority = Authority.of(host.policy, index.collection, stored.union["schema"], stored.state.slots)
        manifest = Manifest(index, removals, authority, stamp(host.clock.now()))
        self._write(MANIFEST, [record_file([manifest.record(host.key)])])
        return authority

    def _states(self) -> Iterator[ReplayedExecution]:
        return replay(self._audit, self._index, self._index.executions[0])

    def _write(self, name: str, chunks: Iterable[bytes]) -> None:
        # Exclusive, since a file system that ignores case would give two slots one file.
        with (self._folder / name).open("xb") as file:
            file.writelines(chunks)


def _move(staging: Path, folder: Path) -> list[str]:
    """The manifest goes first and comes last, so that half a bundle never verifies."""
    for name in reversed(bundle_files(folder)):
        (folder / name).unlink()
    (folder / PROOF / "rows").mkdir(parents=True, exist_ok=True)
    names = bundle_files(staging)
    for name in names:
        (staging / name).replace(folder / name)
    return names


def _refuse_another_bundle(folder: Path, index: Index) -> None:
    """An earlier export of the same partition is replaced, since the ledger can give it again."""
    if not bundle_files(folder):
        return
    with suppress(Damaged):
        held = [decode(Manifest, record).index for record in read_records(folder, MANIFEST).values()]
        if [(each.collection, each.partition) for each in held] == [(index.collection, index.partition)]:
            return
    raise SqaiError("folder_in_use", f"{folder} holds other evidence, which would be lost. Export to another folder.")


def _refuse_too_many_states(index: Index) -> None:
    attempts = size = 0
    for revision in index.revisions:
        attempts += len(revision.settled.split())
        size += attempts * _STATE_BYTES_PER_ATTEMPT
    if size > MOST_STATE_BYTES:
        raise SqaiError(
            "limit_exceeded",
            f"The {len(index.revisions):,} states of {index.partition} would take about {size / 1e9:.0f} GB, and the "
            f"limit is {MOST_STATE_BYTES / 1e9:.0f} GB. Run `sqai-defs verify` on the project or on a backup of it.",
        )
