"""The manual's examples run, and what it names exists.

`examples.of` hands a test the fenced blocks that it runs. A block that no test takes fails `test_every_block_is_run`.
Hosts under example.com are replaced by servers on loopback.
"""

# ruff: noqa: F811 (imported fixtures)

import asyncio
import hashlib
import json
import os
import re
import runpy
import shlex
import shutil
import signal
import sqlite3
import subprocess
import tomllib
from contextlib import closing

import dagster as dg
import duckdb
import pytest
import rfc8785
import yaml
from mcp import Client, StdioServerParameters

from sqai_defs import Project, build_definitions, create_sqai
from sqai_defs.cli.main import cli
from sqai_defs.host.declarations.scaffold import init_project
from sqai_defs.protocol.failures import FailureClass
from tests.support.backends import postgres, provider, s3, servers  # noqa: F401
from tests.support.cluster import CELERY_CONFIG, Redis
from tests.support.dagsters import QUIET, Location, key, until
from tests.support.manual import PAGES, Examples, as_far_as, follow, shell, with_commands
from tests.support.outside import ROOT, program, shared
from tests.support.projects import (
    command_json,
    declare,
    every_state,
    file_slot,
    only,
    published,
    rows_reply,
    standing,
    write,
    write_rows,
)
from tests.support.provider import Reply

MANUAL = "\n".join(PAGES.values())
DAY = "2026-01-05"
ONE_DAY = {"daily": {"start": DAY, "end": "2026-01-06"}}
TOTAL = {"source_name": "orders", "metric": "revenue", "aggregation": "sum"}

examples = Examples({page: text for page, text in PAGES.items() if page != "docs/performance.md"})
# Diagrams.
examples.take("docs/architecture.md", "Architecture", "")
examples.take("docs/operating.md", "Operating", "")
# Read from the page and run by engine/capabilities/test_contract.py and orchestration/test_manual.py.
examples.take("docs/capabilities.md", "Calling one", "python")
examples.take("docs/capabilities.md", "The contract's hash", "python")
examples.take("docs/dagster.md", "Downstream assets", "python")
examples.take("docs/dagster.md", "Downstream assets", "python")


def test_every_block_is_run():
    assert examples.problems() == []


def test_a_block_that_no_test_takes_is_noticed():
    page = Examples({"a.md": "# A\n```sh\n# no heading\n```\n- item\n  ~~~sh\n  two\n  ~~~\n"})
    assert (page.take("a.md", "A", "sh"), page.take("a.md", "A", "sql")) == ("# no heading\n", None)
    assert page.problems() == ["a.md has no further sql block under 'A'", "a.md:6: no test runs this block"]


def on_loopback(text, provider):
    return re.sub(r"https://([^/]+)\.example\.com", provider.url(r"/\1"), text)


@pytest.fixture
def orders(tmp_path, monkeypatch):
    """A published day of orders in the current folder."""
    rows = ["1,north,2026-01-02,5", "2,north,2026-01-03,6", "3,north,2026-03-31 20:00,12.10", "4,south,2026-01-04,7"]
    write(tmp_path / f"data/{DAY}.csv", "\n".join(["id,region,ordered_at,revenue", *rows]))
    schema = {"id": "integer", "region": "string", "ordered_at": "timestamp", "revenue": "decimal(12,2)"}
    project = declare(tmp_path, {"east": file_slot("{partition}")}, schema=schema, partitions=ONE_DAY)
    project.capture("orders", DAY)
    project.integrate("orders", DAY)
    monkeypatch.chdir(tmp_path)
    return project


@pytest.mark.parametrize("blocks", [examples.take_page("docs/tutorial.md")], ids=["tutorial"])
def test_the_tutorial(tmp_path, blocks):
    for block in blocks:
        if block.file:
            write(tmp_path / block.file, block.text)
        else:
            follow(tmp_path, block.text)
    assert (tmp_path / "bundle/collection_evidence.json").exists()


