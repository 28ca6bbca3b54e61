"""Read collections on Dagster: union a table from many sources, and always know what is missing from it."""
