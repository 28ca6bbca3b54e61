import json
import subprocess
import sys
from pathlib import Path

import pytest

from sqai_defs.protocol.errors import SqaiError
from sqai_defs.readers.admission import admit_effect_free, asks_for_partition, check_source, endpoint, program
from sqai_defs.readers.source import SlotSource
from tests.support.reading import request_for

REQUEST = request_for({"id": "integer"})


def test_a_program_holds_no_literal_secret_and_validates_again():
    http = {"url": "https://me:hunter1@a.test/{partition}?api_key=hunter2", "params": {"token": "hunter3", "q": "${Q}"}}
    http |= {"headers": {"X-Api-Key": "hunter4"}, "auth": {"basic": {"username": "u", "password": "hunter5"}}}
    stored = program(SlotSource(http=http, columns={"id": {"value": None}}), Path())
    assert "hunter" not in json.dumps(stored) and "${Q}" in json.dumps(stored)
    assert program(SlotSource.model_validate(stored["source"]), Path()) == stored


def test_the_endpoint_survives_a_new_password(monkeypatch):
    source = SlotSource(sql={"url": "${SHOP_DB}", "query": "select 1"})
    with pytest.raises(SqaiError, match="SHOP_DB"):
        endpoint(source, REQUEST)
    monkeypatch.setenv("SHOP_DB", "postgresql://me:hunter2@db.test:5/shop?password=x")
    assert endpoint(source, REQUEST) == "postgresql://db.test:5/shop"


@pytest.mark.parametrize("http", [{"body": {}}, {"graphql": {"query": "query A {a} mutation B {b}"}}])
def test_a_request_that_may_write_is_refused(http):
    with pytest.raises(SqaiError):
        admit_effect_free(SlotSource(http={"url": "https://a.test", **http}), REQUEST)


def test_declaration_problems_have_their_key_path():
    source = SlotSource(
        file={"path": "{partiton}/{start}"},
        columns={"idd": "x"},
        partial_when={"column": "id", "op": "eq", "value": "x"},
    )
    problems = check_source(source, REQUEST.schema, partitioning="none", has_item=False)
    assert [path for path, _ in problems] == [("columns", "idd"), ("partial_when",), ("file", "path"), ("file", "path")]
    assert asks_for_partition(source)
    assert not asks_for_partition(SlotSource(sql={"url": "x", "query": "select ':start' -- :end"}))


def test_loading_declarations_imports_nothing_heavy():
    code = "import sys, sqai_defs.readers.admission; sys.exit(bool({'pyarrow', 'httpx2', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
