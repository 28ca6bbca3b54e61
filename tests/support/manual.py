"""The manual's fenced blocks, which test runs each, and a shell to run them in."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.outside import ROOT

PAGES = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
_PART = re.compile(
    r"^#+ (?P<heading>[^\n]+)"
    r"|(?:^`(?P<file>[^`\n]+)`\n)?^ *(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<text>.*?)^ *(?P=fence)",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    heading: str
    language: str
    file: str | None
    """Named on the line above it."""
    text: str


def blocks_of(page, text):
    heading = ""
    for part in _PART.finditer(text):
        if part["heading"]:
            heading = part["heading"]
        else:
            line = text.count("\n", 0, part.start("fence")) + 1
            yield Block(page, line, heading, part["language"], part["file"], part["text"])


class Examples:
    """Hands each block to one test, and so knows those that no test has."""

    def __init__(self, pages):
        self.left = [block for page, text in pages.items() for block in blocks_of(page, text)]
        self.gone = []

    def take(self, page, heading, language):
        """The text of the next such block."""
        for block in self.left:
            if (block.page, block.heading, block.language) == (page, heading, language):
                self.left.remove(block)
                return block.text
        self.gone.append(f"{page} has no further {language} block under {heading!r}")
        return None

    def take_page(self, page):
        taken = [block for block in self.left if block.page == page]
        self.left = [block for block in self.left if block.page != page]
        return taken

    def of(self, page, heading, **languages):
        """Decorates a test: each keyword is an argument, which gets the section's next block in that language."""
        texts = [self.take(page, heading, language) for language in languages.values()]
        return pytest.mark.parametrize(list(languages), [texts], ids=["_".join(languages)])

    def problems(self):
        return self.gone + [f"{block.page}:{block.line}: no test runs this block" for block in self.left]


def with_commands(**variables):
    """The environment of someone who has installed the package."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | variables


def shell(directory, script, **variables):
    """What the script prints. Each of its commands must succeed."""
    command, environment = ["sh", "-ec", script], with_commands(**variables)
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(directory, session, **variables):
    """The lines after a command are whole lines of what it prints, in order. An ellipsis stands for anything."""
    for step in re.split(r"(?m)^\$ ", session)[1:]:
        command, *shown = step.splitlines()
        printed = shell(directory, command, **variables)
        lines = iter(printed.splitlines())
        for each in shown:
            pattern = ".*".join(map(re.escape, each.split("…")))
            assert any(re.fullmatch(pattern, line) for line in lines), f"{each!r} is not in\n{printed}"
    return printed


def as_far_as(shown, whole):
    """`whole`, with only the keys that `shown` has, and with its ellipses in place of any text."""
    if isinstance(shown, dict):
        return {key: as_far_as(value, whole[key]) for key, value in shown.items()}
    if isinstance(shown, list):
        return [as_far_as(*pair) for pair in zip(shown, whole, strict=True)]
    return shown if shown == "…" and isinstance(whole, str) else whole
