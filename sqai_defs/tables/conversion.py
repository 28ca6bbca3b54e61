"""Exact conversion of a source's column to a field's type: the same value, or a refusal that says why.

Whole columns go through Arrow where `spelling` can vouch for the result. Otherwise each distinct value is read here,
which is the definition of what is accepted.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.protocol.values import ValueContract
from sqai_defs.tables import json_text, limits, moments, numerals
from sqai_defs.tables import spelling as at_once
from sqai_defs.tables.arrays import Mask, from_numpy, text_array, text_parts, true_in, values_of, with_nulls
from sqai_defs.tables.numerals import Refused, not_a
from sqai_defs.tables.raw import Numerals, Origin, RawColumn
from sqai_defs.tables.spelling import Spelling
from sqai_defs.tables.types import arrow_type, is_bytes, is_text

_TRUE = "true t yes y 1 on wahr vrai vero verdadero ja oui si sí"
_FALSE = "false f no n 0 off falsch faux falso nein non"
_BOOLEANS = dict.fromkeys(_TRUE.split(), "true") | dict.fromkeys(_FALSE.split(), "false")
# Spellings that show their decimal mark. 1,234 doesn't, and 1.234 is checked against the rest of its column.
_SURELY_COMMAS = r"-?(?:[0-9]+(?:,(?:[0-9]{1,2}|[0-9]{4,}))?|[1-9][0-9]{0,2}(?:\.[0-9]{3})+,[0-9]+)"
_SURELY_POINTS = r"-?(?:[0-9]+(?:\.[0-9]+)?|[1-9][0-9]{0,2}(?:,[0-9]{3})+\.[0-9]+)"


class BadValue(Exception):
    def __init__(self, index: int, value: object, reason: Refused) -> None:
        super().__init__(index)
        self.index = index
        self.value = value
        self.reason = reason


class Converter:
    """Converts the batches of one column of one file. With `lenient`, a bad value becomes null."""

    def __init__(self, contract: ValueContract, spelling: Spelling, origin: Origin, *, lenient: bool = False) -> None:
        self._contract = contract
        self._type = arrow_type(contract)
        self._spelling = spelling
        self._origin = origin
        self._lenient = lenient
        self._is_numeric = contract.type in ("number", "decimal")
        self._has_decimal_commas = False
        self._has_group_or_point = False
        self._is_point_in_doubt = spelling.points_may_group and spelling.mark is None and contract.scale != 0
        self._null_numbers: pa.Array | None = None
        if self._is_numeric and (nulls := list(filter(numerals.PLAIN.fullmatch, spelling.null_values))):
            self._null_numbers = Converter(contract, Spelling(), origin, lenient=True).convert(
                Numerals(text_array(nulls))
            )

    def convert(self, column: RawColumn) -> pa.Array:
        """Raises `BadValue`. Nulls pass, since a row with one may yet be dropped."""
        if isinstance(column, list):
            return self._from_values(column)
        if isinstance(column, Numerals):
            return self._from_text(column.texts, by_program=True)
        if self._contract.type == "json" and self._origin == "documents" and column.type == pa.string():
            return self._from_values(column.to_pylist())
        return self._from_array(column)

    def _from_values(self, values: list[Any]) -> pa.Array:
        kinds = set(map(type, values)) - {NoneType}
        if self._contract.type == "json" and (self._origin == "documents" or kinds - {str, bytes}):
            return self._bounded(self._each(values, self._json_of))
        if kinds <= {int, Decimal} and kinds:
            if kinds == {int} and self._contract.is_integer and not self._spelling.null_values:
                with suppress(OverflowError, TypeError):
                    return from_numpy(np.array(values, np.int64))
            return self.convert(Numerals(text_array([value if value is None else str(value) for value in values])))
        if kinds <= {str}:
            with suppress(UnicodeEncodeError):
                return self._from_text(text_array(values))
        if kinds in ({float}, {bool}):
            valid = np.array([value is not None for value in values])
            return self._from_array(from_numpy(np.array(values, kinds.pop()), valid))
        if len(kinds) > 1:
            return self._from_mixed(values, kinds)
        return self._from_text(self._each(values, _text_of), by_program=bytes not in kinds)

    def _from_mixed(self, values: list[Any], kinds: set[type]) -> pa.Array:
        """Each kind by its own rules: the number 1.5 and the text "1.5" differ under a decimal comma."""
        parts, problems = [], []
        for kind in kinds:
            try:
                parts.append(self._from_values([value if type(value) is kind else None for value in values]))
            except BadValue as problem:
                problems.append(problem)
        if problems:
            raise min(problems, key=lambda problem: problem.index)
        return pc.coalesce(*parts)

    def _from_array(self, array: pa.Array) -> pa.Array:
        source, target = array.type, self._contract.type
        if pa.types.is_dictionary(source):
            return self._from_array(array.dictionary_decode())
        if is_text(source) or (is_bytes(source) and at_once.attempted(array, pa.string()) is not None):
            return self._from_text(array if source == pa.string() else array.cast(pa.string()))
        if pa.types.is_nested(source):
            values = array.to_pylist(maps_as_pydicts="strict")
            return self._bounded(self._each(values, self._json_of)) if target == "json" else self.convert(values)
        if isinstance(source, pa.BaseExtensionType) or is_bytes(source) or pa.types.is_duration(source):
            return self._from_values(array.to_pylist())
        if (same := self._without_text(array)) is not None:
            return same
        if pa.types.is_floating(source) and target in ("decimal", "string"):
            exact_below = {16: 2**11, 32: 2**24, 64: 2**53}[source.bit_width]
            magnitudes = np.abs(values_of(array, f"f{source.byte_width}"))
            rounded = np.isfinite(magnitudes) & (magnitudes >= exact_below) & true_in(array.is_valid())
            reason = Refused("arrived as a float too large to be exact. Have the source send an integer or text")
            array = self._refuse(array, rounded, reason)
        elif pa.types.is_floating(source):
            array = array.cast(pa.float64())
        if target == "json" and pa.types.is_temporal(source):
            return self._each(array.to_pylist(), self._json_of)
        return self._from_text(array.cast(pa.string()), by_program=True)

    def _without_text(self, array: pa.Array) -> pa.Array | None:
        source, target = array.type, self._contract.type
        if self._null_numbers is not None:
            return None
        if target == "timestamp":
            return at_once.instants(array, self._spelling.zone) if pa.types.is_timestamp(source) else None
        if target == "number":
            numbers = at_once.attempted(array, self._type) if pa.types.is_floating(source) else None
            return None if numbers is None else at_once.finite(numbers)
        if self._contract.is_integer and pa.types.is_integer(source):
            return at_once.attempted(array, self._type)
        if source != self._type:
            return None
        if target == "decimal":
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:
                return None
        return at_once.in_calendar(array) if target == "date" else array

    def _from_text(self, texts: pa.Array, by_program: bool = False) -> pa.Array:
        texts = self._without_nulls(texts, by_program)
        target = self._contract.type
        if target == "string":
            return self._bounded(texts)
        result = None
        if self._is_numeric:
            texts = texts if by_program else self._bare(texts)
            result = self._numbers(texts, by_program)
        elif target == "timestamp":
            result = at_once.timestamps(texts, self._spelling)
        elif target == "date" and self._spelling.format is None:
            result = at_once.in_calendar(at_once.attempted(texts, self._type))
        elif target == "json":
            texts = self._bounded(texts)
        if result is None:
            distinct = texts.dictionary_encode()
            try:
                read = self._each(distinct.dictionary.to_pylist(), lambda text: self._read(text, by_program))
            except BadValue as problem:
                index = distinct.indices.to_pylist().index(problem.index)
                raise BadValue(index, problem.value, problem.reason) from None
            result = read.cast(self._type).take(distinct.indices)
            result = at_once.finite(result) if target == "number" else result
        if self._is_numeric and not by_program and self._spelling.mark is None:
            self._check_marks(texts)
        if self._null_numbers is not None:
            # Where -999 means null, so does -999.0.
            result = with_nulls(result, true_in(pc.is_in(result, self._null_numbers)))
        return result

    def _without_nulls(self, texts: pa.Array, by_program: bool) -> pa.Array:
        is_string = self._contract.type == "string"
        if is_string and not self._contract.nullable:
            return texts
        if not is_string or self._origin == "cells":
            texts = with_nulls(texts, text_parts(texts)[0] == 0)
        if nulls := self._spelling.null_values:
            if by_program and "nan" in map(str.lower, nulls):
                nulls = (*nulls, "nan", "NaN")
            texts = with_nulls(texts, true_in(pc.is_in(texts, text_array(nulls))))
        return texts

    def _bare(self, texts: pa.Array) -> pa.Array:
        """Numbers as people write them, without their unit. Refuses points that nothing shows to be decimal marks."""
        if self._spelling.unit:
            unit, space = re.sub(r"([ -/:-@\[-`{-~])", r"\\\1", self._spelling.unit), r"[\s\pZ]*"
            texts = pc.replace_substring_regex(texts, rf"^{space}([(+-]?){space}{unit}{space}", r"\1")
            texts = pc.replace_substring_regex(texts, rf"{space}{unit}{space}([)-]?){space}$", r"\1")
        if self._is_point_in_doubt and not self._lenient and _has_points(texts):
            doubtful = _groups_or_points(texts)
            if (true_in(pc.match_substring_regex(texts, r"^[^.,]*\.[0-9]+[^0-9.,]*$")) & ~doubtful).any():
                self._is_point_in_doubt = False
            else:
                self._refuse(texts, doubtful, numerals.ambiguous_mark())
        return texts

    def _numbers(self, texts: pa.Array, by_program: bool) -> pa.Array | None:
        mark = self._spelling.mark
        is_whole_by_hand = self._contract.scale == 0 and mark is None and not by_program
        if is_whole_by_hand and _has_points(texts) and _groups_or_points(texts).any():
            return None  # Arrow would read 12.000 as 12
        if (by_program or mark != ",") and (plain := at_once.plain_numbers(texts, self._contract)) is not None:
            return plain
        if by_program:
            return None
        if mark is None:
            if at_once.all_match(texts, _SURELY_COMMAS):
                mark = ","
                self._has_decimal_commas |= bool((text_parts(texts)[1] == ord(",")).any())
            elif self._contract.scale != 0 and at_once.all_match(texts, _SURELY_POINTS):
                mark = "."
            else:
                return None
        pointed = at_once.with_points(texts, mark, self._spelling.thousands)
        return None if pointed is None else at_once.plain_numbers(pointed, self._contract)

    def _check_marks(self, texts: pa.Array) -> None:
        """1.234 is a fraction, unless the same column shows that its decimal mark is a comma."""
        if self._contract.scale == 0 or self._lenient or (self._has_group_or_point and not self._has_decimal_commas):
            return
        if not self._has_decimal_commas:
            lengths, data = text_parts(texts)
            if not (data[np.cumsum(lengths)[lengths > 4] - 4] == ord(".")).any():
                return
        doubtful = _groups_or_points(texts)
        self._has_group_or_point |= bool(doubtful.any())
        if self._has_group_or_point and self._has_decimal_commas:
            reason = "is in a column with both decimal commas and points that may group thousands"
            culprits = doubtful if doubtful.any() else true_in(pc.match_substring_regex(texts, r",|\..*\."))
            self._refuse(texts, culprits, Refused(f"{reason}, which is ambiguous. {numerals.SET_THE_MARK}"))

    def _read(self, text: str, by_program: bool) -> str | None:
        """One value, in the spelling that Arrow casts exactly."""
        text, spelling, target = text.strip(), self._spelling, self._contract.type
        if not text or text in spelling.null_values:
            return None
        if target == "json":
            return json_text.recanonicalized(text)
        if target == "boolean":
            if text.lower() not in _BOOLEANS:
                raise not_a("a boolean")
            return _BOOLEANS[text.lower()]
        if self._is_numeric:
            return numerals.exact_text(self._number(text, by_program), self._contract)
        is_own_date = by_program and spelling.format != "truncate" and re.match(r"\d{4}-", text)
        format = None if is_own_date else spelling.format
        moment = moments.read_moment(text, format)
        if target == "timestamp":
            return moments.instant(moment, spelling.zone).isoformat()
        if moment.tzinfo and (format in moments.EPOCH_UNITS or moment.time() != time()):
            moment = moments.instant(moment, spelling.zone).astimezone(ZoneInfo(spelling.zone))
        if moment.time() != time() and spelling.format is None:
            raise Refused("has a time of day, which a date would lose. Declare a timestamp, or set `format: truncate`")
        return moment.date().isoformat()

    def _number(self, text: str, by_program: bool) -> Decimal:
        if by_program:
            if not numerals.PLAIN.fullmatch(text):
                raise not_a("a finite number")
            return Decimal(text)
        whole = self._contract.scale == 0
        number, mark = numerals.read_number(text, self._spelling.mark, self._spelling.thousands, whole)
        self._has_decimal_commas |= mark == ","
        return number

    def _json_of(self, value: object) -> str | None:
        if isinstance(value, str) and self._origin != "documents":
            return self._read(value, by_program=False)
        if isinstance(value, float) and math.isnan(value) and "nan" in map(str.lower, self._spelling.null_values):
            return None
        return _text_of(json_text.canonical_text(value))

    def _each(self, values: list[Any], read: Callable[[Any], str | None]) -> pa.Array:
        texts = []
        for index, value in enumerate(values):
            try:
                texts.append(None if value is None else read(value))
            except Refused as reason:
                if not self._lenient:
                    raise BadValue(index, value, reason) from None
                texts.append(None)
        return text_array(texts)

    def _bounded(self, texts: pa.Array) -> pa.Array:
        contract = self._contract
        sizes = text_parts(texts)[0]
        if sizes.max(initial=0) > limits.CELL_BYTES:
            reason = json_text.OverLimit(f"is longer than the limit of {limits.CELL_BYTES // limits.MIB} MiB a cell")
            texts = self._refuse(texts, sizes > limits.CELL_BYTES, reason)
        if (contract.max_utf8_bytes, contract.max_codepoints, contract.min_length) == (None, None, None):
            return texts
        lengths = values_of(pc.utf8_length(texts), np.int32)
        outside = lengths < (contract.min_length or 0)
        for counts, most in ((sizes, contract.max_utf8_bytes), (lengths, contract.max_codepoints)):
            if most is not None:
                outside |= counts > most
        return self._refuse(texts, outside & true_in(texts.is_valid()), Refused(f"is outside the bounds of {contract}"))

    def _refuse(self, array: pa.Array, bad: Mask, reason: Refused) -> pa.Array:
        if self._lenient or not bad.any():
            return with_nulls(array, bad)
        index = int(bad.argmax())
        raise BadValue(index, array[index].as_py(), reason)


def _has_points(texts: pa.Array) -> bool:
    return bool((text_parts(texts)[1] == ord(".")).any())


def _groups_or_points(texts: pa.Array) -> Mask:
    return true_in(pc.match_substring_regex(texts, rf"^[^0-9.,]*{numerals.GROUP_OR_POINT}[^0-9.,]*$"))


def _text_of(value: object) -> str:
    if isinstance(value, Exception):
        raise Refused("is not a value. Correct the cell")
    try:
        if isinstance(value, str | bytes):
            return (value.encode() if isinstance(value, str) else value).decode()
    except UnicodeError:
        raise Refused("is not UTF-8 text") from None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, dict | list | tuple):
        raise Refused("is nested. Declare the field json, or name a part of it in `columns`, as in `a.b`")
    raise Refused(f"is a {type(value).__name__}, which no field type holds")
