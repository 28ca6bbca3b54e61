import tracemalloc

import pytest

from sqai_defs import Project, SqaiError
from sqai_defs.protocol.errors import UsageError
from tests.support.projects import write

HEAD = "schema: {id: integer}\n"
SLOT = "slots:\n  east:\n    file: {path: east.csv}\n"
DAILY = "partitions: {daily: {start: 2026-01-01}}\n"


def load(directory, text, name="orders"):
    write(directory / f"sources/{name}.yaml", text)
    return Project(directory).collection(name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            HEAD + SLOT + "    requried: false\n",
            "orders.yaml:5: slots.east.requried: Unknown key 'requried'. Did you mean 'required'?",
        ),
        (HEAD + "defaults:\n  timeout: 30\n" + SLOT, "orders.yaml:3: slots.east.timeout: 30 needs a number and a unit"),
        (HEAD + SLOT + "  east: {}\n", "orders.yaml:5: 'east' is already set on line 3"),
        ("schema:\n  id: intger\n" + SLOT, "orders.yaml:2: schema.id: 'intger' is not a type"),
        ("schema: {id: decimal(12,2)}\n" + SLOT, "quote it"),
        ("schema: {id: integer, ID: string}\n" + SLOT, "'id' is a field"),
        ("schema: {source: string}\n" + SLOT, "source_field"),
        ("schema: {a.b: string}\n" + SLOT, "map it under `columns`"),
        ("schema: {row_number: string}\n" + SLOT, "generated"),
        ("schema:\n  id: integer?\nidentity: id\n" + SLOT, "orders.yaml:3: identity: 'id' is integer?"),
        (HEAD + "identity: [idd]\n" + SLOT, "Did you mean 'id'?"),
        (SLOT, "peek"),
        (HEAD, "slots: This key is needed"),
        (HEAD + "slots:\n  eu-west: {file: {path: a.csv}}\n", "orders.yaml:3: slots.eu-west: A slot's name"),
        (
            HEAD + "slots:\n  east:\n    file:\n      path: {partition}\n",
            "Quote a value that starts with a {placeholder}",
        ),
        (HEAD + "slots:\n\teast: {}\n", "not tabs"),
        (HEAD + SLOT + "    allowed_failures: [transport_timeout]\n", "required: false"),
        (HEAD + SLOT + "    required: false\n    allowed_failures: [authentication]\n", "orders.yaml:6"),
        (HEAD + DAILY + SLOT, "Every partition would hold the same rows"),
        (HEAD + SLOT + "    settle: 1h\n", "partitions by time"),
        (HEAD + "partitions: {daily: {start: 2026-01-01, timezone: Europe/Roma}}\n" + SLOT, "'Europe/Rome'?"),
        (HEAD + "partitions: {daily: {start: 01/02/2026}}\n" + SLOT, "is not a date"),
        (HEAD + "partitions: {daily: {start: 2026-01-01, end: 2026-01-01}}\n" + SLOT, "`end` is excluded"),
        (HEAD + "partitions: {hourly: {start: 1900-01-01}}\n" + SLOT, "at most 200,000 partitions"),
        (HEAD + "partitions: {static: [a, a]}\n" + SLOT, "must differ"),
        (HEAD + SLOT + "schedule: 0 25 * * *\n", "cron"),
        (HEAD + SLOT + "    for_each: [a-b, a_b]\n", "Two slots would be named east_a_b"),
        (
            HEAD + SLOT + "integration: {results: {x: {kind: query, metrik: id}}}\n",
            "orders.yaml:5: integration.results.x",
        ),
        (HEAD + SLOT + "---\n" + HEAD, "more than one"),
        ("- a\n", "Keys and values"),
        ("schema: {at: datetime}\n" + SLOT, "Did you mean 'timestamp'?"),
        ("schema:\n  name: VARCHAR(40)?\n" + SLOT, "Did you mean 'string'?"),
        (
            HEAD + SLOT + "    optional: true\n",
            "orders.yaml:5: slots.east.optional: Unknown key 'optional'. Write `req",
        ),
        (HEAD + "slots: {east: {file: east.csv}}\n", "`file: {path: data/east.csv}`"),
        (HEAD + "slots: {east: {python: {call: readers.crm}}}\n", "`call: package.module:function`"),
        (HEAD + SLOT + "    columns: {Nr: id}\n", "The field comes first: `id: Nr`"),
        (HEAD + DAILY + "slots: {east: {file: {path: '{date}.csv'}}}\n", "Use one of partition"),
    ],
    ids=lambda value: "" if "\n" in value else value[-30:],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, expected):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, text)
    assert expected in caught.value.message


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 20))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LAUGHS, "aliases expanded"),
        ("a: " + "[" * 1_000_000, "deeper than|nesting depth"),
        ("a: " + "[" * 40 + "]" * 40, "deeper than"),
        ("a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)), "deeper than"),
        ("a: &a [*a]", "No anchor"),
        ("#" * 9_000_000, "larger than"),
        (HEAD + SLOT + f"    for_each: {list(range(10_001))}\n", "at most 10,000 slots"),
    ],
    ids=["aliases", "endless nesting", "nesting", "nested aliases", "cycle", "size", "slots"],
)
def test_input_past_a_limit_is_refused_in_little_memory(tmp_path, text, expected):
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=expected):
            load(tmp_path, text)
        assert tracemalloc.get_traced_memory()[1] < 40_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    write(tmp_path / "sources/orders.yaml", "").write_bytes(
        ("schema: {città: date}\n" + SLOT).replace("\n", "\r\n").encode(encoding)
    )
    assert "città" in Project(tmp_path).collection("orders").schema


