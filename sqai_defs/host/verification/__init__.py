"""Checking evidence, in the project or in a bundle, and exporting it so that a stranger can."""
