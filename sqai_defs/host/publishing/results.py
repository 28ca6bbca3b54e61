"""An integration's Program: the engine requests that its declaration names, run on one candidate partition."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqai_defs.host.base import Host
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.requests import with_source
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.dataset import Dataset, DatasetPartition, Part, Shape
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import ValueContract


class _Candidate:
    """The only source that an integration's requests can see."""

    def __init__(self, host: Host, dataset: Dataset) -> None:
        self._host = host
        self._dataset = dataset

    def names(self) -> Sequence[str]:
        return [self._dataset.shape.name]

    def shape(self, name: str) -> Shape:
        return self._dataset.shape

    def dataset(self, name: str, pin: str | None = None) -> Dataset:
        return self._dataset

    def locate(self, parts: Sequence[Part]) -> list[str]:
        return self._host.store.locate(part.file for part in parts)


class ResultProgram:
    """Making one admits every request, under `policy`, and reads no rows."""

    def __init__(self, host: Host, collection: Collection, policy: Policy, partitions: list[DatasetPartition]) -> None:
        declared = collection.declaration.integration.results
        self._requests = {name: with_source(request, collection.name) for name, request in declared.items()}
        self.definition: Json = {"version": "sqai-integration-program/1", "results": self._requests}
        self.plans: dict[str, str] = {}
        """Each request's invocation hash."""
        self.expects: dict[str, ValueContract] = {}
        """The declared fields that the requests touch."""
        if not declared:
            return
        from sqai_defs.engine.engine import Engine

        pin = " ".join(str(partition.binding_cid) for partition in partitions)
        self._engine = Engine(
            _Candidate(host, Dataset(collection.shape, partitions, pin)), policy, host.shelf, host.key
        )
        for name, request in self._requests.items():
            with _naming(name):
                admitted = self._engine.admit(request)
            self.plans[name] = admitted.invocation_hash
            touched = admitted.inputs.get(collection.name, {})
            self.expects |= {field: contract for field, contract in touched.items() if field in collection.schema}

    def run(self) -> Json:
        answers = {}
        for name, request in self._requests.items():
            answer = answers[name] = self._engine.ask(request).model_dump(mode="json")
            with _naming(name):
                if answer["status"] != "ok":
                    raise SqaiError(answer["code"], answer["message"])
                if answer["invocation_hash"] != self.plans[name]:
                    raise SqaiError("environment_mismatch", "It ran on other inputs than were pinned.")
        return answers


@contextmanager
def _naming(result: str) -> Iterator[None]:
    try:
        yield
    except SqaiError as error:
        raise SqaiError(error.code, f"The integration's result {result!r} can't be made: {error.message}") from None
