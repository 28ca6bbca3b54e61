"""The keys of a slot that determine its rows. Light to import, since every command loads declarations."""

import re
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    GetPydanticSchema,
    JsonValue,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
    model_validator,
)

from sqai_defs.protocol.errors import did_you_mean
from sqai_defs.protocol.filters import Filter
from sqai_defs.protocol.model import Closed
from sqai_defs.protocol.quantities import Count, Positive, milliseconds
from sqai_defs.tables.names import ColumnName, spellings_of

Kind = Literal["file", "http", "sql", "model", "python"]
KINDS: tuple[Kind, ...] = ("file", "http", "sql", "model", "python")


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones()) or " Use a name such as Europe/Rome or UTC."
        raise ValueError(f"{name!r} is not a time zone.{hint}") from None
    return name


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding; use a name such as cp1252, latin-1 or utf-16") from None
    return name


def _delimiter(text: str) -> str:
    character = "\t" if text in ("\\t", "tab") else text
    if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
        raise ValueError("a delimiter is one ASCII character other than a quote or a line end, or `tab`")
    return character


def seconds_between(rate: str) -> float:
    """The pause between requests that a rate such as `10/s` or `100/5m` asks for."""
    match = re.fullmatch(r" *([1-9][0-9]{0,8}) */ *([0-9]*) *(ms|s|m|h|d) *", rate)
    if not match:
        raise ValueError(f"{rate!r} is not a rate; write requests per period, as in 10/s or 100/5m")
    return milliseconds(f"{match[2] or 1}{match[3]}") / 1000 / int(match[1])


def _rate(rate: str) -> str:
    seconds_between(rate)
    return rate


def _exactly_one(model: Closed, keys: tuple[str, ...], what: str) -> None:
    given = [key for key in keys if getattr(model, key) not in (None, False)]
    if len(given) != 1:
        found = f"it has {' and '.join(given)}" if given else "it has none"
        raise ValueError(f"{what} needs exactly one of {', '.join(keys)}; {found}")


Text = Annotated[str, Field(min_length=1)]
Zone = Annotated[str, AfterValidator(_zone)]
NullValue = Annotated[
    str, BeforeValidator(lambda value: str(value) if type(value) is int else value, json_schema_input_type=str | int)
]
_Names = Annotated[
    Annotated[Text, Tag("<one>")] | Annotated[list[Text], Field(min_length=1), Tag("<several>")],
    Discriminator(lambda written: "<several>" if isinstance(written, list) else "<one>"),
]
SourceName = Annotated[
    str,
    GetPydanticSchema(lambda _, schema_of: schema_of(_Names)),
    AfterValidator(ColumnName.of),
    PlainSerializer(lambda name: names if len(names := spellings_of(name)) > 1 else names[0]),
]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Column(Closed):
    """Where a field's values come from, and how the source spells them."""

    from_: SourceName | None = Field(None, alias="from")
    """The source's column, or a dotted path into a nested row. Of a list, the first that is there."""
    format: Text | None = None
    """A strptime format such as `%d.%m.%Y`, or `epoch_s`, `epoch_ms`, `epoch_us`, `excel` or `truncate`."""
    timezone: Zone | None = None
    """The zone of times that have no offset. Default: the partitions' zone, else UTC."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    thousands: Literal[",", ".", " ", "'", "_"] | None = None
    """The mark between groups of digits."""
    unit: Text | None = None
    """A sign or word to take off the start or end of a number, such as € or kg."""
    value: JsonValue = None
    """A constant for every row, for a field that this source lacks. It may be null or hold placeholders."""
    sparse: bool = False
    """Every JSON row may leave this key out. Otherwise, a number that no row has makes the result partial."""

    @property
    def is_constant(self) -> bool:
        return "value" in self.model_fields_set

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.is_constant and self.from_ is not None:
            raise ValueError("a column has `from` or `value`, not both")
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must differ")
        return self

    @model_serializer(mode="wrap")
    def _keep_null_constants(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`value: null` differs from no `value`, whichever options the dump is made with."""
        members = {key: item for key, item in dump(self).items() if key != "value"}
        return members | ({"value": self.value} if self.is_constant else {})


