"""The manual's examples run, and what it names exists."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
import yaml

from sqai_defs import Project
from sqai_defs.cli.main import cli
from sqai_defs.engine.specs import parse_request
from sqai_defs.host.declarations.scaffold import init_project
from sqai_defs.protocol.failures import FailureClass
from sqai_defs.readers.source import KINDS, SlotSource
from tests.support.outside import ROOT, shared
from tests.support.projects import declare, file_slot, write

PAGES = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
MANUAL = "\n".join(PAGES.values())
BLOCK = re.compile(r"(?:^`(?P<file>[^`\n]+)`\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    found = [block["text"] for block in BLOCK.finditer(PAGES[page]) if block["language"] == language]
    assert found
    return found


def shell(directory, line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        line, shell=True, cwd=directory, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(directory, session):
    """Each line after a command is part of what it prints. An ellipsis stands for anything."""
    for step in session.split("$ ")[1:]:
        line, *expected = step.splitlines()
        printed = shell(directory, line)
        for each in expected:
            assert re.search(".*".join(re.escape(part.strip()) for part in each.split("…")), printed), printed
    return printed


def as_far_as(shown, whole):
    """`whole`, with only the keys that `shown` has."""
    if isinstance(shown, dict):
        return {key: as_far_as(value, whole[key]) for key, value in shown.items()}
    return [as_far_as(*pair) for pair in zip(shown, whole, strict=True)] if isinstance(shown, list) else whole


def test_the_tutorial(tmp_path):
    for block in BLOCK.finditer(PAGES["docs/tutorial.md"]):
        if block["file"]:
            write(tmp_path / block["file"], block["text"])
        else:
            follow(tmp_path, block["text"])
    assert (tmp_path / "bundle/collection_evidence.json").exists()


def test_the_readme(tmp_path):
    init_project(tmp_path)
    write(tmp_path / "sources/weather.yaml", blocks("README.md", "yaml")[0])
    answer, shown = (
        json.loads(follow(tmp_path, blocks("README.md", "console")[0])),
        json.loads(blocks("README.md", "json")[0]),
    )
    assert as_far_as(shown, answer) == shown


def test_the_operating_page(tmp_path, monkeypatch):
    init_project(tmp_path)
    write(tmp_path / "example.py", script := blocks("docs/operating.md", "python")[0])
    assert shell(tmp_path, "python example.py").strip() == script.rpartition("#")[2].strip()
    monkeypatch.chdir(tmp_path)
    with duckdb.connect() as connection:
        days = connection.execute(blocks("docs/operating.md", "sql")[0]).fetchall()
    assert [(rain is not None, complete) for _, rain, complete in days[19:22]] == [
        (False, False),
        (True, True),
        (True, False),
    ]


def test_the_declarations_load(tmp_path):
    for text in blocks("docs/declarations.md", "yaml"):
        write(tmp_path / text.split()[1], text)
    assert Project(tmp_path).check().error is None


def test_the_slots_and_requests_are_valid():
    slots = [yaml.safe_load(text) for text in blocks("docs/sources.md", "yaml")]
    assert {SlotSource.model_validate(slot).kind for slot in slots} == set(KINDS)
    requests = [json.loads(text) for text in blocks("docs/queries.md", "json") if '"kind"' in text]
    assert {parse_request(request).kind for request in requests} == {"query", "computation"}


def test_the_queries_page(tmp_path):
    write(tmp_path / "data/east.csv", "id,region,revenue\n1,north,5\n")
    project = declare(
        tmp_path, {"east": file_slot("east")}, schema={"id": "integer", "region": "string", "revenue": "number"}
    )
    project.capture("orders")
    project.integrate("orders")
    write(tmp_path / "example.py", "\n".join([*blocks("docs/queries.md", "python"), "print(answer.rows)"]))
    assert shell(tmp_path, "python example.py").endswith("[['north', 5.0]]\n")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)(`+).*?\1", "code", PAGES[page])
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_tests_that_the_protocol_page_names_exist():
    defined = {
        name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", path.read_text("utf-8"))
    }
    named = set(re.findall(r"`(test_\w+)`", PAGES["docs/protocol.md"]))
    assert len(named) > 40
    assert named <= defined


def test_every_law_has_its_test():
    for law in json.loads(shared("spec/actql-laws.json").read_text("utf-8")):
        assert f"| {law} | `test_{law.replace('-', '_')}`" in PAGES["docs/protocol.md"]


def test_every_command_option_and_error_code_is_in_the_manual():
    options = {max(option.opts, key=len) for command in cli.commands.values() for option in command.params}
    sources = "\n".join(
        path.read_text("utf-8") for path in ROOT.glob("sqai_defs/**/*.py") if "protocol" not in path.parts
    )
    codes = set(re.findall(r'(?:Error\(|code=)\s*"([a-z_]+)"', sources)) | set(map(str, FailureClass))
    assert len(codes) > 50
    undocumented = [name for name in sorted(options) if name.startswith("--") and name not in MANUAL + "--version"]
    undocumented += [name for name in cli.commands if not re.search(rf"(`|sqai-defs ){name}\b", MANUAL)]
    assert undocumented + [code for code in sorted(codes) if f"`{code}`" not in MANUAL] == []
