"""Arrow arrays to and from Python and NumPy, through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer than most captures.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Mask = NDArray[np.bool_]


def _bitmap(flags: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    data = _bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else _bitmap(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def text_array(texts: Sequence[str | None]) -> pa.Array:
    present: Sequence[Any] = texts
    validity = None
    try:
        joined = "".join(present)
    except TypeError:
        validity = _bitmap(np.array([text is not None for text in texts]))
        present = [text or "" for text in texts]
        joined = "".join(present)
    sizes = map(len, present if joined.isascii() else map(str.encode, present))
    offsets = np.zeros(len(texts) + 1, np.int32)
    np.cumsum(np.fromiter(sizes, np.int32, len(texts)), out=offsets[1:])
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(joined.encode())]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def scalar(text: str | None, type_: pa.DataType | None = None) -> pa.Scalar:
    return text_array([text]).cast(type_ or pa.string())[0]


def values_of(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A view of a fixed-width array's values. What lies under its nulls is arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def true_in(flags: pa.Array) -> Mask:
    """Where a boolean array is true, and so not null."""
    if not len(flags):
        return np.empty(0, np.bool_)
    validity, data = flags.buffers()
    span = slice(flags.offset // 8, (flags.offset + len(flags) + 7) // 8)
    packed = np.frombuffer(data, np.uint8)[span]
    if flags.null_count:
        packed = packed & np.frombuffer(validity, np.uint8)[span]
    return np.unpackbits(packed, bitorder="little")[flags.offset % 8 :][: len(flags)].view(np.bool_)


def text_parts(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Each string's length in bytes, and all their bytes end to end."""
    if not len(texts):
        return np.empty(0, np.int32), np.empty(0, np.uint8)
    _, offsets_buffer, data = texts.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int32, len(texts) + 1, texts.offset * 4)
    return offsets[1:] - offsets[:-1], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def with_nulls(array: pa.Array, nulls: Mask) -> pa.Array:
    if not nulls.any():
        return array
    if array.offset:
        return array.take(from_numpy(np.arange(len(array)), ~nulls))
    valid = ~nulls & true_in(array.is_valid()) if array.null_count else ~nulls
    return pa.Array.from_buffers(array.type, len(array), [_bitmap(valid), *array.buffers()[1:]])
