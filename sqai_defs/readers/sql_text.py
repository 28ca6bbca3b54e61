"""The text of a SQL slot: that it is one SELECT, and where its parameters are."""

import re
from collections.abc import Callable, Iterable, Iterator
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
_MYSQL_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}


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


def placeholders_in(query: str) -> Iterator[tuple[str, str | None]]:
    """Each with its format."""
    for token in _tokenizer("postgres").finditer(query):
        if token["parameter"]:
            yield token[0][1:], None
        elif not token["comment"]:
            for found in MARKUP.finditer(token[0]):
                if found["name"] and (token["markup"] or found["name"] in PLACEHOLDERS):
                    yield found["name"], found["format"]


def compared_with_times(query: str) -> set[str]:
    """The names, in lower case, that stand right across a comparison from `:start`, `:end` or `:last`."""
    time, name = rf"[:{{](?:{'|'.join(TIMES)})\b\}}?", r"""(?:\S+\.)?["`[]?(\w+)["`\]]?"""
    pairs = re.findall(rf"{name}\s*(?:[<>=]=?|\sbetween)\s*{time}|{time}\s*[<>=]=?\s*{name}", query.lower())
    return {before or after for before, after in pairs}


def converted_zones(statement: str) -> set[str]:
    """The quoted zones that a MySQL statement gives to CONVERT_TZ."""
    words = _words(_tokenizer("mysql").finditer(statement))
    calls, zones = [""], set()
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        if word == "(":
            calls.append(before.lower())
        elif word == ")":
            calls = calls[:-1]
        elif calls[-1:] == ["convert_tz"] and before == "," and word[0] in "'\"" and after in (",", ")"):
            zones.add(word)
    return zones


def _words(tokens: Iterable[re.Match[str]]) -> list[str]:
    return [token[0] for token in tokens if not token["comment"] and not token[0].isspace()]


def check_select(query: str, dialect: str) -> None:
    """The first of two guards: the session is read-only too."""
    tokens = list(_tokenizer(dialect).finditer(query))
    words = [word.lower() for word in _words(tokens)]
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
            if (mark := text[0]) in "'\"`":
                has_escapes = dialect == "mysql" and mark != "`"
                filled = templates.fill(_unescaped(text) if has_escapes else text[1:-1].replace(mark * 2, mark))
                if mark == "'":
                    return bind(filled, False)
                # To MySQL "…" is text, or under ANSI_QUOTES a name, so it has to stay in those quotes.
                filled = filled.replace("\\", "\\\\") if has_escapes else filled
                return mark + filled.replace(mark, mark * 2) + mark
            raise misconfigured("A placeholder goes in a plain '…' string, a quoted name, or on its own.")
        return text

    return _tokenizer(dialect).sub(replace, query)


def _unescaped(quoted: str) -> str:
    """What a MySQL string means."""
    mark = quoted[0]
    escape = re.compile(rf"\\(.)|{mark}({mark})", re.DOTALL)
    return escape.sub(lambda found: found[2] or _MYSQL_ESCAPES.get(found[1], found[1]), quoted[1:-1])
