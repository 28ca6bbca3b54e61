"""The commands for checking and handing over evidence."""

import click

COMMANDS: tuple[click.Command, ...] = ()
