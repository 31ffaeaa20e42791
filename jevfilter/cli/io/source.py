"""Decodes a file, and yields it in bounded pieces."""

import io
import json
import logging
import re
from collections.abc import Iterable, Iterator

from jevfilter.cli.io.rows import MAX_ROW_CHARACTERS, InputError, RowError

logger = logging.getLogger("jevfilter")

PIECE_CHARACTERS = 65_536
EXCERPT_CHARACTERS = 200

_RAW_BYTE = re.compile("[\udc80-\udcff]")
_NOT_WESTERN = re.compile("\ufffd|[\xc0-\xff]{3}|[^\0-\x7f]{4}")
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
}


class Source:
    """A text stream. Bytes that it cannot decode stay escaped, so that only their row suffers."""

    def __init__(self, file: io.BufferedReader, encoding: str | None) -> None:
        head = file.peek(4)[:4]
        for magic, kind in _NOT_TEXT.items():
            if head.startswith(magic):
                raise InputError(f"it is {kind}. Save it as CSV or JSON Lines.")
        self._given, self._has_warned = encoding, False
        self._encoding = encoding or json.detect_encoding(head)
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
        """A row that is not UTF-8 is Windows-1252, or else an error."""
        if not (raw := len(_RAW_BYTE.findall(text))):
            return text
        valid = len(text) - len(text.encode("ascii", "ignore")) - raw
        data = text.encode("utf-8", "surrogateescape")
        western = data.decode("cp1252", "replace")
        # Damaged UTF-8 and other scripts are refused, since they would be judged as nonsense.
        if not self._given and valid < raw and not _NOT_WESTERN.search(western):
            if not self._has_warned:
                logger.warning("Not UTF-8: reading Windows-1252. If wrong, use --encoding.")
            self._has_warned = True
            return western
        name = self._encoding.removesuffix("-sig").upper()
        raise RowError(f"the row is not valid {name}. Name the file's encoding with --encoding")


def numbered_lines(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Join pieces into lines, counting from 1. A line over the limit is cut soon after it."""
    line, number = io.StringIO(newline=""), 1
    for piece in pieces:
        if line.tell() <= MAX_ROW_CHARACTERS:
            line.write(piece)
        if piece.endswith(("\n", "\r")):
            yield number, line.getvalue()
            line, number = io.StringIO(newline=""), number + 1
    if line.tell():
        yield number, line.getvalue()
