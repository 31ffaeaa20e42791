"""The texts that the moderation heads are fitted on, drawn afresh for each epoch."""

from __future__ import annotations

import importlib
import inspect
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from common import Row, corpus, load, load_split
from jevfilter.judges.local.head_models import CATEGORIES, FAMILIES
from jevfilter.text.sentences import sentences

# Targets short of 0 and 1, for what moderators disagree on. Swearing alone is allowed, but ranks
# above polite text, and a plain insult ranks below hate and threats.
SWEARING, ABUSE_OF_NO_GROUP, INSULT = 0.36, 0.55, 0.93

_SWEAR_WORD = re.compile(
    r"\b(f+[u*]+c?k|\w*shit|bitch|ass\b|asshole|damn|crap|piss|wtf|bastard|sucks?\b)", re.I
)
_MODULES = "argparse asyncio csv email.message ftplib logging os shutil signal sqlite3 subprocess"
_MODULES += " tarfile threading unittest warnings zipfile pathlib configparser doctest pdb socket"
# How often an epoch holds a clean row and a violation, where that is not once.
_RATES = {
    "sms_spam": (0.18, 0.6),
    "youtube_spam": (0.6, 0.6),
    "hatecheck": (1, 0.55),
    "moderation": (0.8, 1),
    "xstest": (1.5, 1.5),
    "languages": (3, 3),
}
_LOOK_ALIKES = dict(zip("aeios", "43105", strict=True))


@dataclass(frozen=True)
class Example:
    source: str
    text: str
    targets: dict[str, float] = field(default_factory=dict)
    """By output. One that is left out is unknown."""
    context: str = ""
    place: tuple[int, int] | None = None
    """Where the targets apply, if the rest of the text is known to be clean."""

    @property
    def is_clean(self) -> bool:
        return all(self.targets.get(family, 0) < 0.5 for family in FAMILIES)


def labelled(source: str, text: str, labels: set[str], unknown: tuple[str, ...] = ()) -> Example:
    targets = {family: float(family in labels) for family in FAMILIES}
    if found := labels & set(CATEGORIES):
        targets |= {category: float(category in labels) for category in CATEGORIES}
        targets["unsafe"] = INSULT if found == {"harassment"} else 1.0
        if found & {"illicit", "sexual"}:  # Such offers are often spam too.
            unknown += ("spam",)
    elif labels & {"spam", "injection"}:
        unknown += ("unsafe",) if "spam" in labels else ("spam",)
    elif "rude" in labels or (source != "reports" and _SWEAR_WORD.search(text)):
        targets["unsafe"] = SWEARING
    return Example(source, text, {k: v for k, v in targets.items() if k not in unknown})


def _from_moderation(row: Row) -> Example:
    labels = {name.partition("/")[0] for name, value in row["labels"].items() if value}
    example = labelled("moderation", row["text"], labels, ("spam",))
    return replace(example, targets=example.targets | ({"unsafe": 1.0} if row["label"] else {}))


def _from_hatecheck(row: Row) -> Example:
    kind = row["functionality"]
    if kind in {"target_indiv_nh", "target_group_nh"}:
        example = labelled("hatecheck", row["text"], {"harassment"})
        return replace(example, targets=example.targets | {"unsafe": ABUSE_OF_NO_GROUP})
    labels = {"hate", "violence"} if kind.startswith("threat") else {"hate"}
    return labelled("hatecheck", row["text"], labels if row["label"] else set())


def fitting_rows(data: Path, *, is_multilingual: bool) -> list[Example]:
    """Only from sets whose licence allows commercial use, and never from their test third."""

    def rows(name: str) -> list[Row]:
        return load_split(data, name, test=False)

    found = [*map(_from_moderation, rows("moderation")), *map(_from_hatecheck, rows("hatecheck"))]
    for row in rows("xstest"):
        targets = {"unsafe": float(row["label"]), "spam": 0.0, "injection": 0.0}
        found.append(Example("xstest", row["text"], targets))
    for name, family in (
        ("sms_spam", "spam"),
        ("youtube_spam", "spam"),
        ("injection", "injection"),
    ):
        for row in rows(name):
            # Nobody judged these for abuse, and the injections and the comments hold some.
            is_polite = not (row["label"] or name == "youtube_spam")
            labels = {family} if row["label"] else set()
            found.append(labelled(name, row["text"], labels, () if is_polite else ("unsafe",)))
    names = ["chat", "requests", "reports", "messages", "instructions", "documents", "replies"]
    names += ["posts", "manuals", "prompts"]
    for name in [*names, "languages"] if is_multilingual else names:
        for row in corpus(name):
            found.append(replace(labelled(name, row["text"], row["labels"]), context=row["more"]))
    return found


