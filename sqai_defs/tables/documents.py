"""JSON and JSON Lines, and any other rows that arrive as dictionaries."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.tables import json_text, limits
from sqai_defs.tables.content import BLOCK_BYTES, Content
from sqai_defs.tables.errors import invalid
from sqai_defs.tables.flat_json import flat_batch
from sqai_defs.tables.names import Wanted, folded, listing, positions, spellings_of
from sqai_defs.tables.raw import RawBatch
from sqai_defs.tables.turns import turn

ABSENT: Any = object()

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_INDEX = re.compile(r"-?[0-9]{1,9}")


def _undecodable(place: str, error: Exception, text: bytes, *, is_line: bool = False) -> SlotFailure:
    if isinstance(error, RecursionError):
        return limits.exceeded(f"{place} {json_text.too_deep()}.")
    advice = ""
    if position := re.search(r"\(byte ([0-9]+)\)", str(error)):
        at = int(position[1])
        line = text.count(b"\n", 0, at) + 1
        place += "" if is_line else f", line {line}"
        if re.search(b"NaN|Inf", text[max(at - 1, 0) : at + 4]):
            advice = " JSON has no NaN or Infinity: have the source write null."
        elif "trailing characters" in str(error) and not is_line:
            advice = " If it has one object a line, set `format: jsonl`."
    if is_line and text.strip() in (b"[", b"{"):
        advice = " If the file is one document, set `format: json`."
    return invalid(f"{place} is not valid JSON ({str(error)[:120]}).{advice}")


def _opening(text: Any) -> bytes:
    return bytes(memoryview(text)[:1])


class Document:
    """A JSON text whose parts are decoded only when asked for, so that its rows can be read a batch at a time."""

    def __init__(self, content: Content, encoding: str | None = None) -> None:
        self.place = content.place
        data = bytearray()
        for block in content.text(encoding):
            data += block
            if len(data) > limits.DOCUMENT_BYTES:
                raise limits.exceeded(
                    f"{self.place} is larger than the limit of {limits.DOCUMENT_BYTES // limits.MIB} MiB for one "
                    "JSON document. Read it in pages, or as JSON Lines."
                )
        first = re.search(rb"\S", data)
        self._text = memoryview(data)[first.start() if first else 0 :]
        self._top = self._opened(self._text)
        if self._top is None:
            self._decoded(json_text.decode, self._text)

    def _decoded(self, decode: Any, text: Any) -> Any:
        try:
            return decode(text)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise _undecodable(self.place, error, bytes(text)) from None

    def _opened(self, text: Any) -> dict[str, Any] | list[Any] | None:
        decode = {b"{": _members, b"[": _items}.get(_opening(text))
        return self._decoded(decode, text) if decode else None

    def text_at(self, path: str | None) -> Any:
        """The undecoded JSON at a dotted path, or ABSENT."""
        text, node = self._text, self._top
        while path:
            text, path = _step(node, path)
            if text is ABSENT:
                break
            node = self._opened(text) if path else None
        return text

    def get(self, path: str) -> Any:
        text = self.text_at(path)
        return ABSENT if text is ABSENT else self._decoded(json_text.decode, text)

    def keys(self, path: str | None = None) -> list[str]:
        text = self.text_at(path)
        if text is ABSENT or _opening(text) != b"{":
            return []
        return list((self._opened(text) if path else self._top) or ())

    def is_list(self, path: str | None) -> bool:
        text = self.text_at(path)
        return text is not ABSENT and _opening(text) == b"["

    def only_list(self) -> str | None:
        """The key of the one list in a document that wraps its rows in an object."""
        lists = [key for key in self.keys() if self.is_list(key)]
        if len(lists) != 1:
            return None
        # An empty list among other members may be anything, such as the details of an error.
        is_empty = re.match(rb"\[\s*\]", memoryview(self.text_at(lists[0])))
        return None if is_empty and len(self.keys()) > 1 else lists[0]

    def no_rows(self, path: str | None) -> str:
        where = f"at `{path}`" if path else "at its top"
        found = listing(path or "", self.keys()) if self.keys() else ""
        return f"{self.place} has no list of rows {where}. {found} Set `rows` to the list's dotted path."

    def batches(self, path: str | None, wanted: Wanted) -> Iterator[RawBatch]:
        text = self.text_at(path)
        rows_before = 0
        for part in (
            [text] if len(text) <= BLOCK_BYTES else _in_parts((self._opened(text) if path else self._top) or ())
        ):
            with turn():
                batch = flat_batch(part, wanted, self.place, rows_before)
                batch = batch or record_batch(self._decoded(json_text.decode, part), wanted, self.place, rows_before)
            yield batch
            rows_before += batch.rows


def _in_parts(items: Iterable[Any]) -> Iterator[bytes]:
    part, size = [], 0
    for item in items:
        part.append(item)
        size += len(item)
        if size >= BLOCK_BYTES:
            yield b"[%b]" % b",".join(part)
            part, size = [], 0
    yield b"[%b]" % b",".join(part)


def _step(node: Any, path: str) -> tuple[Any, str]:
    """One step down, and the rest of the path. A key may itself hold dots, as @odata.nextLink does."""
    if isinstance(node, dict):
        key = path
        while key and key not in node:
            key = key.rpartition(".")[0]
        return (node[key], path[len(key) + 1 :]) if key else (ABSENT, "")
    index, _, rest = path.partition(".")
    if isinstance(node, list) and _INDEX.fullmatch(index) and -len(node) <= int(index) < len(node):
        return node[int(index)], rest
    return ABSENT, ""


def _dig(node: Any, path: str) -> Any:
    """The value at a dotted path, or ABSENT. Below a null or an empty list, the source has said that it has none."""
    while path:
        if node is None or node == []:
            return None
        node, path = _step(node, path)
    return node


def record_batch(rows: Sequence[Any], wanted: Wanted, place: str, rows_before: int) -> RawBatch:
    """A key that a row leaves out is null there. A list as a row has the keys 0, 1 and so on."""
    if set(map(type, rows)) - {dict}:
        by_position = wanted is None or any(name[:1].isdigit() for name in wanted)
        for index, row in enumerate(rows):
            if not (isinstance(row, dict) or (by_position and isinstance(row, list))):
                raise invalid(f"{place}, row {rows_before + index + 1} is not an object. Check `rows`.")
        rows = [row if isinstance(row, dict) else {str(at): item for at, item in enumerate(row)} for row in rows]
    keys: list[str] = []
    if wanted is None:
        wanted = keys = list(dict.fromkeys(chain.from_iterable(rows)))
        if len(keys) > limits.COLUMNS:
            raise limits.exceeded(f"{place} has more than the limit of {limits.COLUMNS} columns.")
    columns, absent, uneven = {}, {}, []
    for name in wanted:
        try:
            columns[name] = list(map(itemgetter(name), rows))
        except KeyError:
            keys = keys or list(dict.fromkeys(chain.from_iterable(rows)))
            column = [ABSENT] * len(rows)
            for spelling in spellings_of(name):
                _fill(column, rows, spelling, keys, wanted, place)
            columns[name] = [None if value is ABSENT else value for value in column]
            if all(value is ABSENT for value in column):
                absent[name] = listing(name, keys)
            elif any(value is ABSENT for value in column):
                uneven.append(name)
    return RawBatch(columns, len(rows), "documents", place, rows_before, absent=absent, uneven=uneven)


def _fill(
    column: list[Any], rows: Sequence[Any], name: str, keys: list[str], wanted: Sequence[str], place: str
) -> None:
    """Where the column is still ABSENT, look for `name`, which some rows may nest or spell another way."""
    pairs = zip(column, rows, strict=True)
    if "." in name:
        column[:] = [_dig(row, name) if value is ABSENT else value for value, row in pairs]
    else:
        column[:] = [row.get(name, ABSENT) if value is ABSENT else value for value, row in pairs]
    if others := {key for key in keys if folded(key) == folded(name)}.difference(wanted):
        for index, row in enumerate(rows):
            if column[index] is ABSENT and (found := sorted(others.intersection(row))):
                column[index] = row[found[positions(found, [name], place)[name]]]


def read_json(content: Content, wanted: Wanted, *, encoding: str | None, path: str | None) -> Iterator[RawBatch]:
    document = Document(content, encoding)
    path = path or document.only_list()
    if not document.is_list(path):
        raise invalid(document.no_rows(path))
    return document.batches(path, wanted)


def read_json_lines(content: Content, wanted: Wanted, *, encoding: str | None) -> Iterator[RawBatch]:
    pending = b""
    lines_before = rows_before = 0
    for block in chain(content.text(encoding), [b"\n"]):
        lines = (pending + block).splitlines(keepends=True)
        pending = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        if len(pending) > limits.ROW_BYTES:
            raise limits.exceeded(
                f"{content.place}, line {lines_before + len(lines) + 1} is longer than the limit of "
                f"{limits.ROW_BYTES // limits.MIB} MiB."
            )
        numbers = np.arange(len(lines)) + lines_before + 1
        if (batch := flat_batch(lines, wanted, content.place, rows_before)) is None:
            try:
                rows = list(map(json_text.decode, lines))
            except (ValueError, ArithmeticError, RecursionError):
                numbers = numbers[[bool(line.strip()) for line in lines]]
                rows = [_line(lines[at - lines_before - 1], f"{content.place}, line {at}") for at in numbers]
            batch = record_batch(rows, wanted, content.place, rows_before)
        if batch.rows:
            batch.line_of = partial(np.ndarray.item, numbers)
            yield batch
        lines_before += len(lines)
        rows_before += batch.rows


def _line(line: bytes, place: str) -> Any:
    try:
        return json_text.decode(line)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise _undecodable(place, error, line, is_line=True) from None
