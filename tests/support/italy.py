"""Italy's 21 regional COVID-19 reports, from the reference folder, declared as a project."""

import csv
import re

import yaml

from tests.support.outside import shared

FIRST, LAST = "2020-02-24", "2020-05-31"


def declare_italy(directory):
    """Write `sources/italy.yaml` under `directory`. Slots are named after their files: `puglia`, `p_a_trento`."""
    no_data = {"column": "note", "op": "starts_with", "value": "nd-"}
    partial = {"column": "note", "op": "starts_with", "value": "pd-"}
    declaration = {
        "partitions": {"daily": {"start": FIRST, "end": "2020-06-01", "timezone": "Europe/Rome"}},
        "schema": {"data": "timestamp", "codice_regione": "string", "nuovi_positivi": "integer", "note": "string?"},
        "identity": ["data"],
        "defaults": {
            "required": False,
            "window": "data",
            "unavailable_when": {"all": [no_data, {"column": "nuovi_positivi", "op": "eq", "value": 0}]},
            "partial_when": {"any": [no_data, partial]},
        },
        "slots": {
            re.sub(r"^[0-9]+_", "", path.stem): {"file": {"path": str(path.resolve())}}
            for path in sorted(shared("data/italy/by_region").glob("*.csv"))
        },
    }
    (directory / "sources").mkdir(parents=True, exist_ok=True)
    (directory / "sources/italy.yaml").write_text(yaml.safe_dump(declaration, sort_keys=False))
    return directory


def control_totals():
    """The publisher's own national count of new cases, by day."""
    with shared("data/italy/national_control_totals.csv").open(newline="", encoding="utf-8") as file:
        return {row["data"][:10]: int(row["nuovi_positivi"]) for row in csv.DictReader(file)}
