"""The example, as a person meets it in the UI."""

import pytest
from playwright.sync_api import expect, sync_playwright

from sqai_defs import Project
from sqai_defs.host.declarations.scaffold import init_project
from tests.support.dagsters import Dev, until
from tests.support.outside import program
from tests.support.projects import only

DAY = "2013-08-22"
PATIENCE_MS = 180_000
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def dev(tmp_path):
    program("chromium")
    init_project(tmp_path)
    with Dev(tmp_path) as dev:
        yield dev


@pytest.fixture
def page(dev):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE).new_page(base_url=dev.url)
        page.route(lambda url: not url.startswith(f"{dev.url}/"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE_MS)
        yield page


def materialize(page, dev, path):
    before = dev.instance.get_runs_count()
    page.goto(path)
    page.get_by_role("button", name="Materialize").first.click()
    partitions = page.get_by_placeholder("ex: 2013-08-01")
    partitions.fill(DAY)
    partitions.press("Enter")
    page.get_by_role("button", name="Launch 1 run").click()
    until(lambda: page.wait_for_timeout(100) or dev.instance.get_runs_count() > before)
    assert dev.finished(dev.instance.get_runs(limit=1)[0].run_id) == "SUCCESS"


def test_materialize_all_then_read_the_coverage_then_integrate(page, dev):
    project = Project(dev.directory)
    materialize(page, dev, "/asset-groups")
    assert only(project.status("weather", DAY)).status == "sealed"

    page.goto(f"/assets/weather/capture?view=partitions&partition={DAY}")
    expect(page.get_by_text("1 of 3 slots complete: EWR partial, JFK partial.")).to_be_visible(timeout=PATIENCE_MS)
    expect(page.get_by_role("cell", name="partial", exact=True)).to_have_count(2)

    materialize(page, dev, "/assets/weather/integration")
    report = only(project.status("weather", DAY))
    assert report.status == "integrated"
    page.goto(f"/assets/weather/integration?view=partitions&partition={DAY}")
    expect(page.get_by_text(report.binding_cid).first).to_be_visible(timeout=PATIENCE_MS)
