"""The `sqai-defs` command."""