@examples.of("README.md", "sqai-defs", script="sh")
def test_the_two_commands_reach_their_programs(tmp_path, monkeypatch, script):
    """Only as far as their help: one installs into the checkout, and the other is this suite."""
    main, started = runpy.run_path(str(ROOT / "run.py"))["main"], []

    def replace_process(_, command):
        started.append(shell(tmp_path, shlex.join(["python", *command[1:], "--help"])))
        raise SystemExit

    monkeypatch.setitem(main.__globals__, "set_up", lambda: None)
    monkeypatch.setattr(os, "execv", replace_process)
    monkeypatch.setenv("PATH", os.environ["PATH"])
    monkeypatch.chdir(tmp_path)
    for line in script.splitlines():
        with pytest.raises(SystemExit):
            main(shlex.split(line.removeprefix("python3 run.py"), comments=True))
    assert ["demo [OPTIONS]" in started[0], "--collect-only" in started[1]] == [True, True]


@examples.of("README.md", "sqai-defs", declaration="yaml", session="console", answer="json")
def test_the_first_answer(tmp_path, declaration, session, answer):
    init_project(tmp_path)
    write(tmp_path / "sources/weather.yaml", declaration)
    shown = json.loads(answer)
    assert as_far_as(shown, json.loads(follow(tmp_path, session))) == shown


@examples.of("docs/declarations.md", "Declarations", whole="yaml")
@examples.of("docs/declarations.md", "Slots", tenants="yaml")
def test_the_declarations(tmp_path, monkeypatch, provider, whole, tenants):
    for text in (whole, tenants):
        write(tmp_path / text.split()[1], on_loopback(text, provider))
    write(tmp_path / f"data/east/{DAY}.csv", f"order_id,ordered_at,revenue,note\n1,{DAY} 10:00,2.50,\n")
    provider.on("/west/orders", Reply(json=[{"order_id": 1, "ordered_at": f"{DAY}T12:00Z", "revenue": 4}]))
    provider.on("/acme/accounts", Reply(json=[{"id": 1, "plan": "free"}]))
    provider.on("/eu-west-1/accounts", Reply(json=[]))
    monkeypatch.setenv("WEST_TOKEN", "a-token")
    project = Project(tmp_path)
    assert project.check().error is None
    project.capture("orders", DAY)
    assert only(project.integrate("orders", DAY)).results["total"]["rows"] == [["6.50"]]
    assert standing(only(project.capture("tenants"))) == dict.fromkeys(re.findall(r"tenant_\w+", tenants), "complete")


@examples.of("docs/sources.md", "Files", file="yaml")
@examples.of("docs/sources.md", "HTTP", http="yaml")
@examples.of("docs/sources.md", "SQL", sql="yaml")
@examples.of("docs/sources.md", "Models", model="yaml")
@examples.of("docs/sources.md", "Python", python="yaml")
def test_each_kind_of_source(tmp_path, monkeypatch, provider, file, http, sql, model, python):
    shell(write(tmp_path / f"data/{DAY}/a.csv", "id,amount\n1,NA\n").parent, "gzip a.csv")
    pages = [
        Reply(json={"data": [{"id": id, "amount": 1}], "meta": {"count": 2, "next": "c" * (3 - id) or None}})
        for id in (2, 3)
    ]
    provider.on("/api/orders", *pages)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute(f"create table orders as select 4 id, 1 amount, '{DAY}' placed union select 0, 1, '2026-01-06'")
    choice = {"finish_reason": "stop", "message": {"content": '{"rows": [{"id": 5, "amount": 1}]}'}}
    usage = {"prompt_tokens": 20, "completion_tokens": 10}
    provider.on("/llm/v1/chat/completions", Reply(json={"choices": [choice], "usage": usage}))
    write(tmp_path / "acme/readers.py", "def crm(day):\n    yield {'id': 6, 'amount': day[-1]}")
    write(tmp_path / "contracts/policy.yaml", "trusted_programs: [acme.readers:crm]")
    monkeypatch.setenv("TOKEN", "a-token")
    monkeypatch.setenv("SHOP_DB", "sqlite:///shop.db")

    slots = {
        text.split(":")[0]: yaml.safe_load(on_loopback(text, provider)) for text in (file, http, sql, model, python)
    }
    slots["model"]["model"]["prompt"] += " on {partition}"
    schema, budget = {"id": "integer", "amount": "integer?"}, {"tokens": 10_000, "cost_units": 10_000}
    project = declare(tmp_path, slots, schema=schema, partitions=ONE_DAY, budget=budget)
    report = only(project.capture("orders", DAY))
    assert (report.coverage_complete, report.usage.tokens, report.usage.cost_units) == (True, 30, 9)
    project.integrate("orders", DAY)
    assert published(project) == [
        ("file", 1, "None"),
        ("http", 2, "1"),
        ("http", 3, "1"),
        ("model", 5, "1"),
        ("python", 6, "5"),
        ("sql", 4, "1"),
    ]


