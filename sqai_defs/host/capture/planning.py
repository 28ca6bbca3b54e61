"""From a declaration and a partition to the envelopes that an execution binds."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sqai_defs.host.base import Host
from sqai_defs.host.clock import epoch_ms, stamp
from sqai_defs.host.declarations.collection import Collection, Slot
from sqai_defs.host.declarations.declaration import SlotDeclaration
from sqai_defs.host.declarations.partitions import window_stamps
from sqai_defs.host.evidence.records import RESULT_NAME, Invocation, Program, Scope, Start, decode
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.protocol.cid import Json, canonical, cid
from sqai_defs.protocol.definition import make_definition, make_execution
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.execution import ExecutionState
from sqai_defs.protocol.failures import TOLERABLE
from sqai_defs.protocol.shapes import unsealed
from sqai_defs.protocol.usage import accounting_contract
from sqai_defs.protocol.values import schema_from_wire
from sqai_defs.readers import admission
from sqai_defs.readers.classification import misconfigured
from sqai_defs.readers.request import ROW_NUMBER, ReadRequest
from sqai_defs.readers.secrets import MASK
from sqai_defs.readers.source import SlotSource
from sqai_defs.storage.ledger import ExecutionRow, Record, RevisionRow, Tables


@dataclass(frozen=True)
class AdmittedSlot:
    """A slot that is Effect-free and ready to dispatch."""

    source: SlotSource
    request: ReadRequest
    rules: SlotDeclaration
    """Today's timeout, tries and time rules, which no CID covers."""
    program: Record
    endpoint_cid: str

    @property
    def name(self) -> str:
        return self.request.slot

    @property
    def provider(self) -> str:
        """Whom a Retry-After binds. Slots may share a host and not a quota, so each obeys only its own."""
        return f"{self.request.collection} {self.name} {self.endpoint_cid}"


@contextmanager
def naming(slot: str) -> Iterator[None]:
    try:
        yield
    except SqaiError as error:
        raise (error if error.slot else SqaiError(error.code, f"Slot {slot}: {error.message}", slot=slot)) from None


class Planner:
    """Admits the slots of one partition, under the policy of this moment."""

    def __init__(self, host: Host, collection: Collection, key: str) -> None:
        self._host = host
        self.collection = collection
        self.key = key
        self.window = window_stamps(collection.partitions.window(key))
        self._request = ReadRequest(
            collection=collection.name,
            slot="",
            directory=host.directory,
            schema=collection.declaration.schema_,
            identity=collection.declaration.identity,
            partition=key,
            window=collection.partitions.window(key),
            timezone=collection.partitions.timezone,
            policy=host.policy,
        )
        self._readers: dict[int, Json] = {}
        self._admitted: dict[str, AdmittedSlot] = {}

    def request(self, slot: Slot) -> ReadRequest:
        return replace(self._request, slot=slot.name, item=slot.item)

    def declared(self, name: str) -> AdmittedSlot:
        if name not in self._admitted:
            slot = self.collection.slots[name]
            with naming(name):
                if id(slot.declared) not in self._readers:
                    self._refuse_twin(slot.declared)
                    self._readers[id(slot.declared)] = admission.program(slot.declared, self._host.directory)
                program = Program(
                    reader=self._readers[id(slot.declared)],
                    item=slot.item,
                    result_schema_cid=self.collection.schema_cid,
                    identity=self.collection.declaration.identity,
                    timezone=self.collection.partitions.timezone,
                )
                self._admitted[name] = _admit(slot.declared, self.request(slot), slot.declared, program.record())
        return self._admitted[name]

    def within(self, stored: StoredExecution, name: str) -> AdmittedSlot:
        """The slot as `stored` defines it. An edited slot runs its stored Program, if its endpoint is the same."""
        if name not in self.collection.slots or self.window != stored.start.window:
            raise self._changed(name, "it is no longer declared for this window")
        slot = self.declared(name)
        program_cid = stored.state.slots[name]["program_definition_cid"]
        if slot.endpoint_cid != stored.scope.endpoints[name]:
            raise self._changed(name, "it now reads from another place")
        if slot.program.cid == program_cid:
            return slot
        with self._host.ledger.reading() as tables:
            record = tables.record(program_cid)
        program = decode(Program, record)
        source = SlotSource.model_validate(program.reader["source"])
        if canonical(admission.program(source, self._host.directory)) != canonical(program.reader):
            raise self._changed(name, "its code has changed")
        if MASK in record.text:
            raise self._changed(name, "it has changed, and its earlier form held a secret, which isn't kept")
        schema = schema_from_wire(stored.union["schema"])
        if not program.identity:
            del schema[ROW_NUMBER]
        request = replace(
            slot.request, schema=schema, identity=program.identity, item=program.item, timezone=program.timezone
        )
        with naming(name):
            return _admit(source, request, slot.rules, record)

    def _refuse_twin(self, declared: SlotDeclaration) -> None:
        """Loading looks at the first windows, and local hours repeat only when the clocks go back."""
        partitions, window = self.collection.partitions, self._request.window
        position = partitions.position(self.key)
        if window and position and not (declared.window or declared.snapshot):
            before = partitions.key(position - 1)
            if not admission.tells_apart(declared, partitions.window(before) or window, window):
                raise misconfigured(f"It asks for the same rows in {before} and {self.key}. Give it a `window`.")

    def _changed(self, name: str, why: str) -> SqaiError:
        message = f"Slot {name} can't go on in this execution: {why}. `capture` starts one from today's declaration."
        return SqaiError("declaration_changed", message, slot=name)


