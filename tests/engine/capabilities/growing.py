"""Makes inputs of any size, in the shape of a capability's example."""

import numpy as np
import pyarrow as pa

from tests.engine.capabilities.calling import CONTRACT, SEED, split

TAKE_ROWS = [capability for capability in CONTRACT if capability.entry["rows"]]


def grown(capability, rows, seed=0):
    """Fields by parameter, and the other arguments. Rows are drawn from the example's, and numbers are jittered."""
    fields, literals = split(capability.name, capability.example["kwargs"])
    random = np.random.default_rng(seed)
    picks = random.integers(0, 10**9, rows)
    whole = any(word in capability.name for word in ("poisson_fit", "geometric_fit", "binomial_fit"))

    def field(parameter, example):
        column = example.take(picks % len(example))
        if whole or "number" not in capability.parameter(parameter).type:
            return column
        return pa.array(column.to_numpy(zero_copy_only=False) * random.uniform(0.7, 1, rows))

    return {
        key: {name: field(key, column) for name, column in columns.items()} for key, columns in fields.items()
    }, literals


def mapped(fields, change):
    return {key: {name: change(column) for name, column in columns.items()} for key, columns in fields.items()}


def run(capability, fields, literals):
    """Runs a capability on Arrow columns directly, as the engine does once it has read them."""
    columns = {
        key: pa.table(columns) if capability.parameter(key).binds == "columns" else pa.table(columns).column(0)
        for key, columns in fields.items()
    }
    return capability.prepare((), literals, columns, SEED).run(columns)
