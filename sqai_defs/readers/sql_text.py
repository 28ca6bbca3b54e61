"""The text of a SQL slot: that it is one SELECT, and where its parameters are."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

from sqai_defs.readers.classification import failure, misconfigured
from sqai_defs.readers.templates import MARKUP, PLACEHOLDERS, TIMES, Templates

DIALECTS = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "duckdb": "duckdb",
}


def dialect_of(url: str) -> str:
    scheme, separator, _ = url.partition("://")
    if not separator or (dialect := DIALECTS.get(scheme.partition("+")[0].lower())) is None:
        raise misconfigured("A SQL `url` starts with postgresql://, mysql://, sqlite:/// or duckdb:///.")
    return dialect


@cache
def _tokenizer(dialect: str) -> re.Pattern[str]:
    comment, text = r"--[^\n\r]*|/\*.*?\*/", r"'(?:[^']|'')*+'"
    escaped = r"'(?:[^'\\]|\\.|'')*+'"
    quoted = r'"(?:[^"]|"")*+"|`[^`]*`'
    if dialect == "mysql":
        comment, text = r"(?:--\s|#)[^\n]*|/\*.*?\*/", escaped
        quoted = escaped.replace("'", '"') + "|`[^`]*`"
    elif dialect != "sqlite":
        text += rf"|[eE]{escaped}|\$(?P<tag>(?!\d)\w*)\$.*?\$(?P=tag)\$"
    return re.compile(
        rf"(?P<comment>{comment})|(?P<text>{text})|(?P<quoted>{quoted})|(?P<markup>{MARKUP.pattern})"
        rf"|::|(?P<parameter>:(?:{'|'.join(PLACEHOLDERS)})\b)|\w[\w$]*|\s+|.",
        re.DOTALL,
    )


def placeholders_in(query: str) -> Iterator[str]:
    for token in _tokenizer("postgres").finditer(query):
        if token["parameter"]:
            yield token[0][1:]
        elif not token["comment"]:
            names = (found["name"] for found in MARKUP.finditer(token[0]))
            yield from (name for name in names if name and (token["markup"] or name in PLACEHOLDERS))


def compared_with_times(query: str) -> set[str]:
    """The names, in lower case, that stand right across a comparison from `:start`, `:end` or `:last`."""
    time, name = rf"[:{{](?:{'|'.join(TIMES)})\b\}}?", r"""(?:\S+\.)?["`[]?(\w+)["`\]]?"""
    pairs = re.findall(rf"{name}\s*(?:[<>=]=?|\sbetween)\s*{time}|{time}\s*[<>=]=?\s*{name}", query.lower())
    return {before or after for before, after in pairs}


def check_select(query: str, dialect: str) -> None:
    """The first of two guards: the session is read-only too."""
    tokens = list(_tokenizer(dialect).finditer(query))
    words = [token[0].lower() for token in tokens if not token["comment"] and not token[0].isspace()]
    while words[-1:] == [";"]:
        words.pop()
    pairs = set(pairwise(words))
    if (
        next((word for word in words if word != "("), "") not in ("select", "with", "values", "table", "from")
        or {";", "into"}.intersection(words)
        # MySQL's read-only session still writes files, and 1.0INTO is two words to it, whatever the quoting mode.
        or (dialect == "mysql" and re.search(r"\b(outfile|dumpfile)\b", query, re.IGNORECASE))
        or pairs & {("delete", "from"), ("(", "update"), (")", "update"), ("for", "update")}
        or any(re.match(r"/\*(M?!|.*/\*)", token["comment"] or "", re.DOTALL) for token in tokens)
    ):
        raise failure("slot.has_effects", "A SQL slot's query is one SELECT, with no INTO, write or nested comment.")


def bound(query: str, dialect: str, templates: Templates, bind: Callable[[str, bool], str]) -> str:
    """The query with each parameter replaced by `bind(value, is_time)`. A time is passed by its name."""

    def replace(token: re.Match[str]) -> str:
        text = token[0]
        if token["comment"] or text == ";":
            return " "
        if token["parameter"] or (token["markup"] and token["name"] in TIMES and not token["format"]):
            name = text.strip(":{}")
            return bind(name, True) if name in TIMES else bind(templates.value(name), False)
        if token["markup"]:
            return bind(templates.fill(text), False)
        if any(found["reference"] or found["name"] in PLACEHOLDERS for found in MARKUP.finditer(text)):
            mark, inner = text[0], text[1:-1]
            if mark in "'\"`":
                filled = templates.fill(inner.replace(mark * 2, mark))
                is_text = mark == "'" or (mark, dialect) == ('"', "mysql")
                return bind(filled, False) if is_text else mark + filled.replace(mark, mark * 2) + mark
            raise misconfigured("A placeholder goes in a plain '…' string, a quoted name, or on its own.")
        return text

    return _tokenizer(dialect).sub(replace, query)
