"""A collection's partitions: their keys, spelt as Dagster spells them, and their half-open windows."""

import re
import shlex
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby
from typing import Literal
from zoneinfo import ZoneInfo

from sqai_defs.host.clock import stamp
from sqai_defs.protocol.errors import UsageError, did_you_mean

UNPARTITIONED = "all"
MAX_PARTITIONS = 200_000

Cadence = Literal["hourly", "daily", "weekly", "monthly"]
Window = tuple[datetime, datetime]

_HOUR = timedelta(hours=1)
_DAYS = {"daily": 1, "weekly": 7}


class Partitions(ABC):
    """Keys in order, each with its position from 0."""

    kind: Literal["none", "static", "time"]
    timezone = "UTC"

    @abstractmethod
    def key(self, position: int) -> str: ...

    @abstractmethod
    def position(self, key: str) -> int | None:
        """None if the declaration has no such partition."""

    @abstractmethod
    def due(self, now: datetime) -> int:
        """How many partitions are expected by now: for time partitions, those whose window has ended."""

    def begun(self, now: datetime) -> int:
        return self.due(now)

    def window(self, key: str) -> Window | None:
        return None

    def keys(self, count: int) -> list[str]:
        return [self.key(position) for position in range(count)]

    def select(self, selection: str | Sequence[str], now: datetime) -> list[str]:
        """The keys that `KEY` or `FIRST..LAST`, or several of those, name. A period can stand for a key."""
        positions: set[int] = set()
        for text in [selection] if isinstance(selection, str) else selection:
            first, dots, last = (text, "", "") if self.position(text) is not None else text.partition("..")
            low, high = self._named(first, now)[0], self._named(last if dots else first, now)[-1]
            if low > high:
                raise UsageError("unknown_partition", f"The range {text!r} ends before it starts.")
            positions.update(range(low, high + 1))
        return [self.key(position) for position in sorted(positions)]

    def ranges(self, keys: Iterable[str]) -> list[str]:
        """The shortest selection that names exactly `keys`."""
        positions = sorted(position for key in keys if (position := self.position(key)) is not None)
        runs = ([at for _, at in run] for _, run in groupby(enumerate(positions), key=lambda pair: pair[1] - pair[0]))
        return [self.key(run[0]) + f"..{self.key(run[-1])}" * (len(run) > 1) for run in runs]

    def _in_period(self, text: str, now: datetime) -> range:
        return range(0)

    def _named(self, key: str, now: datetime) -> range:
        position, begun = self.position(key), self.begun(now)
        if position is not None and position < begun:
            return range(position, position + 1)
        if position is None and (period := self._in_period(key, now)):
            return period
        known = f"The keys run from {self.key(0)} to {self.key(begun - 1)}." if begun else "None has begun yet."
        hint = did_you_mean(key, self.keys(begun)) if self.kind == "static" else ""
        problem = "is not a partition" if position is None else "hasn't begun"
        raise UsageError("unknown_partition", f"{key!r} {problem}. {known}{hint}")


class StaticPartitions(Partitions):
    def __init__(self, keys: Sequence[str] | None) -> None:
        self.kind = "none" if keys is None else "static"
        self._keys = list(keys or [UNPARTITIONED])
        self._positions = {key: position for position, key in enumerate(self._keys)}

    def key(self, position: int) -> str:
        return self._keys[position]

    def position(self, key: str) -> int | None:
        return self._positions.get(key)

    def due(self, now: datetime) -> int:
        return len(self._keys)


