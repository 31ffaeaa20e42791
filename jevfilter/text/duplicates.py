"""Tells whether a text repeats one that was seen before. Pure."""

from collections import Counter

from jevfilter.text.words import words

_SHARE = 0.7
"""Of a text's runs of three words, which an earlier text must hold."""
_NEGATIONS = {"no", "not", "never", "t", "cannot", "without"}


class Seen:
    def __init__(self) -> None:
        self._holders: dict[tuple[str, ...], list[int]] = {}
        self._facts: list[tuple[set[str], int]] = []

    def holds(self, text: str) -> bool:
        """A text with a number of its own, or another count of negations, is no repeat."""
        runs, numbers, negations = _profile(text)
        shared = Counter(index for run in runs for index in self._holders.get(run, ())[:100])
        return any(
            count >= _SHARE * len(runs)
            and numbers <= self._facts[index][0]
            and (count == len(runs) or negations == self._facts[index][1])
            for index, count in shared.items()
        )

    def add(self, text: str) -> None:
        runs, numbers, negations = _profile(text)
        for run in runs:
            self._holders.setdefault(run, []).append(len(self._facts))
        self._facts.append((numbers, negations))


def _profile(text: str) -> tuple[set[tuple[str, ...]], set[str], int]:
    found = words(text.casefold())
    runs = {tuple(found[n : n + 3]) or (text,) for n in range(max(len(found) - 2, 1))}
    numbers = {word for word in found if not word.isalpha()}
    return runs, numbers, sum(word in _NEGATIONS for word in found)
