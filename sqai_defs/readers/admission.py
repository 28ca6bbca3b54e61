"""What can be known of a slot before it is read. Light to import, since every command loads declarations."""

import hashlib
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal

from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import UsageError, did_you_mean
from sqai_defs.protocol.filters import conditions_in, operands
from sqai_defs.protocol.values import STRING, Schema
from sqai_defs.readers import sql_text
from sqai_defs.readers.classification import failure, misconfigured
from sqai_defs.readers.request import ReadRequest
from sqai_defs.readers.secrets import masked
from sqai_defs.readers.source import SlotSource
from sqai_defs.readers.templates import MARKUP, PLACEHOLDERS, TIMES, KeyPath, Templates, Window, texts_in, time_text
from sqai_defs.tables.names import spellings_of

Problem = tuple[KeyPath, str]

_NAMED_FORMATS = ("epoch_s", "epoch_ms", "epoch_us", "excel", "truncate")
_NOT_TEMPLATES = {"null_values", "delimiter", "paginate", "rows", "total", "error", "sheet"}
_TRANSPORT = {"rate_limit", "proxy", "ca_bundle"}
_CREDENTIALS = ("auth", "s3")
_SECRET_KEYS = {"bearer", "password", "value", "client_secret", "access_key", "secret_key", "session_token"}


def _placeholders(source: SlotSource) -> Iterator[tuple[KeyPath, str, str | None]]:
    """Each with where it is written, and its format."""
    declared = source.reader.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_TEMPLATES)
    for path, text in texts_in(declared, (source.kind,)):
        if path == ("sql", "query"):
            yield from ((path, *found) for found in sql_text.placeholders_in(text))
        elif "{" in text and path != ("http", "graphql", "query"):
            yield from ((path, found["name"], found["format"]) for found in MARKUP.finditer(text) if found["name"])


def asks_for_partition(source: SlotSource) -> bool:
    return any(name in ("partition", *TIMES) for _, name, _ in _placeholders(source))


def tells_apart(source: SlotSource, first: Window, second: Window) -> bool:
    """Whether the slot asks for something else in each of two windows. `{start:%Y-%m}` doesn't, for most days."""
    return any(
        name == "partition" or (name in TIMES and time_text(first, name, format) != time_text(second, name, format))
        for _, name, format in _placeholders(source)
    )


def asks_only_for(source: SlotSource, window: Window) -> bool:
    """And not for a longer period, such as the month that a day is in."""
    (start, end), length = window, window[1] - window[0]
    return all(tells_apart(source, window, other) for other in ((start - length, start), (end, end + length)))


def check_source(
    source: SlotSource, schema: Schema, *, partitioning: Literal["none", "static", "time"], has_item: bool
) -> list[Problem]:
    problems = list(_field_problems(source, schema)) if schema else []
    used = [(path, name) for path, name, _ in _placeholders(source)]
    for name in source.columns:
        for path, text in texts_in(source.column(name).value, ("columns", name, "value")):
            used += [(path, found["name"]) for found in MARKUP.finditer(text) if found["name"]]
            if "${" in text:
                problems.append((path, "A constant is stored in every row, so it can't read `${…}`."))
    for path, name in used:
        if name not in PLACEHOLDERS:
            hint = f" Use one of {', '.join(PLACEHOLDERS)}."
            # Under `auth` the braces may be a part of a secret.
            shown = "This" if set(path) & set(_CREDENTIALS) else f"{{{name}}}"
            problems.append((path, f"{shown} is not a placeholder.{hint} For literal braces, double them."))
        elif name in TIMES and partitioning != "time":
            problems.append((path, f"`{name}` needs hourly, daily, weekly or monthly partitions."))
        elif name == "item" and not has_item:
            problems.append((path, "{item} needs `for_each`."))
    if source.window and partitioning != "time":
        problems.append((("window",), "`window` needs hourly, daily, weekly or monthly partitions."))
    if source.expect_files is not None and source.file is None:
        problems.append((("expect_files",), "`expect_files` applies to `file` slots."))
    return problems


def _field_problems(source: SlotSource, schema: Schema) -> Iterator[Problem]:
    def unknown(name: str) -> str:
        return f"{name!r} is not a field of the schema.{did_you_mean(name, schema)}"

    for name in source.columns:
        column = source.column(name)
        if name not in schema:
            swapped = f" The field comes first: `{column.from_}: {name}`." * (column.from_ in schema)
            yield ("columns", name), unknown(name) + swapped
            continue
        is_time, is_number = schema[name].type in ("date", "timestamp"), schema[name].type in ("number", "decimal")
        for key, applies in (
            ("format", is_time),
            ("timezone", is_time),
            ("decimal", is_number),
            ("thousands", is_number),
            ("unit", is_number),
        ):
            if getattr(column, key) is not None and not applies:
                yield ("columns", name, key), f"`{key}` doesn't apply to a field of type {schema[name]}."
        if column.format and column.format not in _NAMED_FORMATS and not re.search("%[YyGcx]", column.format):
            advice = f'Use strptime\'s codes with a year, as in "%d.%m.%Y", or one of {", ".join(_NAMED_FORMATS)}.'
            yield ("columns", name, "format"), f"{column.format!r} is not a format. {advice}"
        if column.is_constant and column.value is None and not schema[name].nullable:
            yield ("columns", name, "value"), f"{name!r} can't be null. Declare it `{schema[name]}?`."
    by_first_name: dict[str, list[str]] = {}
    for name in schema:
        names = spellings_of(source.column(name).from_ or name)
        if not source.column(name).is_constant and by_first_name.setdefault(names[0], names) != names:
            yield ("columns", name), f"Another field is read from {names[0]!r} too, so both must list the same names."
    if source.window and source.window not in schema:
        yield ("window",), unknown(source.window)
    elif source.window and schema[source.window].type not in ("date", "timestamp"):
        yield ("window",), f"`window` names a date or timestamp field, and {source.window!r} is neither."
    for key in ("skip_when", "unavailable_when", "partial_when"):
        for condition in conditions_in(node) if (node := getattr(source, key)) else ():
            if condition.column not in schema:
                yield (key,), unknown(condition.column)
                continue
            errors = []
            for contract in (schema[condition.column], STRING)[: 2 if key == "skip_when" else 1]:
                try:
                    operands(condition, contract)
                    break
                except UsageError as error:
                    errors.append(error.message)
            else:
                yield (key,), errors[0]


