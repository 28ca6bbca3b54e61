"""The catalogue of computations, and the hash-pinned contract that is generated from it."""
