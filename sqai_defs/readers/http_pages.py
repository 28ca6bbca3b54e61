"""HTTP slots: reading page after page, and proving that the last one was the last."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import httpx2

from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.readers import page_signs
from sqai_defs.readers.attempt import Attempt, layout_of
from sqai_defs.readers.classification import failure
from sqai_defs.readers.http_auth import with_params
from sqai_defs.readers.http_session import Call, Session, origin
from sqai_defs.readers.source import HttpSource, Paginate
from sqai_defs.tables.content import Content
from sqai_defs.tables.documents import ABSENT, Document
from sqai_defs.tables.formats import format_of, parse
from sqai_defs.tables.raw import RawBatch

_SET_START = "If pages count from 0, set `paginate.start: 0`; if not, set it to 1."
_MEDIA = {
    "csv": "csv",
    "tab-separated": "tsv",
    "ndjson": "jsonl",
    "jsonl": "jsonl",
    "parquet": "parquet",
    "spreadsheetml": "xlsx",
}


def read(source: HttpSource, attempt: Attempt) -> Iterator[RawBatch]:
    with closing(Session(source, attempt)) as session:
        yield from _Pager(source, attempt, session).batches()


class _Pager:
    def __init__(self, source: HttpSource, attempt: Attempt, session: Session) -> None:
        self._source, self._attempt, self._session = source, attempt, session
        self._url = with_params(session.url, attempt.templates.fill_all(source.params))
        self._pages = self._rows = 0
        self._total: int | None = None
        self._contents: set[bytes] = set()
        self._position: Any = None

    def batches(self) -> Iterator[RawBatch]:
        source, asked = self._source, set()
        # A path that comes from the environment may hold a key.
        address = origin(self._url) + ("" if "${" in source.url.partition("?")[0] else self._url.path)
        call: Call | None = self._first_call()
        while call is not None:
            if call in asked:
                raise failure(
                    "paging.repeated", f"Page {self._pages} leads back to a page that was read. Check `paginate`."
                )
            if self._pages == source.max_pages:
                self._attempt.partial.append(f"max_pages: stopped after {self._pages} pages, and more may follow")
                return
            asked.add(call)
            self._pages += 1
            place = f"{address}, page {self._pages}"
            try:
                with self._session.fetch(call, place) as (response, content):
                    before = self._rows
                    document = yield from self._page(response, content)
            except SlotFailure as error:
                if self._pages > 1 and (error.rule or "").startswith("missing."):
                    message = f"{place} was not found. If that is how this API ends, set `total` or `paginate.more`."
                    raise failure("http.other", message) from None
                raise
            self._note_total(response, document, place)
            self._check_start(response, document, place)
            call = self._next_call(call, response, document, self._rows - before, place)
        if self._total is not None and self._rows < self._total:
            self._attempt.partial.append(f"total: {self._rows} of {self._total} rows")
        elif self._total is None and (name := self._assumed_page_parameter()):
            self._check_page_zero(name, f"{address}, page 0")

    def _page(self, response: httpx2.Response, content: Content) -> Generator[RawBatch, None, Document | None]:
        source, wanted, document = self._source, self._attempt.wanted, None
        if response.status_code == 204:
            return None
        media = response.headers.get("content-type", "").lower()
        by_media = next((name for word, name in _MEDIA.items() if word in media), None)
        format = source.format or by_media or format_of(self._url.path) or "json"
        digest = hashlib.sha256()
        if format == "json":
            document = Document(content, source.encoding or response.charset_encoding)
            self._check_reported_error(document)
            path = source.rows or (document.only_list() if wanted is None else None)
            if not document.is_list(path):
                raise failure("data.invalid", document.no_rows(path))
            digest.update(document.text_at(path))
            batches = document.batches(path, wanted)
        else:
            content.chunks = _observed(content.chunks, digest.update)
            layout = replace(layout_of(source), format=format, encoding=source.encoding or response.charset_encoding)
            batches = parse(content, layout, wanted)
        before = self._rows
        for batch in batches:
            self._rows += 0 if batch.defect else batch.rows
            yield batch
        if self._rows > before:
            if digest.digest() in self._contents:
                message = (
                    f"{content.place} repeats an earlier page, so the server ignores the paging. Check `paginate`."
                )
                raise failure("paging.repeated", message)
            self._contents.add(digest.digest())
        return document

    def _check_reported_error(self, document: Document) -> None:
        declared = self._source.error
        for path in [declared] if declared else ["error", "errors"]:
            error = document.get(path) if path != self._source.rows else None
            if error is not ABSENT and error and (declared or error is True or isinstance(error, str | dict | list)):
                raise failure(
                    "http.reported_error", f"{document.place} reports an error: {self._attempt.quoted(error)}"
                )

    def _note_total(self, response: httpx2.Response, document: Document | None, place: str) -> None:
        path, header = self._source.total, self._source.total_header
        stated = response.headers.get(header) if header else document.get(path) if path and document else None
        if re.fullmatch(r"[0-9]{1,18}(\.0+)?", str(stated)):
            self._total = max(int(str(stated).partition(".")[0]), self._total or 0)
        elif (path or header) and self._total is None and response.status_code != 204:
            raise failure("data.invalid", f"{place} has no count of rows at `{header or path}`. Check `total`.")

    def _assumed_page_parameter(self) -> str | None:
        """Its name, if nothing says that pages count from 1. An API that counts from 0 would then lose a page."""
        paginate = self._source.paginate
        is_assumed = paginate and paginate.start is None and paginate.page not in self._url.params
        return paginate.page if paginate and is_assumed else None

    def _check_start(self, response: httpx2.Response, document: Document | None, place: str) -> None:
        if self._pages == 1 and self._assumed_page_parameter():
            sign = "its Link header" if _link(response, "prev") else page_signs.of_earlier_page(document)
            if sign:
                raise failure("paging.unfollowed", f"{place} says in {sign} that a page comes before it. {_SET_START}")

    def _check_page_zero(self, name: str, place: str) -> None:
        """An API that counts from 1 refuses page 0, or answers with no rows or with a page that was read."""
        before = self._rows
        try:
            with self._session.fetch(self._call({name: 0}), place) as (response, content):
                deque(self._page(response, content), 0)
        except SlotFailure as error:
            self._attempt.meter.spend()
            if error.failure in (FailureClass.PROVIDER_RATE_LIMIT, FailureClass.TRANSPORT_TIMEOUT):
                raise
        else:
            if self._rows > before:
                raise failure("paging.unfollowed", f"{place} has rows that are on no later page. {_SET_START}")

    def _first_call(self) -> Call:
        paginate = self._source.paginate
        if paginate is None or not (name := paginate.page or paginate.offset):
            return self._call({})
        written = self._url.params.get(name, "")
        first = int(written) if written.isdecimal() else 1 if paginate.page else 0
        self._position = first if paginate.start is None else paginate.start
        return self._call({name: self._position})

    def _call(self, paging: dict[str, Any]) -> Call:
        source, paginate = self._source, self._source.paginate
        if paginate and paginate.limit:
            paging[paginate.limit] = paginate.size
        if not source.posts:
            return Call(with_params(self._url, paging))
        body = root = self._attempt.templates.fill_all(source.graphql.variables if source.graphql else source.body)
        if source.graphql:
            body = {"query": source.graphql.query, "variables": root}
        if isinstance(root, dict) and paginate and paginate.send_in != "query":
            for path, value in paging.items():
                *parents, last = path.split(".")
                node = root
                for parent in parents:
                    node = node.setdefault(parent, {})
                node[last] = value
            paging = {}
        return Call(with_params(self._url, paging), b"" if body is None else json.dumps(body, default=str).encode())

    def _next_call(
        self, call: Call, response: httpx2.Response, document: Document | None, rows: int, place: str
    ) -> Call | None:
        link, paginate = _link(response, "next"), self._source.paginate
        more = document.get(paginate.more) if paginate and paginate.more and document else None
        if paginate and paginate.more and document and not isinstance(more, bool):
            raise failure("data.invalid", f"{place} has no true or false at `{paginate.more}`. Check `paginate.more`.")
        if more is False:
            return None
        path = paginate and (paginate.next_url or paginate.cursor)
        if path and document is None and rows:
            raise failure("paging.unfollowed", f"{place} is not one JSON document, so has no `{path}` to follow.")
        pointer = link if paginate and paginate.link_header else document.get(path) if path and document else ABSENT
        if paginate and (paginate.page or paginate.offset):
            return self._counted_call(paginate, rows, bool(more or link))
        if paginate and pointer is not ABSENT and pointer is not False and pointer not in (None, ""):
            if paginate.param:
                return self._call({paginate.param: pointer})
            if not isinstance(pointer, str):
                raise failure("data.invalid", f"{place} has no URL at `{path}`. Check `paginate.next_url`.")
            return replace(call, url=self._session.follow(response.url, pointer))
        # No pointer on the very first page may as well be a mistake in the declaration.
        is_unproven = self._pages == 1 and (pointer is ABSENT or not path)
        sign = "`paginate.more`" if more else "its Link header" if link else None
        if sign := sign or page_signs.of_later_page(document, max(rows, self._total or 0) if is_unproven else None):
            absent = f", and has nothing at `{path}`" * bool(path and pointer is ABSENT)
            raise failure(
                "paging.unfollowed", f"{place} says in {sign} that more pages follow{absent}. Set `paginate` to match."
            )
        return None

    def _counted_call(self, paginate: Paginate, rows: int, has_more: bool) -> Call | None:
        """A short page proves nothing, since the server may cap its size. Only an empty one, or the total, ends it."""
        if not has_more and (not rows or self._rows == self._total):
            return None
        self._position += 1 if paginate.page else rows
        return self._call({str(paginate.page or paginate.offset): self._position})


def _observed(chunks: Iterator[bytes], observe: Callable[[bytes], None]) -> Iterator[bytes]:
    for chunk in chunks:
        observe(chunk)
        yield chunk


def _link(response: httpx2.Response, relation: str) -> str | None:
    links = response.links.values()
    return next((link["url"] for link in links if relation in link.get("rel", "").lower().split()), None)
