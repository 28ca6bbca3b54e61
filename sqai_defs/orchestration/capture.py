"""The asset `<name>/capture`: a graph of an open op, an op for each slot, and a seal op.

The ops pass nothing to one another. Each finds its launch in the resource or, in another process, in the ledger.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field

from sqai_defs.host.declarations.collection import Collection
from sqai_defs.orchestration import metadata, runs
from sqai_defs.orchestration.checks import behind_evaluation
from sqai_defs.orchestration.resource import SqaiResource, as_failure, failure
from sqai_defs.protocol.errors import SqaiError, UsageError

if TYPE_CHECKING:
    from sqai_defs.host.capture.launch import Launch
    from sqai_defs.host.capture.launching import LaunchOptions

MOST_SLOT_OPS = 500
"""Dagster's cost for each op grows with the size of the graph, so in a larger collection slots share ops."""

_SHARED_OPS = 50
_SLOTS_TAG = "sqai/slots"
_AFTER: dict[str, dg.In] = {"after": dg.In(dg.Nothing)}


class CaptureConfig(dg.Config):
    """With nothing set: resume an unfinished execution, or else start one."""

    recapture: bool = Field(False, description="Read the unavailable and partial slots again, on the same budget.")
    slots: list[str] = Field([], description="Recapture these slots, whatever their standing.")
    new: bool = Field(False, description="Start a new execution, even if one is unfinished or spent.")
    missing: bool = Field(False, description="Leave the partition alone if it is sealed.")
    resume: bool = Field(False, description="Only go on with an unfinished execution. Never start one.")
    replay: bool = Field(False, description="Reuse the stored outcomes, and call no provider.")
    exclude: list[str] = Field([], description="Start without these slots, which every answer then lists as gaps.")
    reason: str = Field("", description="Why the slots are excluded.")
    reconcile: bool = Field(False, description="First charge lost attempts all that they were granted, then resume.")
    force: bool = Field(False, description="With reconcile: also take attempts whose worker is alive but stuck.")


def capture_config(collection: str, **options: Any) -> dict[str, Any]:
    """The run config that launches the capture with these `CaptureConfig` options."""
    return {"ops": {runs.capture_key(collection).to_python_identifier(): {"config": options}}}


def capture_asset(collection: Collection, partitions: dg.PartitionsDefinition | None) -> dg.AssetsDefinition:
    @dg.graph_asset(
        key=runs.capture_key(collection.name),
        description=metadata.capture_description(collection),
        partitions_def=partitions,
        group_name=collection.name,
        config=_config_for_open,
    )
    def capture() -> Any:
        opened = open_capture.alias("open")()
        reads = [
            read_slots.alias(name).tag({_SLOTS_TAG: " ".join(slots)})(after=opened)
            for name, slots in _slots_by_op(list(collection.slots)).items()
        ]
        return seal_capture.alias("seal")(after=reads)

    return capture


