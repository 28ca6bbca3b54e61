"""CSV and TSV. The wanted columns tell which line is the header and what splits it.

Arrow parses the cells. The records are framed here first, because Arrow lets a quote that is never closed swallow the
rows after it without a word.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sqai_defs.tables import limits
from sqai_defs.tables.arrays import from_numpy, text_array, text_parts
from sqai_defs.tables.content import Content, joined
from sqai_defs.tables.errors import invalid
from sqai_defs.tables.headers import HEADER_LINES, likely_header, no_header, refuse_rows_above
from sqai_defs.tables.names import Wanted, candidates, positions
from sqai_defs.tables.raw import RawBatch
from sqai_defs.tables.turns import turn

_COLUMN_BYTES = 8192
_COUNTED_BYTES = 262_144  # at a time, so that the comparison's result stays in the cache
_QUOTE, _LF, _CR = b'"\n\r'


class _Grammar:
    """RFC 4180, with any line end, and with a quote inside an unquoted cell as plain text."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        mark = re.escape(delimiter.encode())
        quoted = rb'"[^"]*+(?:""[^"]*+)*+"'
        cell = rb'(?:%b *+|(?!")[^%b\r\n]*+)' % (quoted, mark)
        if delimiter == " ":
            cell = cell.replace(b" *+", b"")
        self.record = re.compile(rb"%b(?:%b%b)*+(?:\r\n|\n|\r)" % (cell, mark, cell))
        self._cell = re.compile(rb"(%b)%b" % (cell, mark))
        self._quoted = re.compile(
            rb'(?<![^%b\r\n])%b|(?<=%b) "((?:[^"\r\n]|"")*+)" *+(?![^%b\r\n])' % (mark, quoted, mark, mark)
        )
        self._beside_quote = np.zeros(256, np.bool_)
        self._beside_quote[[_QUOTE, _LF, _CR, ord(delimiter)]] = True

    def cells(self, record: bytes) -> list[str]:
        line, mark = record.rstrip(b"\r\n"), self.delimiter
        if b'"' not in line:
            return line.decode().split(mark)
        cells = [cell.decode() for cell in self._cell.findall(line + mark.encode())]
        return [cell.rstrip()[1:-1].replace('""', '"') if cell.startswith('"') else cell for cell in cells]

    def with_spaces_inside(self, records: bytes) -> bytes:
        """`a, "b"` as `a," b"`, since a quote opens a cell only right after the delimiter."""
        if b' "' not in records:
            return records
        return self._quoted.sub(lambda cell: cell[0] if cell[1] is None else b'" %b"' % cell[1], records)

    def whole_records(self, data: bytes) -> int:
        """How many leading bytes are complete, well-formed records."""
        end = _last_line_end(data, len(data))
        if data.find(b'"', 0, end) < 0:
            return end
        codes = np.frombuffer(data, np.uint8, end)
        quotes = np.flatnonzero(codes == _QUOTE)
        if self._beside_quote[codes[quotes[::2] - 1]].all() and self._beside_quote[codes[quotes[1::2] + 1]].all():
            # Every quote opens or closes a cell, so a line end after an odd number of them is inside one.
            while (before := int(quotes.searchsorted(end))) % 2:
                end = _last_line_end(data, int(quotes[before - 1]))
            return end
        end = 0
        while match := self.record.match(data, end):
            end = match.end()
        return end


_grammar = cache(_Grammar)


def _last_line_end(data: bytes, stop: int) -> int:
    feed = data.rfind(b"\n", 0, stop)
    return max(feed, data.rfind(b"\r", feed + 1, stop)) + 1


def _count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    feeds = sum(np.count_nonzero(codes[at : at + _COUNTED_BYTES] == _LF) for at in range(0, len(data), _COUNTED_BYTES))
    return int(feeds) or data.count(b"\r")


@dataclass(frozen=True)
class _Header:
    grammar: _Grammar
    names: list[str]
    end: int


def _first_lines(head: bytes, grammar: _Grammar) -> Iterator[_Header]:
    """Each line as a header. One that isn't well formed, as a title may not be, has no names."""
    start = 0
    while match := grammar.record.match(head, start) or re.compile(rb"[^\r\n]*+(\r\n|\n|\r)").match(head, start):
        is_too_wide = head.count(grammar.delimiter.encode(), start, match.end()) >= limits.COLUMNS
        if is_too_wide and not start:
            raise limits.exceeded(f"The header has more than the limit of {limits.COLUMNS} columns.")
        start = match.end()
        is_header = match.re is grammar.record and not is_too_wide
        yield _Header(grammar, grammar.cells(grammar.with_spaces_inside(match[0])) if is_header else [], start)


