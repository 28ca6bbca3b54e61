"""Compares an answer with the one that its request gives now."""

import json
from collections.abc import Mapping
from typing import Any

from sqai_defs.engine.answers import Answer, Replay, TableAnswer, ValueAnswer
from sqai_defs.engine.errors import invalid
from sqai_defs.engine.results import as_answer, body_of
from sqai_defs.protocol.cid import canonical

_NOT_THE_RUNTIME = {"runtime_signature", "seed", "input_hash"}


def read_answer(answer: object) -> Answer:
    if isinstance(answer, TableAnswer | ValueAnswer):
        return answer
    try:
        document = json.loads(answer) if isinstance(answer, str | bytes) else answer
        if isinstance(document, Mapping):
            return as_answer(dict(document))
    except (ValueError, RecursionError):
        pass
    raise invalid("Only a whole answer with the status `ok` can be replayed, as a model, a mapping or JSON text.")


def compared(earlier: Answer, fresh: Answer) -> Replay:
    listed = len(earlier.coverage.gaps)
    then, now = _aspects(earlier, listed), _aspects(fresh, listed)
    differences = [aspect for aspect in then if then[aspect] != now[aspect]]
    hashes = [(answer.invocation_hash, answer.computation_hash) for answer in (earlier, fresh)]
    if not {"request", "data", "contract", "result"}.intersection(differences) and hashes[0] != hashes[1]:
        differences.append("result")
    return Replay.model_validate({"identical": set(differences) <= {"runtime"}, "differences": differences})


def _aspects(answer: Answer, listed_gaps: int) -> dict[str, Any]:
    coverage = answer.coverage
    gaps = coverage.complete, coverage.available, coverage.expected, coverage.total_gaps, coverage.gaps[:listed_gaps]
    columns = answer.columns if isinstance(answer, TableAnswer) else None
    return {
        "request": answer.plan_hash,
        "data": (answer.input_hash, gaps),
        "contract": answer.contract_hash,
        "runtime": answer.determinism.model_dump(exclude=_NOT_THE_RUNTIME),
        "result": canonical([columns, body_of(answer), answer.total_rows]),
    }
