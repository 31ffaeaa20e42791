"""The keys of a rule that finds things in a text, and asks no judge."""

from typing import Any, Literal

from pydantic import Field, field_validator

from jevfilter._util.model import Model
from jevfilter.core.errors import require_extra
from jevfilter.text.detectors.word_lists import WordList

Kind = Literal[
    "name", "address", "email", "phone", "card", "bank", "national_id",
    "key", "password", "private_key",
]  # fmt: skip

KEYS = ("words", "patterns", "allowed_domains", "banned_domains", "find")
_LIBRARIES = ("detect_secrets", "linkify_it", "phonenumbers", "re2", "stdnum")


def one_or_many(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


class Detector(Model):
    words: tuple[str, ...] = Field(default=(), repr=False)
    """Words and phrases. One that ends in `*` also matches longer words."""

    patterns: tuple[str, ...] = Field(default=(), max_length=1000, repr=False)
    """Regular expressions, in RE2's syntax."""

    allowed_domains: tuple[str, ...] | None = None
    """Any link to another domain is a finding."""

    banned_domains: tuple[str, ...] = ()

    find: tuple[Kind, ...] = ()
    """Kinds of personal data and secrets."""

    redact: bool = Field(default=False, strict=True)
    """Also give the text with this rule's findings replaced."""

    @property
    def detects(self) -> bool:
        """Whether it is such a rule."""
        return bool(self.words) or self.needs_libraries

    @property
    def needs_libraries(self) -> bool:
        has_domains = self.allowed_domains is not None or self.banned_domains
        return bool(self.patterns or has_domains or self.find)

    _one_or_several = field_validator(*KEYS, mode="before")(one_or_many)

    def model_post_init(self, _: object, /) -> None:
        if self.redact and not self.detects:
            raise ValueError(f"`redact` needs something to find: one of {', '.join(KEYS)}")
        WordList(self.words)
        if self.needs_libraries:
            require_extra("A rule with patterns, domains or `find`", "detectors", *_LIBRARIES)
            from jevfilter.text.detectors import links, patterns

            for pattern in self.patterns:
                patterns.compiled(pattern)
            for domain in (*(self.allowed_domains or ()), *self.banned_domains):
                links.listed(domain)
