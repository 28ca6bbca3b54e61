"""Inventory, queues and customers."""

import math
from collections.abc import Iterator
from datetime import date
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities import periods
from sqai_defs.engine.capabilities.arithmetic import average, nulls_first, ratio, total
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import DAYS
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Categories,
    Column,
    Count,
    Dates,
    Label,
    Labels,
    LabelSample,
    Level,
    NonNegative,
    NonNegatives,
    Numbers,
    Padded,
    Positive,
    Size,
    Smoothing,
    Steps,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require, require_defined, require_within, undefined
from sqai_defs.engine.capabilities.rounding import net, running_shares

BUYERS = ["ann", "bo", "ann", "cy", "bo"]
Servers = Annotated[int, Meta(ge=1, le=100_000)]


class Order(NamedTuple):
    quantity: float
    orders: float
    cost: float


@exact(12000, 50, 2.4)
def eoq(demand: Positive, order_cost: Positive, holding_cost: Positive) -> Order:
    """Economic order quantity, with the orders and the ordering plus holding cost per period of `demand`."""
    quantity = math.sqrt(2 * demand * order_cost / holding_cost)
    return Order(quantity, demand / quantity, quantity * holding_cost)


@pinned(100, 20, 9)
def safety_stock(
    demand: NonNegative,
    demand_std: NonNegative,
    lead_time: NonNegative,
    service_level: Level = 0.95,
    lead_time_std: NonNegative = 0,
) -> float:
    """Stock that covers normal variation in demand per period and in lead time, at a cycle service level."""
    return float(scipy.special.ndtri(service_level)) * math.hypot(
        demand_std * math.sqrt(lead_time), demand * lead_time_std
    )


@pinned(100, 20, 9)
def reorder_point(
    demand: NonNegative,
    demand_std: NonNegative,
    lead_time: NonNegative,
    service_level: Level = 0.95,
    lead_time_std: NonNegative = 0,
) -> float:
    """Stock level at which to order: demand over the lead time, plus safety stock."""
    return demand * lead_time + safety_stock(demand, demand_std, lead_time, service_level, lead_time_std)


@pinned(100, 20, 12, 5)
def newsvendor(
    demand: NonNegative, demand_std: NonNegative, price: Positive, cost: Positive, salvage: float = 0
) -> float:
    """Most profitable quantity to stock for a single period of normal demand."""
    require(salvage < cost < price, "It needs `salvage` below `cost`, and `cost` below `price`.")
    return max(0.0, demand + demand_std * float(scipy.special.ndtri((price - cost) / (price - salvage))))


@exact(730, [90, 110, 100])
def inventory_turnover(cost_of_goods: NonNegative, inventory: NonNegatives) -> float:
    """Cost of goods sold over the mean inventory level."""
    return ratio(cost_of_goods, average(inventory), "the mean inventory")


@exact([10, 8, 5], [10, 6, 5])
def fill_rate(demanded: NonNegatives, shipped: NonNegatives) -> float:
    """Share of demanded units that were shipped; shipping extra on one row makes up for no other."""
    return ratio(total(np.minimum(demanded, shipped)), total(demanded), "demand")


@exact([500, 40, 300, 20, 100, 40], per_row=True)
def abc_classes(values: NonNegatives, a_share: Level = 0.8, b_share: Level = 0.95) -> list[str]:
    """Class of each item: A while larger items hold less than `a_share` of the total, then B, then C."""
    require(a_share <= b_share, "`b_share` is cumulative, so it can't be below `a_share`.")
    distinct, position, counts = np.unique(-values, return_inverse=True, return_counts=True)
    require_defined(values.any(), "It is undefined because the total is zero.")
    before = np.append(0, running_shares(-distinct * counts)[:-1])
    return ["ABC"[index] for index in np.searchsorted([a_share, b_share], before, "right")[position].tolist()]


class Effectiveness(NamedTuple):
    availability: float
    performance: float
    quality: float
    oee: float


