"""A private in-memory DuckDB that downloads nothing, keeps time in UTC and spills inside the project."""

import uuid
from pathlib import Path

import duckdb


def connect(folder: Path) -> duckdb.DuckDBPyConnection:
    spill = str(folder / f"spill-{uuid.uuid4().hex}")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill})
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
