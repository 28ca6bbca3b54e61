"""The engine's DuckDB connection: one thread, bounded time and memory, and errors that quote no data."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any

import duckdb

from sqai_defs.engine import rational
from sqai_defs.engine.errors import too_large
from sqai_defs.engine.limits import Deadline
from sqai_defs.engine.recent import Recent
from sqai_defs.protocol.errors import SqaiError

if TYPE_CHECKING:
    import pyarrow as pa

_RATIONAL = {
    "rational_mean": (rational.mean, ["VARCHAR[]", "BOOLEAN", "BIGINT"]),
    "rational_spread": (rational.spread, ["VARCHAR[]", "BOOLEAN", "VARCHAR[]", "BIGINT", "BIGINT", "BOOLEAN"]),
    "rational_quantile": (rational.quantile, ["VARCHAR[]", "BOOLEAN", "VARCHAR", "BIGINT"]),
}


class Session:
    """Not for two threads at once: the engine takes turns."""

    def __init__(self, memory_bytes: int, deadline: Deadline) -> None:
        self.memory_bytes = memory_bytes
        self._deadline = deadline
        spill = tempfile.mkdtemp(prefix="sqai-")
        weakref.finalize(self, shutil.rmtree, spill, ignore_errors=True)
        self._connection = duckdb.connect(
            config={
                "threads": 1,
                "async_threads": 0,
                "memory_limit": f"{memory_bytes}B",
                "temp_directory": spill,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,
                # A long IN list becomes a join, and turning that around would reorder the rows.
                "disabled_optimizers": "join_order,build_side_probe_side",
            }
        )
        self._connection.execute("SET enable_progress_bar = false")
        self._numbers = count()
        self._offered: set[str] = set()
        self._copies: Recent[str] = Recent(8, on_drop=self.drop)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._guarded():
            return self._connection.execute(sql).fetchall()

    @contextmanager
    def batches(self, sql: str) -> Iterator[Iterator[list[tuple[Any, ...]]]]:
        with self._guarded():
            cursor = self._connection.execute(sql)
            yield iter(lambda: cursor.fetchmany(2048), [])

    def table(self, sql: str) -> "pa.Table":
        import pyarrow as pa

        with self._guarded():
            # Arrow's timestamps are labelled with this zone, which is otherwise the machine's.
            self._connection.execute("SET TimeZone = 'UTC'")
            reader = self._connection.sql(sql).to_arrow_reader(100_000)
            batches, size = [], 0
            for batch in reader:
                batches.append(batch)
                size += batch.nbytes
                if size > self.memory_bytes:
                    raise self._out_of_memory()
            return pa.Table.from_batches(batches, reader.schema)

    def load(self, table: "pa.Table") -> str:
        """Copy a table in, compressed, which makes grouping by text several times as fast. Returns its SQL name."""
        database = f"data{next(self._numbers)}"
        with self._guarded():
            self._connection.execute(f"ATTACH ':memory:' AS {database} (COMPRESS)")
            self._connection.from_arrow(table).create(f"{database}.main.rows")
            self._connection.execute(f"CHECKPOINT {database}")
        return f"{database}.main.rows"

    def copy_of(self, key: Hashable, sql: Callable[[], str]) -> str:
        """The name of a table that holds a SELECT's rows, made unless a recent one has the same key."""

        def make() -> str:
            database = f"data{next(self._numbers)}"
            self.rows(f"ATTACH ':memory:' AS {database}; CREATE TABLE {database}.main.rows AS {sql()}")
            return f"{database}.main.rows"

        return self._copies.get_or_make(key, make)

    def drop(self, table: str) -> None:
        self._connection.execute(f"DETACH {table.partition('.')[0]}")

    def offer(self, functions: set[str]) -> None:
        """Python functions make DuckDB import numpy, so only the queries that call them pay for it."""
        for name in functions - self._offered:
            create: Callable[..., object] = self._connection.create_function
            if name == "float_quantile":
                from sqai_defs.engine.quantiles import quantile

                create(name, quantile, ["DOUBLE[]", "VARCHAR", "BIGINT"], "DOUBLE", type="arrow")
            else:
                create(name, *_RATIONAL[name], "DOUBLE", null_handling="special")
            self._offered.add(name)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        left = min(self._deadline.seconds_left(), threading.TIMEOUT_MAX)
        finished = threading.Event()
        watchdog = threading.Thread(target=self._watch, args=(finished, left), daemon=True)
        watchdog.start()
        try:
            yield
        except (duckdb.Error, OSError) as error:
            self._deadline.seconds_left()
            raise self._typed(error) from error
        except RuntimeError as error:
            # This is how DuckDB reports Ctrl-C, which must stop the program and not just this request.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise
        finally:
            finished.set()
            watchdog.join()

    def _watch(self, finished: threading.Event, seconds: float) -> None:
        # DuckDB forgets an interrupt that arrives between two of its steps.
        while not finished.wait(seconds):
            self._connection.interrupt()
            seconds = 0.02

    def _typed(self, error: Exception) -> SqaiError:
        # Through Arrow, an error arrives as an OSError that keeps only DuckDB's text.
        if "Out of Memory Error" in str(error):
            return self._out_of_memory()
        if any(sign in str(error) for sign in ("Out of Range Error", "Conversion Error", "OverflowError")):
            return SqaiError("numeric_overflow", "A result is too large for its type. Aggregate fewer rows at a time.")
        return SqaiError("execution_failed", f"DuckDB failed with {type(error).__name__}. Run `sqai-defs verify`.")

    def _out_of_memory(self) -> SqaiError:
        megabytes = self.memory_bytes // 2**20
        return too_large(
            f"The request needs more than {megabytes:,} MB of memory. Filter it, or take fewer partitions."
        )
