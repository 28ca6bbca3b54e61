"""The files that a new project, or a new collection, starts with. Nothing here overwrites."""

import re
from pathlib import Path

from sqai_defs.bundled import CONTRACTS, EXAMPLE_SOURCES
from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.shapes import SLOT_NAME
from sqai_defs.storage.errors import storing

WORKSPACE = """\
load_from:
  - python_module: {module_name: sqai_defs.definitions, location_name: sqai}
"""

_SCHEMA = "declaration.schema.json"
_STARTER = f"""\
# yaml-language-server: $schema=../contracts/{_SCHEMA}
# partitions: {{daily: {{start: 2026-01-01, timezone: UTC}}}}

schema:                    # "?" means nullable
  id: integer
  amount: decimal(12,2)
  note: string?
identity: [id]

defaults:
  file: {{path: "data/NAME/{{slot}}.csv"}}

slots:
  east: {{}}
  west:
    required: false        # when it is down, it leaves a gap and doesn't fail the collection
    missing: unavailable

# schedule: "0 6 * * *"
# recapture: {{every: 15m, within: 7d}}
"""


def init_project(directory: Path) -> list[Path]:
    """Make a project that holds the example. Gives the files that weren't there already."""
    example = [EXAMPLE_SOURCES / "weather.yaml", *sorted((EXAMPLE_SOURCES / "weather").iterdir())]
    files = {f"sources/{path.relative_to(EXAMPLE_SOURCES)}": path.read_bytes() for path in example}
    files |= {f"contracts/{name}": (CONTRACTS / name).read_bytes() for name in ("policy.yaml", _SCHEMA)}
    return _create(directory, files | {"workspace.yaml": WORKSPACE.encode(), ".gitignore": b".sqai/\n.env\n"})


def init_collection(directory: Path, name: str) -> list[Path]:
    """Write a declaration to start from, and the JSON Schema that editors complete it by."""
    if not re.fullmatch(SLOT_NAME, name):
        message = f"{name!r} can't name a collection. Use letters, digits and _, not starting with a digit."
        raise UsageError("invalid_call", message)
    starter = _STARTER.replace("NAME", name).encode()
    return _create(
        directory, {f"sources/{name}.yaml": starter, f"contracts/{_SCHEMA}": (CONTRACTS / _SCHEMA).read_bytes()}
    )


def _create(directory: Path, files: dict[str, bytes]) -> list[Path]:
    made = []
    for relative, content in files.items():
        path = Path(directory).expanduser() / relative
        # A project refuses to have one file under both endings.
        if path.exists() or (path.suffix == ".yaml" and path.with_suffix(".yml").exists()):
            continue
        with storing(f"write {path}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(content)
        made.append(path)
    return made