@examples.of("docs/operating.md", "Commands", report="json")
def test_the_report(tmp_path, provider, report):
    write_rows(tmp_path, DAY, (1, 2))
    west = {"http": {"url": provider.on("/west", Reply(429)) + "?day={partition}"}, "required": False, "tries": 1}
    declare(tmp_path, {"east": file_slot("{partition}"), "west": west}, partitions=ONE_DAY)
    shown, printed = json.loads(report), command_json(tmp_path, "capture", "orders", "-p", DAY)
    # The page leaves out the slots that succeeded, and its usage is no one's in particular.
    del printed["partitions"][0]["coverage"][0]
    assert shown["partitions"][0].pop("usage").keys() == printed["partitions"][0]["usage"].keys()
    assert as_far_as(shown, printed) == shown


@examples.of("docs/operating.md", "From Python", script="python")
@examples.of("docs/operating.md", "SQL clients", query="sql")
def test_python_and_the_views(tmp_path, monkeypatch, capsys, script, query):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(script, {})
    assert capsys.readouterr().out.strip() == script.rpartition("#")[2].strip()
    with duckdb.connect() as connection:
        days = [(rain is not None, complete) for _, rain, complete in connection.execute(query).fetchall()]
    assert days[19:22] == [(False, False), (True, True), (True, False)]


@examples.of("docs/queries.md", "Queries, computations and agents", asking="python")
@examples.of("docs/queries.md", "Queries", query="json")
@examples.of("docs/queries.md", "Computations", computation="json")
@examples.of("docs/queries.md", "Agents", tools="python")
def test_the_requests(orders, asking, query, computation, tools):
    exec(asking + tools, names := {})
    assert names["answer"].rows == [["north", "23.10"], ["south", "7.00"]]
    assert names["tool"].name == "queryData"
    assert names["sq"].ask(query).rows == [["north", "2026-01-01", "11.00", 2]]
    assert names["sq"].ask(computation).rows == [["north", pytest.approx(11 + 12.1 / 1.1**2)], ["south", 7]]


@examples.of("docs/queries.md", "Agents", settings="json")
def test_the_mcp_settings(orders, settings):
    server = json.loads(settings.replace("/srv/orders", str(orders.directory)))["mcpServers"]["sqai"]

    async def ask():
        async with Client(
            StdioServerParameters(**server, env=with_commands(), cwd=orders.directory / "data")
        ) as client:
            return await client.call_tool("queryData", TOTAL)

    assert asyncio.run(ask()).structured_content["rows"] == [["30.10"]]


@examples.of("docs/hashes.md", "The recipe", recipe="")
@examples.of("docs/hashes.md", "The identity of the data", selection="json")
def test_the_hashes(tmp_path, provider, recipe, selection):
    def hashed(domain, body):
        names = {"domain": domain, "body": body, "JCS": lambda value: rfc8785.dumps(value).decode()}
        return hashlib.sha256(eval(recipe.partition("SHA-256")[2], names).encode()).hexdigest()

    write(tmp_path / f"data/{DAY}.csv", "id,revenue\n" + "".join(f"{id},1\n" for id in range(120)))
    west = {"http": {"url": provider.on("/west", Reply(429)) + "?day={partition}"}, "required": False, "tries": 1}
    schema = {"id": "integer", "revenue": "decimal(12,2)"}
    project = declare(tmp_path, {"east": file_slot("{partition}"), "west": west}, schema=schema, partitions=ONE_DAY)
    project.capture("orders", DAY)
    project.integrate("orders", DAY)
    answer = create_sqai(project).ask(TOTAL).model_dump(mode="json")
    payload = every_state(project, DAY)[0].results()["east"].payload
    assert answer["inputs"][0]["identity"] == hashed("selection", json.loads(selection.replace("sha256:…", payload)))
    assert answer["plan_hash"] == hashed("plan", answer["request"])