@exact(480, 420, 0.5, 760, 740)
def oee(
    planned_time: Positive, run_time: Positive, ideal_cycle_time: Positive, units: Size, good_units: Count
) -> Effectiveness:
    """Overall equipment effectiveness and its three factors."""
    require(run_time <= planned_time and good_units <= units, "Run time and good units can't exceed their totals.")
    factors = run_time / planned_time, ideal_cycle_time * units / run_time, good_units / units
    return Effectiveness(*factors, math.prod(factors))


class Queue(NamedTuple):
    utilization: float
    wait_probability: float
    mean_wait: float
    mean_queue_length: float


def _wait_probabilities(load: float) -> Iterator[tuple[int, float]]:
    """Erlang's C for each number of servers that can keep up with the load."""
    blocking = 1.0
    for servers in range(1, 100_001):
        blocking = load * blocking / (servers + load * blocking)
        if servers > load:
            yield servers, servers * blocking / (servers - load * (1 - blocking))


@exact(2, 3, 8)
def queue(arrival_rate: Positive, service_time: Positive, servers: Servers = 1) -> Queue:
    """Waiting in an M/M/c queue, in the time unit of `service_time`."""
    load = arrival_rate * service_time
    require_defined(
        net([servers, -load]) > 0, "Work arrives as fast as it can be served or faster, so the queue has no limit."
    )
    waits = next(chance for count, chance in _wait_probabilities(load) if count == servers)
    mean_wait = waits * service_time / (servers - load)
    return Queue(load / servers, waits, mean_wait, arrival_rate * mean_wait)


@pinned(2, 3, 0.5)
def staffing(
    arrival_rate: Positive, service_time: Positive, target_wait: NonNegative, service_level: Level = 0.8
) -> int:
    """Fewest servers in an M/M/c queue that start `service_level` of arrivals within `target_wait`."""
    load = arrival_rate * service_time
    for servers, waits in _wait_probabilities(load):
        if 1 - waits * math.exp((load - servers) * target_wait / service_time) >= service_level:
            return servers
    raise undefined("It would take more than 100,000 servers.")


class Funnel(NamedTuple):
    from_previous: Padded
    from_start: Array
    dropped: Padded


@exact([1000, 400, 120, 90], ordered=True, min_rows=2)
def funnel(counts: NonNegatives) -> Funnel:
    """Conversion at each step from the one before and from the first, and how many were lost."""
    steps = np.ma.masked_invalid(nulls_first(counts[1:] / counts[:-1], len(counts)))
    return Funnel(steps, ratio(counts, counts[0], "the first step"), nulls_first(-np.diff(counts), len(counts)))


class Cohorts(NamedTuple):
    cohorts: list[date]
    sizes: Integers
    retained: list[list[float]]


def _activity(customers: Categories, dates: Array, period: periods.Unit) -> tuple[Array, Array, Array]:
    """The start of each period with activity or between, and active customers by first period and by age."""
    numbers = periods.numbers(dates, period)
    elapsed = numbers - numbers.min()
    span = int(elapsed.max()) + 1
    require_within(span, 1000, "periods")
    who, when = np.divmod(np.unique(customers.codes * span + elapsed), span)
    first = when[np.flatnonzero(np.diff(who, prepend=-1))][who]
    active = np.bincount(first * span + when - first, minlength=span * span).reshape(span, span)
    return periods.starts(numbers.min() + np.arange(span), period), active[:, 0], active


@exact(BUYERS, DAYS, "quarter")
def cohorts(customers: Labels, dates: Dates, period: periods.Unit = "month") -> Cohorts:
    """Share of each cohort, by period of first activity, that is active 0, 1, 2, ... periods later."""
    starts, sizes, active = _activity(customers, dates, period)
    rows = np.flatnonzero(sizes)
    return Cohorts(
        starts[rows].tolist(), sizes[rows], [(active[i, : len(sizes) - i] / sizes[i]).tolist() for i in rows]
    )


