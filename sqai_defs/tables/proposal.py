"""Types for a table that has no schema. A type is proposed only if every value is exactly one of it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from decimal import Decimal
from types import NoneType

import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.protocol.values import INTEGER, STRING, ValueContract
from sqai_defs.tables.conversion import BadValue, Converter
from sqai_defs.tables.errors import invalid
from sqai_defs.tables.raw import Numerals, Origin, RawBatch, RawColumn
from sqai_defs.tables.spelling import Spelling, all_match
from sqai_defs.tables.types import arrow_type, contract_of

_WHOLE = r"-?(?:0|[1-9][0-9]*)"
_TIMES = (ValueContract("date"), ValueContract("timestamp"))
_MONEY_PLACES = 4
_FLOAT_DIGITS = 17


def proposed_table(batches: Iterable[RawBatch], spelling: Spelling) -> tuple[dict[str, ValueContract], pa.Table]:
    parts = list(batches)
    if ragged := next((part for part in parts if part.defect), None):
        raise invalid(f"{ragged.locate(0)}: {ragged.defect}.")
    origin, place = (parts[0].origin, parts[0].place) if parts else ("table", "")
    spelling = replace(spelling, points_may_group=any(part.points_may_group for part in parts))
    schema, columns = {}, {}
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        pieces = [part.columns.get(name, [None] * part.rows) for part in parts]
        for contract in _candidates(pieces, origin, spelling):
            converter = Converter(contract.or_null(), spelling, origin)
            try:
                column = pa.chunked_array([converter.convert(piece) for piece in pieces], arrow_type(contract))
            except BadValue as bad:
                problem = f"{place}, column {name!r}: a value {bad.reason}."
                continue
            schema[name], columns[name] = replace(contract, nullable=column.null_count > 0 or not len(column)), column
            break
        else:
            raise invalid(problem)
    fields = [pa.field(name, columns[name].type, contract.nullable) for name, contract in schema.items()]
    return schema, pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _candidates(pieces: list[RawColumn], origin: Origin, spelling: Spelling) -> Iterator[ValueContract]:
    kinds = {kind for piece in pieces if isinstance(piece, list) for kind in set(map(type, piece))} - {NoneType}
    arrays = {contract_of(piece.type) for piece in pieces if isinstance(piece, pa.Array)}
    if arrays and origin != "cells":
        yield from sorted(arrays, key=str)
    elif kinds & {dict, list}:
        yield ValueContract("json")
    else:
        as_text = Converter(STRING.or_null(), spelling, "cells", lenient=True)
        texts = pc.utf8_trim_whitespace(pa.concat_arrays([as_text.convert(piece) for piece in pieces]).drop_null())
        # Outside of cells, a source that can send numbers and sends text means text.
        may_be_typed = origin == "cells" or str not in kinds
        if len(texts) and may_be_typed and all_match(texts, "(?i:true|false)"):
            yield ValueContract("boolean")
        elif len(texts) and may_be_typed:
            by_program = bool(kinds & {int, float, Decimal}) or any(isinstance(piece, Numerals) for piece in pieces)
            yield from _numeric(texts, None if by_program else spelling.mark)
        if len(texts) and (
            any(issubclass(kind, date) for kind in kinds) or all_match(texts, r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9].*")
        ):
            yield from _TIMES[0 if all_match(texts, "[^:]*") else 1 :]
    yield STRING


def _numeric(texts: pa.Array, mark: str | None) -> Iterator[ValueContract]:
    """Leading zeros and plus signs make a code or a telephone number, which stays text."""
    if all_match(texts, _WHOLE):
        yield from (INTEGER, ValueContract("decimal", precision=38, scale=0))
    elif all_match(texts, rf"{_WHOLE}(?:[{mark or '.,'}][0-9]+)?(?:[eE][+-]?[0-9]+)?"):
        scale = pc.max(pc.utf8_length(pc.replace_substring_regex(texts, "^[^.,]*[.,]?", ""))).as_py()
        digits = pc.max(pc.utf8_length(pc.replace_substring_regex(texts, "^[-0.,]*|[.,]|[eE].*", ""))).as_py()
        is_plain = all_match(texts, "[^eE]*")
        if is_plain and scale <= 38 and (scale <= _MONEY_PLACES or digits > _FLOAT_DIGITS):
            yield from (ValueContract("decimal", precision=p, scale=scale) for p in (18, 38) if p >= scale)
        elif digits <= _FLOAT_DIGITS and all_match(texts, r".*[.,eE].*|-?[0-9]{1,15}"):
            yield ValueContract("number")
