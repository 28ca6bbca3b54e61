"""`peek`: one read under the declared budget and deadline, with nothing recorded."""

import threading

from sqai_defs.host.base import Host
from sqai_defs.host.capture.attempt import watched
from sqai_defs.host.capture.meter import AttemptMeter
from sqai_defs.host.capture.planning import Planner, naming
from sqai_defs.host.declarations.loading import load_collection
from sqai_defs.protocol.errors import SqaiError, UsageError
from sqai_defs.protocol.grants import Offer, Verdict
from sqai_defs.readers import peeking
from sqai_defs.readers.admission import admit_effect_free


def peek(host: Host, name: str, slot_name: str, partition: str | None, limit: int) -> peeking.Peek:
    collection = load_collection(host.declaration_file(name), needs_schema=False)
    slot, partitions, now = collection.slot(slot_name), collection.partitions, host.clock.now()
    keys = partitions.select(partition or partitions.key(max(0, min(partitions.due(now), slot.active.stop) - 1)), now)
    if len(keys) > 1:
        raise UsageError("invalid_call", "peek reads one partition, not a range.")
    request, budget = Planner(host, collection, keys[0]).request(slot), collection.budget
    meter = AttemptMeter(
        held=budget,
        extend=lambda need, spent: Offer(Verdict.SPENT, budget),
        cap=slot.declared.cap,
        timeout_ms=slot.declared.timeout,
        clock=host.clock,
        cancelled=threading.Event(),
    )
    with naming(slot_name):
        admit_effect_free(slot.declared, request)
        try:
            return watched(lambda: peeking.peek(slot.declared, request, meter, limit), meter)
        except SqaiError as error:
            if partition is None and partitions.kind != "none" and error.code == "source_missing":
                raise SqaiError(error.code, f"{error.message} To peek at another partition, give -p.") from None
            raise