def admit_effect_free(source: SlotSource, request: ReadRequest) -> None:
    if source.sql:
        sql_text.check_select(source.sql.query, sql_text.dialect_of(Templates(request).url(source.sql.url)))
    if source.python and source.python.call not in request.policy.trusted_programs:
        raise failure(
            "python.untrusted",
            f"Python can't be checked for effects. List {source.python.call} under `trusted_programs` in "
            "contracts/policy.yaml.",
        )
    if (http := source.http) is None:
        return
    body_query = http.body.get("query") if isinstance(http.body, dict) else None
    for query in (http.graphql and http.graphql.query, body_query, http.params.get("query")):
        if isinstance(query, str) and _has_mutation(query):
            raise failure("slot.has_effects", "A slot only reads, so it can't send a GraphQL mutation or subscription.")
    if http.posts and not (http.read_only or http.graphql):
        raise failure("slot.has_effects", "A POST may change things. If this one is a query, set `read_only: true`.")


def _has_mutation(query: str) -> bool:
    depth = 0
    for token in re.findall(r'"""(?:\\"""|.)*?"""|"(?:[^"\\]|\\.)*"|#[^\n\r]*|\w+|[{}()]', query, re.DOTALL):
        depth += (token in "{(") - (token in "})")
        if depth <= 0 and token in ("mutation", "subscription") and "{" in query:
            return True
    return False


def program(source: SlotSource, directory: Path) -> Json:
    declared = source.model_dump(mode="json", exclude_defaults=True, include=set(SlotSource.model_fields))
    reader = declared[source.kind] = {key: item for key, item in declared[source.kind].items() if key not in _TRANSPORT}
    for key in reader.keys() & {"url", "params", "headers", "body", "graphql", "args"}:
        reader[key] = masked(reader[key])
    for key in reader.keys() & set(_CREDENTIALS):
        reader[key] = _masked_credentials(reader[key])
    if source.python is None:
        return {"source": declared}
    return {"source": declared, "module_sha256": _module_hash(source.python.call.partition(":")[0], directory)}


def _masked_credentials(declared: Json) -> Json:
    return {
        key: _masked_credentials(item)
        if isinstance(item, dict) and key != "params"
        else masked(item, "secret" if key in _SECRET_KEYS else "")
        for key, item in declared.items()
    }


def _module_hash(module: str, directory: Path) -> str:
    """Finds the module as the slot's process will, but runs none of it."""
    folders, spec = [str(directory), *sys.path], None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        folders = list((spec and spec.submodule_search_locations) or ())
    if spec is None or spec.origin is None:
        raise misconfigured(f"The module {module} is neither in the project's folder nor installed.")
    return hashlib.sha256(Path(spec.origin).read_bytes()).hexdigest()


def check_references(source: SlotSource, request: ReadRequest) -> None:
    """Every `${…}` has a value."""
    templates = Templates(request)
    for _, text in texts_in(source.reader.model_dump(mode="json", exclude_defaults=True)):
        for found in MARKUP.finditer(text) if "${" in text else ():
            if found["reference"] is not None:
                templates.reference(found["reference"])


def endpoint(source: SlotSource, request: ReadRequest) -> str:
    check_references(source, request)  # now, before any slot is dispatched
    templates = Templates(request)
    if source.python:
        return source.python.call
    if source.file:
        server = source.file.s3 and source.file.s3.endpoint
        return (f"{_without_secrets(templates.url(server))} " if server else "") + templates.fill(source.file.path)
    url = templates.url(getattr(source.reader, "url", ""))
    if source.sql:
        return url if sql_text.dialect_of(url) in ("sqlite", "duckdb") else _without_secrets(url, with_path=True)
    if not re.match("https?://[^/]", url, re.IGNORECASE):
        raise misconfigured("`url` starts with http:// or https://, and then a host.")
    return _without_secrets(url)


def _without_secrets(url: str, with_path: bool = False) -> str:
    scheme, _, rest = url.partition("://")
    authority, path = re.findall(r"([^/?#]*)([^?#]*)", rest)[0]
    host = authority.rpartition("@")[2].lower()
    if not re.fullmatch(r"(?:(?:\[[^]]*\]|[^:,]*)(?::[0-9]{1,5})?,?)++", host) or (with_path and "@" in path):
        raise misconfigured("The `url` is malformed. In a password, write / ? # and @ as %2F %3F %23 and %40.")
    return f"{scheme.lower()}://{host}{path if with_path else ''}"
