import os

from sqai_defs import Project
from tests.support.dagsters import Location, materialized
from tests.support.italy import FIRST, LAST, control_totals, declare_italy


def test_each_day_equals_the_national_total(tmp_path):
    project, totals = Project(declare_italy(tmp_path)), control_totals()
    location, days = Location(project), [FIRST, "2020-03-10", "2020-03-16", "2020-03-29", LAST]
    if os.environ.get("SQAI_TEST_FULL"):
        days = project.select(project.collection("italy"), f"{FIRST}..{LAST}")
    gaps = {}
    for day in days:
        assert location.run("italy/capture", day).success
        facts = materialized(location.run("italy/integration", day))["italy/integration"]
        gaps[day] = {row["source"]: row for row in facts["coverage"] if row["observation_completeness"] != "complete"}
        assert sum(project.observations("italy", day).rows["nuovi_positivi"].to_pylist()) == totals[day]
    assert totals["2020-03-16"] == 3233
    assert {name: (row["status"], row["rows"]) for name, row in gaps["2020-03-16"].items()} == {
        "p_a_trento": ("unavailable", None),
        "puglia": ("unavailable", None),
    }
    assert gaps["2020-03-10"]["lombardia"]["observation_completeness"] == "partial"
