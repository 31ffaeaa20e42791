"""Labelled rows whose texts state their own scores, and a judge that reads those."""

import csv
import io
import random
import re

from jevfilter import JudgeInfo, NotJudged
from jevfilter.policy.guarantees import probability_of
from jevfilter.testing import ScriptedJudge


class StatedJudge(ScriptedJudge):
    """Gives the `=0.7` in a text, or for the rule `name` any `name=0.7`."""

    def __init__(self, fingerprint="stated"):
        super().__init__(self._stated)
        self.fingerprint = fingerprint

    async def adescribe(self):
        return JudgeInfo(fingerprint=self.fingerprint)

    @staticmethod
    def _stated(request, name):
        if cause := re.search("timeout|unreadable", request.text):
            return NotJudged(cause=cause[0], message="it failed")
        found = re.search(rf"{name}=([\d.e-]+)", request.text)
        found = found or (name != "injection" and re.search(r" =([\d.e-]+)", request.text))
        return float(found[1]) if found else 0.0


def _score(rng, label, gap):
    return round(probability_of(2 * rng.gauss(gap * (label - 0.5), 1)), 9)


def texts(count=600, seed=0, gap=3):
    rng = random.Random(seed)
    labels = [int(rng.random() < 0.3) for _ in range(count)]
    return [
        {"text": f"text {n} ={_score(rng, label, gap)}", "label": label}
        for n, label in enumerate(labels)
    ]


def passages(queries=100, seed=0, gap=3):
    rng = random.Random(seed)
    return [
        {
            "query": f"query {q}",
            "document": f"passage {n} ={_score(rng, label, gap)}",
            "label": label,
        }
        for q in range(queries)
        for n, label in enumerate([1, 1, 0, 0, 0, 0, 0, 0])
    ]


def as_csv(rows, **options):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()