def test_text_stays_as_written(tmp_path):
    collection = load(tmp_path, HEAD + "partitions: {static: [NO, 001, 1.10, 2026, 2026-01-01, 12:30]}\n" + SLOT)
    assert collection.partitions.keys(6) == ["NO", "001", "1.10", "2026", "2026-01-01", "12:30"]


def test_a_count_in_quotes_or_with_underscores(tmp_path):
    budget = load(tmp_path, HEAD + "budget: {requests: '24', tokens: 1_000_000, bytes: 1.5 kB}\n" + SLOT).budget
    assert budget[:3] == (24, 1500, 1_000_000)


def test_for_each_makes_a_slot_for_each_item(tmp_path):
    slots = load(
        tmp_path, HEAD + "slots:\n  t:\n    for_each: [eu-west-1, 007, São Paulo, 東京]\n    file: {path: '{item}.csv'}"
    ).slots
    assert {name: slot.item for name, slot in slots.items()} == {
        "t_007": "007",
        "t_Sao_Paulo": "São Paulo",
        "t_eu_west_1": "eu-west-1",
        "t_u6771u4eac": "東京",
    }


def test_defaults_merge_deeply_but_not_across_readers_or_into_filters(tmp_path):
    text = """
defaults:
  required: no
  expect_rows: 5
  http: {headers: {Accept: text/csv}, auth: {bearer: x}}
  skip_when: {column: id, op: eq, value: 0}
slots:
  a: &a {file: {path: a.csv}, skip_when: {column: id, op: is_null}, expect_rows: null}
  b: {http: {url: "http://127.0.0.1/", headers: {X: y}, auth: {basic: {username: u}}}}
  c: {<<: *a, tries: 1}
"""
    a, b, c = (slot.declared for slot in load(tmp_path, HEAD + text).slots.values())
    assert (a.required, a.http, a.skip_when.value, a.expect_rows) == (False, None, None, None)
    assert (b.http.headers, b.http.auth.bearer, b.expect_rows) == ({"Accept": "text/csv", "X": "y"}, None, 5)
    assert (c.file.path, c.tries) == ("a.csv", 1)


@pytest.mark.parametrize("name", ["my-orders", "main"])
def test_a_file_name_that_cannot_name_a_collection(tmp_path, name):
    with pytest.raises(UsageError, match="Rename the file"):
        load(tmp_path, HEAD + SLOT, name)


def test_a_policy_that_misspells_a_collection_does_not_leave_it_open(tmp_path):
    load(tmp_path, HEAD + SLOT)
    write(tmp_path / "contracts/policy.yml", "allowed_fields:\n  order: [id]\n")
    with pytest.raises(SqaiError, match=r"policy.yml:2: .*Did you mean 'orders'"):
        Project(tmp_path).check()


def test_check_calls_no_provider_and_needs_no_secrets(tmp_path, provider):
    url = provider.url("/")
    load(
        tmp_path,
        HEAD + f"slots:\n  a: {{http: {{url: '{url}'}}}}\n  b: {{sql: {{url: '${{NOT_SET_HERE}}', query: select 1}}}}",
    )
    load(tmp_path, HEAD + "slots:\n  a: {python: {call: 'json:dumps'}}", "untrusted")
    orders, untrusted = Project(tmp_path).check().collections
    assert (orders.problems, provider.requests) == ([], [])
    assert "NOT_SET_HERE" in orders.warnings[0]
    assert "trusted_programs" in untrusted.problems[0].message
