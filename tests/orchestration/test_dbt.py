import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import yaml

from tests.support.dagsters import Location, until
from tests.support.outside import program
from tests.support.projects import declare, write
from tests.support.provider import Reply

MODEL = "select source, sum(amount), bool_and(coverage_complete) from sqai.orders.observations group by 1"


def test_dbt_builds_a_model_on_the_views_while_a_capture_runs(tmp_path, provider):
    dbt, built = program("dbt"), threading.Event()

    def after_the_build(request):
        built.wait(300)
        return Reply(json=[{"id": 1, "amount": "99.00"}])

    url = provider.on("/east", Reply(json=[{"id": 1, "amount": "10.00"}, {"id": 2, "amount": "2.50"}]), after_the_build)
    project = declare(tmp_path, {"east": {"http": {"url": url}}})
    project.capture("orders")
    project.integrate("orders")

    folder, attach = tmp_path / "dbt", {"path": str(project.warehouse()), "alias": "sqai", "read_only": True}
    target = {"type": "duckdb", "path": "mine.duckdb", "attach": [attach]}
    write(folder / "profiles.yml", yaml.safe_dump({"shop": {"target": "dev", "outputs": {"dev": target}}}))
    write(folder / "dbt_project.yml", "{name: shop, profile: shop, models: {+materialized: table}}")
    write(folder / "models/totals.sql", MODEL)
    with ThreadPoolExecutor() as pool:

        def build():
            until(lambda: len(provider.requests) == 2)
            try:
                command = [dbt, "--no-send-anonymous-usage-stats", "--no-version-check", "run"]
                return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
            finally:
                built.set()

        building = pool.submit(build)
        assert Location(project).run("orders/capture").success
    assert building.result().returncode == 0, building.result().stdout
    with duckdb.connect(folder / "mine.duckdb") as connection:
        assert connection.sql("from totals").fetchall() == [("east", 12.5, True)]
