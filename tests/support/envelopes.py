"""Small protocol envelopes, and ActQL's own schemas as an oracle for them."""

import hashlib
import json
from functools import cache

import jsonschema
import rfc8785

from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.definition import make_definition, make_execution
from sqai_defs.protocol.execution import Effect, ExecutionState, Settlement
from sqai_defs.protocol.failures import TOLERABLE
from sqai_defs.protocol.union import make_result, make_union
from sqai_defs.protocol.usage import Usage
from sqai_defs.protocol.values import INTEGER, STRING
from tests.support.outside import shared

BUDGET = Usage(100, 1000, 10, 10, 1000)
SPENT = Usage(1, 10, 1, 1, 5)
UNION = make_union({"id": INTEGER, "name": STRING.or_null()}, "source", ["id"])


def independent_cid(value):
    return "sha256:" + hashlib.sha256(rfc8785.dumps(value)).hexdigest()


@cache
def actql_schema(name):
    return jsonschema.Draft202012Validator(json.loads(shared("spec/actql-schemas.json").read_text("utf-8"))[name])


def resealed(envelope, member, **changes):
    """Changed, with a self-CID that is right again."""
    body = {key: value for key, value in (envelope | changes).items() if key != member}
    return body | {member: independent_cid(body)}


def slot(name, required=False, allowed=TOLERABLE, max_attempts=3):
    return {
        "slot": name,
        "program_definition_cid": cid(name),
        "result": "rows",
        "result_schema_cid": cid(UNION["schema"]),
        "required": required,
        "allowed_failures": [] if required else list(map(str, allowed)),
        "max_attempts": max_attempts,
    }


def result(name, completeness="complete"):
    return make_result(cid(UNION["schema"]), cid(["rows of", name]), 2, completeness)


class Run:
    """A definition, its execution and its state. By default `a` is required, and `b` and `c` optional."""

    def __init__(self, *slots, execution_id="one"):
        self.definition = make_definition(slots or [slot("a", required=True), slot("b"), slot("c")], BUDGET)
        self.execution = make_execution(
            self.definition,
            execution_id=execution_id,
            scope_cid=cid("scope"),
            accounting_cid=cid("accounting"),
            invocations={each["slot"]: cid(["call", each["slot"]]) for each in self.definition["slots"]},
        )
        self.state = ExecutionState(self.execution, self.definition)
        self.states = [self.state.envelope()]

    def reserve(self, name):
        self.state.reserve(name)
        self.states.append(self.state.envelope())
        return self

    def settle(self, name, effect, verdict=None, usage=SPENT, attempt=None):
        self.state.settle([Settlement(name, attempt or cid(len(self.state.attempts)), usage, effect, verdict)])
        self.states.append(self.state.envelope())
        return self

    def succeed(self, name, completeness="complete", **keys):
        verdict = {
            "status": "available",
            "run_id": "run",
            "result_artifact_cid": cid(result(name, completeness)),
            "completeness": completeness,
        }
        return self.settle(name, Effect.RESOLVES, verdict, **keys)

    def lose(self, name, failure="provider_unavailable"):
        return self.settle(name, Effect.RESOLVES, {"status": "unavailable", "failure": failure})


def mixed_run():
    """`a` is complete after a retry, `b` unavailable and `c` partial."""
    return Run().reserve("a").settle("a", Effect.NONE).succeed("a").lose("b").succeed("c", "partial")
