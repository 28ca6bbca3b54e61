"""The one set of parsers that serves every transport."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.tables.content import Content
from sqai_defs.tables.names import Wanted
from sqai_defs.tables.raw import RawBatch

_EXTENSIONS = {name: name for name in ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")} | {
    "txt": "csv",
    "tab": "tsv",
    "ndjson": "jsonl",
    "pq": "parquet",
    "xlsm": "xlsx",
}


@dataclass(frozen=True)
class Layout:
    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    sheet: str | int | None = None
    rows: str | None = None
    null_values: tuple[str, ...] = ()


def format_of(name: str) -> str | None:
    return _EXTENSIONS.get(name.lower().removesuffix(".gz").rpartition(".")[2])


def parse(content: Content, layout: Layout, wanted: Wanted) -> Iterator[RawBatch]:
    match layout.format or format_of(content.place):
        case "csv" | "tsv" as format:
            from sqai_defs.tables.delimited import read_delimited

            delimiters = layout.delimiter or (
                "\t,;|" if format == "tsv" else ";,\t|" if layout.decimal == "," else ",;\t|"
            )
            return read_delimited(
                content, wanted, delimiters=delimiters, encoding=layout.encoding, header_row=layout.header_row
            )
        case "json":
            from sqai_defs.tables.documents import read_json

            return read_json(content, wanted, encoding=layout.encoding, path=layout.rows)
        case "jsonl":
            from sqai_defs.tables.documents import read_json_lines

            return read_json_lines(content, wanted, encoding=layout.encoding)
        case "parquet":
            from sqai_defs.tables.parquet import read_parquet

            return read_parquet(content, wanted)
        case "xlsx":
            from sqai_defs.tables.workbook import read_workbook

            return read_workbook(
                content, wanted, sheet=layout.sheet, header_row=layout.header_row, null_values=layout.null_values
            )
    raise SlotFailure(
        FailureClass.CONFIGURATION,
        f"The name {content.place} doesn't tell its format. Set `format` to csv, tsv, json, jsonl, parquet or xlsx.",
        rule="slot.configuration",
    )
