"""Model slots: one call to an OpenAI-compatible endpoint, paid for in advance, whose answer is the rows."""

import json
import math
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal

from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import failure
from sqai_defs.readers.http_session import Call, Session
from sqai_defs.readers.source import ModelSource
from sqai_defs.tables.content import Content
from sqai_defs.tables.documents import ABSENT, Document
from sqai_defs.tables.raw import RawBatch

_FRAMING_TOKENS = 64
_OPENAI_HOSTS = (".api.openai.com", ".openai.azure.com", ".cognitiveservices.azure.com")
# After OpenAI's own word come those of Together, watsonx and Mistral.
_FINISHED = ("stop", "eos", "eos_token")
_CUT = ("length", "model_length")
_JSON_TYPES = {"number": "number", "decimal": "number", "boolean": "boolean"}
_DESCRIPTIONS = {"date": "YYYY-MM-DD", "timestamp": "ISO 8601, with an offset", "json": "JSON text"}


def read(source: ModelSource, attempt: Attempt) -> Iterator[RawBatch]:
    with closing(Session(source, attempt)) as session:
        path = session.url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        body = json.dumps(_request(source, attempt, session.url.host), ensure_ascii=False).encode()
        # No token is shorter than a byte.
        advance = _charge(source, len(body) + _FRAMING_TOKENS, source.max_tokens)
        attempt.meter.spend(**advance)
        try:
            with session.fetch(Call(session.url.copy_with(path=path), body), "The model's endpoint") as (_, content):
                answer = Document(content)
        except SlotFailure:
            # A call that was turned away cost nothing. After any other failure, the model may have run.
            if session.last_status in (*range(400, 500), 503) or not session.has_connected:
                attempt.meter.refund(**advance)
            raise
    sent, received = answer.get("usage.prompt_tokens"), answer.get("usage.completion_tokens")
    if type(sent) is int and type(received) is int and min(sent, received) >= 0:
        # Gemini and xAI count a model's reasoning in the total alone, and bill it as output.
        if type(total := answer.get("usage.total_tokens")) is int:
            received = max(received, total - sent)
        used = _charge(source, sent, received)
        attempt.meter.refund(**{name: max(advance[name] - used[name], 0) for name in used})
        attempt.meter.spend(**{name: max(used[name] - advance[name], 0) for name in used})
    rows = Document(Content("The model's answer", iter([_text(answer, attempt).encode()]), lambda size: None))
    key = None if rows.is_list(None) else "rows"
    if not rows.is_list(key):
        raise failure(
            "data.invalid", "The model's answer has no list named `rows`. Use a model with structured output."
        )
    for batch in rows.batches(key, attempt.wanted):
        batch.origin = "table"
        yield batch


def _charge(source: ModelSource, sent: int, received: int) -> dict[str, int]:
    """A price per million tokens is a price per token in millionths, which are cost units."""
    prices = source.prices
    cost = sent * Decimal(str(prices.input)) + received * Decimal(str(prices.output)) if prices else 0
    return {"tokens": sent + received, "cost_units": math.ceil(cost)}


def _request(source: ModelSource, attempt: Attempt, host: str) -> Json:
    fields: Json = {}
    for name, contract in attempt.request.schema.items():
        if not (column := attempt.source.column(name)).is_constant:
            kind = "integer" if contract.is_integer else _JSON_TYPES.get(contract.type, "string")
            description = column.format or _DESCRIPTIONS.get(contract.type, str(contract))
            fields[column.from_ or name] = {
                "type": [kind, "null"] if contract.nullable else kind,
                "description": description,
            }
    schema = _closed({"rows": {"type": "array", "items": _closed(fields) if fields else {"type": "object"}}})
    messages = (("system", source.system), ("user", source.prompt))
    return {
        "model": attempt.templates.fill(source.model),
        "messages": [{"role": role, "content": attempt.templates.fill(text)} for role, text in messages if text],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "rows", "strict": bool(fields), "schema": schema},
        },
        # OpenAI's newer models refuse the older name, and other servers ignore the newer one.
        "max_completion_tokens" if f".{host}".endswith(_OPENAI_HOSTS) else "max_tokens": source.max_tokens,
    } | ({} if source.temperature is None else {"temperature": source.temperature})


def _closed(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _text(answer: Document, attempt: Attempt) -> str:
    reason, refusal, text = (
        answer.get(f"choices.0.{key}") for key in ("finish_reason", "message.refusal", "message.content")
    )
    if reason == "content_filter" or (refusal is not ABSENT and refusal):
        raise failure(
            "model.refusal", f"The model refused: {attempt.quoted(refusal if isinstance(refusal, str) else reason)}"
        )
    if reason in _CUT:
        raise failure(
            "model.cut", "The model's answer was cut at the token limit. Raise `max_tokens`, or ask for less."
        )
    if reason not in _FINISHED or not isinstance(text, str):
        raise failure("http.reported_error", "The model's endpoint returned no finished answer.")
    return text.strip().removeprefix("```json").strip("`")
