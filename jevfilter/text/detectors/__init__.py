"""Finds things in a text with no model. Time grows in line with the text's length."""

from typing import NamedTuple


class Match(NamedTuple):
    kind: str
    start: int
    end: int
