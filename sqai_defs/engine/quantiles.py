"""Exact quantiles of floats, for DuckDB to call. Its own round twice, and its sort takes five times as long."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sqai_defs.engine.rational import interpolated
from sqai_defs.tables.arrays import from_numpy, values_of


def quantile(groups: pa.ChunkedArray, shares: pa.ChunkedArray, scales: pa.ChunkedArray) -> pa.Array:
    """For each list of floats, a quantile divided by 10^scale. The share and the scale are the same in every row."""
    if not len(groups):
        return from_numpy(np.empty(0))
    share, unit = Fraction(shares[0].as_py()), 10 ** scales[0].as_py()
    lists = groups.combine_chunks()
    values = values_of(lists.values, np.float64)
    bounds = values_of(lists.offsets, np.int32).tolist()
    results = []
    for start, end in pairwise(bounds):
        rank, past = divmod((end - start - 1) * share.numerator, share.denominator)
        parted = np.partition(values[start:end], rank)
        low, high = parted[rank], parted[rank + 1 :].min() if past else parted[rank]
        results.append(interpolated(low, high, past, share.denominator, unit))
    return from_numpy(np.array(results, np.float64))
