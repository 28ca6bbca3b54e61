import json

import pytest

from sqai_defs.engine import limits
from sqai_defs.engine.engine import Engine
from sqai_defs.engine.results import Page
from tests.support.engine import Published, Shelf, ok, refused

ROWS = [[n] for n in range(2500)]


@pytest.fixture
def published(tmp_path):
    return Published(tmp_path, {"n": "integer"}, ["a"]).publish({"2026-01-01": {"a": ROWS}})


def all_pages(engine, answer):
    rows = list(answer.rows)
    while answer.next_offset is not None:
        answer = ok(engine.get_result(answer.result_id, answer.next_offset))
        assert answer.truncated
        rows += answer.rows
    return rows


@pytest.mark.parametrize(("limit", "shown"), [(None, 1000), (10, 10), (2000, 2000)])
def test_pages_survive_a_restart_and_a_recapture(published, monkeypatch, limit, shown):
    monkeypatch.setattr(limits, "RESULT_ROWS", 1200)
    shelf = Shelf()
    first = ok(Engine(published, shelf=shelf).ask({"select": "n", "limit": limit}))
    assert (len(first.rows), first.total_rows, first.truncated) == (shown, 2500, True)
    published.publish({"2026-01-01": {"a": [[-1]]}})
    assert all_pages(Engine(published, shelf=shelf), first) == ROWS


def test_only_truncated_results_and_those_asked_for_are_stored(published):
    shelf = Shelf()
    engine = Engine(published, shelf=shelf)
    answer = ok(engine.ask({"aggregation": "count"}))
    assert not shelf
    assert engine.get_result(answer.result_id) == answer
    refused(Engine(published, shelf=shelf).get_result(answer.result_id), "result_not_found")
    engine.ask({"aggregation": "count", "store": True})
    assert list(shelf) == [answer.result_id]


def test_a_later_page_replays(published):
    engine = Engine(published)
    page = ok(engine.get_result(engine.ask({"select": "n"}).result_id, offset=1500, limit=3))
    assert (page.rows, ok(engine.replay(page)).replay.identical) == ([[1500], [1501], [1502]], True)


def test_editing_an_answer_does_not_edit_the_kept_result(published):
    engine = Engine(published)
    answer = ok(engine.ask({"select": "n"}))
    answer.rows[0][0] = engine.get_result(answer.result_id).rows[0][0] = "edited"
    assert engine.get_result(answer.result_id).rows[0] == [0]


def test_a_long_value_is_paged_too():
    engine = Engine()
    first = ok(engine.ask({"function": "timeseries.cumulative_sum", "args": [[1] * 30]}, page=Page(20)))
    assert (first.value, first.truncated, first.total_rows) == (list(range(1, 21)), True, 30)
    assert ok(engine.get_result(first.result_id, first.next_offset)).value == list(range(21, 31))


def test_pages_are_never_taken_from_changed_data():
    engine = Engine().connect({"n": [1, 2, 3]}, name="t")
    first = ok(engine.ask({"select": "n", "limit": 1}))
    engine.connect({"n": [7, 8, 9]}, name="t")
    refused(engine.get_result(first.result_id, 1), "result_not_found")


def test_bad_ids_offsets_and_newer_formats_are_refused():
    engine = Engine(shelf=Shelf({"0" * 64: json.dumps({"format": "sqai-result/2"}).encode()}))
    refused(engine.get_result("../host.key"), "result_not_found")
    refused(engine.get_result("0" * 64, -1), "invalid_request")
    refused(engine.get_result("0" * 64), "newer_format")