@examples.of("docs/evidence.md", "Evidence", handing_over="sh")
@examples.of("docs/evidence.md", "Backup and restore", backing_up="sh")
def test_handing_over_and_backing_up(orders, handing_over, backing_up):
    assert shell(orders.directory, handing_over).count("integrity: passed") == 2
    program("sqlite3")
    shell(orders.directory, backing_up + "mv .sqai lost\ncp -R backup .sqai")
    assert Project().verify().ok
    assert create_sqai(".").ask(TOTAL).rows == [["30.10"]]


@examples.of("docs/dagster.md", "The launchpad", config="yaml")
@examples.of("docs/dagster.md", "The recapture sensor", recapture="yaml")
def test_the_launchpad_and_the_sensor(tmp_path, provider, config, recapture):
    urls = {"east": provider.on("/east", rows_reply(1)), "west": provider.on("/west", Reply(503), rows_reply(2))}
    slots = {name: {"http": {"url": url}, "required": False, "tries": 1} for name, url in urls.items()}
    project = declare(tmp_path, slots, **yaml.safe_load(recapture))
    project.capture("orders")
    location = Location(project)
    assert location.defs.resolve_sensor_def("orders_recapture").default_status == dg.DefaultSensorStatus.RUNNING
    location.job.execute_in_process(yaml.safe_load(config) | QUIET, asset_selection=[key("orders/capture")])
    assert (only(project.status("orders")).coverage_complete, len(provider.seen("/east"))) == (True, 1)


@examples.of("docs/dagster.md", "Downstream assets", target="yaml")
def test_the_dbt_target(orders, target):
    profiles = {"shop": {"target": "dev", "outputs": {"dev": yaml.safe_load(target)}}}
    write(orders.directory / "profiles.yml", yaml.safe_dump(profiles))
    write(orders.directory / "dbt_project.yml", "{name: shop, profile: shop}")
    dbt = [program("dbt"), "--no-send-anonymous-usage-stats", "--no-version-check", "--quiet", "show", "--output=json"]
    printed = shell(orders.directory, shlex.join([*dbt, "--inline", "select count(*) n from sqai.orders.observations"]))
    assert json.loads(printed)["show"] == [{"n": 4}]


@examples.of("docs/dagster.md", "In your own Dagster project", session="console", written="yaml", merging="python")
def test_your_own_dagster_project(tmp_path, session, written, merging):
    write(tmp_path / "pyproject.toml", '[tool.dg]\ndirectory_type = "project"\nproject = {root_module = "shop"}')
    write(tmp_path / "shop/defs/__init__.py", "")
    write(tmp_path / "shop/__init__.py", "")
    settings = write(tmp_path / "settings.toml", "[cli.telemetry]\nenabled = false\n")
    follow(tmp_path, session, DG_CLI_CONFIG=str(settings), DAGSTER_DG_UPDATE_CHECK_ENABLED="0", PYTHONPATH=".")
    assert yaml.safe_load((tmp_path / "shop/defs/orders/defs.yaml").read_text()) == yaml.safe_load(written)

    names = {"dg": dg, "build_definitions": build_definitions, "your_defs": dg.Definitions([dg.AssetSpec("mine")])}
    exec(merging.replace("path/to/project", str(tmp_path)), names)
    assert set(names["defs"].resolve_all_asset_keys()) == set(
        map(key, ["mine", "orders/capture", "orders/integration"])
    )


