"""Tokenises users' text so that it stays text."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tokenizers import Tokenizer

from jevfilter.text.strings import without_surrogates

Ids = tuple[int, ...]

# Long texts are tokenised in chunks, which bounds memory and lets other threads run between them.
_CHUNK_CHARACTERS = 20_000
_REMEMBERED_CHARACTERS = 1000
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")


@dataclass
class Tokens:
    ids: list[int] = field(default_factory=list)
    offsets: list[tuple[int, int]] = field(default_factory=list)

    unknown_letters: int = 0
    """How many of the text's letters the vocabulary has no token for."""


@dataclass(frozen=True)
class PairTemplate:
    """The control tokens around two texts, and the texts' segment ids."""

    before: Ids
    between: Ids
    after: Ids
    second_type: int


class PlainTokenizer:
    """Never turns text into a control token: `[SEP]` in a document is five characters."""

    def __init__(self, path: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(path))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._remembered = functools.lru_cache(128)(self.encode)
        self._unknown = {self._tokenizer.token_to_id(token) for token in _UNKNOWN_TOKENS}
        self._control = {
            number
            for number, token in self._tokenizer.get_added_tokens_decoder().items()
            if len(token.content.strip()) > 1 and (token.special or token.content[0] in "<[")
        }

    def encode(self, text: str) -> Tokens:
        tokens = Tokens()
        for base, chunk in _chunks(without_surrogates(text)):
            encoding = self._tokenizer.encode(chunk, add_special_tokens=False)
            offsets = [(base + start, base + end) for start, end in encoding.offsets]
            if self._control.isdisjoint(encoding.ids) and self._unknown.isdisjoint(encoding.ids):
                tokens.ids += encoding.ids
                tokens.offsets += offsets
                continue
            for number, (start, end) in zip(encoding.ids, offsets, strict=True):
                ids = [number]
                if number in self._unknown and text[start:end].strip() not in _UNKNOWN_TOKENS:
                    tokens.unknown_letters += sum(map(str.isalpha, text[start:end]))
                elif number in self._control:
                    ids = self._spelt_out(self._tokenizer.id_to_token(number) or "")
                tokens.ids += ids
                tokens.offsets += [(start, end)] * len(ids)
        return tokens

    def part(self, text: str) -> Tokens:
        """Tokenise a part of a prompt. Short ones recur with every passage, and are remembered."""
        return (self._remembered if len(text) < _REMEMBERED_CHARACTERS else self.encode)(text)

    def ids(self, text: str) -> Ids:
        return tuple(self.part(text).ids)

    def template(self, text: str, *, wrapped: bool = False) -> Ids:
        """Tokenise our own text, control tokens included. Never pass a user's text."""
        return tuple(self._tokenizer.encode(text, add_special_tokens=wrapped).ids)

    def token(self, text: str) -> int | None:
        """The id of a control token, if the vocabulary has it."""
        number: int | None = self._tokenizer.token_to_id(text)
        return number

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def is_unknown(self, number: int) -> bool:
        return number in self._unknown

    def is_blank(self, number: int) -> bool:
        """Whether a token says nothing: white space, or the unknown token."""
        return number in self._unknown or not self._tokenizer.decode([number]).strip()

    def frame(self) -> tuple[Ids, Ids]:
        """The control tokens before and after a single text."""
        wrapped, bare = self.template("a", wrapped=True), self.template("a")
        start = wrapped.index(bare[0])
        return wrapped[:start], wrapped[start + len(bare) :]

    def pair_template(self) -> PairTemplate:
        pair = self._tokenizer.encode("a", "b")
        first = [i for i, sequence in enumerate(pair.sequence_ids) if sequence == 0]
        second = [i for i, sequence in enumerate(pair.sequence_ids) if sequence == 1]
        return PairTemplate(
            before=tuple(pair.ids[: first[0]]),
            between=tuple(pair.ids[first[-1] + 1 : second[0]]),
            after=tuple(pair.ids[second[-1] + 1 :]),
            second_type=pair.type_ids[second[0]],
        )

    def _spelt_out(self, token: str) -> list[int]:
        # The tokenizer's own switch for this is not enough: a Unigram vocabulary also holds its
        # control tokens as ordinary pieces.
        parts = (token[:1], token[1:-1], token[-1:])
        ids = [number for part in parts for number in self.template(part)]
        return [n for n in ids if n not in self._control or n in self._unknown]


def _chunks(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    while start < len(text):
        end = start + _CHUNK_CHARACTERS
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        yield start, text[start:end]
        start = end
