"""From the files in `sources/` to checked collections."""
