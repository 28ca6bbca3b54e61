"""Where the endpoints that call themselves OpenAI-compatible differ."""

import pytest

from sqai_defs.readers import model
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.source import SlotSource
from sqai_defs.readers.templates import Templates
from tests.support.provider import Provider, Reply
from tests.support.reading import Meter, fails, read, request_for

SOURCE = {"model": "m", "prompt": "List", "prices": {"input": 1, "output": 2}}


def ask(reply, meter):
    with Provider() as provider:
        provider.on("/v1/chat/completions", reply)
        return read({"model": SOURCE | {"url": provider.url("/v1")}}, {"id": "integer"}, meter=meter)


def answer(reason, **usage):
    return Reply(json={"choices": [{"finish_reason": reason, "message": {"content": '[{"id": 1}]'}}], "usage": usage})


def test_reasoning_that_only_the_total_counts_is_charged():
    ask(answer("stop", prompt_tokens=20, completion_tokens=5, total_tokens=125), meter := Meter())
    assert (meter.used["tokens"], meter.used["cost_units"]) == (125, 230)


@pytest.mark.parametrize("status", [400, 402, 404, 413, 422])
def test_a_call_that_is_turned_away_costs_nothing(status):
    with fails("source_missing" if status == 404 else "provider_error"):
        ask(Reply(status), meter := Meter())
    assert (meter.used["tokens"], meter.used["cost_units"]) == (0, 0)


@pytest.mark.parametrize("reply", [Reply(500), Reply(hang_up=True)])
def test_a_call_that_may_have_run_stays_charged(reply):
    with fails("provider_unavailable"):
        ask(reply, meter := Meter())
    assert meter.used["tokens"] > 4096


def test_other_words_for_finished_and_cut():
    assert ask(answer("eos"), Meter()) == ask(answer("eos_token"), Meter()) == [(1,)]
    with fails("incomplete_read"):
        ask(answer("model_length"), Meter())


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("api.openai.com", "max_completion_tokens"),
        ("eu.api.openai.com", "max_completion_tokens"),
        ("acme.openai.azure.com", "max_completion_tokens"),
        ("llm.example.com", "max_tokens"),
    ],
)
def test_the_token_limit_has_the_name_that_the_host_takes(host, name):
    source, request = SlotSource.model_validate({"model": SOURCE | {"url": f"https://{host}/v1"}}), request_for({})
    body = model._request(source.reader, Attempt(source, request, Meter(), Templates(request)), host)
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {name: 4096}
