"""Placeholders such as `{start:%Y/%m}` and references such as `${TOKEN}`, filled in one pass."""

import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

from sqai_defs.readers.classification import misconfigured
from sqai_defs.readers.request import ReadRequest
from sqai_defs.readers.secrets import REFERENCE, Redactor, looks_secret

TIMES = ("start", "end", "last")
PLACEHOLDERS = ("partition", "slot", "item", *TIMES)
MARKUP = re.compile(
    r"\$\{(?P<reference>[^{}]*)\}|\{(?P<escaped>\{\w+\})\}|\{(?P<name>[A-Za-z_]\w*)(?::(?P<format>[^{}]*%[^{}]*))?\}"
)

KeyPath = tuple[str | int, ...]
Window = tuple[datetime, datetime]


def texts_in(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(item, (*path, key))


def time_text(window: Window, name: str, format: str | None) -> str:
    moment = _moment(window, name)
    if format is None:
        return moment.isoformat()
    # The C library's %s reads the clock in the machine's own zone.
    return moment.strftime(re.sub("%.", lambda d: str(int(moment.timestamp())) if d[0] == "%s" else d[0], format))


def _moment(window: Window, name: str) -> datetime:
    start, end = window
    last = (end.astimezone(UTC) - timedelta(microseconds=1)).astimezone(end.tzinfo)
    return {"start": start, "end": end, "last": last}[name]


class Templates:
    """One attempt's values. What it reads from the environment or a file, its `redact` keeps out of messages."""

    def __init__(self, request: ReadRequest) -> None:
        self._request = request
        self.redact = Redactor()

    def moment(self, name: str) -> datetime:
        return _moment(self._window(name), name)

    def _window(self, name: str) -> Window:
        if self._request.window is None:
            raise misconfigured(f"`{name}` needs partitions by time.")
        return self._request.window

    def value(self, name: str, format: str | None = None) -> str:
        if name in TIMES:
            return time_text(self._window(name), name, format)
        request = self._request
        value = {"partition": request.partition, "slot": request.slot, "item": request.item}.get(name)
        if value is None:
            raise misconfigured(f"The placeholder {{{name}}} has no value here.")
        return value

    def reference(self, name: str) -> str:
        if name.startswith("file:"):
            try:
                value = (self._request.directory / name[5:]).read_text("utf-8-sig").strip()
            except (OSError, ValueError) as error:
                raise misconfigured(f"${{{name}}} can't be read ({type(error).__name__}). Check the path.") from None
        else:
            value = os.environ.get(name, "").strip("\r\n")
        if not value:
            raise misconfigured(f"${{{name}}} is not set, or is empty. Set it and try again.")
        self.redact.learn_from_url(value)
        if len(value) >= 8 or looks_secret(name):
            self.redact.learn(value, f"${{{name}}}")
        return value

    def fill(self, template: str, escape: Callable[[str], str] = str) -> str:
        def replace(found: re.Match[str]) -> str:
            if found["reference"] is not None:
                return self.reference(found["reference"])
            return found["escaped"] or escape(self.value(found["name"], found["format"]))

        return MARKUP.sub(replace, template)

    def secret(self, template: str) -> str:
        return self.redact.learn(self.fill(template))

    def fill_all(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.fill_all(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill_all(item, name) for item in value]
        if type(value) is int and looks_secret(name):
            self.redact.learn(str(value))
        if not isinstance(value, str):
            return value
        self.redact.learn_from_url(value)
        # However short, what the environment puts into a request may be a key that the provider echoes.
        for reference in REFERENCE.findall(value):
            self.redact.learn(self.reference(reference))
        return self.secret(value) if looks_secret(name) else self.fill(value)

    def url(self, template: str) -> str:
        """A reference is escaped as a password or a query value, and elsewhere is itself a part of the URL."""

        def replace(found: re.Match[str]) -> str:
            before, after = template[: found.start()], template[found.end() :]
            if found["reference"] is not None:
                is_value = "?" in before or (re.search("://[^/]*$", before) and re.match("[^/]*@", after))
                value = self.reference(found["reference"])
                return quote(self.redact.learn(value), safe="") if is_value else value
            if found["escaped"]:
                return found["escaped"]
            return quote(self.value(found["name"], found["format"]), safe="/" if found["format"] else "")

        url = MARKUP.sub(replace, template)
        self.redact.learn_from_url(url)
        return url
