"""Integration, and the ways that published rows are read."""
