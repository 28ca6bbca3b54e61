"""The pinned file, the code and the reference page agree, and any drift stops the engine."""

import hashlib
import io
import json
import re
import shutil
from pathlib import Path

import pytest
import rfc8785

from sqai_defs.engine import capabilities
from sqai_defs.engine.capabilities import contract
from sqai_defs.engine.capabilities.capability import Capability
from sqai_defs.engine.capabilities.contract import PINNED, Contract, code_hash
from sqai_defs.engine.capabilities.generate import REFERENCE, contract_file
from sqai_defs.engine.capabilities.reference import reference_page
from sqai_defs.engine.capabilities.refusals import REGENERATE
from sqai_defs.protocol.errors import SqaiError
from tests.engine.capabilities.calling import CONTRACT

PACKAGE = Path(capabilities.__file__).parent


def assert_mismatch(action):
    with pytest.raises(SqaiError, match=REGENERATE) as refused:
        action()
    assert refused.value.code == "contract_mismatch"


def test_the_pinned_file_is_what_the_code_generates():
    assert PINNED.read_text("utf-8").splitlines() == contract_file().decode().splitlines(), f"Run: {REGENERATE}"


def test_the_reference_page_is_what_the_contract_generates():
    assert REFERENCE.read_text("utf-8").splitlines() == reference_page(CONTRACT).splitlines(), f"Run: {REGENERATE}"


def test_the_examples_on_the_reference_page_run(monkeypatch):
    monkeypatch.chdir(PINNED.parents[1])
    examples = re.findall(r"```python\n(.*?)```", REFERENCE.read_text("utf-8"), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, {"open": lambda path, encoding: io.StringIO(Path(path).read_text(encoding))})


def test_anyone_can_recompute_the_hash():
    document = json.loads(PINNED.read_bytes())
    assert document.pop("contract_hash") == CONTRACT.hash
    assert "sha256:" + hashlib.sha256(rfc8785.dumps(document)).hexdigest() == CONTRACT.hash
    assert [entry["name"] for entry in document["capabilities"]] == list(CONTRACT.names)
    assert len(CONTRACT.names) >= 410


def test_a_checkout_with_crlf_has_the_same_contract(tmp_path):
    for source in shutil.copytree(PACKAGE, tmp_path / "copy").rglob("*.py"):
        source.write_bytes(b"\r\n".join(source.read_bytes().replace(b"\r", b"").split(b"\n")))
    assert code_hash(tmp_path / "copy") == code_hash()
    assert Contract(PINNED.read_bytes().replace(b"\n", b"\r\n")).hash == CONTRACT.hash


@pytest.mark.parametrize("damage", [lambda b: b.replace(b'"pinned"', b'"exact"', 1), lambda b: b[:-40], lambda _: b""])
def test_an_edited_file_is_a_mismatch(damage):
    assert_mismatch(lambda: Contract(damage(PINNED.read_bytes())))


def test_a_missing_file_is_a_mismatch(monkeypatch, tmp_path):
    monkeypatch.setattr(contract, "PINNED", tmp_path / "capabilities.json")
    assert_mismatch(contract.load_contract.__wrapped__)


def test_edited_code_is_a_mismatch(monkeypatch, tmp_path):
    flows = shutil.copytree(PACKAGE, tmp_path / "copy") / "catalogue" / "finance_flows.py"
    flows.write_text(flows.read_text("utf-8").replace("(1 + rate)", "(1 - rate)"), "utf-8")
    monkeypatch.setattr(contract, "code_hash", lambda: code_hash(tmp_path / "copy"))
    assert_mismatch(lambda: Contract(PINNED.read_bytes()))


def test_an_entry_that_misdescribes_its_function_does_not_run():
    misdescribed = Capability(CONTRACT.get("finance.irr").entry | {"determinism": "exact"})
    assert_mismatch(lambda: misdescribed.prepare([[-1, 2]], {}, (), None))


def test_no_capability_reaches_a_file_a_clock_or_unseeded_randomness():
    pure = {
        "bisect",
        "collections",
        "dataclasses",
        "datetime",
        "fractions",
        "functools",
        "inspect",
        "itertools",
        "math",
        "msgspec",
        "numpy",
        "operator",
        "re",
        "sqai_defs",
        "typing",
        "unicodedata",
    }
    for path in (PACKAGE / "catalogue").glob("*.py"):
        source = path.read_text("utf-8")
        assert set(re.findall(r"^\s*(?:from|import) (\w+)", source, re.MULTILINE)) <= pure, path.name
        assert not re.search(
            r"\b(open|eval|exec|today|now|tofile|save\w*|rvs)\(|np\.random\.(?!Generator\b)", source
        ), path.name


def test_every_summary_is_a_sentence_of_its_own():
    summaries = [capability.summary for capability in CONTRACT]
    assert all(summary[0].isupper() and summary.endswith(".") for summary in summaries)
    assert len(set(summaries)) == len(summaries)
