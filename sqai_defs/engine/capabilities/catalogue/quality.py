"""Checks of data quality: nulls, duplicates, keys, ranges and drift."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import average, total, varying
from sqai_defs.engine.capabilities.catalogue import hypothesis, stats, transform
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import GROUPS, PAIRED, SPIKED, VALUES
from sqai_defs.engine.capabilities.kinds import Array, LabelSample, LabelsWithNulls, Numbers, Positive, Records, Sample
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require, require_defined


class Share(NamedTuple):
    rows: int
    share: float


def _share(flags: Array) -> Share:
    count = int(np.count_nonzero(flags))
    return Share(count, count / len(flags))


@exact([3, None, 5, None])
def missing(values: LabelsWithNulls) -> Share:
    """Number and share of values that are null."""
    return _share(values.codes < 0)


class Profile(NamedTuple):
    column: str
    rows: int
    nulls: int
    distinct: int
    top_count: int


@exact([["a", 1], ["b", None], ["a", 2]])
def profile(table: Records) -> list[Profile]:
    """For each column: its rows, nulls, distinct values and the count of its most frequent value."""
    tallies = [np.bincount(codes + 1) for codes in table.values.T]
    return [
        Profile(name, len(table.values), int(tally[0]), len(tally) - 1, int(tally[1:].max(initial=0)))
        for name, tally in zip(table.names, tallies, strict=True)
    ]


@exact([["a", 1], ["b", None], ["a", 2]])
def complete_rows(table: Records) -> Share:
    """Number and share of rows with no null in any of the columns."""
    return _share(table.values.min(axis=1) >= 0)


@exact([["a", 1], ["b", 2], ["a", 1]])
def duplicates(table: Records) -> Share:
    """Number and share of rows that repeat an earlier row in all of the columns; nulls equal each other."""
    rows = table.values[np.lexsort(table.values.T)]
    return _share(np.append(False, (rows[1:] == rows[:-1]).all(axis=1)))


@exact(GROUPS, ["a", "b"])
def orphans(values: LabelSample, reference: LabelSample) -> Share:
    """Number and share of values that aren't in a reference list."""
    known = set(reference.names_beside(values))
    return _share(np.array([name not in known for name in values.names_beside(reference)])[values.codes])


@exact(SPIKED, 0, 50)
def out_of_range(values: Numbers, low: float | None = None, high: float | None = None) -> Share:
    """Number and share of values below `low` or above `high`."""
    return _share(values != transform.clip(values, low, high))


@exact([1, 2, 4, 3, 5], ordered=True)
def out_of_order(values: Numbers) -> Share:
    """Number and share of values that are smaller than the one before."""
    return _share(np.append(False, values[1:] < values[:-1]))


class Gaps(NamedTuple):
    after: Array
    before: Array


@exact([1, 2, 3, 6, 7, 10])
def sequence_gaps(values: Numbers, step: Positive = 1) -> Gaps:
    """The values on either side of each jump of more than `step` in a sorted sequence."""
    ordered = np.unique(values)
    blur = np.spacing(np.maximum(np.abs(ordered[:-1]), np.abs(ordered[1:])))
    require_defined(
        math.ulp(np.abs(ordered).max()) <= step,
        "Numbers this large can't be told apart to within `step`. Subtract a base first.",
    )
    jumps = np.flatnonzero(np.diff(ordered) > step * (1 + 1e-9) + blur.clip(max=step / 2))
    return Gaps(ordered[jumps], ordered[jumps + 1])


@pinned(VALUES, PAIRED, 4)
def psi(reference: Sample, current: Sample, bins: Annotated[int, Meta(ge=2, le=1000)] = 10) -> float:
    """Population stability index over the reference's quantile bins, with shares floored at 0.0001; 0.25 is large."""
    edges = np.unique(stats.quantiles(varying(reference), [k / bins for k in range(1, bins)]))
    if edges[0] == reference.max():  # One bin would hold the whole reference, and so hide any fall.
        edges = np.array([np.nextafter(edges[0], -np.inf), edges[0]])
    before, now = (
        (np.bincount(np.searchsorted(edges, sample), minlength=len(edges) + 1) / len(sample)).clip(min=1e-4)
        for sample in (reference, current)
    )
    return total((now - before) * np.log(now / before))


class Drift(NamedTuple):
    mean_shift: float
    ks_statistic: float
    p_value: float
    wasserstein: float


@pinned(VALUES, PAIRED, max_rows=1_000_000)
def drift(reference: Sample, current: Sample) -> Drift:
    """How far a numeric distribution has moved: its mean, a Kolmogorov-Smirnov test and the Wasserstein distance."""
    distance = scipy.stats.wasserstein_distance(reference, current)
    return Drift(average(current) - average(reference), *hypothesis.ks_test(reference, current), distance)


@pinned(GROUPS, ["a", "a", "b", "d"])
def category_drift(reference: LabelSample, current: LabelSample) -> float:
    """Jensen-Shannon divergence of two samples' category shares, in bits: 0 is the same mix and 1 no overlap."""
    before, now = (
        dict(zip(own.names_beside(other), (own.counts / len(own.codes)).tolist(), strict=True))
        for own, other in ((reference, current), (current, reference))
    )
    terms = (
        share * math.log2(2 * share / (share + other.get(name, 0)))
        for own, other in ((before, now), (now, before))
        for name, share in own.items()
    )
    return max(0.0, math.fsum(terms) / 2)


class ProcessCapability(NamedTuple):
    pp: float
    ppk: float


@exact(VALUES, 5, 30, min_rows=2)
def process_capability(values: Numbers, low: float, high: float) -> ProcessCapability:
    """How well a process fits its specification limits, from the overall sample standard deviation."""
    require(low < high, "`low` must be below `high`.")
    mean, spread = average(values), stats.std(varying(values))
    return ProcessCapability((high - low) / (6 * spread), min(high - mean, mean - low) / (3 * spread))