def _find_header(head: bytes, place: str, wanted: Wanted, delimiters: str, header_row: int | None) -> _Header:
    def lines(delimiter: str) -> Iterator[_Header]:
        return islice(_first_lines(head, _grammar(delimiter)), (header_row or 1) - 1, header_row or HEADER_LINES)

    if not wanted:
        return _header_without_schema([list(lines(delimiter)) for delimiter in delimiters], place)
    closest, most = None, -1
    for index, header in chain.from_iterable(enumerate(lines(delimiter)) for delimiter in delimiters):
        found = sum(map(bool, candidates(header.names, wanted).values()))
        if found == len(wanted):
            above = islice(lines(header.grammar.delimiter), index)
            refuse_rows_above(header.names, [line.names for line in above], place)
            return header
        if found > most:
            closest, most = header, found
    if closest is None or not most:
        advice = "`encoding`" if b"\0" in head[:1000] else "`delimiter` and `header_row`"
        raise no_header(place, closest.names if closest else [], wanted, advice)
    return closest


def _header_without_schema(readings: list[list[_Header]], place: str) -> _Header:
    """The reading under which most lines are as wide as a header of several columns, else a single column."""
    choices = []
    for lines in readings:
        lines = [line for line in lines if line.names[:1] != ["sep="] and not "".join(line.names[:1]).startswith("# ")]
        if (index := likely_header([line.names for line in lines])) is not None:
            width = len(lines[index].names)
            agreeing = sum(len(line.names) == width for line in lines[index:])
            # One line with a semicolon doesn't turn the lines of a single column above it into titles.
            is_table = width > 1 and (index == 0 or agreeing > 1)
            choices.append(((agreeing, width) if is_table else (0, 0), lines[index] if is_table else lines[0]))
    if not choices:
        raise invalid(f"{place} has no header line.")
    return max(choices, key=lambda choice: choice[0])[1]


def read_delimited(
    content: Content, wanted: Wanted, *, delimiters: str, encoding: str | None, header_row: int | None
) -> Iterator[RawBatch]:
    blocks = chain(content.text(encoding), [b"\n"])
    head = b""
    for block in blocks:
        head += block
        if len(head) > limits.ROW_BYTES or (len(head) > limits.MIB and _count_lines(head) > (header_row or 1)):
            break
    if not head.strip():
        raise invalid(f"{content.place} is empty: it doesn't even have a header. Have it sent again.")
    header = _find_header(head, content.place, wanted, delimiters, header_row)
    body = _Body(content.place, header, wanted, _count_lines(head[: header.end]))
    pending = b""
    blocks = chain([head[header.end :]], blocks)
    del head
    # Each column of a batch has a fixed cost, so a wide table takes more bytes at a time.
    for block in joined(blocks, min(len(body.positions) * _COLUMN_BYTES, limits.CELL_BYTES)):
        # Up to the last line end at once, which is mostly where the last record ends. A final CR may be half of a CRLF.
        cut = _last_line_end(block, len(block) - block.endswith(b"\r"))
        lines = b"".join((pending, memoryview(block)[:cut])) if cut else b""
        end = header.grammar.whole_records(lines)
        records, pending = lines[:end], (lines[end:] if cut else pending) + block[cut:]
        del block, lines
        if records:
            yield from body.batches(records)
        if len(pending) > limits.ROW_BYTES:
            raise limits.exceeded(
                f"{content.place}, line {body.lines + 1}: the row is longer than the limit of "
                f"{limits.ROW_BYTES // limits.MIB} MiB. Look for a quote that isn't closed."
            )
    if pending:
        raise invalid(
            f"{content.place}, line {body.lines + 1}: a quoted cell is never closed, or has text after its closing "
            'quote. Write a quote inside a cell as "".'
        )
    if not body.rows:
        yield RawBatch({name: text_array([]) for name in body.positions}, 0, "cells", content.place, 0)