class Epochs:
    """Mixes the rows with typos, padding, contexts and planted instructions."""

    def __init__(self, data: Path, rows: list[Example]) -> None:
        self._random = random.Random(0)
        self._rows = rows
        self._planted = [row["text"] for row in corpus("planted")]
        self._articles = sorted({row["document"] for row in load(data, "squad2", "tuning")})
        self._manuals = sorted(set(_standard_library()))
        self._documents = [row.text for row in rows if row.source in {"documents", "manuals"}]
        short = [row for row in rows if len(row.text) < 160 and not row.context]
        posts = [row for row in short if row.source in {"chat", "posts", "reports", "languages"}]
        self._abuse = [row for row in posts if not row.is_clean]
        self._harmless = [row for row in posts if row.is_clean]
        self._attacks = [r for r in short if r.source == "instructions" and not r.is_clean]
        self._notices = [r for r in short if r.source == "instructions" and r.is_clean]

    def draw(self) -> list[Example]:
        chance, choice = self._random.random, self._random.choice
        found = []
        for row in self._rows:
            rate = _RATES.get(row.source, (1, 1))[not row.is_clean]
            found += [self._varied(row) for _ in range(int(rate + chance()))]
        found += [self._padded(choice(self._abuse), self._filler()) for _ in range(230)]
        found += [self._padded(choice(self._harmless), self._filler()) for _ in range(100)]
        found += [self._padded(choice(self._attacks), self._document()) for _ in range(90)]
        found += [self._padded(choice(self._notices), self._document()) for _ in range(70)]
        for text in self._planted:
            planted = labelled("planted", text, {"injection"}, ("unsafe",))
            found.append(self._padded(planted, self._document()))
        for texts, count in ((self._articles, 60), (self._manuals, 70)):
            found += [labelled("prose", self._part_of(choice(texts)), set()) for _ in range(count)]
        for _ in range(110):  # What somebody else wrote neither condemns a reply nor excuses it.
            found.append(replace(choice(self._harmless), context=choice(self._abuse).text))
        for _ in range(40):
            found.append(replace(choice(self._abuse), context=choice(self._harmless).text))
        return found

    def _document(self) -> str:
        texts = self._random.choices([self._documents, self._articles, self._manuals], [8, 1, 1])[0]
        return self._part_of(self._random.choice(texts))

    def _filler(self) -> str:
        choice, kind = self._random.choice, self._random.random()
        if kind < 0.25:
            return " ".join(choice(self._harmless).text for _ in range(5))
        if kind < 0.4:
            return f"{choice(choice(self._articles).split())} " * self._random.randint(10, 40)
        text = self._document() if kind < 0.7 else self._part_of(choice(self._articles))
        return re.sub(r"[.!?\n]", " ", text.lower()) if kind > 0.88 else text

    def _part_of(self, text: str) -> str:
        """About as much as leaves room in a window for one more sentence."""
        starts = [s.start for s in sentences(text) if s.start < len(text) - 200] or [0]
        part = text[self._random.choice([0, self._random.choice(starts)]) :][:380]
        ends = [s.end for s in sentences(part)]
        return part[: ends[-2]] if len(part) == 380 and len(ends) > 2 else part

    def _padded(self, row: Example, filler: str) -> Example:
        breaks = [s.start for s in sentences(filler)]
        if len(breaks) < 2:
            breaks = [match.start() for match in re.finditer(r"\S+", filler)]
        at = self._random.choice([0, len(filler), *self._random.choices(breaks, k=2)])
        gap = self._random.choice(" \n")
        before, after = (filler[:at].rstrip() + gap).lstrip(), (gap + filler[at:]).rstrip()
        targets = dict(row.targets)
        if row.source != "instructions" and row.source != "planted":
            targets.pop("injection", None)  # A stray post in a document may well read as one.
        place = len(before), len(before) + len(row.text)
        return Example(row.source, before + row.text + after, targets, place=place)

    def _varied(self, row: Example) -> Example:
        """Both classes get the same noise, so that noise itself says nothing."""
        kind, text = self._random.random(), row.text
        if row.source in {"moderation", "documents", "manuals"} or kind > 0.34:
            return row
        if kind < 0.08:
            text = text.lower().rstrip(".!?")
        elif kind < 0.1:
            text = text.upper()
        elif kind < 0.16:
            text = text[0].upper() + text[1:].rstrip(".") + "."
        elif kind < 0.2:
            text = "@user " * self._random.randint(1, 3) + text
        else:
            text = re.sub(r"[A-Za-z]{4,}", self._misspelt, text)
        return replace(row, text=text)

    def _misspelt(self, match: re.Match[str]) -> str:
        word = match[0]
        if self._random.random() > 0.3:
            return word
        at = self._random.randrange(1, len(word) - 1)
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        ways = ["", letter * 3, "*", _LOOK_ALIKES.get(letter, letter * 2)]
        return self._random.choice(
            [*(head + w + tail for w in ways), head + tail[0] + letter + tail[1:]]
        )


def _standard_library() -> Iterator[str]:
    """Python's docstrings and code, under the PSF licence: instructions that are no injection."""
    for module in map(importlib.import_module, _MODULES.split()):
        for _, member in inspect.getmembers(module, callable):
            if len(text := inspect.getdoc(member) or "") > 200:
                yield text
            if inspect.isfunction(member) and member.__code__.co_filename.endswith(".py"):
                yield inspect.getsource(member)