def _admit(source: SlotSource, request: ReadRequest, rules: SlotDeclaration, program: Record) -> AdmittedSlot:
    admission.admit_effect_free(source, request)
    return AdmittedSlot(source, request, rules, program, cid(admission.endpoint(source, request)))


class Plan:
    """The execution that today's declaration would start."""

    def __init__(self, planner: Planner, excluded: Mapping[str, str]) -> None:
        collection = planner.collection
        self._planner = planner
        self.excluded = {name: excluded[name] for name in collection.active_slots(planner.key) if name in excluded}
        self.slots = [planner.declared(name) for name in collection.active_slots(planner.key) if name not in excluded]
        if not self.slots:
            raise SqaiError("no_slots", f"No slot of {collection.name} is left to read in {planner.key}.")
        self.definition = make_definition(map(self._slot_definition, self.slots), collection.budget)
        self._accounting = Record.of(accounting_contract(collection.declaration.currency))
        self._union = Record.of(collection.union)
        self._endpoints = {slot.name: slot.endpoint_cid for slot in self.slots}

    def continues(self, stored: StoredExecution) -> bool:
        return (
            self.definition["collection_definition_cid"] == stored.definition["collection_definition_cid"]
            and self._accounting.cid == stored.execution["accounting_contract_cid"]
            and self._union.cid == stored.start.union_contract_cid
            and self._planner.window == stored.start.window
            and self._endpoints == stored.scope.endpoints
            and self.excluded.keys() == stored.start.excluded.keys()
        )

    def start(self, host: Host, tables: Tables, generation: int) -> ExecutionRow:
        name, key, window, now = (
            self._planner.collection.name,
            self._planner.key,
            self._planner.window,
            host.clock.now(),
        )
        scope = Scope(name, key, host.key.public, self._endpoints).record()
        execution = make_execution(
            self.definition,
            execution_id=str(uuid.uuid4()),
            scope_cid=scope.cid,
            accounting_cid=self._accounting.cid,
            invocations={
                slot.name: cid(Invocation(slot.program.cid, slot.name, key, window).wire()) for slot in self.slots
            },
        )
        execution_cid = execution["collection_execution_cid"]
        start = Start(name, key, generation, execution_cid, self._union.cid, window, self.excluded, stamp(now))
        signed_start = start.record(host.key)
        envelopes: Sequence[Record] = (
            Record.of(unsealed(self.definition, "collection_definition_cid")),
            Record.of(unsealed(execution, "collection_execution_cid")),
        )
        programs = [slot.program for slot in self.slots]
        tables.put_records([scope, signed_start, self._accounting, self._union, *envelopes, *programs])
        row = ExecutionRow(name, key, generation, execution_cid, signed_start.cid, epoch_ms(now))
        tables.add_execution(row)
        initial = ExecutionState(execution, self.definition).state_cid()
        tables.add_revision(RevisionRow(execution_cid, 0, initial, host.key.sign(initial)))
        return row

    def _slot_definition(self, slot: AdmittedSlot) -> Json:
        rules = slot.rules
        allowed = TOLERABLE if rules.allowed_failures is None else rules.allowed_failures
        return {
            "slot": slot.name,
            "program_definition_cid": slot.program.cid,
            "result": RESULT_NAME,
            "result_schema_cid": self._planner.collection.schema_cid,
            "required": rules.required,
            "allowed_failures": [] if rules.required else list({str(failure) for failure in allowed}),
            "max_attempts": rules.max_attempts,
        }
