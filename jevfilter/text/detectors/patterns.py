"""Regular expressions in RE2, which never backtracks."""

import functools
from collections.abc import Iterator
from typing import Any

import re2

from jevfilter.text.detectors import Match
from jevfilter.text.strings import without_surrogates


@functools.lru_cache(1024)
def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(
            f"a pattern is not valid RE2 ({reason}). It has no look-around or back-references"
        ) from None


def matches(pattern: str, text: str, kind: str, group: int = 0) -> Iterator[Match]:
    for match in compiled(pattern).finditer(without_surrogates(text)):
        start, end = match.span(group)
        if start < end:
            yield Match(kind, start, end)
