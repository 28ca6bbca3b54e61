"""Text, tables and progress for people. Whatever a source or a user wrote stays inert text."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"-?[0-9][0-9,]*(\.[0-9]+)?(e[-+]?[0-9]+)?")
_WIDEST_CELL = 60
_COLOURS = {
    "green": ("complete", "integrated", "ok", "added"),
    "yellow": ("partial", "sealed", "running", "excluded", "changed", "warning"),
    "red": ("unavailable", "failed", "blocked", "removed", "error"),
}


def plain(value: object, *, lines: bool = False) -> str:
    def escaped(match: re.Match[str]) -> str:
        return match[0] if lines and match[0] == "\n" else match[0].encode("unicode_escape").decode()

    return _CONTROLS.sub(escaped, "" if value is None else str(value))


def painted(text: str, meaning: str | None = None) -> str:
    """`text` in the colour of the word `meaning`, which by default it is itself."""
    colour = next((colour for colour, words in _COLOURS.items() if (meaning or text.strip()) in words), None)
    return click.style(text, fg=colour) if colour else text


def say(text: object = "", *, bold: bool = False) -> None:
    click.secho(plain(text, lines=True), bold=bold or None)


def flag(word: str, text: str, code: str | None = None) -> None:
    """An error or a warning. Errors go to standard error."""
    click.echo(f"{painted(word)}{f' ({code})' if code else ''}: {plain(text, lines=True)}", err=word == "error")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return counted(count, "byte")


def short(cid: str | None) -> str:
    return (cid or "").removeprefix("sha256:")[:12]


def table(header: Sequence[str], rows: Sequence[Sequence[object]], *, indent: int = 2) -> None:
    """The last column is never cut, since it holds explanations."""
    cells = [[plain(cell) for cell in row] for row in (header, *rows)]
    for row in cells:
        row[:-1] = [cell if len(cell) <= _WIDEST_CELL else cell[: _WIDEST_CELL - 1] + "…" for cell in row[:-1]]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(_width, column)) for column in columns]
    numeric = [any(column[1:]) and all(_NUMBER.fullmatch(cell) for cell in column[1:] if cell) for column in columns]
    lines = []
    for row in cells:
        pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [
            pad + cell if right else painted(cell) + pad for cell, pad, right in zip(row, pads, numeric, strict=True)
        ]
        lines.append(" " * indent + "  ".join(padded).rstrip())
    click.echo("\n".join([click.style(lines[0], dim=True), *lines[1:]]))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char) for char in text)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None] | None]:
    """On standard error, if someone is watching it."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        yield lambda label, done: bar.update(task, description=plain(label), completed=done)
