"""`python -m sqai_defs` is the `sqai-defs` command."""

from sqai_defs.cli.main import main

main()
