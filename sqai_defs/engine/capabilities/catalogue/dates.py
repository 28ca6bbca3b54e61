"""Calendar and business-day arithmetic, with one result per row. A bound timestamp counts as its date in UTC."""

from datetime import date
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities import periods
from sqai_defs.engine.capabilities.declare import exact
from sqai_defs.engine.capabilities.examples import DAYS
from sqai_defs.engine.capabilities.kinds import Array, Dates
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require, require_within

Days = Annotated[Array, "list[date]"]
Holidays = Annotated[list[date], Meta(max_length=10_000)] | None
Offset = Annotated[int, Meta(ge=-1_000_000, le=1_000_000)]
Weekend = Literal["sat-sun", "fri-sat", "sun", "fri"]

_DAY = np.timedelta64(1, "D")
_WORKING_DAYS = {"sat-sun": "1111100", "fri-sat": "1111001", "sun": "1111110", "fri": "1111011"}

STARTS, ENDS = ["2026-01-30", "2024-02-29"], ["2026-03-31", "2026-02-28"]


def _calendar(holidays: list[date] | None, weekend: Weekend) -> np.busdaycalendar:
    return np.busdaycalendar(_WORKING_DAYS[weekend], holidays or [])


def _day_of_month(dates: Array) -> Array:
    return days_between(period_start(dates, "month"), dates) + 1


@exact(STARTS, ENDS, per_row=True)
def days_between(start: Dates, end: Dates) -> Integers:
    """Calendar days from each start date to its end date."""
    return (end - start).astype(np.int64)


@exact(STARTS, ENDS, per_row=True)
def months_between(start: Dates, end: Dates) -> Integers:
    """Whole months from each start date to its end date; a short month's last day completes a month."""
    first, last = np.minimum(start, end), np.maximum(start, end)
    months = periods.numbers(last, "month") - periods.numbers(first, "month")
    return np.asarray((months - (_shift_months(first, months) > last)) * np.where(end < start, -1, 1))


@exact(["1990-06-15"], "2026-06-14", per_row=True)
def age(born: Dates, as_of: date) -> Integers:
    """Completed years on a date; 29 February's anniversary is the 28th in other years."""
    require(born.max() <= np.datetime64(as_of), "`as_of` can't be before a date of birth.")
    return months_between(born, np.full(len(born), np.datetime64(as_of))) // 12


@exact(STARTS, ENDS, "30/360", per_row=True)
def year_fraction(
    start: Dates, end: Dates, basis: Literal["act/365", "act/360", "30/360", "30e/360"] = "act/365"
) -> Array:
    """Years between dates under a day-count convention; 30/360 is the bond basis."""
    if basis.startswith("act"):
        return days_between(start, end) / int(basis[-3:])
    first, last = _day_of_month(start).clip(max=30), _day_of_month(end)
    last = np.where((first == 30) | (basis == "30e/360"), last.clip(max=30), last)
    return np.asarray((30 * (periods.numbers(end, "month") - periods.numbers(start, "month")) + last - first) / 360)


@exact(STARTS, 30, per_row=True)
def add_days(dates: Dates, days: Offset) -> Days:
    """Each date moved by a number of calendar days."""
    return dates + days * _DAY


def _shift_months(dates: Array, months: Any) -> Array:
    month = periods.numbers(dates, "month") + months
    return np.asarray(
        np.minimum(
            periods.starts(month, "month") + (_day_of_month(dates) - 1) * _DAY,
            periods.starts(month + 1, "month") - _DAY,
        )
    )


@exact(STARTS, 1, per_row=True)
def add_months(dates: Dates, months: Offset) -> Days:
    """Each date moved by whole months, or to the last day of a month that is too short."""
    return _shift_months(dates, months)


@exact(STARTS, ENDS, per_row=True)
def business_days_between(
    start: Dates, end: Dates, holidays: Holidays = None, weekend: Weekend = "sat-sun"
) -> Integers:
    """Working days from each start date, included, to its end date, excluded."""
    return np.busday_count(start, end, busdaycal=_calendar(holidays, weekend))


@exact(STARTS, 10, per_row=True)
def add_business_days(dates: Dates, days: Offset, holidays: Holidays = None, weekend: Weekend = "sat-sun") -> Days:
    """The nth working day after (or before) each date, as Excel's WORKDAY; 0 rolls forward to a working day."""
    return np.busday_offset(dates, days, "backward" if days > 0 else "forward", busdaycal=_calendar(holidays, weekend))


@exact(DAYS, per_row=True)
def is_business_day(
    dates: Dates, holidays: Holidays = None, weekend: Weekend = "sat-sun"
) -> Annotated[Array, "list[boolean]"]:
    """Whether each date is a working day."""
    return np.is_busday(dates, busdaycal=_calendar(holidays, weekend))


@exact(DAYS, per_row=True)
def weekday(dates: Dates) -> Integers:
    """Day of the week, from 1 for Monday to 7 for Sunday."""
    return days_between(period_start(dates, "week"), dates) + 1


class Numbered(NamedTuple):
    year: Integers
    number: Integers


@exact(DAYS, per_row=("year", "number"))
def iso_week(dates: Dates) -> Numbered:
    """ISO 8601 week number and the year that it belongs to."""
    thursdays = period_start(dates, "week") + 3 * _DAY
    return Numbered(
        1970 + periods.numbers(thursdays, "year"), days_between(period_start(thursdays, "year"), thursdays) // 7 + 1
    )


@exact(DAYS, 4, per_row=("year", "number"))
def fiscal_quarter(dates: Dates, first_month: Annotated[int, Meta(ge=1, le=12)] = 1) -> Numbered:
    """Quarter of a fiscal year that starts in `first_month` and is named for the calendar year in which it ends."""
    years, months = np.divmod(periods.numbers(dates, "month") + (13 - first_month) % 12, 12)
    return Numbered(1970 + years, months // 3 + 1)


@exact(DAYS, "quarter", per_row=True)
def period_start(dates: Dates, unit: periods.Unit = "month") -> Days:
    """First day of each date's week (Monday), month, quarter or year."""
    return periods.starts(periods.numbers(dates, unit), unit)


@exact(DAYS, per_row=True)
def period_end(dates: Dates, unit: periods.Unit = "month") -> Days:
    """Last day of each date's week (Sunday), month, quarter or year."""
    return periods.starts(periods.numbers(dates, unit) + 1, unit) - _DAY


@exact(DAYS, "quarter")
def missing_periods(dates: Dates, unit: periods.Unit = "day") -> Days:
    """First day of each period, between the earliest and latest dates, that has no row."""
    seen = periods.numbers(dates, unit)
    require_within(int(np.ptp(seen)), 1_000_000, "periods")
    return periods.starts(seen.min() + np.flatnonzero(np.bincount(seen - seen.min()) == 0), unit)
