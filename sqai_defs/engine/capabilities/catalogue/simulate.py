"""Seeded simulations."""

import numpy as np

from sqai_defs.engine.capabilities.declare import pinned
from sqai_defs.engine.capabilities.kinds import Numbers


@pinned([1, 2, 6], min_rows=2)
def bootstrap(values: Numbers, *, rng: np.random.Generator) -> dict[str, float]:
    """Percentile bootstrap interval of the mean."""
    low, high = np.quantile(rng.choice(values, (1000, len(values))).mean(axis=1), [0.025, 0.975])
    return {"estimate": values.mean(), "low": low, "high": high}
