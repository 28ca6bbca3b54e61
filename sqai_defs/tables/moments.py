"""Dates and times as people write them, and local times as instants."""

import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Context, Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from sqai_defs.tables.arrays import from_numpy, true_in, values_of
from sqai_defs.tables.numerals import PLAIN, Refused, not_a
from sqai_defs.tables.types import TIMESTAMP

EPOCH_UNITS = {"epoch_s": 1_000_000, "epoch_ms": 1000, "epoch_us": 1}
DAY = 86_400_000_000
FIRST_DAY, LAST_DAY = -719_162, 2_932_896
"""0001-01-01 and 9999-12-31, in days from 1970."""

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_EXACT = Context(prec=400)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3], name[:4])
}
_CLOCK = (
    r"(?:(?:t|,? +|,? at )(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<utc>z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>[0-5]\d))?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_ORDINAL = r"(?:st|nd|rd|th)?"
_DAYS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    # No locale writes the month first with dots.
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4}|\d\d)",
    r"(?P<either>\d\d?)(?P<mark>[-/])(?P<other>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)",
    _WEEKDAY + rf"(?P<day>\d\d?){_ORDINAL}\.?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?(?P<year>\d{{4}}|\d\d)",
    _WEEKDAY + rf"(?P<month>[a-z]+)\.? (?P<day>\d\d?){_ORDINAL},? (?P<year>\d{{4}})",
)


def read_moment(text: str, format: str | None) -> datetime:
    """The time as written: with its offset if it has one, and at midnight if it is only a date."""
    try:
        if format in (None, "truncate"):
            return _unaided(text.lower().replace("\u202f", " ").replace("\u00a0", " "), truncate=format is not None)
        if format == "excel" or format in EPOCH_UNITS:
            return _counted(text, format)
    except Refused:
        raise
    except (ValueError, OverflowError):
        raise not_a("a real date or time") from None
    try:
        moment = datetime.strptime(text, str(format))
    except ValueError:
        raise Refused(f"doesn't match the `format` {format!r}") from None
    if "%Z" in str(format) and moment.tzinfo is None:
        # strptime accepts the machine's own zone names too, and drops whichever it found.
        if not re.search("UTC|GMT", text, re.IGNORECASE):
            raise Refused("names a zone other than UTC. Spell the name out in `format`, and set `timezone`")
        return moment.replace(tzinfo=UTC)
    return moment


def _unaided(text: str, truncate: bool) -> datetime:
    matches = (re.fullmatch(day + _CLOCK, text, re.ASCII) for day in _DAYS)
    match = next(filter(None, matches), None)
    if match is None:
        if PLAIN.fullmatch(text):
            raise Refused("is a number, not a date. Set `format` to epoch_s, epoch_ms, epoch_us or excel")
        raise Refused("is not a date or time in a usual spelling. Set `format` or, for a null, `null_values`")
    parts = match.groupdict()
    if len(parts["year"]) == 2:
        raise Refused('is ambiguous: its year has two digits. Set `format`, as in "%d/%m/%y"')
    if "either" in parts:
        day, month = int(parts["either"]), int(parts["other"])
        if day != month and max(day, month) <= 12:
            raise Refused('is ambiguous: day or month may come first. Set `format` to "%d/%m/%Y" or "%m/%d/%Y"')
        day, month = max(day, month), min(day, month)
    else:
        day, month = int(parts["day"]), _MONTHS.get(parts["month"]) or int(parts["month"])
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (parts["half"] == "p")
    fraction = (parts["fraction"] or "").ljust(6, "0")
    if fraction[6:].strip("0") and not truncate:
        raise _finer_than_held()
    zone = UTC if parts["utc"] else None
    if parts["sign"]:
        offset = timedelta(hours=int(parts["hours"]), minutes=int(parts["minutes"] or 0))
        zone = timezone(-offset if parts["sign"] == "-" else offset)
    return datetime(int(parts["year"]), month, day, hour, minute, second, int(fraction[:6]), zone)


def _finer_than_held() -> Refused:
    return Refused("is finer than the microseconds that a timestamp holds. Set `format: truncate` to drop the rest")


def _counted(text: str, format: str) -> datetime:
    if len(text) > 40 or not PLAIN.fullmatch(text) or Decimal(text).adjusted() > 20:
        raise not_a(f"a count in the `format` {format}")
    if format == "excel":
        # Excel shows a serial to the millisecond, and counts a 29 February 1900 that never was.
        if Decimal(text) < 61:
            raise ValueError
        return datetime(1899, 12, 30) + timedelta(milliseconds=round(Decimal(text) * 86_400_000))
    count = _EXACT.multiply(Decimal(text), EPOCH_UNITS[format])
    if count != int(count):
        raise Refused("is finer than the microseconds that a timestamp holds")
    return (_EPOCH + int(count) * _MICROSECOND).replace(tzinfo=UTC)


def instant(moment: datetime, zone: str) -> datetime:
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=ZoneInfo(zone))
        before, after = moment.utcoffset() or timedelta(), moment.replace(fold=1).utcoffset() or timedelta()
        if before != after:
            problem = "is ambiguous: it occurs twice" if before > after else "doesn't occur"
            raise Refused(
                f"{problem} in {zone}, where the clocks change. Have the source add an offset, "
                "or set `timezone` to a fixed zone such as UTC or Etc/GMT-1"
            )
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise not_a("a time between the years 1 and 9999") from None


@lru_cache(maxsize=65_536)
def _offset_all_day(zone: str, day: int) -> int | None:
    midnight = (_EPOCH + timedelta(days=day)).replace(tzinfo=ZoneInfo(zone))
    ends = (midnight, midnight + (DAY - 1) * _MICROSECOND)
    offsets = {end.replace(fold=fold).utcoffset() or timedelta() for end in ends for fold in (0, 1)}
    return offsets.pop() // _MICROSECOND if len(offsets) == 1 else None


def localized(local: pa.Array, zone: str) -> pa.Array:
    """Local times in microseconds as instants. Arrow's own kernel ignores daylight saving time after 2037."""
    if zone == "UTC":
        return local.view(TIMESTAMP)
    valid = true_in(local.is_valid())
    clock = np.where(valid, values_of(local, np.int64), 0)
    days = from_numpy(clock // DAY).dictionary_encode()
    day_of_row = values_of(days.indices, np.int32)
    offsets = [_offset_all_day(zone, day) for day in days.dictionary.to_pylist()]
    result = clock - np.array([offset or 0 for offset in offsets], np.int64)[day_of_row]
    for row in np.flatnonzero(np.array([offset is None for offset in offsets], np.bool_)[day_of_row] & valid):
        moment = instant(_EPOCH + int(clock[row]) * _MICROSECOND, zone)
        result[row] = (moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND
    return from_numpy(result, valid).view(TIMESTAMP)
