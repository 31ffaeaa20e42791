"""Finds keys, tokens and passwords."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

from jevfilter.text.detectors import Match
from jevfilter.text.detectors.patterns import matches

# Those of detect-secrets that know a token by its form. They run in RE2, and never call out.
_PLUGINS = {
    *("aws", "azure_storage_key", "discord", "github_token", "gitlab_token", "jwt", "mailchimp"),
    *("openai", "pypi_token", "sendgrid", "slack", "square_oauth", "stripe", "telegram_token"),
}
_TOKENS = (
    r"\bsk-(?:proj-|ant-|or-)?[\w-]{32,}",
    r"\b(?:github_pat_\w{40,}|hf_[A-Za-z]{34}|npm_[A-Za-z\d]{36}|AIza[\w-]{35}|gsk_\w{40,})",
    r"\b(?:[rs]k_test|whsec|shpat|dop_v1)_\w{24,}",
    r"\bSK[a-f\d]{32}\b",
)
_PRIVATE_KEY = (
    r"-*BEGIN [A-Z\d ]*PRIVATE KEY(?: BLOCK)?-*"
    r"(?:(?s:.*?)-+END [A-Z\d ]*KEY(?: BLOCK)?-*|(?:(?:\s|\\n)+[\w+/=]{16,})*)"
)
_NAME = r"(?:api|access|secret|auth|private|license|client)[ _-]?(?:key|token|secret)|secret|token"
_GIVEN = r"""["']?(?:\s*(?::=|=>|[:=])\s*| (?:is|was|to):? )"""
_VALUES = (
    ("key", rf"""(?i)(?:{_NAME}){_GIVEN}["']?([\w+/.=~-]{{16,}})"""),
    ("key", r"(?i)\b(?:bearer|authorization: (?:basic|token)) ([\w+/.=~-]{16,})"),
    (
        "password",
        rf"""(?i)(?:pass(?:word|wort|wd|phrase|code)|\bpwd?){_GIVEN}("[^"\n]{{4,}}"|'[^'\n]{{4,}}'|\S{{5,}})""",
    ),
    ("password", r"://[^\s:/@]*:([^\s/@]+)@"),
)
_PLACEHOLDER = re.compile(
    r"\W*$|[<{$%]|.*(x{4}|\*{3}|\.{3}|your[_ -]|example|changeme|redacted|placeholder)"
    r"|pass(word)?$|[a-z_]+[.(\[][a-z_\"')]",
    re.IGNORECASE,
)
_ORDINARY_WORDS = re.compile(r"[A-Z]?[a-z]+([_-][a-z]+)*|[A-Z_]+")


def secrets(text: str) -> Iterator[Match]:
    for pattern in _token_patterns():
        for match in matches(pattern, text, "key"):
            if (
                "EXAMPLE" not in (token := text[match.start : match.end])
                and "xxxx" not in token.lower()
            ):
                yield match._replace(end=match.start + len(token.rstrip(".")))
    yield from matches(_PRIVATE_KEY, text, "private_key")
    for kind, pattern in _VALUES:
        for match in matches(pattern, text, kind, group=1):
            written = text[match.start : match.end].rstrip(".,;")
            value = written.strip("\"'")
            is_surely_a_value = value != written or text[match.end : match.end + 1] == "@"
            is_word = not is_surely_a_value and _ORDINARY_WORDS.fullmatch(value.rstrip("!?):"))
            if not is_word and not _PLACEHOLDER.match(value):
                start = match.start + written.index(value)
                yield Match(kind, start, start + len(value))


@functools.cache
def _token_patterns() -> list[str]:
    """Each goes on to the token's end, so that redacting leaves no part of a longer one."""
    found = list(_TOKENS)
    plugins: dict[str, Any] = get_mapping_from_secret_type_to_class()
    for plugin in plugins.values():
        if plugin.__module__.rpartition(".")[2] in _PLUGINS:
            for pattern in plugin().denylist:
                source = pattern.pattern.replace(r"(?!\w)", "").replace(",1024}", ",}")
                flags = "(?i)" if pattern.flags & re.IGNORECASE else ""
                found.append(rf"{flags}\b(?:{source})[\w.+/=-]*")
    return found
