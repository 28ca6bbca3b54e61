"""The usual JSON rows, which all have every wanted key, read a column at a time.

Plain numbers and texts go from the source's bytes to Arrow without becoming Python values. Whatever is unusual, or
wrong, is left to `documents`, which defines the result.
"""

from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.tables import json_text
from sqai_defs.tables.arrays import with_nulls
from sqai_defs.tables.names import Wanted
from sqai_defs.tables.raw import Numerals, RawBatch, RawColumn

_FEWEST_LINES, _FEWEST_BYTES = 200, 32_768
"""Below this, each column's fixed cost outweighs the gain."""


@lru_cache(maxsize=64)
def _decoder(wanted: tuple[str, ...], as_lines: bool) -> Any:
    keys = {f"c{at}": str(key) for at, key in enumerate(wanted)}
    row: Any = msgspec.defstruct("Row", [(name, msgspec.Raw) for name in keys], rename=keys, gc=False)
    return msgspec.json.Decoder(row if as_lines else list[row]).decode


def flat_batch(source: Any, wanted: Wanted, place: str, rows_before: int) -> RawBatch | None:
    """The rows of a JSON list's text, or of a list of lines. None unless they are such rows, and many."""
    as_lines = isinstance(source, list)
    if not wanted or len(source) < (_FEWEST_LINES if as_lines else _FEWEST_BYTES):
        return None
    try:
        decode = _decoder(tuple(wanted), as_lines)
        rows = list(map(decode, source)) if as_lines else decode(source)
        cells = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
        columns = {key: _column(cells[at :: len(wanted)]) for at, key in enumerate(wanted) if rows}
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return RawBatch(columns, len(rows), "documents", place, rows_before) if rows else None


def _column(values: list[msgspec.Raw]) -> RawColumn:
    # JSON has no bare NUL, so one can end each value.
    data = b"\0".join(values) + b"\0"
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == 0) + 1
    offsets = np.concatenate([[0], ends]).astype(np.int32)
    firsts = codes[offsets[:-1]]
    nulls = firsts == ord("n")
    cells = pa.Array.from_buffers(pa.binary(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    if ((firsts == ord('"')) | nulls).all() and b"\\" not in data:
        return with_nulls(pc.binary_slice(cells, 1, -2).view(pa.string()), nulls)
    # As Python values, 1e3, -0 and 0.0000001 would be spelled another way, which a string field would show.
    if not data.translate(None, b"0123456789.-nul\0") and b"-0\0" not in data and b"0.000000" not in data:
        return Numerals(with_nulls(pc.binary_slice(cells, 0, -1).view(pa.string()), nulls))
    decoded: list[Any] = json_text.decode(b"[%b]" % b",".join(values))
    return decoded
