"""The same work in dlt, as its performance guide advises: Arrow where it can be, parallel resources, Parquet files."""

import json
import os
import sys
from pathlib import Path

WORK = json.loads(sys.argv[1])
os.environ["EXTRACT__WORKERS"] = "32" if "urls" in WORK else "4"
os.environ["EXTRACT__MAX_PARALLEL_ITEMS"] = "64"
if "urls" in WORK:
    # Only rows that aren't Arrow need normalizing, which runs in parallel once there are several files.
    os.environ.update(NORMALIZE__WORKERS=str(os.cpu_count()), SOURCES__DATA_WRITER__FILE_MAX_ITEMS="40000")
    os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"

import dlt  # noqa: E402


def batches(path):
    import pyarrow as pa
    import pyarrow.csv

    types = {"revenue": pa.decimal128(12, 2), "ordered_at": pa.timestamp("us", "UTC")}
    yield pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=types))


def resources():
    if "files" in WORK:
        return [
            dlt.resource(batches, name=f"s{number}", table_name="orders")(path)
            for number, path in enumerate(WORK["files"])
        ]
    if "urls" in WORK:
        from dlt.sources.rest_api import rest_api_resources

        paginator = {"type": "json_link", "next_url_path": "next"}
        return rest_api_resources(
            {
                "client": {"base_url": WORK["urls"][0].rpartition("/")[0], "paginator": paginator},
                "resource_defaults": {
                    "table_name": "orders",
                    "endpoint": {"data_selector": "data"},
                },
                "resources": [
                    {"name": f"s{number}", "endpoint": {"path": url.rpartition("/")[2]}}
                    for number, url in enumerate(WORK["urls"])
                ],
            }
        )
    from dlt.sources.sql_database import sql_database

    url = WORK["database"].replace("postgresql:", "postgresql+psycopg2:")
    options = {"conn": WORK["database"]} if WORK["backend"] == "connectorx" else None
    tables = sql_database(url, backend=WORK["backend"], chunk_size=100_000, backend_kwargs=options)
    return list(tables.resources.values())


if __name__ == "__main__":
    out = Path("out").resolve()
    out.mkdir(exist_ok=True)
    destination = (
        dlt.destinations.duckdb(f"{out}/orders.duckdb") if WORK.get("duckdb") else dlt.destinations.filesystem(str(out))
    )
    pipeline = dlt.pipeline("load", destination=destination, dataset_name="data")
    source = dlt.source(resources, name="orders", parallelized=True)()
    if WORK.get("dagster"):
        import dagster as dg
        from dagster_dlt import DagsterDltResource, dlt_assets

        @dlt_assets(dlt_source=source, dlt_pipeline=pipeline)
        def orders(context: dg.AssetExecutionContext, loader: DagsterDltResource):
            yield from loader.run(context=context, loader_file_format="parquet")

        dg.materialize([orders], resources={"loader": DagsterDltResource()})
    else:
        pipeline.run(source, loader_file_format="parquet")
