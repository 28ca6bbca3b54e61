"""The command's entry point: the list of commands, and how failures become an exit status."""

import atexit
import gc
import io
import json
import os
import signal
import sys
from typing import NoReturn

import click

from sqai_defs.cli import evidence, lifecycle, moving, queries, setup
from sqai_defs.cli.options import FAILED, WRONG_CALL, project_option
from sqai_defs.cli.terminal import plain
from sqai_defs.protocol.errors import SqaiError, UsageError


class _InOrder(click.Group):
    """Lists commands in the order that people meet them."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="sqai-defs")
@project_option
def cli() -> None:
    """Union one table from many sources, and always know what is missing from it.

    Exit status: 0 done (permitted gaps included), 1 failed or refused, 2 a wrong call or declaration.
    """


for command in (*setup.COMMANDS, *lifecycle.COMMANDS, *queries.COMMANDS, *evidence.COMMANDS, *moving.COMMANDS):
    cli.add_command(command)


def main() -> NoReturn:
    # Imports make many objects and little garbage. Searching them often, and again at exit, slows every command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Being told to stop is a cancellation, which settles what was measured and leaves nothing blocked.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli.main(prog_name="sqai-defs", standalone_mode=False) or 0)
    except click.ClickException as error:
        if _wants_json():
            _fail("invalid_call", error.format_message(), None, WRONG_CALL)
        error.show()
        sys.exit(error.exit_code)
    except SqaiError as error:
        _fail(error.code, error.message, error.slot, WRONG_CALL if isinstance(error, UsageError) else FAILED)
    except click.Abort:
        _fail("cancelled", "Cancelled.", None, FAILED)
    except BrokenPipeError:
        os._exit(FAILED)


def _wants_json() -> bool:
    return "--json" in sys.argv[1:]


def _fail(code: str, message: str, slot: str | None, status: int) -> NoReturn:
    if _wants_json():
        click.echo(json.dumps({"partitions": [], "error": {"code": code, "message": message, "slot": slot}}))
    else:
        click.echo(f"{click.style('error', fg='red', bold=True)} ({code}): {plain(message, lines=True)}", err=True)
    sys.exit(status)
