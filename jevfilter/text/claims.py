"""Finds the claims in an LLM's answer, and words each so that it stands alone."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from jevfilter.core.answers import Span
from jevfilter.text.assertions import asserted, without_citations
from jevfilter.text.sentences import sentences
from jevfilter.text.words import terms, words

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_PRONOUN = re.compile(r"(It|They|He|She|Its|Their|His|Her)(?= )")
_SUBJECT = re.compile(
    r"(?!(?:It|They|He|She|You|We|I|There|This|If|When|In|On|To|For)\b)((?:[\w'’-]+ ){1,6}?)"
    r"(?:is|are|was|were|has|have|had|can|cannot|will|may|must|does|do|did|costs?|said)\b"
)
_YES_OR_NO = re.compile(r"(yes|yeah|yep|no|nope)\W*", re.IGNORECASE)
_CLOSED_QUESTION = re.compile(
    r"(can|could|do|does|did|is|are|was|were|will|must|should|may|has|have) "
    r"((?:the|an?|my|your|this|these) \w+|\w+) ([^?]+)\?*",
    re.IGNORECASE,
)
_SHORT_ANSWER_WORDS = 4
_FRAGMENT_WORDS = 7
_LONGEST_HEADING = 120
_LONGEST_QUERY = 300
_LONGEST_CLAIM = 500


@dataclass(frozen=True)
class Claim:
    span: Span
    text: str = field(repr=False)
    """Its own words, without markup, citation marks or a preamble."""
    statement: str = field(repr=False)
    """With its heading, its subject or its question."""
    cites: tuple[int, ...] = ()
    """The sources that its marks name, as they are numbered there."""
    topic: str = field(default="", repr=False)
    """Words around it that help to find its evidence."""
    is_short_answer: bool = False
    """It means nothing without the question, which is then its `topic`."""


@dataclass(frozen=True)
class _Block:
    kind: str
    """`heading`, `item`, `row` or `prose`."""
    span: Span
    source: str
    """Its Markdown, or for a row its cells in words."""


@functools.cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # An indented line in an answer is seldom code, and a tag must not hide what follows it.
    return MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "reference"])


def has_code(answer: str) -> bool:
    return any(token.type == "fence" for token in _markdown().parse(answer))


def claims_of(answer: str, query: str = "") -> list[Claim]:
    found: list[Claim] = []
    heading, query = "", " ".join(query.split())[-_LONGEST_QUERY:]
    for block in _blocks(answer):
        is_listed, first = block.kind in {"item", "row"}, len(found)
        for span, source in _sentences(answer, block):
            plain, cites = without_citations(_plain(source))
            text = asserted(plain)
            introduces = block.kind == "heading" or plain.endswith((":", "："))
            if introduces and (not is_listed or len(words(plain)) <= _FRAGMENT_WORDS):
                heading = text.rstrip(":：") if len(text) < _LONGEST_HEADING else ""
                if not any(map(str.isdigit, text)) and len(words(text)) <= 2 * _FRAGMENT_WORDS:
                    continue
            if not text:
                if cites and len(found) > first:  # A mark after the full stop.
                    found[-1] = replace(found[-1], cites=(*found[-1].cites, *cites))
                continue
            statement, before = text, found[-1].statement if found else ""
            if (pronoun := _PRONOUN.match(text)) and (subject := _SUBJECT.match(before)):
                own = "'s" if pronoun[0] in {"Its", "Their", "His", "Her"} else ""
                statement = subject[1].strip() + own + text[pronoun.end() :]
            elif is_listed and heading and not introduces and len(words(text)) <= _FRAGMENT_WORDS:
                statement = f"{heading}: {text}"
            topic = before if pronoun else heading if is_listed else ""
            found.append(Claim(span, text, statement, cites, topic))
    if len(found) > 1:  # "Yes." only sums up what follows it.
        found = [claim for claim in found if not _YES_OR_NO.fullmatch(claim.text)]
    if query and found and len(words(found[0].text)) <= _SHORT_ANSWER_WORDS:
        is_alone = len(found) == 1 or len(terms(found[0].text)) == 1
        if is_alone and found[0].statement == found[0].text:
            found[0] = _as_answer(found[0], query)
    return found


def _as_answer(claim: Claim, query: str) -> Claim:
    verdict, closed = _YES_OR_NO.fullmatch(claim.text), _CLOSED_QUESTION.fullmatch(query)
    if verdict and closed:
        verb, subject, rest = closed.groups()
        negation = " not" if verdict[1].lower().startswith("n") else ""
        statement = f"{subject[0].upper()}{subject[1:]} {verb.lower()}{negation} {rest}."
        return replace(claim, text=rest, statement=statement, topic=query, is_short_answer=True)
    return replace(
        claim,
        statement=f"{query.rstrip('?')}? The answer is {claim.text}",
        topic=query,
        is_short_answer=True,
    )


def _blocks(answer: str) -> Iterator[_Block]:
    starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", answer)), len(answer)]
    tokens, depth = _markdown().parse(answer), 0
    header: list[str] = []
    cells: list[str] | None = None
    row = Span(start=0, end=0)
    for index, token in enumerate(tokens):
        lines = Span(start=starts[token.map[0]], end=starts[token.map[1]]) if token.map else row
        depth += token.nesting if token.type.startswith("list_item") else 0
        if token.type == "table_open":
            header = []
        elif token.type == "tr_open":
            cells, row = [], lines
        elif token.type == "tr_close" and cells is not None:
            if header:
                named = (
                    f"{name}: {cell}"
                    for name, cell in zip(header[1:], cells[1:], strict=False)
                    if cell
                )
                yield _Block("row", row, ", ".join([cells[0], *named]))
            header, cells = header or cells, None
        elif token.type == "inline" and cells is not None:
            cells.append(token.content)
        elif token.type == "inline":
            is_bold = re.fullmatch(r"\*\*[^*.\d]+\*\*:?", token.content) and index + 2 < len(tokens)
            is_heading = tokens[index - 1].type == "heading_open" or (is_bold and not depth)
            yield _Block(
                "heading" if is_heading else "item" if depth else "prose", lines, token.content
            )


def _sentences(answer: str, block: _Block) -> Iterator[tuple[Span, str]]:
    """The parser gives places only by line, so the block's start is looked up in the answer."""
    at, end = block.span.start, block.span.end
    if block.kind == "row":
        yield Span(start=at, end=at + len(answer[at:end].rstrip())), block.source
        return
    at = max(at, answer.find(block.source.partition("\n")[0].strip(), at, end))
    # A line break inside a sentence ends nothing.
    text = re.sub(r"(?<=[a-z,])\r?\n[ >]*(?=[a-z(])", lambda m: " " * len(m[0]), answer[at:end])
    if block.kind == "heading":
        text = text[: len(block.source)]
    for span in sentences(text):
        for part in re.finditer(
            rf"(?s)\S.{{0,{_LONGEST_CLAIM}}}(?<=\S)(?!\S)|\S{{1,{_LONGEST_CLAIM}}}",
            text[span.start : span.end],
        ):
            start = at + span.start + part.start()
            yield Span(start=start, end=start + len(part[0])), part[0].lstrip(">•· ")


def _plain(source: str) -> str:
    (inline,) = _markdown().parseInline(source)
    parts = (t.content for t in inline.children or () if t.type in {"text", "code_inline", "image"})
    return " ".join("".join(parts).replace("**", "").split())
