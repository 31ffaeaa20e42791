"""How questions are put to the model.

The words are those of vLLM's `/v1/systemone`, whose authors tuned them on the real weights.
"""

import string
from dataclasses import dataclass

from jevfilter.core.questions import Choice, Question, Score, YesNo
from jevfilter.text.strings import one_line

Marks = tuple[str, ...]
"""What the model writes for each of a question's labels."""

YES_NO: Marks = ("yes", "no")
LETTERS: Marks = tuple(string.ascii_uppercase)
DIGITS: Marks = tuple(string.digits)

THOUGHT = "<|channel>thought\n<channel|>"
"""An empty thought. It ends the prompt: on the canvas, it makes the answers much worse."""

END_OF_TURN = "<turn|>"
PAD = "<pad>"
HOW_TO_REPLY = '\n\nReply with one line per question, in order, formatted as "number: answer".'


@dataclass(frozen=True)
class Wording:
    body: str
    marks: Marks

    def paragraph(self, number: int | None) -> str:
        """The question in a prompt. One that has a read to itself takes no number."""
        return f"\n\nQuestion{'' if number is None else f' {number}'}: {self.body}"


def word(question: Question) -> Wording:
    if isinstance(question, YesNo):
        marks, lines, reply = YES_NO, list(YES_NO), "yes or no"
    else:
        has_digits = isinstance(question, Score) and len(question.levels) <= len(DIGITS)
        marks = (DIGITS if has_digits else LETTERS)[: len(question.labels)]
        reply = "the number of one level" if has_digits else "the letter of one option"
        meanings = question.descriptions if isinstance(question, Choice) else {}
        lines = [
            f"{mark}: {label}" + (f" - {meanings[label]}" if meanings.get(label) else "")
            for mark, label in zip(marks, question.labels, strict=True)
        ]
    # A query inside a question is a user's text too. On one line, it cannot pose as the next one.
    body = "\n".join(map(one_line, [question.text, *lines, f"Answer with {reply} only."]))
    return Wording(body, marks)


def answer_lines(first: int, marks: Marks) -> str:
    """The reply to numbered questions, given one mark for each."""
    return "".join(f"{number}: {mark}\n" for number, mark in enumerate(marks, first))