class Formatted(Closed):
    """How bytes become rows, wherever they come from."""

    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"] | None = None
    """Default: what the name's extension says."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """Default: the comma, semicolon, tab or bar that splits the header into the schema's columns."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Default: UTF-8, or what a byte order mark says."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of every column that doesn't set its own."""
    null_values: tuple[NullValue, ...] = ()
    """Spellings of null, such as NA or NaN, besides an empty cell."""
    sheet: Text | Positive | None = None
    """A worksheet's name, or its position from 1. Default: the one sheet that has the schema's columns."""
    header_row: Positive | None = None
    """The header's line, from 1. Default: the first line that has the schema's columns."""
    rows: Text | None = None
    """The dotted path to the list of rows in a JSON document."""


class S3Access(Closed):
    """What is left out comes from the usual AWS variables, files and roles."""

    endpoint: Text | None = None
    """The URL of an S3-compatible server."""
    region: Text | None = None
    access_key: Text | None = None
    secret_key: Text | None = None
    session_token: Text | None = None
    anonymous: bool = False
    """Send no credentials, for a public bucket."""


class FileSource(Formatted):
    path: Text
    """A file, a glob or an `s3://` URL. Gzip is undone."""
    pick: Literal["all", "latest"] = "all"
    """`latest` reads only the most recently modified match, for files that are sent again."""
    s3: S3Access | None = None


class BasicAuth(Closed):
    username: str
    password: str = ""


class ApiKey(Closed):
    value: Text
    header: Text | None = None
    """The header that carries the key."""
    param: Text | None = None
    """The query parameter that carries the key."""

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        _exactly_one(self, ("header", "param"), "`api_key`")
        return self


class OAuth2(Closed):
    """The client credentials grant. The token is shared by slots and renewed when it expires."""

    token_url: Text
    client_id: Text
    client_secret: Text
    scope: Text | None = None
    params: dict[str, str] = Field(default_factory=dict)
    """Further fields of the token request, such as `audience`."""
    credentials_in: Literal["header", "body"] = "header"
    """Where the token request carries the client's id and secret."""


class Auth(Closed):
    bearer: Text | None = None
    """A token, usually `${NAME}`."""
    basic: BasicAuth | None = None
    api_key: ApiKey | None = None
    oauth2: OAuth2 | None = None

    @model_validator(mode="after")
    def _has_one_scheme(self) -> Self:
        _exactly_one(self, ("bearer", "basic", "api_key", "oauth2"), "`auth`")
        return self


class Paginate(Closed):
    next_url: Text | None = None
    """The dotted path to the next page's URL."""
    link_header: bool = False
    """Follow the `Link` header's `rel=next`."""
    cursor: Text | None = None
    """The dotted path to the next cursor, which is sent as `param`."""
    param: Text | None = None
    page: Text | None = None
    """The parameter that takes the page number. Paging ends at an empty page."""
    offset: Text | None = None
    """The parameter that takes the number of rows read so far. Paging ends at an empty page."""
    start: Count | None = None
    """The first page number (1) or offset (0)."""
    limit: Text | None = None
    """The parameter that takes `size`."""
    size: Positive | None = None
    """The page size to ask for. The server may send fewer."""
    more: Text | None = None
    """The dotted path to a boolean that says whether more pages follow."""
    send_in: Literal["query", "body"] | None = None
    """Where the parameters go. Default: a POST's body or GraphQL variables, else the query string."""

    @model_validator(mode="after")
    def _has_one_style(self) -> Self:
        _exactly_one(self, ("next_url", "link_header", "cursor", "page", "offset"), "`paginate`")
        for first, second in (("cursor", "param"), ("limit", "size")):
            if (getattr(self, first) is None) != (getattr(self, second) is None):
                raise ValueError(f"`{first}` and `{second}` go together")
        if self.start is not None and not (self.page or self.offset):
            raise ValueError("`start` goes with `page` or `offset`")
        return self


class GraphQL(Closed):
    query: Text
    """A query, never a mutation. Placeholders go in `variables`."""
    variables: dict[str, JsonValue] = Field(default_factory=dict)


class Remote(Closed):
    """How to reach an HTTP server."""

    url: Text
    headers: dict[str, str | int] = Field(default_factory=dict)
    """Sent only to the origin of `url`."""
    auth: Auth | None = None
    rate_limit: Annotated[str, AfterValidator(_rate)] | None = None
    """Requests per period, such as `10/s`, shared by this process's slots on the same host."""
    ca_bundle: Text | None = None
    """A PEM file of the authorities to trust in place of the system's."""
    proxy: Text | None = None
    """A proxy's URL. Default: HTTP_PROXY, HTTPS_PROXY and NO_PROXY."""


