"""The process that runs a Python slot's callable. It sends the rows in frames, then says that it is done."""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pkgutil import resolve_name
from typing import Any
from uuid import UUID

from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.readers.classification import exception_rule

_RECORDS = 4096
_ARROW_ROWS = 65_536
_PLAIN = {str, int, float, bool, type(None), bytes, Decimal, date, datetime, time, UUID}


def _plain(value: Any) -> Any:
    """A copy in built-in types, so that the other process imports none of the callable's modules."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return {str(key): item if type(item) in _PLAIN else _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, date | time):
        return value.isoformat()
    if type(value).__module__ == "numpy":
        return str(value) if value.dtype.kind == "M" else _plain(value.tolist())
    if isinstance(value, str):
        return "".join(value)
    raise TypeError(f"A row holds a {type(value).__name__}, which no field type does")


def _is_table(item: Any) -> bool:
    return hasattr(type(item), "__arrow_c_stream__") or hasattr(type(item), "__arrow_c_array__")


def _items(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping) or _is_table(result):
        yield result
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes):
        for item in result:
            yield from _items(item)
    else:
        raise TypeError(f"A callable gives dicts, Arrow tables or data frames, not a {type(result).__name__}")


def _arrow_frames(table: Any) -> Iterator[tuple[Any, ...]]:
    import pyarrow as pa

    is_stream = hasattr(table, "__arrow_c_stream__")
    for batch in pa.RecordBatchReader.from_stream(table if is_stream else pa.table(table)):
        for start in range(0, batch.num_rows, _ARROW_ROWS):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch.slice(start, _ARROW_ROWS))
            yield "arrow", sink.getvalue().to_pybytes()


def _frames(call: str, arguments: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    records: list[Any] = []
    try:
        for item in _items(resolve_name(call)(**arguments)):
            if is_record := isinstance(item, Mapping):
                records.append(_plain(item))
            if records and (len(records) >= _RECORDS or not is_record):
                yield "records", records
                records = []
            if not is_record:
                yield from _arrow_frames(item)
    except Exception as error:
        yield _failed(error)
    else:
        yield "records", records
        yield ("done",)


def _failed(error: Exception) -> tuple[Any, ...]:
    # A framework such as dlt wraps what a resource raises.
    cause = error.__cause__
    if isinstance(cause, SlotFailure) or (isinstance(cause, Exception) and type(error).__module__.startswith("dlt.")):
        return _failed(cause)
    if isinstance(error, SlotFailure):
        return "failed", error.code, error.rule, f"{type(error).__name__}: {error.message}", error.retry_after
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    where = "".join(f" ({os.path.basename(frame.filename)}, line {frame.lineno})" for frame in frames)
    return "failed", None, exception_rule(error), f"{type(error).__name__}{where}: {error}", None


def _die_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    call, arguments, sys.path[:] = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_parent, args=(os.dup(0),), daemon=True).start()
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        for frame in map(pickle.dumps, _frames(call, arguments)):
            output.write(len(frame).to_bytes(8) + frame)
            output.flush()


if __name__ == "__main__":
    main()
