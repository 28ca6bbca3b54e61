"""How one source column spells its values, and whole columns of text read at once.

Each shortcut here gives exactly what `conversion` would give value by value, or None when it can't be sure. Arrow's
casts alone are not validation: they read 0x10 as 16, and wrap or zero a decimal with too many digits.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.protocol.values import ValueContract
from sqai_defs.tables import moments
from sqai_defs.tables.arrays import from_numpy, text_parts, true_in, values_of
from sqai_defs.tables.types import TIMESTAMP, arrow_type

_LOCAL = pa.timestamp("us")
_DIRECTIVES = dict.fromkeys("dmHI", "[0-9]{1,2}") | {
    "Y": "[1-9][0-9]{3}",
    "y": "[0-9]{2}",
    "b": "[A-Za-z]{3}",
    "M": "[0-9]{2}",
    "S": "[0-5][0-9]",
    "p": "[AaPp][Mm]",
    "z": "[+-](?:0[0-9]|1[0-4]):?[0-5][0-9]",
}
"""The spellings of strptime's directives that Arrow reads as Python does."""
_USUAL_FORMATS = [
    f"{day} {clock}"
    for day in ("%d.%m.%Y", "%Y/%m/%d", "%b %d, %Y", "%d %b %Y")
    for clock in ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
]


@dataclass(frozen=True)
class Spelling:
    format: str | None = None
    zone: str = "UTC"
    decimal: str | None = None
    thousands: str | None = None
    null_values: tuple[str, ...] = ()
    unit: str | None = None
    points_may_group: bool = False
    """1.000 is then a fraction only beside a number such as 1.5."""

    @property
    def mark(self) -> str | None:
        """The decimal mark, as declared or as the thousands mark implies."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")


def attempted(array: pa.Array, type_: pa.DataType) -> pa.Array | None:
    try:
        # A cast that fails words an error for every value, so a few go first.
        if len(array) > 1000:
            array[:50].cast(type_)
        return array.cast(type_)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def all_match(texts: pa.Array, pattern: str) -> bool:
    return all(pc.match_substring_regex(part, f"^(?:{pattern})$").false_count == 0 for part in (texts[:50], texts))


def finite(numbers: pa.Array) -> pa.Array | None:
    """The numbers with -0 as 0, if all are finite."""
    if pc.is_finite(numbers).false_count:
        return None
    with np.errstate(invalid="ignore"):
        values = values_of(numbers, np.float64) + 0.0
    return from_numpy(values, true_in(numbers.is_valid()) if numbers.null_count else None)


def plain_numbers(texts: pa.Array, contract: ValueContract) -> pa.Array | None:
    """Numbers written with digits, a sign and a point."""
    lengths, data = text_parts(texts)
    has_letters, longest = data.max(initial=0) > ord("9"), lengths.max(initial=0)
    if contract.scale is None:
        if longest > 200 or (has_letters and not all_match(texts, "[0-9.+-]+(?:[eE][+-]?[0-9]{1,2})?")):
            return None
        numbers = attempted(texts, pa.float64())
        return None if numbers is None else finite(numbers)
    if has_letters or longest > 38:
        return None
    if contract.is_integer:
        integers = attempted(texts, pa.int64())
        if integers is None and all_match(texts, r"-?[0-9]+(?:\.00?)?"):
            return attempted(pc.replace_substring_regex(texts, r"\.0+$", ""), pa.int64())
        return integers
    if longest + contract.scale <= 38:
        return attempted(texts, arrow_type(contract))
    wide = attempted(texts, pa.decimal256(76, contract.scale))
    return None if wide is None else attempted(wide, arrow_type(contract))


def with_points(texts: pa.Array, mark: str, thousands: str | None) -> pa.Array | None:
    """Numbers under a known decimal mark, rewritten with a point and no groups."""
    group = thousands or ("," if mark == "." else ".")
    if not all_match(texts, f"-?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+)(?:[{mark}][0-9]+)?"):
        return None
    return pc.replace_substring(pc.replace_substring(texts, group, ""), mark, ".")


def in_calendar(times: pa.Array | None) -> pa.Array | None:
    """The dates or times, if all are in the years 1 to 9999."""
    if times is None or times.null_count == len(times):
        return times
    is_date = pa.types.is_date32(times.type)
    counts = values_of(times.drop_null(), np.int32 if is_date else np.int64)
    day = 1 if is_date else moments.DAY
    return times if counts.min() // day >= moments.FIRST_DAY and counts.max() // day <= moments.LAST_DAY else None


def instants(times: pa.Array, zone: str) -> pa.Array | None:
    """Arrow timestamps of any unit, with or without a zone."""
    if times.type.tz is not None:
        return in_calendar(attempted(times, TIMESTAMP))
    local = in_calendar(attempted(times, _LOCAL))
    try:
        return None if local is None else in_calendar(moments.localized(local, zone))
    except ValueError:
        return None


def timestamps(texts: pa.Array, spelling: Spelling) -> pa.Array | None:
    if spelling.format in moments.EPOCH_UNITS:
        counts = attempted(texts, pa.int64()) if all_match(texts, "-?[0-9]{1,18}") else None
        unit = spelling.format.removeprefix("epoch_")
        return None if counts is None else instants(counts.view(pa.timestamp(unit, "UTC")), "UTC")
    if spelling.format == "truncate":
        texts = pc.replace_substring_regex(texts, r"(:[0-9]{2}\.[0-9]{6})[0-9]+", r"\1")
    elif spelling.format is not None:
        return _formatted(texts, spelling.format, spelling.zone)
    # Whether the first value has an offset tells which cast to try, and spares a failing one.
    sample = next(iter(texts[:100].drop_null().to_pylist()), "")
    times = attempted(texts, TIMESTAMP if re.search("[Z+-]", sample[10:]) else _LOCAL)
    if times is not None:
        return instants(times, spelling.zone)
    usual = (_formatted(texts, format, spelling.zone) for format in _USUAL_FORMATS)
    return next((times for times in usual if times is not None), None)


def _formatted(texts: pa.Array, format: str, zone: str) -> pa.Array | None:
    directives = re.findall("%(.?)", format)
    parts = [{"y": "Y", "b": "m", "I": "H"}.get(name, name) for name in directives]
    is_whole_date = {"Y", "m", "d"} <= set(parts) and len(parts) == len(set(parts))
    if not is_whole_date or not set(directives) <= _DIRECTIVES.keys() or not format.isascii():
        return None
    if not all_match(texts, re.sub("%(.)", lambda found: _DIRECTIVES[found[1]], re.escape(format))):
        return None
    local = pc.strptime(texts, format, "us", error_is_null=True)
    return instants(local, zone) if local.null_count == texts.null_count else None
