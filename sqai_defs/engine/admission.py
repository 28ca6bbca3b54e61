"""Everything that happens to a request before a row is read: resolve it, gate it, and seal its invocation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqai_defs.engine.answers import Input
from sqai_defs.engine.bindings import ComputationPlan, Feed, plan_computation
from sqai_defs.engine.capabilities.contract import Contract
from sqai_defs.engine.errors import RequestError
from sqai_defs.engine.filtering import comparisons
from sqai_defs.engine.hashes import digest
from sqai_defs.engine.plans import QueryPlan, plan_query
from sqai_defs.engine.ports import Collections
from sqai_defs.engine.recent import Recent
from sqai_defs.engine.results import Read
from sqai_defs.engine.selection import IncompleteCoverage, Selection, joint_coverage, select_partitions, select_table
from sqai_defs.engine.sources import ConnectedTable, Sources
from sqai_defs.engine.specs import QuerySpec, Request
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.dataset import PARTITION_KEY, Dataset, Shape
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import Schema, ValueContract

_SCOPES = {"query": "local_registered_source", "exact": "any_machine", "pinned": "recorded_envelope"}


@dataclass(slots=True)
class Admitted:
    plan: QueryPlan | ComputationPlan
    queries: Sequence[QueryPlan]
    """The query itself, or the one behind each binding."""
    selections: Sequence[Selection]
    sealed: Json
    """The members that an explanation and an answer share."""

    @property
    def plan_hash(self) -> str:
        return str(self.sealed["plan_hash"])

    @property
    def invocation_hash(self) -> str:
        return str(self.sealed["invocation_hash"])

    @property
    def inputs(self) -> dict[str, Schema]:
        """For each source, the fields that the request touches, with the contracts that it expects of them."""
        touched: dict[str, dict[str, ValueContract]] = {}
        for query in self.queries:
            touched.setdefault(query.source.name, {}).update(query.fields)
        return dict(touched)

    @property
    def columns(self) -> list[str] | None:
        if isinstance(self.plan, QueryPlan):
            return [column.name for column in self.plan.columns]
        return [*(key.name for key in self.plan.groups), "value"] if self.plan.groups else None

    @property
    def reads(self) -> list[Read]:
        """What another policy must allow before it may see the result."""
        return [
            Read(
                source=query.source.owner,
                fields=[f for f in query.fields if query.source.kind != "coverage" and f in query.source.origin.schema],
                slots=sorted(selection.slots),
            )
            for query, selection in zip(self.queries, self.selections, strict=True)
        ]


class Admission:
    def __init__(self, contract: Contract, policy: Policy, sources: Sources, collections: Collections | None) -> None:
        self._contract = contract
        self._policy = policy
        self._sources = sources
        self._collections = collections
        self._selections: Recent[tuple[Dataset, Selection]] = Recent(32)

    def admit(self, spec: Request, pins: Mapping[str, str]) -> Admitted:
        """`pins` name the versions of the sources to read, in place of what is published now."""
        now = datetime.now(UTC)
        plan: QueryPlan | ComputationPlan
        if isinstance(spec, QuerySpec):
            plan = plan_query(spec, self._sources, now)
            queries, arguments, scope = [plan], {}, _SCOPES["query"]
        else:
            plan = plan_computation(spec, self._contract, self._policy, self._sources, now)
            queries, arguments = [feed.plan for feed in plan.feeds], plan.call.arguments
            scope = _SCOPES[plan.call.capability.determinism]

        # Each collection is looked up once, so that an integration landing meanwhile can't split a request.
        datasets: dict[str, Dataset] = {}
        read = [(query, self._select(query, pins.get(query.source.name), datasets)) for query in queries]
        coverage = joint_coverage([(query.source.owner, selection) for query, selection in read])
        if any(query.require_complete and selection.gaps for query, selection in read):
            raise IncompleteCoverage(coverage, "Recapture and integrate them, or ask without `require_complete`.")
        if isinstance(plan, ComputationPlan) and not plan.allow_gaps:
            for feed, (query, selection) in zip(plan.feeds, read, strict=True):
                if query.source.kind == "collection" and _has_unfilled_gaps(selection, feed):
                    advice = "A result could be wrong. Recapture them, take other `partitions`, or set `allow_gaps`."
                    raise IncompleteCoverage(coverage, advice)
        # An answer that was given is replayed as it was.
        if isinstance(plan, ComputationPlan) and plan.call.capability.ordered and not pins:
            for feed, (_, selection) in zip(plan.feeds, read, strict=True):
                _refuse_stacked_slots(plan, feed, selection)

        request = plan.request
        identities = [{"source": query.source.name, "identity": selection.identity} for query, selection in read]
        invocation = {
            "contract_hash": self._contract.hash,
            "plan_hash": digest("plan", request),
            "input_hash": digest("input", {"arguments": arguments, "sources": identities}),
            "deterministic_scope": scope,
        }
        sealed: Json = {
            **invocation,
            "invocation_hash": digest("invocation", invocation),
            "kind": spec.kind,
            "request": request,
            "coverage": coverage,
            "inputs": [Input(source=query.source.name, identity=s.identity, pin=s.pin) for query, s in read],
            "decision_path": "inferred_source" if any(query.inferred for query in queries) else "exact_spec",
        }
        return Admitted(plan, queries, [selection for _, selection in read], sealed)

    def _select(self, plan: QueryPlan, pin: str | None, datasets: dict[str, Dataset]) -> Selection:
        origin = plan.source.origin
        if isinstance(origin, ConnectedTable):
            return select_table(origin)
        assert self._collections is not None
        if origin.name not in datasets:
            datasets[origin.name] = self._collections.dataset(origin.name, pin)
        dataset = datasets[origin.name]
        narrows = any(test.column in (origin.source_field, PARTITION_KEY) for test in comparisons(plan.filter))
        # The entry holds the dataset, so no other object can take its id.
        key = (id(dataset), plan.source.name, narrows and plan.filter, tuple(plan.partitions.items()), *plan.fields)
        return self._selections.get_or_make(key, lambda: (dataset, select_partitions(plan, dataset, self._policy)))[1]


def _refuse_stacked_slots(plan: ComputationPlan, feed: Feed, selection: Selection) -> None:
    """Stored rows come slot after slot, which is no order in time."""
    origin = feed.query.source.origin
    slots = {slot.source for _, chosen in selection.chosen for slot in chosen}
    is_by_slot = isinstance(origin, Shape) and any(key.field == origin.source_field for key in feed.groups)
    if len(slots) > 1 and not (feed.query.ordering or is_by_slot or feed.has_times or feed.query.metrics):
        raise RequestError(
            "order_needed",
            f"{plan.call.capability.name} counts on the order of rows, and `{next(iter(feed.parameters))}` takes them "
            "from several slots. Give the binding an `order_by`, or a nested `query` with one row for each period.",
        )


def _has_unfilled_gaps(selection: Selection, feed: Feed) -> bool:
    """A fill stands in for a partition with no rows, inside a time series. It adds nothing at either end."""
    axis = feed.axis
    if feed.fill is None or not (axis and (axis.bucket or axis.field == PARTITION_KEY or axis.contract.type == "date")):
        return bool(selection.gaps)
    partitions = [partition for partition, _ in selection.chosen]
    with_rows = [place for place, partition in enumerate(partitions) if any(part.rows for part in partition.parts)]
    inside = partitions[with_rows[0] : with_rows[-1]] if with_rows else []
    fillable = {partition.key for partition in inside if partition.window and not any(p.rows for p in partition.parts)}
    return any(gap.partition_key not in fillable for gap in selection.gaps)
