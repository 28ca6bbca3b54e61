import csv
from decimal import Decimal

import dagster as dg
import pytest

from sqai_defs import Project, SqaiError
from sqai_defs.host.declarations.scaffold import WORKSPACE, init_project
from sqai_defs.orchestration.demo import run_demo
from sqai_defs.orchestration.example import example_definitions
from tests.support.dagsters import Location, materialized
from tests.support.outside import ROOT
from tests.support.projects import declare, file_slot, write


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    init_project(tmp_path)
    return Project(tmp_path)


def readings(project, airport, *days):
    with (project.directory / f"sources/weather/{airport}.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["time_hour"][:10] in days]


def test_the_demo_runs_twice_and_puts_back_a_file_that_a_killed_one_left_aside(example, capfd):
    late = example.directory / "sources/weather/LGA.csv"
    for _ in range(2):
        late.rename(late.with_name("LGA.csv.late"))
        said = []
        run_demo(example, said.append)
        story = "\n".join(said)
        for words in ("staged", "slots complete: LGA unavailable", "3 of 3 slots complete", "2013-08-22  JFK  partial"):
            assert words in story
        rain = sum(Decimal(row["precip"]) for row in readings(example, "EWR", "2013-08-21", "2013-08-22"))
        assert f"EWR  {rain:.2f} inches" in story
    assert capfd.readouterr() == ("", "")
    with dg.DagsterInstance.from_config(str(example.directory / ".sqai/dagster")) as instance:
        assert ([run.is_success for run in instance.get_runs()], instance.telemetry_enabled) == ([True] * 12, False)


def test_the_downstream_assets_see_rows_and_coverage(example):
    example.capture("weather", "2013-08-22")
    example.integrate("weather", "2013-08-22")
    location = Location(example, example_definitions(example.directory))
    high = materialized(location.run("daily_high", "2013-08-22"))["daily_high"]
    rows = {airport: readings(example, airport, "2013-08-22") for airport in ("EWR", "JFK", "LGA")}
    assert high["high_f"] == max(float(row["temp"]) for each in rows.values() for row in each if row["temp"] != "NA")
    assert high["coverage"] == "1 of 3 slots complete: EWR partial, JFK partial."
    assert materialized(location.run("rainfall"))["rainfall"]["rainfall"][0] == {
        "airport": "EWR",
        "inches": float(sum(Decimal(row["precip"]) for row in rows["EWR"])),
        "days": 1,
        "days_with_gaps": 1,
        "days_expected": 31,
    }


def test_someones_own_weather_is_not_the_example(tmp_path):
    project = declare(tmp_path, {"a": file_slot("a")}, name="weather")
    assert not example_definitions(tmp_path).assets
    with pytest.raises(SqaiError, match="sqai-defs init"):
        run_demo(project, print)


def test_init_overwrites_nothing(tmp_path):
    mine = [write(tmp_path / name, "# mine") for name in (".gitignore", "contracts/policy.yml")]
    made = init_project(tmp_path)
    assert [path.read_text() for path in mine] == ["# mine"] * 2
    assert {path.name for path in made} >= {"weather.yaml", "EWR.csv", "workspace.yaml", "declaration.schema.json"}
    assert tmp_path / "contracts/policy.yaml" not in made
    assert init_project(tmp_path) == []
    assert (ROOT / "workspace.yaml").read_text() == WORKSPACE
