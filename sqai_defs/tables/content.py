"""The bytes of one file or response: gunzipped, metered and, for text formats, in UTF-8."""

import codecs
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Self

from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.tables.errors import invalid
from sqai_defs.tables.limits import MIB

BLOCK_BYTES = 2 * MIB

_GZIP = b"\x1f\x8b"
_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


@dataclass
class Content:
    place: str
    chunks: Iterator[bytes]
    spend: Callable[[int], object]
    """Told of decoded bytes before they are used."""
    file: IO[bytes] | None = None

    @classmethod
    def of_file(cls, place: str, file: IO[bytes], spend: Callable[[int], object]) -> Self:
        return cls(place, iter(partial(file.read, BLOCK_BYTES), b""), spend, file)

    def pieces(self) -> Iterator[bytes]:
        # Twice, since a server may compress a .gz file again in transit.
        for piece in _gunzipped(_gunzipped(self.chunks, self.place), self.place):
            self.spend(len(piece))
            yield piece

    def blocks(self) -> Iterator[bytes]:
        return joined(self.pieces(), BLOCK_BYTES)

    def text(self, encoding: str | None) -> Iterator[bytes]:
        """Blocks of valid UTF-8 with no byte order mark."""
        blocks = self.blocks()
        first = next(blocks, b"")
        name = codecs.lookup(next((name for mark, name in _MARKS if first.startswith(mark)), encoding or "utf-8")).name
        decoder = codecs.getincrementaldecoder(name)()
        offset = 0
        for block in chain([first], blocks, [b""]):
            if name == "utf-8" and block.isascii() and not decoder.getstate()[0]:
                yield block
            else:
                try:
                    yield decoder.decode(block, final=not block).encode()
                except UnicodeError as error:
                    raise self._not_text(name, offset, block[: getattr(error, "start", 0)]) from None
            offset += len(block)

    def _not_text(self, encoding: str, offset: int, before: bytes) -> SlotFailure:
        line = before.count(b"\n") + 1
        where = f"byte {offset + len(before)}" if offset else f"line {line}"
        return invalid(
            f"{self.place}, {where}: the bytes are not {encoding.upper()} text. "
            "Set `encoding` (Excel in Western Europe and the Americas writes cp1252), or `format` if it isn't text."
        )

    @contextmanager
    def seekable(self) -> Iterator[tuple[IO[bytes], Callable[[int], None]]]:
        """The content as a file, and the function to tell of the bytes decoded from it."""
        if self.file is not None:
            is_plain = self.file.read(2) != _GZIP
            self.file.seek(0)
            if is_plain:
                yield self.file, self._spend_beyond(0)
                return
        with tempfile.SpooledTemporaryFile(4 * MIB) as copy:
            for block in self.blocks():
                copy.write(block)
            paid = copy.tell()
            copy.seek(0)
            yield copy, self._spend_beyond(paid)

    def _spend_beyond(self, paid: int) -> Callable[[int], None]:
        """A copy is charged as it arrives, so that an endless one stops. It isn't charged again when decoded."""

        def spend(size: int) -> None:
            nonlocal paid
            self.spend(max(size - paid, 0))
            paid = max(paid - size, 0)

        return spend


def joined(chunks: Iterator[bytes], least: int) -> Iterator[bytes]:
    """The same bytes in blocks of at least that size, but for the last."""
    pending: list[bytes] = []
    size = 0
    for chunk in chunks:
        pending.append(chunk)
        size += len(chunk)
        if size >= least:
            block, pending, size = b"".join(pending), [], 0
            yield block
    if size:
        yield b"".join(pending)


def _gunzipped(chunks: Iterator[bytes], place: str) -> Iterator[bytes]:
    head = b""
    while len(head) < len(_GZIP) and (chunk := next(chunks, None)) is not None:
        head += chunk
    if not head.startswith(_GZIP):
        yield head
        yield from chunks
        return
    member = zlib.decompressobj(wbits=31)
    for data in chain([head], chunks):
        while data:
            if member.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                member = zlib.decompressobj(wbits=31)
            try:
                yield member.decompress(data, MIB)
            except zlib.error:
                raise invalid(f"{place} is damaged: its gzip data doesn't decompress. Fetch it again.") from None
            data = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        raise invalid(f"{place} is cut short: its gzip data has no end. Fetch it again.")