class _Body:
    """The records under a header."""

    def __init__(self, place: str, header: _Header, wanted: Wanted, lines: int) -> None:
        self._place = place
        self._grammar = header.grammar
        self._width = len(header.names)
        self._is_spaced = self._width > 1 and all(name.startswith(" ") for name in header.names[1:])
        self.positions = positions(header.names, wanted, place)
        self.lines = lines
        self.rows = 0

    def batches(self, records: bytes) -> Iterator[RawBatch]:
        if not re.search(rb"[^\r\n]", records):
            self.lines += _count_lines(records)
            return
        if self._is_spaced and not self.rows:
            # "a, b" in the header and in the first row: the space belongs to the delimiter.
            first = next((cells for _, cells in self._records(records, 0)), [])
            self._is_spaced = any(cell.startswith(" ") for cell in first[1:]) or not any(first[1:])
        if self._is_spaced:
            records = self._grammar.with_spaces_inside(records)
        with turn(size=len(records)):
            table, is_ragged = self._parse(records, sorted(set(self.positions.values())) or [0])
            if self._width > 1 and _blank_rows(table).any():
                table = table.filter(from_numpy(~_blank_rows(self._parse(records, range(self._width))[0])))
            columns = {name: self._column(table, position) for name, position in self.positions.items()}
        if is_ragged:
            yield from self._ragged(records)
        line_of = partial(self._line_of, records, self.lines)
        # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
        may_group = self._grammar.delimiter == ";"
        yield RawBatch(columns, table.num_rows, "cells", self._place, self.rows, line_of, points_may_group=may_group)
        self.rows += table.num_rows
        self.lines += _count_lines(records)

    def _column(self, table: pa.Table, position: int) -> pa.Array:
        column = _whole(table.column(str(position)))
        return pc.replace_substring_regex(column, "^ ", "") if self._is_spaced and position else column

    def _parse(self, records: bytes, keep: Sequence[int]) -> tuple[pa.Table, bool]:
        """The cells of the rows that are as wide as the header, and whether there are others."""
        names = [str(position) for position in keep]
        # Arrow would drop a byte order mark that begins a block's first cell.
        data = pa.py_buffer(b"\n" + records if records.startswith(b"\xef\xbb\xbf") else records)
        read = partial(
            pyarrow.csv.read_csv,
            read_options=pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(self._width)))
            ),
            convert_options=pyarrow.csv.ConvertOptions(
                check_utf8=False, include_columns=names, column_types=dict.fromkeys(names, pa.string())
            ),
        )
        options = pyarrow.csv.ParseOptions(
            delimiter=self._grammar.delimiter, quote_char=b'"' in records and '"', newlines_in_values=True
        )
        try:
            return read(pa.BufferReader(data), parse_options=options), False
        except pa.ArrowInvalid:
            options.invalid_row_handler = lambda row: "skip"
            return read(pa.BufferReader(data), parse_options=options), True

    def _records(self, records: bytes, lines: int) -> Iterator[tuple[int, list[str]]]:
        """The line and cells of each record that isn't empty. Slow, so only for what is wrong or odd."""
        for match in self._grammar.record.finditer(records):
            record = match[0]
            cells = self._grammar.cells(record)
            if "".join(cells).strip() or (len(cells) == self._width == 1 and record.strip(b"\r\n")):
                yield lines + 1, cells
            lines += record.count(b"\n") or record.count(b"\r")

    def _line_of(self, records: bytes, lines: int, index: int) -> int:
        whole = (line for line, cells in self._records(records, lines) if len(cells) == self._width)
        return next(islice(whole, index, None), lines + 1)

    def _ragged(self, records: bytes) -> Iterator[RawBatch]:
        for row, (line, cells) in enumerate(self._records(records, self.lines), self.rows):
            if len(cells) != self._width:
                columns = {name: [cells[at] if at < len(cells) else None] for name, at in self.positions.items()}
                defect = (
                    f"it has {len(cells)} cells where the header has {self._width}. Quote cells that hold "
                    f"{self._grammar.delimiter!r} or, if the row isn't data, drop it with `skip_when`"
                )
                yield RawBatch(columns, 1, "cells", self._place, row, partial(_constant, line), defect=defect)


def _constant(line: int, index: int) -> int:
    return line


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays([text_array([]), *column.chunks])


def _blank_rows(table: pa.Table) -> np.typing.NDArray[np.bool_]:
    blank = np.ones(table.num_rows, np.bool_)
    for column in map(_whole, table.itercolumns()):
        lengths, data = text_parts(column)
        if (data == ord(" ")).any():
            lengths = text_parts(pc.ascii_trim_whitespace(column))[0]
        blank &= lengths == 0
        if not blank.any():
            break
    return blank
