"""How much of a shared budget an attempt is granted, and when it must wait.

An attempt spends only what it holds. It asks again as it goes, for twice what it needs, so that long reads cost few
commits. A step never takes more than a small share of what is free, so that a crash, which forfeits the whole grant,
forfeits little. An attempt that can't get what it needs hands back what it hasn't spent and waits while any other is
still running. When none is, the budget is spent.
"""

from enum import Enum, auto
from typing import NamedTuple

from sqai_defs.protocol.usage import Usage

LEAST_TO_START = Usage(requests=1, duration_ms=1)

_FIRST_STEP = Usage(requests=16, bytes=16_000_000, duration_ms=10_000)
_SMALLEST_STEP = Usage(duration_ms=25)
_SHARES_PER_CONTENDER = 4


class Verdict(Enum):
    GRANTED = auto()
    WAIT = auto()
    SPENT = auto()


class Offer(NamedTuple):
    verdict: Verdict
    held: Usage
    """What the attempt holds from now on."""


def offer(*, need: Usage, spent: Usage, held: Usage, free: Usage, contenders: int, others_running: bool) -> Offer:
    """Answer an attempt that has `spent` some of what it `held`, and must reach `need` in all to go on."""
    reach = held.plus(free)
    if not need.within(reach):
        return Offer(Verdict.WAIT, spent) if others_running else Offer(Verdict.SPENT, need.capped(reach))
    amounts = []
    for needed, has, spare, first, smallest in zip(need, held, free, _FIRST_STEP, _SMALLEST_STEP, strict=True):
        share = max(smallest, spare // (_SHARES_PER_CONTENDER * contenders))
        ahead = needed + min(max(needed, first), share)
        amounts.append(has if has and has >= needed else min(ahead, has + spare))
    return Offer(Verdict.GRANTED, Usage(*amounts))
