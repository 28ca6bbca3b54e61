"""Two assets downstream of the example: one takes observations as an input, and one queries the views."""

import os

import dagster as dg

from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.project import Project
from sqai_defs.orchestration.metadata import summary, table
from sqai_defs.orchestration.partitions import definition_of
from sqai_defs.orchestration.resource import SqaiResource
from sqai_defs.orchestration.runs import integration_key
from sqai_defs.tables.relation import literal

WEATHER = "weather"

_RAINFALL = """
    SELECT airport, sum(precip_in)::DOUBLE AS inches, count(DISTINCT partition_key) AS days,
        count(DISTINCT partition_key) FILTER (NOT coverage_complete) AS days_with_gaps,
        (SELECT count(*) FROM warehouse.weather.partitions) AS days_expected
    FROM warehouse.weather.observations GROUP BY airport ORDER BY airport
"""


def example_collection(project: Project) -> Collection | None:
    """None if the project has no `weather`, or one of its own."""
    if WEATHER not in project.collection_names():
        return None
    collection = project.collection(WEATHER)
    fits = {"airport", "temp_f", "precip_in"} <= collection.shape.observations.keys()
    return collection if fits and list(collection.slots) == ["EWR", "JFK", "LGA"] else None


def example_definitions(project: str | os.PathLike[str] | None = None) -> dg.Definitions:
    collection = example_collection(Project(project))
    if collection is None:
        return dg.Definitions()
    # Only now, so that a project without the example loads without DuckDB and Arrow.
    from dagster_duckdb import DuckDBResource

    from sqai_defs.host.publishing.observations import Observations

    @dg.asset(
        ins={"weather": dg.AssetIn(integration_key(WEATHER))},
        partitions_def=definition_of(collection.partitions),
        group_name=WEATHER,
    )
    def daily_high(weather: Observations) -> dg.MaterializeResult[None]:
        """The day's highest temperature, and how much of the day stands behind it."""
        (day,) = weather.partitions
        high = max((value for value in weather.rows["temp_f"].to_pylist() if value is not None), default=None)
        return dg.MaterializeResult(
            metadata={
                "high_f": None if high is None else float(high),
                "readings": weather.rows.num_rows,
                "coverage_complete": weather.complete,
                "coverage": summary(day.coverage),
            }
        )

    @dg.asset(deps=[integration_key(WEATHER)], group_name=WEATHER, kinds={"duckdb"})
    def rainfall(duckdb: DuckDBResource, sqai: SqaiResource) -> dg.MaterializeResult[None]:
        """Rain at each airport over the integrated days, in SQL on the warehouse's views."""
        with duckdb.get_connection() as connection:
            connection.execute(f"ATTACH {literal(str(sqai.warehouse()))} AS warehouse (READ_ONLY)")
            rows = connection.sql(_RAINFALL).to_arrow_table()
        return dg.MaterializeResult(metadata={"rainfall": table(rows.column_names, map(dict.values, rows.to_pylist()))})

    return dg.Definitions(assets=[daily_high, rainfall], resources={"duckdb": DuckDBResource(database=":memory:")})