def _slots_by_op(slots: list[str]) -> dict[str, list[str]]:
    # The prefix keeps a slot called `config`, `class` or `seal` from being a name that Dagster refuses.
    if len(slots) <= MOST_SLOT_OPS:
        return {f"slot_{slot}": [slot] for slot in slots}
    size = -(-len(slots) // _SHARED_OPS)
    return {f"slots_from_{slots[first]}": slots[first : first + size] for first in range(0, len(slots), size)}


@dg.config_mapping
def _config_for_open(config: CaptureConfig) -> dict[str, Any]:
    return {"open": {"config": config.model_dump()}}


@dg.op(name="sqai_open", out=dg.Out(dg.Nothing))
def open_capture(context: dg.OpExecutionContext, config: CaptureConfig, sqai: SqaiResource) -> dg.Output[None]:
    """Start, resume or recapture the partition's execution, and admit every slot before any is read."""
    from sqai_defs.host.capture.launching import open_launch
    from sqai_defs.host.capture.reconciling import reconcile

    with as_failure():
        collection, key = _target(context, sqai)
        options = _options(config, context.run, collection)
        if config.reconcile:
            reconcile(sqai.project, collection, key, force=config.force and not runs.is_retry(context.run))
        launch = open_launch(sqai.project, collection, key, options, runs.launch_id(context.run))
    sqai.keep(collection.name, launch)
    return dg.Output(None, metadata={"mode": options.mode, "slots_to_read": len(launch.due)})


@dg.op(name="sqai_slot", ins=_AFTER, out=dg.Out(dg.Nothing))
def read_slots(context: dg.OpExecutionContext, sqai: SqaiResource) -> dg.Output[None]:
    """Read one slot. A failure that the slot permits is a gap, not a failed op, since that would stop the seal."""
    slots, name = context.op.tags[_SLOTS_TAG].split(), _collection_name(context)
    if (kept := sqai.kept(name)) and sqai.mark_changed(name):
        # The ops share a process and run one by one, so the first starts the slots of all, and each awaits its own.
        kept.start(_selected_slots(context))
    with as_failure(), _launch(context, sqai) as launch:
        launch.start(slots)
        found = [launch.wait(slot) for slot in slots]
    for report in found:
        if report.error:
            sqai.mark_changed(name)
            raise failure(report.error.error(), metadata.of_slot(report))
    return dg.Output(None, metadata=metadata.of_slot(found[0]) if len(found) == 1 else metadata.of_slots(found))


@dg.op(name="sqai_seal", ins=_AFTER, out=dg.Out(dg.Nothing))
def seal_capture(context: dg.OpExecutionContext, sqai: SqaiResource) -> Iterator[Any]:
    """Seal the evidence if the collection is complete, or else say why it failed."""
    from sqai_defs.host.capture.launching import LaunchOptions, open_launch

    with as_failure():
        collection, key = _target(context, sqai)
        sqai.mark_changed(collection.name)
        with _launch(context, sqai) as launch:
            # A slot that was declared since the code location loaded has no op.
            launch.start(set(launch.due).difference(*_slots_by_step(context).values()))
            report = launch.seal()
        sqai.release(collection.name)
        if report.error and report.error.code == "all_unavailable" and context.run.root_run_id:
            # Every slot op succeeded the first time, so repeating the run has read nothing so far.
            options = LaunchOptions("resume", tries=runs.tries(context.run))
            with open_launch(sqai.project, collection, key, options, context.run.run_id) as launch:
                report = launch.run()
        facts = metadata.of_capture(sqai.project, collection, report)
    if report.error:
        raise failure(report.error.error(), facts)
    try:
        sqai.refresh_views(collection.name)
    except SqaiError as error:
        context.log.warning(error.message)
    yield metadata.output(facts, str(report.evidence_cid))
    if report.binding_cid:
        yield behind_evaluation(collection, report)


def _options(config: CaptureConfig, run: dg.DagsterRun, collection: Collection) -> "LaunchOptions":
    from sqai_defs.host.capture.launching import LaunchOptions

    recapture = config.recapture or bool(config.slots)
    if recapture + config.new + config.missing + config.resume + config.replay > 1:
        raise UsageError("invalid_call", "Choose one of recapture, new, missing, resume and replay.")
    if (config.force and not config.reconcile) or (config.exclude and (recapture or config.resume)):
        raise UsageError("invalid_call", "force goes with reconcile, and exclude with neither recapture nor resume.")
    options = LaunchOptions.for_capture(
        replay=config.replay, new=config.new, missing=config.missing, exclude=config.exclude, reason=config.reason
    )
    if recapture:
        options = LaunchOptions("recapture", config.slots)
    elif config.resume or (runs.is_retry(run) and not config.replay):
        options = LaunchOptions("resume")
    elif options.mode == "capture" and runs.is_scheduled(run):
        options = replace(options, mode="new" if collection.partitions.kind == "none" else "missing")
    elif options.mode == "capture" and (runs.launcher(run) or (config.reconcile and not config.exclude)):
        options = LaunchOptions("resume")
    return replace(options, tries=runs.tries(run))


def _collection_name(context: dg.OpExecutionContext) -> str:
    return context.assets_def.key.path[-2]


def _target(context: dg.OpExecutionContext, sqai: SqaiResource) -> tuple[Collection, str]:
    collection = sqai.project.collection(_collection_name(context))
    return collection, runs.partition_in(context, sqai.project, collection)


@contextmanager
def _launch(context: dg.OpExecutionContext, sqai: SqaiResource) -> Iterator["Launch"]:
    from sqai_defs.host.capture.launching import join_launch

    if kept := sqai.kept(_collection_name(context)):
        yield kept
    else:
        run = context.run
        with join_launch(sqai.project, *_target(context, sqai), runs.launch_id(run), runs.tries(run)) as joined:
            yield joined


def _slots_by_step(context: dg.OpExecutionContext) -> Mapping[str, Sequence[str]]:
    graph = context.assets_def.node_def
    assert isinstance(graph, dg.GraphDefinition)
    return {f"{context.op_handle.parent}.{node.name}": node.tags.get(_SLOTS_TAG, "").split() for node in graph.nodes}


def _selected_slots(context: dg.OpExecutionContext) -> list[str]:
    by_step, selected = _slots_by_step(context), context.run.step_keys_to_execute
    return [slot for step in (by_step if selected is None else selected) for slot in by_step.get(step, ())]
