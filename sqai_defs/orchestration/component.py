"""One collection as a component of someone's own Dagster project."""

from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field

from sqai_defs.host.declarations.scaffold import init_collection
from sqai_defs.orchestration.factory import build_definitions


class ScaffoldParams(BaseModel):
    collection: str | None = Field(None, description="The collection's name. Default: the component folder's.")
    project: str = Field(".", description="The folder that holds sources/, from the Dagster project's root.")


class ReadCollectionScaffolder(dg.Scaffolder[ScaffoldParams]):
    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldParams]:
        return ScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldParams]) -> None:
        name = request.params.collection or request.target_path.name.replace("-", "_")
        init_collection((request.project_root or Path.cwd()) / request.params.project, name)
        dg.scaffold_component(request, {"collection": name, "project": request.params.project})


@dg.scaffold_with(ReadCollectionScaffolder)
class ReadCollectionComponent(dg.Component, dg.Model, dg.Resolvable):
    """A read collection: one table from many sources, with what is missing from it.

    It is declared in `sources/<collection>.yaml`, where the commands, the agent tools and the views find it too.
    """

    collection: str = Field(description="The stem of a file in sources/.")
    project: str = Field(".", description="The folder that holds sources/, from the Dagster project's root.")
    in_process: bool = Field(
        True, description="Sensors and schedules read a run's slots in one process. If false, on your executor."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.project_root / self.project, [self.collection], in_process=self.in_process)