@examples.of("docs/deployment.md", "Deployment", moving="sh")
@examples.of("docs/deployment.md", "Least rights", rights="sql")
def test_moving_to_servers_with_the_least_rights(orders, servers, moving, rights):
    install, moving = moving.split("\n", 1)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert re.search(r"^pip install .*\[(\w+)\]", install)[1] in extras
    moving = re.sub(r"postgresql://\S+", servers.settings["SQAI_LEDGER_URL"], moving)
    moving = re.sub(r"s3://\S+", servers.settings["SQAI_STORE_URL"], moving)
    shell(orders.directory, moving)

    servers.sql("create role sqai_writer login password 'pw'; create role sqai_reader login password 'pw';" + rights)
    servers.use(SQAI_LEDGER_URL=servers.postgres.url(servers.database, "sqai_writer", "pw"))
    write(orders.directory / f"data/{DAY}.csv", f"id,region,ordered_at,revenue\n1,north,{DAY},9\n")
    Project().capture("orders", DAY)
    Project().integrate("orders", DAY)
    servers.use(SQAI_LEDGER_URL=servers.postgres.url(servers.database, "sqai_reader", "pw"))
    assert create_sqai(".").ask(TOTAL).rows == [["9.00"]]


@examples.of("docs/deployment.md", "Executors", location="python", worker="sh")
def test_the_celery_location_loads_and_its_worker_starts(orders, location, worker):
    """distributed/test_celery.py runs captures on them."""
    exec(location, names := {})
    assert names["defs"].resolve_job_def("capture_orders").executor_def.name == "celery"
    write(orders.directory / "dagster_celery_config.py", CELERY_CONFIG + "worker_concurrency = 1\n")
    script, log = worker.replace("/srv/project", "."), orders.directory / "worker.log"
    with Redis() as redis, log.open("w") as output:
        environment = with_commands(REDIS_URL=f"redis://127.0.0.1:{redis.port}/0", PYTHONPATH=".", PYTHONUNBUFFERED="1")
        with subprocess.Popen(
            script, shell=True, env=environment, stdout=output, stderr=output, start_new_session=True
        ) as process:
            try:
                until(lambda: "[queues]" in log.read_text() or process.poll() is not None)
                assert re.search(rf"transport: +redis://\S*127.0.0.1:{redis.port}/", log.read_text())
            finally:
                os.killpg(process.pid, signal.SIGKILL)


@examples.of("docs/capabilities.md", "Capabilities", generating="sh")
def test_generating_the_contract(tmp_path, generating):
    shutil.copytree(ROOT / "sqai_defs", tmp_path / "sqai_defs")
    for folder in ("contracts", "docs"):
        (tmp_path / folder).mkdir()
    shell(tmp_path, generating)
    for made in ("contracts/capabilities.json", "docs/capabilities.md"):
        assert (tmp_path / made).read_text("utf-8") == (ROOT / made).read_text("utf-8")


@examples.of("docs/evidence.md", "How it is tested", testing="sh")
@examples.of("docs/architecture.md", "Working on it", pinning="sh")
def test_the_maintainers_commands_are_understood(testing, pinning):
    """One takes minutes and the other a registry, so they stop once their arguments are read."""
    assert "test_simulations" in shell(ROOT, f"{testing.strip()} --collect-only -q -p no:cacheprovider")
    assert "Usage: uv pip compile" in shell(ROOT, f"{pinning.strip().removeprefix('.venv/bin/')} --help")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)(`+).*?\1", "code", PAGES[page])
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_tests_that_the_protocol_page_names_exist():
    defined = {
        name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", path.read_text("utf-8"))
    }
    named = set(re.findall(r"`(test_\w+)`", PAGES["docs/protocol.md"]))
    assert len(named) > 40
    assert named <= defined


def test_every_law_has_its_test():
    for law in json.loads(shared("spec/actql-laws.json").read_text("utf-8")):
        assert f"| {law} | `test_{law.replace('-', '_')}`" in PAGES["docs/protocol.md"]


def test_every_command_option_and_error_code_is_in_the_manual():
    options = {max(option.opts, key=len) for command in cli.commands.values() for option in command.params}
    sources = "\n".join(
        path.read_text("utf-8") for path in ROOT.glob("sqai_defs/**/*.py") if "protocol" not in path.parts
    )
    codes = set(re.findall(r'(?:Error\(|code=)\s*"([a-z_]+)"', sources)) | set(map(str, FailureClass))
    assert len(codes) > 50
    undocumented = [name for name in sorted(options) if name.startswith("--") and name not in MANUAL + "--version"]
    undocumented += [name for name in cli.commands if not re.search(rf"(`|sqai-defs ){name}\b", MANUAL)]
    assert undocumented + [code for code in sorted(codes) if f"`{code}`" not in MANUAL] == []
