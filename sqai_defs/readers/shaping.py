"""From a source's rows to a slot's: `skip_when`, `window`, the markers, and conversion to the schema.

A column is converted only when a step needs it, so a row that is dropped first can hold anything.
"""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.protocol.filters import Condition, Filter, Operand, operands
from sqai_defs.protocol.values import STRING
from sqai_defs.readers.absent_keys import AbsentKeys
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import failure
from sqai_defs.readers.totals import TotalRows
from sqai_defs.tables.arrays import Mask, from_numpy, true_in, with_nulls
from sqai_defs.tables.conversion import BadValue, Converter
from sqai_defs.tables.json_text import OverLimit
from sqai_defs.tables.matching import holds, matches
from sqai_defs.tables.raw import RawBatch, filtered
from sqai_defs.tables.spelling import Spelling


def shown(attempt: Attempt, field: str, value: object) -> str:
    if not attempt.request.policy.allows_field(attempt.request.collection, field):
        return "a value that the policy hides"
    if isinstance(value, dict | list | tuple):
        return "a nested value"
    text = attempt.templates.redact(str(value)[:10_000])
    text = text[:80] + "…" * (len(text) > 80)
    return repr(text) if isinstance(value, str) or not text.isprintable() else text


class Shaper:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._source, self._schema = attempt.source, attempt.request.schema
        self._zone = ZoneInfo(attempt.request.timezone)
        self._columns = {name: self._source.column(name) for name in self._schema}
        self._converters: dict[str, Converter] = {}
        self._place = ""
        self.no_data_rows = 0
        self.partial_rows = 0
        self.absent_keys = AbsentKeys(self._source, self._schema)
        self._totals = TotalRows()
        self.rows_before_window = self.rows_after_window = 0

    def shape(self, batch: RawBatch) -> tuple[list[pa.Array], np.typing.NDArray[np.int64]]:
        """The kept rows' columns in the schema's order, and those rows' numbers in their file or page."""
        if batch.place != self._place:
            self._place, self._converters = batch.place, {}
        self._batch, self._kept = batch, np.arange(batch.rows)
        self._raw = dict(batch.columns)
        self._converted: dict[str, pa.Array] = {}
        source = self._source
        if source.skip_when:
            self._keep(~matches(source.skip_when, self._skip_test, batch.rows))
        if batch.defect and len(self._kept):
            raise failure("data.invalid", f"{batch.locate(0)}: {batch.defect}.")
        is_elsewhere = False
        if source.window and len(self._kept):
            self._keep(self._in_window(source.window))
            is_elsewhere = not len(self._kept)
        # Rows that a filter dropped do count, since it may have dropped them for the key that they lack.
        if not is_elsewhere:
            self.absent_keys.note(batch)
        if source.unavailable_when:
            no_data = self._matching(source.unavailable_when)
            self.no_data_rows += int(no_data.sum())
            self._keep(~no_data)
        if source.partial_when:
            self.partial_rows += int(self._matching(source.partial_when).sum())
        for name, contract in self._schema.items():
            if not contract.nullable:
                self._require(name, f"If the row isn't data, drop it with `skip_when`; else declare `{contract}?`")
        columns = [self._field(name) for name in self._schema]
        if batch.origin == "cells" and len(self._kept) and (at := self._totals.label(columns, batch.place)) is not None:
            name = list(self._schema)[at]
            label = shown(self._attempt, name, columns[at][-1].as_py())
            problem = f"{label} marks the total of the rows above, which would count twice. Drop it with `skip_when`"
            raise self._at("data.invalid", name, len(self._kept) - 1, problem)
        return columns, self._kept + (batch.rows_before + 1)

    def _keep(self, keep: Mask) -> None:
        if not keep.all():
            self._kept = self._kept[keep]
            self._raw = {name: filtered(column, keep) for name, column in self._raw.items()}
            self._converted = {name: filtered(column, keep) for name, column in self._converted.items()}

    def _spelling(self, name: str) -> Spelling:
        column, reader = self._columns[name], self._source.reader
        inherits = column.thousands is None or column.thousands not in ".,"
        decimal = column.decimal or (getattr(reader, "decimal", None) if inherits and not column.is_constant else None)
        zone = column.timezone or self._attempt.request.timezone
        nulls, may_group = getattr(reader, "null_values", ()), self._batch.points_may_group and not column.is_constant
        return Spelling(column.format, zone, decimal, column.thousands, nulls, column.unit, may_group)

    def _field(self, name: str) -> pa.Array:
        if name not in self._converted:
            column = self._columns[name]
            if name not in self._converters:
                origin = "documents" if column.is_constant else self._batch.origin
                self._converters[name] = Converter(self._schema[name], self._spelling(name), origin)
            try:
                if column.is_constant:
                    constant = self._converters[name].convert([self._attempt.templates.fill_all(column.value)])
                    self._converted[name] = constant.take(from_numpy(np.zeros(len(self._kept), np.int32)))
                else:
                    self._converted[name] = self._converters[name].convert(self._raw[column.from_ or name])
            except BadValue as bad:
                rule = "data.limit" if isinstance(bad.reason, OverLimit) else "data.invalid"
                problem = f"{shown(self._attempt, name, bad.value)} {bad.reason}"
                raise self._at(rule, name, bad.index, problem) from None
        return self._converted[name]

    def _at(self, rule: str, name: str, index: int, problem: str) -> SlotFailure:
        source_name = self._columns[name].from_
        column = f"column {source_name!r} (field {name!r})" if source_name else f"column {name!r}"
        where = self._batch.locate(int(self._kept[index])) if len(self._kept) else self._batch.place
        return failure(rule, f"{where}, {column}: {problem}.")

    def _require(self, name: str, advice: str) -> None:
        values = self._field(name)
        if values.null_count:
            instead = self._batch.absent.get(self._columns[name].from_ or name)
            problem = f"the column is missing. {instead} Name it in `columns`" if instead else f"it is null. {advice}"
            raise self._at("data.invalid", name, int(true_in(values.is_null()).argmax()), problem)

    def _in_window(self, name: str) -> Mask:
        self._require(name, "A row needs a time to be in a partition; `skip_when` can drop it")
        bounds: list[Operand] = [self._attempt.templates.moment(bound) for bound in ("start", "end")]
        if self._schema[name].type == "date":
            # A date is in the window that holds the start of its day.
            moments = [bound for bound in bounds if isinstance(bound, datetime)]
            starts = [datetime.combine(moment.date(), time(), moment.tzinfo) for moment in moments]
            bounds = [m.date() + timedelta(m.timestamp() > s.timestamp()) for m, s in zip(moments, starts, strict=True)]
        values = self._field(name)
        before, after = true_in(holds(values, "lt", bounds[:1])), true_in(holds(values, "gte", bounds[1:]))
        self.rows_before_window += int(before.sum())
        self.rows_after_window += int(after.sum())
        return ~(before | after)

    def _matching(self, node: Filter) -> Mask:
        return matches(node, self._test, len(self._kept))

    def _test(self, condition: Condition) -> pa.Array:
        values = operands(condition, self._schema[condition.column], self._zone)
        return holds(self._field(condition.column), condition.op, values)

    def _skip_test(self, condition: Condition) -> pa.Array:
        """A total's row has "Total" where a number belongs: that compares as text, and as a number it is unknown."""
        name, origin = condition.column, self._batch.origin
        if self._columns[name].is_constant:
            return self._test(condition)
        raw, spelling, contract = self._raw[self._columns[name].from_ or name], self._spelling(name), self._schema[name]
        as_text = Converter(STRING.or_null(), spelling, "cells", lenient=True)
        try:
            values = operands(condition, contract, self._zone)
        except UsageError:
            return holds(as_text.convert(raw), condition.op, operands(condition, STRING))
        if condition.op in ("is_null", "is_not_null"):
            contract = contract.or_null()
        typed = Converter(contract, spelling, origin, lenient=True).convert(raw)
        truth = holds(typed, condition.op, values)
        if not typed.null_count:
            return truth
        is_written = true_in(pc.match_substring_regex(as_text.convert(raw), r"\S"))
        return with_nulls(truth, is_written & true_in(typed.is_null()))
