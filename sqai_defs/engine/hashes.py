"""The hashes that an answer carries. docs/hashes.md is the recipe, and a change here is a new version of it."""

import hashlib
from collections.abc import Sequence
from operator import itemgetter
from types import NoneType
from typing import Literal

import msgspec

from sqai_defs.protocol.cid import MAX_SAFE_INTEGER, Json, canonical

Domain = Literal["plan", "selection", "input", "invocation", "computation", "runtime"]

_MANY_ROWS = 50


def digest(domain: Domain, body: object) -> str:
    return _of_bytes(domain, canonical(body))


def computation_hash(invocation_hash: str, result: Json) -> str:
    if len(result.get("rows", ())) < _MANY_ROWS:
        return digest("computation", {"invocation_hash": invocation_hash, "result": result})
    # The same bytes, ten times as fast: the members are in order, and msgspec is left only what it spells canonically.
    rows = result["rows"]
    columns = [list(map(itemgetter(at), rows)) for at in range(len(result["columns"]))]
    if not all(map(_is_plain, columns)):
        rows = list(zip(*(cells if _is_plain(cells) else _spelt(cells) for cells in columns), strict=True))
    table = {"columns": result["columns"], "rows": rows, "total_rows": result["total_rows"]}
    return _of_bytes("computation", msgspec.json.encode({"invocation_hash": invocation_hash, "result": table}))


def _is_plain(column: Sequence[object]) -> bool:
    return set(map(type, column)) <= {str, int, bool, NoneType}


def _spelt(column: Sequence[object]) -> Sequence[object]:
    return [
        (int(cell) if cell.is_integer() else cell)
        if type(cell) is float and 1e-4 <= abs(cell) <= MAX_SAFE_INTEGER
        else msgspec.Raw(canonical(cell))
        for cell in column
    ]


def _of_bytes(domain: Domain, body: bytes) -> str:
    return hashlib.sha256(f"sqai-{domain}/1\n".encode() + body).hexdigest()