@exact(BUYERS, DAYS, "quarter")
def retention(customers: Labels, dates: Dates, period: periods.Unit = "month") -> Array:
    """Share of customers active 0, 1, 2, ... periods after their first, among those observed for that long."""
    _, sizes, active = _activity(customers, dates, period)
    return np.asarray(active.sum(axis=0) / np.cumsum(sizes)[::-1])


@exact(["ann", "bo", "cy"], ["bo", "di"])
def churn_rate(before: LabelSample, after: LabelSample) -> float:
    """Share of the distinct customers in one period who are absent from the next."""
    return len(set(before.names_beside(after)) - set(after.names_beside(before))) / len(before.names)


class RevenueRetention(NamedTuple):
    net: float
    gross: float
    new: float
    expansion: float
    contraction: float
    churned: float


@exact([100, 50, 80, 0], [120, 0, 70, 60])
def revenue_retention(before: NonNegatives, after: NonNegatives) -> RevenueRetention:
    """Net and gross retention of recurring revenue, from each customer's revenue in two periods, and its movements."""
    start, change = total(before), (after - before)[(before > 0) & (after > 0)]
    net, gross = (
        ratio(total(kept), start, "the starting revenue") for kept in (after[before > 0], np.minimum(before, after))
    )
    return RevenueRetention(
        net,
        gross,
        total(after[before == 0]),
        total(change.clip(min=0)),
        -total(change.clip(max=0)),
        total(before[after == 0]),
    )


@exact(40, 0.05, 0.01)
def customer_lifetime_value(margin: float, churn_rate: Smoothing, discount_rate: NonNegative = 0) -> float:
    """Present value of a margin earned at the start of each period until the customer churns."""
    return margin * (1 + discount_rate) / (churn_rate + discount_rate)


@exact([10, 9, 8, 6, 10, 3])
def net_promoter_score(ratings: Annotated[Array, Column("number", bounds=Meta(ge=0, le=10))]) -> float:
    """Percentage of ratings of 9 or 10 minus the percentage of 6 or less, from -100 to 100."""
    return 100 * (total(ratings >= 9) - total(ratings <= 6)) / len(ratings)


class Rfm(NamedTuple):
    customers: list[Label]
    recency_days: Integers
    frequency: Integers
    monetary: Array


@exact(BUYERS, DAYS, [20, 35, 50, 10, 15], "2027-06-30", max_rows=500_000)
def rfm(customers: Labels, dates: Dates, amounts: Numbers, as_of: date) -> Rfm:
    """For each customer: days since the last purchase, number of purchases and total spent."""
    ages = (np.datetime64(as_of) - dates).astype(np.int64)
    require(ages.min() >= 0, "`as_of` can't be before a purchase.")
    recency = np.full(len(customers.names), ages.max())
    np.minimum.at(recency, customers.codes, ages)
    order = np.argsort(amounts)  # Adding in a fixed order makes the totals independent of the rows' order.
    return Rfm(customers.names, recency, customers.counts, np.bincount(customers.codes[order], amounts[order]))


class Affinity(NamedTuple):
    first: Label
    second: Label
    baskets: int
    confidence: float
    lift: float


@pinned([1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "tea", "egg"])
def market_basket(baskets: Labels, items: Labels, limit: Steps = 20) -> list[Affinity]:
    """The pairs of items that share the most baskets, with the chance of the second given the first, and the lift."""
    held = scipy.sparse.csr_array((np.ones(len(items.codes), dtype=bool), (baskets.codes, items.codes))).astype(
        np.int64
    )
    require_within(int(np.square(held.sum(axis=1)).sum()), 20_000_000, "pairs of items within baskets")
    pairs, counts = scipy.sparse.triu(held.T @ held, 1), held.sum(axis=0).tolist()
    best = np.lexsort((pairs.col, pairs.row, -pairs.data))[:limit]
    return [
        Affinity(items.names[i], items.names[j], n, n / counts[i], n * len(baskets.names) / (counts[i] * counts[j]))
        for i, j, n in zip(pairs.row[best].tolist(), pairs.col[best].tolist(), pairs.data[best].tolist(), strict=True)
    ]
