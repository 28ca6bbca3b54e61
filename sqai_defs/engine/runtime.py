"""The runtime that an answer came from: the engine's code, its libraries and the machine."""

import hashlib
import platform
import sys
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from sqai_defs.engine.hashes import digest
from sqai_defs.protocol.cid import Json

_PACKAGE = Path(__file__).parents[1]
_LAYERS = ("engine", "tables", "protocol")
_LIBRARIES = ("duckdb", "numpy", "pyarrow", "pydantic", "rapidfuzz", "rfc8785", "scipy", "tzdata")


@cache
def runtime() -> Json:
    """The members of the determinism envelope that are the same for every request."""
    code = {
        path.relative_to(_PACKAGE).as_posix(): hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for layer in _LAYERS
        for path in (_PACKAGE / layer).rglob("[!.]*.py")
    }
    libraries = {name: metadata.version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
    return {
        "runtime_bundle_version": metadata.version("sqai-defs"),
        "runtime_bundle_sha256": digest("runtime", {"code": code, "libraries": libraries}),
        "platform": sys.platform,
        "architecture": platform.machine(),
        "precision_mode": "float64",
        "thread_count": 1,
    }


@cache
def cpu_level() -> str:
    """The vector instruction sets that numpy chose for this process."""
    extensions = import_module("numpy").show_config(mode="dicts")["SIMD Extensions"]
    return " ".join(extensions.get("baseline", []) + extensions.get("found", []))
