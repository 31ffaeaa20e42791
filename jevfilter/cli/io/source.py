"""Decodes a file, and yields it in bounded pieces."""

from __future__ import annotations

import io
import logging
import re
from collections.abc import Iterable, Iterator

from jevfilter._util.encoding import unicode_encoding
from jevfilter.cli.io.rows import MAX_ROW_CHARACTERS, InputError, RowError

logger = logging.getLogger("jevfilter")

PIECE_CHARACTERS = 65_536
EXCERPT_CHARACTERS = 200

_RAW_BYTE = re.compile("[\udc80-\udcff]")
_RUN_OF_HIGH_BYTES = re.compile(rb"[\xc0-\xff]{3}|[\x80-\xff]{4}")
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
}


class Source:
    """A text stream whose encoding is given, marked in the file, or else UTF-8 or Windows-1252."""

    def __init__(self, file: io.BufferedReader, encoding: str | None) -> None:
        head = file.peek(4)[:4]
        for magic, kind in _NOT_TEXT.items():
            if head.startswith(magic):
                raise InputError(f"it is {kind}. Save it as CSV or JSON Lines.")
        self._encoding = encoding or unicode_encoding(head)
        self._may_guess = encoding is None and self._encoding == "utf-8-sig"
        self._guessed = False
        self._stream = io.TextIOWrapper(file, self._encoding, "surrogateescape", newline="")

    def pieces(self) -> Iterator[str]:
        """Yield lines with their endings, a long one in several pieces."""
        try:
            piece = self._stream.readline(PIECE_CHARACTERS).removeprefix("\ufeff")
            while piece:
                following = None
                if len(piece) >= PIECE_CHARACTERS - 1 and piece.endswith("\r"):
                    # The cut may have fallen inside "\r\n".
                    following = self._stream.readline(PIECE_CHARACTERS)
                    if following == "\n":
                        piece, following = piece + "\n", None
                yield piece
                piece = following or self._stream.readline(PIECE_CHARACTERS)
        except UnicodeError:
            raise InputError(f"it is not valid {self._encoding}. Use --encoding.") from None

    def decoded(self, text: str) -> str:
        """Settle the bytes in one row's text that the stream could not decode."""
        if not _RAW_BYTE.search(text):
            self._may_guess &= text.isascii()  # A file with real UTF-8 in it is UTF-8.
            return text
        data = text.encode("utf-8", "surrogateescape")
        # Western text has few accents in a row. Other scripts would turn into nonsense.
        if self._may_guess and not _RUN_OF_HIGH_BYTES.search(data):
            western = data.decode("cp1252", "replace")
            if "\ufffd" not in western:
                if not self._guessed:
                    logger.warning("Not UTF-8: reading Windows-1252. If wrong, use --encoding.")
                self._guessed = True
                return western
        name = self._encoding.removesuffix("-sig").upper()
        raise RowError(f"the row is not valid {name}. Name the file's encoding with --encoding")


class Gathered:
    """One row's text, collected piece by piece, and abandoned once it is too large."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self.size = 0

    def add(self, piece: str) -> None:
        self.size += len(piece)
        if self.size <= MAX_ROW_CHARACTERS + PIECE_CHARACTERS + 1:
            self._parts.append(piece)

    def take(self) -> str:
        """Return the text and start again. An abandoned text is still over the limit."""
        text = "".join(self._parts)
        self._parts, self.size = [], 0
        return text


def numbered_lines(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Join pieces into lines, counting from 1."""
    line, number = Gathered(), 1
    for piece in pieces:
        line.add(piece)
        if piece.endswith(("\n", "\r")):
            yield number, line.take()
            number += 1
    if line.size:
        yield number, line.take()
