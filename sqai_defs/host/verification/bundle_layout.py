"""The layout of an exported bundle: ActQL's envelopes at the top, and in `proof/` what they are derived from."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from sqai_defs.host.evidence.records import Envelope
from sqai_defs.host.verification.chain import Index
from sqai_defs.host.verification.disclosure import Authority
from sqai_defs.host.verification.envelopes import PATTERNS
from sqai_defs.protocol.cid import canonical
from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.storage.errors import Damaged, is_newer, newer_format, storing
from sqai_defs.storage.ledger import Record

PROOF = "proof"
MANIFEST = f"{PROOF}/bundle.json"
LINK = f"{PROOF}/binding_link.json"
RECORDS = f"{PROOF}/records.json"

_RECORDS_FORMAT = "sqai-records/1"


class Manifest(Envelope, frozen=True, tag="sqai-bundle/1"):
    """Signed. Says which records make up the bundle, so that none can be left out."""

    index: Index
    removals: list[str]
    authority: Authority
    exported_at: str


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    cid: str
    body: dict[str, Any]
    signature: str | None


class _RecordFile(msgspec.Struct, forbid_unknown_fields=True):
    version: str
    records: list[_Entry]


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / "collection_execution.json").exists()


def bundle_files(folder: Path) -> list[str]:
    """The files that look like a bundle's. Others in the folder are not ours."""
    patterns = (*PATTERNS, f"{PROOF}/rows/*.parquet", RECORDS, LINK, MANIFEST)
    return [path.relative_to(folder).as_posix() for pattern in patterns for path in sorted(folder.glob(pattern))]


def record_file(records: Iterable[Record]) -> bytes:
    entries = ",\n".join(
        f'{{"cid":"{record.cid}","signature":{json.dumps(record.signature)},"body":{record.text}}}'
        for record in sorted(records)
    )
    return f'{{"version":"{_RECORDS_FORMAT}","records":[\n{entries}\n]}}\n'.encode()


def read_records(folder: Path, name: str) -> dict[str, Record]:
    """Unchecked, but for their form."""
    content = read_json(folder, name)
    version = content.get("version") if isinstance(content, dict) else None
    if is_newer(version, _RECORDS_FORMAT):
        raise newer_format(f"The file {name}", version)
    try:
        entries = msgspec.convert(content, _RecordFile).records
        records = {each.cid: Record(each.cid, canonical(each.body).decode(), each.signature) for each in entries}
    except (msgspec.ValidationError, ProtocolError, UnicodeError) as error:
        raise Damaged(f"The file {name}", f"doesn't hold records ({error})") from None
    if version != _RECORDS_FORMAT or len(records) != len(entries):
        raise Damaged(f"The file {name}", f"is not a {_RECORDS_FORMAT} of distinct records")
    return records


def existing(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise Damaged(f"The file {name}", "is missing")
    return folder / name


def read_json(folder: Path, name: str) -> Any:
    try:
        with storing(f"read {name}"):
            return json.loads(existing(folder, name).read_bytes(), object_pairs_hook=_members)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"The file {name}", f"is not JSON ({error})") from None


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers differ on which of two equal keys counts, so a file with any could show each something else."""
    if len(members := dict(pairs)) != len(pairs):
        raise ValueError("an object repeats a key")
    return members
