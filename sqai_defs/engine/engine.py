"""The one path of every request: typed spec, contract, policy, bindings, seal, execute, seal again."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sqai_defs.engine import limits
from sqai_defs.engine.admission import Admission, Admitted
from sqai_defs.engine.answers import (
    Answer,
    Bound,
    Determinism,
    Explanation,
    Refusal,
    SourceInfo,
    TableAnswer,
    ValueAnswer,
)
from sqai_defs.engine.bindings import ComputationPlan
from sqai_defs.engine.capabilities.contract import Capability, load_contract
from sqai_defs.engine.discovery import list_sources
from sqai_defs.engine.errors import RequestError, invalid, status_of
from sqai_defs.engine.hashes import computation_hash
from sqai_defs.engine.limits import Deadline, Limits
from sqai_defs.engine.plans import QueryPlan
from sqai_defs.engine.ports import Collections, ResultShelf, Signer
from sqai_defs.engine.replaying import compared, read_answer
from sqai_defs.engine.results import Page, Result, Results, body_of, longest_list, paged
from sqai_defs.engine.runtime import cpu_level, runtime
from sqai_defs.engine.selection import IncompleteCoverage
from sqai_defs.engine.sources import COVERAGE_SUFFIX, Sources
from sqai_defs.engine.specs import QuerySpec, Request, parse_request
from sqai_defs.protocol.errors import SqaiError, UsageError
from sqai_defs.protocol.policy import Policy

if TYPE_CHECKING:
    from sqai_defs.engine.querying import Querying
    from sqai_defs.engine.session import Session

T = TypeVar("T")
Runs = Sequence[tuple[list[Any], Mapping[str, Any]]]

_log = logging.getLogger(__name__)


class Engine:
    """Answers requests under a policy that is fixed when it is made. Threads may share one; they take turns."""

    def __init__(
        self,
        collections: Collections | None = None,
        policy: Policy | None = None,
        shelf: ResultShelf | None = None,
        signer: Signer | None = None,
        *,
        limits: Limits | None = None,
    ) -> None:
        self._contract = load_contract()
        self._collections = collections
        # A copy, because a policy's dicts could be changed by whoever made it.
        self._policy = policy.model_copy(deep=True) if policy else Policy()
        self._signer = signer
        self._limits = limits or Limits()
        self._sources = Sources(collections, self._policy)
        self._admission = Admission(self._contract, self._policy, self._sources, collections)
        self._results = Results(shelf, self._policy)
        self._turn = threading.RLock()
        self._deadline = Deadline(self._limits.seconds)

    def ask(self, request: object, *, page: Page | None = None) -> Answer | Refusal:
        """Answer a query or a computation, given as a mapping, a model or JSON text."""

        def answer() -> Answer:
            spec = parse_request(request)
            asked_rows = spec.limit if isinstance(spec, QuerySpec) else limits.RESULT_ROWS
            return self._first_page(spec, {}, page or Page(asked_rows or limits.PAGE_ROWS))

        return self._refusing(answer)

    def compute(self, module: str | None = None, function: str | None = None, **members: Any) -> Answer | Refusal:
        """`ask` for a computation. The other members of the request are keywords: `args`, `bindings`, `seed`, ..."""
        return self.ask({"kind": "computation", "module": module, "function": function, **members})

    def explain(self, request: object) -> Explanation | Refusal:
        """Take a request through every check and stop before executing it."""

        def explanation() -> Explanation:
            admitted = self._admission.admit(parse_request(request), {})
            _, bound = self._bind(admitted)
            confidence = 1.0 if admitted.sealed["decision_path"] == "exact_spec" else 0.8
            return Explanation(**admitted.sealed, bound=bound, confidence=confidence, columns=admitted.columns)

        return self._refusing(explanation)

    def admit(self, request: object) -> Admitted:
        """Check a request and seal its invocation without reading a row. Raises `SqaiError`."""
        with self._turn:
            return self._admission.admit(parse_request(request), {})

    def replay(self, answer: object) -> Answer | Refusal:
        """Run an answer's request again on the data that it was pinned to. The new answer's `replay` compares them."""

        def again() -> Answer:
            earlier = read_answer(answer)
            result = self._execute(self._admission.admit(parse_request(earlier.request), _pins(earlier)))
            shown = Page(longest_list(body_of(earlier)) or 0)
            fresh = paged(result.answer, max(earlier.offset, result.answer.offset), shown)
            self._results.remember(result, durably=fresh.truncated)
            return fresh.model_copy(update={"replay": compared(earlier, fresh)})

        return self._refusing(again)

    def get_result(
        self, result_id: str, offset: int = 0, limit: int | None = None, *, page: Page | None = None
    ) -> Answer | Refusal:
        """A page of a kept result. A page outside the kept rows comes from the same query on the same pinned data."""

        def kept_page() -> Answer:
            if type(offset) is not int or offset < 0 or not (limit is None or (type(limit) is int and limit > 0)):
                raise invalid("`offset` is a whole number from 0, and `limit` a whole number from 1.")
            answer = self._results.get(result_id).answer
            wanted = page or Page(limit or limits.PAGE_ROWS)
            end = answer.offset + (longest_list(body_of(answer)) or 0)
            if answer.offset <= offset and not end <= offset < (answer.total_rows or 0):
                return paged(answer, offset, wanted).model_copy(deep=True)
            spec = parse_request(answer.request | {"offset": offset, "limit": None})
            if self._admission.admit(spec, _pins(answer)).sealed["input_hash"] != answer.input_hash:
                raise RequestError("result_not_found", "The data behind this result has changed. Ask again.")
            return self._first_page(spec, _pins(answer), wanted)

        return self._refusing(kept_page)

    def list_sources(self) -> list[SourceInfo]:
        with self._turn:
            return list_sources(self._sources, self._collections, self._policy)

    def search_capabilities(self, text: str, limit: int = 10) -> list[Capability]:
        """The allowed functions that best fit a name or a plain-language question, best first."""
        return self._contract.search(text, allows=self._policy.allows_function, limit=limit)

    def connect(self, data: Any, name: str | None = None) -> "Engine":
        """Make a file, or an Arrow, pandas or polars table, a source. It is copied, so later changes don't show."""
        from sqai_defs.engine.connecting import connect_table

        if name is None and isinstance(data, str | PathLike):
            name = Path(data).name.partition(".")[0]
        if not name:
            raise UsageError("invalid_source", 'A connected table needs a name, as in connect(table, name="sales").')
        with self._turn:
            if name.removesuffix(COVERAGE_SUFFIX) in self._sources.collection_names():
                raise UsageError("invalid_source", f"{name!r} belongs to a collection. Choose another name.")
            self._deadline.lift()
            table = connect_table(data, self._session)
            if replaced := self._sources.connected.get(name):
                self._session.drop(replaced.sql_name)
            self._sources.connected[name] = table
        return self

    def _refusing(self, work: Callable[[], T]) -> T | Refusal:
        with self._turn:
            self._deadline.start()
            try:
                return work()
            except Exception as error:
                return refusal(error)

    def _first_page(self, spec: Request, pins: Mapping[str, str], page: Page) -> Answer:
        result = self._execute(self._admission.admit(spec, pins))
        shown = paged(result.answer, result.answer.offset, page)
        self._results.remember(result, durably=spec.store or shown.truncated)
        return shown

    def _bind(self, admitted: Admitted) -> tuple[Runs, list[Bound]]:
        if isinstance(admitted.plan, QueryPlan) or not admitted.plan.feeds:
            return [([], {})], []
        from sqai_defs.engine.feeding import read_feeds

        return read_feeds(admitted.plan, admitted.selections, self._querying)

    def _execute(self, admitted: Admitted) -> Result:
        plan = admitted.plan
        runs, bound = self._bind(admitted)
        if isinstance(plan, QueryPlan):
            result = self._querying.result(plan, admitted.selections[0])
        elif plan.groups:
            rows = [[*key, self._run_group(plan, key, columns)] for key, columns in runs]
            result = {"columns": admitted.columns, "rows": rows, "total_rows": len(rows)}
        else:
            result = {"value": plan.call.run(runs[0][1])}
        sealed = computation_hash(admitted.invocation_hash, result)
        members = admitted.sealed | result
        members.update(
            bound=bound,
            computation_hash=sealed,
            result_id=sealed,
            determinism=self._determinism(admitted),
            offset=admitted.sealed["request"].get("offset", 0),
        )
        answer: Answer
        if "rows" in result:
            # The rows go in afterwards, because validating them would copy every one.
            answer = TableAnswer(**members | {"rows": []}).model_copy(update={"rows": result["rows"]})
        else:
            answer = ValueAnswer(**members, total_rows=longest_list(result))
        return Result(answer, admitted.reads)

    def _run_group(self, plan: ComputationPlan, key: list[Any], columns: Mapping[str, Any]) -> Any:
        self._deadline.seconds_left()
        try:
            return plan.call.run(columns)
        except SqaiError as error:
            raise SqaiError(error.code, f"For the group {key!r:.200}, {error.message}") from None

    def _determinism(self, admitted: Admitted) -> Determinism:
        plan = admitted.plan
        pinned = isinstance(plan, ComputationPlan) and plan.call.capability.determinism == "pinned"
        return Determinism(
            **runtime(),
            runtime_signature=self._runtime_signature,
            cpu_level=cpu_level() if pinned else None,
            seed=admitted.sealed["request"].get("seed"),
            input_hash=admitted.sealed["input_hash"],
        )

    @cached_property
    def _runtime_signature(self) -> str | None:
        return self._signer.sign(f"sha256:{runtime()['runtime_bundle_sha256']}") if self._signer else None

    @cached_property
    def _session(self) -> "Session":
        """A computation on literals never loads DuckDB."""
        from sqai_defs.engine.session import Session

        return Session(self._limits.memory_bytes, self._deadline)

    @cached_property
    def _querying(self) -> "Querying":
        from sqai_defs.engine.querying import Querying

        return Querying(self._session, self._collections)


def _pins(answer: Answer) -> dict[str, str]:
    return {read.source: read.pin for read in answer.inputs}


def refusal(error: Exception) -> Refusal:
    if not isinstance(error, SqaiError):
        # Its text could quote anything, so that goes to the operator's log and not to the asker.
        _log.error("A request failed unexpectedly.", exc_info=error)
        return Refusal(status="error", code="internal_error", message=f"The engine failed with {type(error).__name__}.")
    return Refusal(
        status=status_of(error.code),
        code=error.code,
        message=error.message,
        retryable=isinstance(error, IncompleteCoverage),
        nearest_matches=error.nearest_matches if isinstance(error, RequestError) else [],
        coverage=error.coverage if isinstance(error, IncompleteCoverage) else None,
    )
