import json

import jsonschema
import pytest

from sqai_defs.host.declarations.document import Document
from sqai_defs.host.declarations.json_schema import PATH, declaration_schema
from tests.support.italy import declare_italy
from tests.support.outside import ROOT

validator = jsonschema.Draft202012Validator(json.loads(PATH.read_text("utf-8")))


def test_the_committed_schema_is_current():
    assert PATH.read_text("utf-8") == declaration_schema(), "run: python -m sqai_defs.host.declarations.json_schema"


def test_it_accepts_the_example():
    validator.validate(Document(ROOT / "sources/weather.yaml").value)


def test_it_accepts_nested_filters(tmp_path):
    validator.validate(Document(declare_italy(tmp_path) / "sources/italy.yaml").value)


@pytest.mark.parametrize("change", [{"slot": {}}, {"defaults": {"requried": False}}, {"slots": {"a": {"tries": "x"}}}])
def test_it_refuses_mistakes(change):
    assert not validator.is_valid(Document(ROOT / "sources/weather.yaml").value | change)
