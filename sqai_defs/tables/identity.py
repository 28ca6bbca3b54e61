"""Finds two rows with one identity, in eight bytes of memory a row.

Each key is reduced to a 64-bit fingerprint, and the keys themselves go to a temporary file. Equal fingerprints are
only suspects: their keys are read back and compared exactly.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sqai_defs.tables.arrays import from_numpy, text_parts, true_in, values_of

_Words = NDArray[np.uint64]
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_HASHED_BYTES = 512
_KEPT_IN_MEMORY = 1 << 20
_SUSPECTS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Duplicate:
    key: dict[str, Any]
    first: str
    second: str


class IdentityCheck:
    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = list(fields)
        self._fingerprints = bytearray()
        self._recent: list[tuple[str, pa.RecordBatch]] = []
        self._recent_bytes = 0
        self._spilled: list[tuple[str, pa.Schema, int]] = []
        self._file: IO[bytes] | None = None

    def add(self, batch: pa.RecordBatch, place: str, row_numbers: NDArray[np.int64]) -> None:
        keys = [batch.column(name) for name in self._fields]
        self._fingerprints += self._fingerprints_of(batch).data
        located = pa.RecordBatch.from_arrays([*keys, from_numpy(row_numbers)], [*self._fields, "."])
        self._recent.append((place, located))
        self._recent_bytes += located.get_total_buffer_size()
        if self._recent_bytes > _KEPT_IN_MEMORY:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for place, located in self._recent:
                self._spilled.append((place, located.schema, self._file.write(located.serialize())))
            self._recent, self._recent_bytes = [], 0

    def duplicate(self) -> Duplicate | None:
        ordered = np.frombuffer(self._fingerprints, np.uint64)
        ordered.sort()
        repeated = ordered[1:] == ordered[:-1]
        start = 0
        while repeated[start:].any():
            start += int(repeated[start:].argmax())
            window = slice(start, start + _SUSPECTS_AT_ONCE)
            if found := self._among(ordered[:-1][window][repeated[window]]):
                return found
            start = window.stop
        return None

    def close(self) -> None:
        self._fingerprints = bytearray()
        if self._file is not None:
            self._file.close()

    def _fingerprints_of(self, batch: pa.RecordBatch) -> _Words:
        fingerprints = np.zeros(batch.num_rows, np.uint64)
        for name in self._fields:
            fingerprints = _mixed(fingerprints ^ _words(batch.column(name)))
        return fingerprints

    def _among(self, suspects: _Words) -> Duplicate | None:
        seen: dict[tuple[Any, ...], str] = {}
        for place, located in self._batches():
            for row in located.filter(from_numpy(np.isin(self._fingerprints_of(located), suspects))).to_pylist():
                where = f"{place}, row {row.pop('.')}"
                if (key := tuple(row.values())) in seen:
                    return Duplicate(row, seen[key], where)
                seen[key] = where
        return None

    def _batches(self) -> Iterator[tuple[str, pa.RecordBatch]]:
        if self._file is not None:
            self._file.seek(0)
            for place, schema, size in self._spilled:
                yield place, pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), schema)
        yield from self._recent


def _mixed(words: _Words) -> _Words:
    """One-to-one, so a single integer key never has a false suspect."""
    words = words * _ODD
    words ^= words >> np.uint64(29)
    return words


def _words(column: pa.Array) -> _Words:
    words: _Words
    if pa.types.is_string(column.type):
        words = _text_words(column)
    elif pa.types.is_boolean(column.type):
        words = true_in(column).astype(np.uint64)
    elif column.type.byte_width == 16:
        halves = values_of(column, "V16").view(np.uint64)
        words = _mixed(halves[::2]) ^ halves[1::2]
    else:
        words = values_of(column, f"u{column.type.byte_width}").astype(np.uint64, copy=False)
    return np.where(true_in(column.is_valid()), words, _ODD) if column.null_count else words


def _text_words(texts: pa.Array) -> _Words:
    lengths, data = text_parts(texts)
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    word_at: _Words = np.ndarray(len(data) + 1, np.uint64, padded, strides=(1,))
    starts = np.cumsum(lengths) - lengths
    words = _mixed(lengths.astype(np.uint64))
    shortest = int(lengths.min(initial=_HASHED_BYTES))
    for done in range(0, min(int(lengths.max(initial=0)), _HASHED_BYTES), 8):
        rows = slice(None) if done < shortest else np.flatnonzero(lengths > done)
        word = word_at[starts[rows] + done] & _LOW_BYTES[np.minimum(lengths[rows] - done, 8)]
        words[rows] = _mixed(words[rows] ^ word)
    return words
