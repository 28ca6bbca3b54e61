"""The keys by which APIs conventionally say that a response is one page of several."""

import re
from collections.abc import Iterator
from typing import Any

from sqai_defs.tables.documents import Document
from sqai_defs.tables.names import folded

_POINTER = re.compile(r"(@odata)?next(page|records)?(ur[il]|link|cursor|token)?|continuation(token)?")
_HAS_MORE = re.compile(r"has(more|next)(pages?|results)?|(is)?truncated|exceededtransferlimit")
_IS_LAST = re.compile(r"islast(page)?|last|done")
_PAGES = re.compile(r"(total|num)pages|pagecount")
_ROWS = re.compile(r"total(count|results|records|elements|items|rows|size)")
_HAS_EARLIER = re.compile(r"(has)?prev(ious)?(page)?(url|link)?")
_COMMON_WORDS = ("next", "previous", "prev", "first", "last", "done", "truncated")
_ABOUT_PAGING = re.compile(r"^$|link|meta|pag|cursor", re.IGNORECASE)
_DEPTH = 4
_WIDEST_ENVELOPE = 50


def of_later_page(document: Document | None, rows: int | None) -> str | None:
    """Pointers and counts are signs only on a sole page, which has `rows`: after paging, they may be left over."""
    for path, key, value in _envelope(document):
        if (value is True and _HAS_MORE.fullmatch(key)) or (value is False and _IS_LAST.fullmatch(key)):
            return f"`{path}`"
        if rows is not None and value:
            most = 1 if _PAGES.fullmatch(key) else rows if _ROWS.fullmatch(key) else None
            if _POINTER.fullmatch(key) or (most is not None and type(value) is int and value > most):
                return f"`{path}`"
    return None


def of_earlier_page(document: Document | None) -> str | None:
    for path, key, value in _envelope(document):
        if (value and _HAS_EARLIER.fullmatch(key)) or (value is False and key in ("first", "isfirst")):
            return f"`{path}`"
    return None


def _envelope(document: Document | None, parent: str = "", depth: int = 1) -> Iterator[tuple[str, str, Any]]:
    """The path, folded key and value of each member outside the lists. An object's value is its keys."""
    if document is None:
        return
    keys = document.keys(parent)
    for key in keys if len(keys) <= _WIDEST_ENVELOPE or not parent else ():
        path = f"{parent}.{key}" if parent else key
        if not document.is_list(path) and (folded(key) not in _COMMON_WORDS or _ABOUT_PAGING.search(parent)):
            members = document.keys(path)
            yield path, folded(key), members or document.get(path)
            if members and depth < _DEPTH:
                yield from _envelope(document, path, depth + 1)
