"""Keeps results under their ids, guards them with the policy, and cuts them into pages."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from sqai_defs.engine import limits
from sqai_defs.engine.answers import Answer, Reply, TableAnswer, ValueAnswer
from sqai_defs.engine.errors import RequestError, denied
from sqai_defs.engine.ports import ResultShelf
from sqai_defs.engine.recent import Recent
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.policy import Policy

FORMAT = "sqai-result/1"


@dataclass(frozen=True)
class Page:
    """The most that one answer shows. It always has a row, however long."""

    rows: int = limits.PAGE_ROWS
    bytes: int | None = None


class Read(Reply):
    """What a request read from one source."""

    source: str
    fields: list[str]
    slots: list[str]


@dataclass(slots=True)
class Result:
    answer: Answer
    """Whole, before any paging."""
    reads: list[Read]


class Results:
    def __init__(self, shelf: ResultShelf | None, policy: Policy) -> None:
        self._shelf = shelf
        self._policy = policy
        self._bodies: Recent[bytes] = Recent(64)
        self._opened: Recent[Result] = Recent(2)

    def remember(self, result: Result, durably: bool) -> None:
        """Recent results stay in memory. Those to keep `durably` go on the shelf instead, if there is one."""
        result_id = result.answer.result_id
        body = to_json({"format": FORMAT, "answer": result.answer, "reads": result.reads})
        if durably and self._shelf is not None:
            self._shelf.put(result_id, body)
        else:
            self._bodies.put(result_id, body)

    def get(self, result_id: object) -> Result:
        well_formed = isinstance(result_id, str) and re.fullmatch("[0-9a-f]{64}", result_id)
        result = self._find(str(result_id)) if well_formed else None
        if result is None:
            raise RequestError("result_not_found", "No result is kept under that id. Ask again, with `store: true`.")
        request = result.answer.request
        if "function" in request and not self._policy.allows_function(f"{request['module']}.{request['function']}"):
            raise denied("function", "the function behind this result")
        for read in result.reads:
            slots_allowed = all(self._policy.allows_slot(read.source, slot) for slot in read.slots)
            if not (self._policy.allows_source(read.source) and slots_allowed):
                raise denied("source", "a source behind this result")
            if not all(self._policy.allows_field(read.source, field) for field in read.fields):
                raise denied("field", "a field behind this result")
        return result

    def _find(self, result_id: str) -> Result | None:
        if found := self._opened.get(result_id):
            return found
        body = self._bodies.get(result_id) or (None if self._shelf is None else self._shelf.get(result_id))
        if body is None:
            return None
        stored = json.loads(body)
        if stored["format"] != FORMAT:
            raise SqaiError(
                "newer_format", f"The result is stored as {stored['format']}. Upgrade sqai-defs to read it."
            )
        return self._opened.put(result_id, Result(as_answer(stored["answer"]), [Read(**r) for r in stored["reads"]]))


def as_answer(document: dict[str, Any]) -> Answer:
    return (TableAnswer if "rows" in document else ValueAnswer).model_validate(document)


def longest_list(value: Any) -> int | None:
    """The length of a value that is a list, or of the longest list among an object's members."""
    if isinstance(value, dict):
        return max((length for item in value.values() if (length := longest_list(item)) is not None), default=None)
    return len(value) if isinstance(value, list) else None


def sliced(value: Any, start: int, stop: int) -> Any:
    if isinstance(value, dict):
        return {key: sliced(item, start, stop) for key, item in value.items()}
    return value[start:stop] if isinstance(value, list) else value


def body_of(answer: Answer) -> Any:
    return answer.rows if isinstance(answer, TableAnswer) else answer.value


def paged(answer: Answer, offset: int, page: Page) -> Answer:
    """The page of a whole result that starts at `offset`, which counts from the first of its `total_rows`."""
    if answer.total_rows is None:
        return answer
    start, size = offset - answer.offset, page.rows
    body = sliced(body_of(answer), start, start + size)
    while page.bytes and size > 1 and len(to_json(body)) > page.bytes:
        size //= 2
        body = sliced(body, 0, size)
    shown = longest_list(body) or 0
    changes = {
        "rows" if isinstance(answer, TableAnswer) else "value": body,
        "truncated": shown < answer.total_rows,
        "offset": offset,
        "next_offset": offset + shown if offset + shown < answer.total_rows else None,
    }
    return answer.model_copy(update=changes)