class HttpSource(Formatted, Remote):
    params: dict[str, str | bool | int | float | list[str | int]] = Field(default_factory=dict)
    """Added to the URL's query string. A list repeats the parameter."""
    method: Literal["GET", "POST"] | None = None
    """Default: POST with `body` or `graphql`, else GET."""
    body: dict[str, JsonValue] | list[JsonValue] | None = None
    """The JSON body of a POST."""
    read_only: bool = False
    """Declares that the POST is a query, which changes nothing."""
    graphql: GraphQL | None = None
    total: Text | None = None
    """The dotted path to the number of rows on all pages. Fewer make the result partial."""
    total_header: Text | None = None
    """A header, such as X-Total-Count, that gives that number."""
    error: Text | None = None
    """The dotted path to an error that the provider reports under HTTP 200. Default: `error` and `errors`."""
    max_pages: Positive | None = None
    """Stop after this many pages. If more remain, the result is partial."""
    paginate: Paginate | None = None

    @property
    def posts(self) -> bool:
        return self.method == "POST" or self.body is not None or self.graphql is not None

    @model_validator(mode="after")
    def _is_one_request(self) -> Self:
        if self.body is not None and self.graphql is not None:
            raise ValueError("a request has `body` or `graphql`, not both")
        if self.method == "GET" and self.posts:
            raise ValueError("a GET has no `body` or `graphql`")
        return self


class SqlSource(Closed):
    url: Text
    """`postgresql://…`, `mysql://…`, `sqlite:///path` or `duckdb:///path`."""
    query: Text
    """One SELECT. `:start`, `:end`, `:last`, `:partition`, `:slot` and `:item` are bound parameters."""
    null_values: tuple[NullValue, ...] = ()
    """Values to read as null, such as NaN."""


class Prices(Closed):
    """In your currency, per million tokens."""

    input: Price
    output: Price


class ModelSource(Remote):
    model: Text
    prompt: Text
    system: Text | None = None
    """A system message."""
    max_tokens: Positive = 4096
    """The most tokens that the answer may have. They are charged before the call, and the rest given back."""
    temperature: Price | None = None
    prices: Prices | None = None
    """Without them, the call costs tokens but no cost units."""


class PythonSource(Closed):
    call: Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+(\.\w+)*$")]
    """`package.module:function`, listed in the policy's `trusted_programs`."""
    args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments. Their text may hold placeholders and `${…}`."""
    null_values: tuple[NullValue, ...] = ()
    """Values to read as null, such as NaN."""


ColumnEntry = Annotated[
    Annotated[SourceName, Tag("<name>")] | Annotated[Column, Tag("<column>")],
    Discriminator(lambda entry: "<column>" if isinstance(entry, dict | Column) else "<name>"),
]


class SlotSource(Closed):
    file: FileSource | None = None
    """Read local files or S3 objects."""
    http: HttpSource | None = None
    """Read an HTTP API or download."""
    sql: SqlSource | None = None
    """Read a database query."""
    model: ModelSource | None = None
    """Ask an OpenAI-compatible endpoint for rows."""
    python: PythonSource | None = None
    """Run a trusted callable."""
    columns: dict[str, ColumnEntry] = Field(default_factory=dict)
    """For each field that the source names or spells differently: its source column, or the details."""
    window: Text | None = None
    """A date or timestamp field: keep the rows inside the partition."""
    missing: Literal["fail", "unavailable"] = "fail"
    """What an absent file, an empty glob or a 404 means."""
    unavailable_when: Filter | None = None
    """The provider's "no data" rows. They are dropped: all of them makes the slot unavailable, some partial."""
    partial_when: Filter | None = None
    """Any such row makes the result partial."""
    skip_when: Filter | None = None
    """Rows that aren't data, such as a total."""
    expect_rows: Count | None = None
    """Fewer rows make the result partial."""
    expect_files: Count | None = None
    """Fewer files make the result partial."""

    @model_validator(mode="after")
    def _has_one_reader(self) -> Self:
        _exactly_one(self, KINDS, "a slot")
        return self

    @property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def reader(self) -> FileSource | HttpSource | SqlSource | ModelSource | PythonSource:
        reader: FileSource | HttpSource | SqlSource | ModelSource | PythonSource = getattr(self, self.kind)
        return reader

    def column(self, field: str) -> Column:
        entry = self.columns.get(field, _AS_IS)
        return entry if isinstance(entry, Column) else _AS_IS.model_copy(update={"from_": entry})


_AS_IS = Column.model_construct()
