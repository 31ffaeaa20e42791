"""Finds links, and tells which domain each leads to."""

import functools
import re
from collections.abc import Collection, Iterator
from urllib.parse import unquote

from linkify_it.tlds import TLDS

from jevfilter.text.detectors import Match
from jevfilter.text.detectors.patterns import compiled, matches
from jevfilter.text.strings import without_surrogates

_DOT = r"(?:[.。．｡]| ?[\[(] ?(?:\.|dot) ?[\])] ?)"
_REST = r"""(?:[/\\?#][^\s<>"'()\[\]]*)?"""
_WITH_SCHEME = (
    rf"""(?i)(?:h(?:tt|xx)ps?|ftp):[/\\]+((?:[^\s/\\?#<>"'()\[\],;|*`]|{_DOT})+){_REST}"""
)
_BARE = rf"(?i)(?:[\pL\pN][\pL\pN-]*{_DOT})+\pL[\pL\pN-]+"
_ENDINGS = frozenset(ending.lower() for ending in TLDS)
# Real endings that, with no scheme or path, are far more often a file's or a sentence's.
_AMBIGUOUS = re.compile(
    r"py|md|sh|rs|pl|ps|so|cc|zip|mov|java|id|name|in|is|it|at|to|no|my|do|be|am|as|by|how|you|now"
)
_USUAL = re.compile(r"com|net|org|info|biz|xyz|top|site|online|shop|app|dev|link|club|live|\w\w")


@functools.lru_cache(4096)
def normalised(domain: str) -> str:
    """Lower case and Punycode, as a browser would look it up."""
    host = re.sub(_DOT, ".", unquote(domain), flags=re.IGNORECASE).strip(".!").lower()
    try:
        return host.encode("idna").decode()
    except UnicodeError:
        return host


def listed(entry: str) -> str:
    """Read a list's entry, which people also write as a URL or with a wildcard."""
    domain = normalised(re.sub(r"^(\w+://)?(\*\.|www\.)?|/$", "", entry.strip()))
    if not re.fullmatch(r"[a-z\d._-]+", domain):
        raise ValueError(f"{entry!r} is not a domain. Write it like example.com, with no path")
    return domain


def links(text: str, allowed: Collection[str] | None, banned: Collection[str]) -> Iterator[Match]:
    """Those to a banned domain, or outside the allowed ones. A domain covers its subdomains."""
    for host, is_sure, match in _hosts(without_surrogates(text)):
        labels = host[-253:].split(".")
        parents = {".".join(labels[n:]) for n in range(len(labels))}
        if not parents.isdisjoint(banned) or (
            is_sure and allowed is not None and parents.isdisjoint(allowed)
        ):
            yield match


def _hosts(text: str) -> Iterator[tuple[str, bool, Match]]:
    """Each host, and whether it is surely a link."""
    rest = list(text)
    for found in compiled(_WITH_SCHEME).finditer(text):
        start, end = found.span()
        rest[start:end] = " " * (end - start)
        host = re.sub(r":\d*$", "", found.group(1).rpartition("@")[2])
        end = start + len(found.group().rstrip(".,;:!?"))
        yield normalised(host[-1000:]), True, Match("link", start, end)
    for match in matches(_BARE, "".join(rest), "link"):
        written, after = text[match.start : match.end], text[match.end : match.end + 1]
        host = normalised(written[-1000:])
        ending = host.rpartition(".")[2]
        is_plain = _USUAL.fullmatch(ending) and not _AMBIGUOUS.fullmatch(ending)
        is_marked = after == "/" or host.startswith("www.")
        if after != "@" and text[match.start - 1 : match.start] != "@":
            yield host, ending in _ENDINGS and bool(is_plain or is_marked), match
