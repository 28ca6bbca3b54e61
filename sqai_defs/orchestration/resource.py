"""The `sqai` resource: a project for ops and assets, and the I/O manager that hands out its observations."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import dagster as dg
from pydantic import Field, PrivateAttr

from sqai_defs.host.project import Project
from sqai_defs.protocol.errors import SqaiError

if TYPE_CHECKING:
    from sqai_defs.engine.engine import Engine
    from sqai_defs.host.capture.launch import Launch
    from sqai_defs.host.publishing.observations import Observations


class SqaiResource(dg.ConfigurableIOManager, dg.ConfigurableResource[Any]):
    """A project's collections: queries through its policy-gated engine, and rows with their coverage."""

    project_dir: str | None = Field(None, description="The project's folder. Default: SQAI_PROJECT, else this folder.")

    _project: Project | None = PrivateAttr(None)
    _engine: "Engine | None" = PrivateAttr(None)
    _launches: dict[str, "Launch"] = PrivateAttr(default_factory=dict)
    _changed: set[str] = PrivateAttr(default_factory=set)

    @property
    def project(self) -> Project:
        if self._project is None:
            self._project = Project(self.project_dir)
        return self._project

    @property
    def engine(self) -> "Engine":
        from sqai_defs.host.querying import create_sqai

        if self._engine is None:
            self._engine = create_sqai(project=self.project)
        return self._engine

    def ask(self, request: Any) -> Any:
        """Answer a query or a computation, with its coverage and hashes."""
        return self.engine.ask(request)

    def compute(self, **request: Any) -> Any:
        return self.engine.compute(**request)

    def warehouse(self) -> Path:
        """The DuckDB file of views, brought up to date. Attach it read-only."""
        return self.project.warehouse()

    def load_input(self, context: dg.InputContext) -> "Observations":
        """From the ledger, so it doesn't matter whether Dagster or a command did the integration."""
        name = context.asset_key.path[-2]
        keys = list(context.asset_partition_keys) if context.has_asset_partitions else []
        with as_failure():
            begun = self.project.collection(name).partitions.begun(self.project.clock.now())
            # Dagster's "all" includes the window that is still open, which isn't missing yet.
            is_all = not context.has_asset_partitions or (len(keys) == begun and not context.has_partition_key)
            return self.project.observations(name, None if is_all else keys)

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """An integration has published its rows already."""

    def keep(self, collection: str, launch: "Launch") -> None:
        """Hold the launch open for the ops that follow in this process, if any do."""
        self._launches[collection] = launch

    def kept(self, collection: str) -> "Launch | None":
        return self._launches.get(collection)

    def release(self, collection: str) -> None:
        if launch := self._launches.pop(collection, None):
            launch.close()

    def mark_changed(self, collection: str) -> bool:
        """Have its views brought up to date at the end, even if the run fails or is cancelled. True the first time."""
        is_first = collection not in self._changed
        self._changed.add(collection)
        return is_first

    def refresh_views(self, collection: str) -> None:
        self._changed.discard(collection)
        self.project.refresh_views([collection])

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        try:
            yield self
        finally:
            with ExitStack() as closing:
                for collection in self._launches:
                    closing.callback(self.release, collection)
            for collection in sorted(self._changed):
                try:
                    self.refresh_views(collection)
                except SqaiError as error:
                    dg.get_dagster_logger().warning(error.message)


def failure(error: SqaiError, metadata: dict[str, Any] | None = None) -> dg.Failure:
    """The host has made every retry that is allowed, so Dagster's retry policy must not add its own."""
    typed = {"code": error.code} | ({"slot": error.slot} if error.slot else {})
    return dg.Failure(f"{error.code}: {error.message}", typed | (metadata or {}), allow_retries=False)


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except SqaiError as error:
        raise failure(error) from None
