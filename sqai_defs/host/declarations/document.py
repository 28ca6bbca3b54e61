"""A YAML file as JSON values that remember their lines, and errors that point at them.

Only JSON's own spellings are numbers, booleans and null. `no`, `001`, `1.10` and dates stay text, as written.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sqai_defs.protocol.errors import UsageError

MAX_BYTES = 8_000_000
MAX_DEPTH = 32
MAX_VALUES = 1_000_000

Location = Sequence[str | int]

_M = TypeVar("_M", bound=BaseModel)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_FRACTION = re.compile(r"-?[0-9]{1,15}\.[0-9]{1,17}")
_MOST_PROBLEMS = 10
_EXAMPLES = {
    "partitions": "{daily: {start: 2026-01-01}}",
    "file": "{path: data/east.csv}",
    "http": '{url: "https://example.com/orders"}',
    "sql": '{url: "${SHOP_DB}", query: "select * from orders"}',
    "python": '{call: "package.module:function"}',
    "call": "package.module:function",
    "currency": "EUR",
}
_OTHER_SLOT_KEYS = {
    "optional": "`required: false`",
    "retries": "`tries`",
    "path": "it under `file`",
    "url": "it under `http` or `sql`",
    "query": "it under `sql`",
}


class _Mapping(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


@dataclass
class _Node:
    value: Any
    anchor: str | None
    size: int = 1
    """Values, with aliases expanded."""
    height: int = 0
    key: str | None = None
    """In an open mapping, the key that awaits its value."""
    merged: list[Any] = field(default_factory=list)


class Document:
    def __init__(self, path: Path) -> None:
        self.label = f"{path.parent.name}/{path.name}"
        try:
            with path.open("rb") as file:
                self.content = file.read(MAX_BYTES + 1)
            if len(self.content) > MAX_BYTES:
                raise self._refusal(1, f"The file is larger than {MAX_BYTES:,} bytes.")
            self.value = self._build(yaml.parse(self.content, yaml.CSafeLoader))
        except OSError as error:
            raise UsageError("invalid_declaration", f"{self.label}: {error.strerror}.") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise self._refusal(line, f"This isn't YAML: {error.problem}. {self._yaml_hint(line)}") from None
        except yaml.YAMLError:
            raise self._refusal(1, "The file isn't UTF-8 text. Save it as UTF-8.") from None

    def validated(self, model: type[_M], value: Any) -> _M:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            raise self.error(map(_problem, error.errors())) from None

    def error(self, problems: Iterable[tuple[Location, str]]) -> UsageError:
        lines = list(dict.fromkeys(self._pointing(location, message) for location, message in problems))
        more = [f"… and {len(lines) - _MOST_PROBLEMS} more."] * (len(lines) > _MOST_PROBLEMS)
        return UsageError("invalid_declaration", "\n".join(lines[:_MOST_PROBLEMS] + more))

    def _pointing(self, location: Location, message: str) -> str:
        # A slot's key may have been written under `defaults`.
        places = [location, ("defaults", *location[2:])] if location[:1] == ("slots",) else [location]
        _, line = max((self._find(place, len(location)) for place in places), key=lambda found: found[0])
        return f"{self.label}:{line}: {'.'.join(map(str, location))}{': ' * bool(location)}{message}"

    def _find(self, location: Location, length: int) -> tuple[int, int]:
        """How much of the location is written in the file, and on which line that much of it ends."""
        node, line, depth = self.value, 1, 0
        for step in location:
            if isinstance(node, _Mapping) and isinstance(step, str) and step in node:
                node, line = node[step], node.lines[step]
            elif isinstance(node, list) and isinstance(step, int) and step < len(node):
                node = node[step]
            else:
                break
            depth += 1
        return (depth + length - len(location) if depth else 0), line

    def _yaml_hint(self, line: int) -> str:
        text = b"\n".join(self.content.splitlines()[max(0, line - 2) : line])
        if b"\t" in text:
            return "Indent with spaces, not tabs."
        if "\N{NO-BREAK SPACE}".encode() in text:
            return "There is a no-break space here, as pasted text often has. Type a plain one."
        return "Check the indentation, and quote text that holds any of { } [ ] : , * % or ?"

    def _refusal(self, line: int, message: str) -> UsageError:
        return UsageError("invalid_declaration", f"{self.label}:{line}: {message}")

    def _build(self, events: Iterable[Any]) -> Any:
        """From the parser's events, so that depth and alias expansion are refused before they cost anything."""
        stack, anchors = [_Node([], None)], dict[str, _Node]()
        for event in events:
            line = event.start_mark.line + 1
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Node(_Mapping() if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
                node = None
            elif isinstance(event, yaml.CollectionEndEvent):
                node = self._closed(stack.pop(), line)
            elif isinstance(event, yaml.ScalarEvent):
                is_key = isinstance(stack[-1].value, dict) and stack[-1].key is None
                node = _Node(event.value if is_key or not event.implicit[0] else _scalar(event.value), event.anchor)
            elif isinstance(event, yaml.AliasEvent):
                if (node := anchors.get(event.anchor or "")) is None:
                    raise self._refusal(line, f"No anchor &{event.anchor} is complete before this alias.")
            else:
                continue
            if len(stack) + (node.height if node else 0) > MAX_DEPTH:
                raise self._refusal(line, f"Nesting is deeper than {MAX_DEPTH} levels.")
            if node is not None:
                if node.anchor:
                    anchors[node.anchor] = node
                self._add(stack[-1], node, line)
        documents = [value for value in stack[0].value if value is not None]
        if len(documents) > 1:
            raise self._refusal(1, "The file holds more than one YAML document.")
        return documents[0] if documents else _Mapping()

    def _add(self, parent: _Node, node: _Node, line: int) -> None:
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if parent.size > MAX_VALUES:
            raise self._refusal(line, f"The file has more than {MAX_VALUES:,} values, aliases expanded.")
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is None:
            if not isinstance(node.value, str):
                raise self._refusal(line, "A key must be text. Quote a value that starts with a {placeholder}.")
            if node.value in parent.value.lines:
                raise self._refusal(line, f"{node.value!r} is already set on line {parent.value.lines[node.value]}.")
            parent.key, parent.value.lines[node.value] = node.value, line
        else:
            if parent.key == "<<":
                parent.merged = node.value if isinstance(node.value, list) else [node.value]
            else:
                parent.value[parent.key] = node.value
            parent.key = None

    def _closed(self, node: _Node, line: int) -> _Node:
        for base in node.merged:
            if not isinstance(base, _Mapping):
                raise self._refusal(line, "`<<` merges mappings only.")
            for key in [key for key in base if key not in node.value]:
                node.value[key], node.value.lines[key] = base[key], base.lines[key]
        return node


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FRACTION.fullmatch(text) and repr(float(text) + 0.0) == text else text


def _problem(error: ErrorDetails) -> tuple[Location, str]:
    location = [step for step in error["loc"] if not str(step).startswith(("<", "["))]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "unknown_key":
        location.append(key := error["ctx"]["key"])
        if location[0] == "slots" and len(location) == 3 and key in _OTHER_SLOT_KEYS:
            message = f"Unknown key {key!r}. Write {_OTHER_SLOT_KEYS[key]}"
    elif error["type"] in ("model_type", "string_pattern_mismatch") and location and location[-1] in _EXAMPLES:
        message = f"Write it as in `{location[-1]}: {_EXAMPLES[str(location[-1])]}`"
    elif error["type"] == "missing":
        message = "This key is needed"
    elif error["type"] in ("list_type", "tuple_type"):
        message = "A list is expected here, as in [a, b]"
    elif error["type"] in ("model_type", "dict_type"):
        message = "Keys and values are expected here"
    elif error["type"] == "string_type" and isinstance(error["input"], dict):
        message = "Text is expected here. Quote a value that starts with a {placeholder}"
    return tuple(location), message if message.endswith((".", "?")) else message + "."
