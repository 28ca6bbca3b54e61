"""Reading one slot from its provider: the right rows, or a typed failure that names the cause."""