class TimePartitions(Partitions):
    """Windows follow one another from `start`, so weeks begin on its weekday and months on its day of the month."""

    kind = "time"

    def __init__(self, cadence: Cadence, start: str, end: str | None, timezone: str) -> None:
        self.cadence = cadence
        self.timezone = timezone
        self.zone = ZoneInfo(timezone)
        self.start = self.moment(start)
        self._first_day = date.fromisoformat(start[:10])
        if self.start != self.boundary(0) or (cadence == "hourly" and self.start.minute):
            raise ValueError(f"`start` must be {'on the hour' if cadence == 'hourly' else 'a date'}")
        if cadence == "monthly" and self.start.day > 28:
            raise ValueError("monthly partitions start on day 1 to 28")
        self.count = None if end is None else self.position_at(self.moment(end))
        if self.count is not None and self.count < 1:
            raise ValueError("`end` is excluded, so it must be at least one whole window after `start`")

    def moment(self, text: str) -> datetime:
        """A date, an hourly key or an ISO time, in the partitions' zone unless it has an offset."""
        try:
            moment = datetime.fromisoformat(text)
            if not re.match(r"[12][0-9]{3}-[0-9]{2}-", text):
                raise ValueError
        except ValueError:
            raise ValueError(f"{text!r} is not a date such as 2026-01-31") from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).astimezone(UTC).astimezone(self.zone)

    def boundary(self, position: int) -> datetime:
        """Where the window at `position` starts."""
        if self.cadence == "hourly":
            return (self.start.astimezone(UTC) + position * _HOUR).astimezone(self.zone)
        if self.cadence == "monthly":
            years, month = divmod(self._first_day.month - 1 + position, 12)
            day = date(self._first_day.year + years, month + 1, min(self._first_day.day, 28))
        else:
            day = self._first_day + timedelta(days=position * _DAYS[self.cadence])
        # Through UTC, so that a midnight which the clocks skip becomes the first moment of its day.
        return datetime.combine(day, time(), self.zone).astimezone(UTC).astimezone(self.zone)

    def position_at(self, moment: datetime) -> int:
        """The position of the window that holds `moment`, whether or not it is declared."""
        if self.cadence == "hourly":
            return (moment.astimezone(UTC) - self.start.astimezone(UTC)) // _HOUR
        day, first = moment.astimezone(self.zone).date(), self._first_day
        if self.cadence == "monthly":
            return (day.year - first.year) * 12 + day.month - first.month - (day.day < first.day)
        return (day - first).days // _DAYS[self.cadence]

    def key(self, position: int) -> str:
        start = self.boundary(position)
        if self.cadence != "hourly":
            return start.date().isoformat()
        return start.strftime("%Y-%m-%d-%H:%M%z" if start.fold else "%Y-%m-%d-%H:%M")

    def position(self, key: str) -> int | None:
        try:
            position = self.position_at(self.moment(key))
        except ValueError:
            return None
        declared = position >= 0 and (self.count is None or position < self.count)
        return position if declared and self.key(position) == key else None

    def due(self, now: datetime) -> int:
        return self._declared(self.position_at(now))

    def begun(self, now: datetime) -> int:
        return self._declared(self.position_at(now) + 1)

    def window(self, key: str) -> Window:
        position = self.position_at(self.moment(key))
        return self.boundary(position), self.boundary(position + 1)

    def _in_period(self, text: str, now: datetime) -> range:
        """The windows that start in a month, on a day or `yesterday`, and have ended."""
        if text == "yesterday":
            text = (now.astimezone(self.zone).date() - timedelta(days=1)).isoformat()
        if not re.fullmatch(r"[0-9]{4}(-[0-9]{2}){1,2}", text):
            return range(0)

        def period(position: int) -> str:
            return self.key(position)[: len(text)]

        ended = range(self.due(now))
        return ended[bisect_left(ended, text, key=period) : bisect_right(ended, text, key=period)]

    def _declared(self, count: int) -> int:
        return max(0, min(count, MAX_PARTITIONS if self.count is None else self.count))


def window_stamps(window: Window | None) -> tuple[str, str] | None:
    return None if window is None else (stamp(window[0]), stamp(window[1]))


def as_options(selection: Iterable[str]) -> str:
    """Keys and ranges as the end of a command that can be pasted into a shell."""
    return "".join(f" -p {shlex.quote(each)}" for each in selection)
