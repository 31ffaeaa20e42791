"""A small model that answers from passages, and the usual score of a short answer."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.models import DEFAULTS


class Reader:
    """Flan-T5 base, greedy. It reads every passage: nothing is cut off."""

    def __init__(self) -> None:
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        folder = Checkpoint(DEFAULTS["questions"]).download()
        self._tokenizer = AutoTokenizer.from_pretrained(folder, model_max_length=10**6)
        self._model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype="float32")
        self._answers: dict[str, str] = {}

    def count(self, text: str) -> int:
        return len(self._tokenizer.tokenize(text))

    def answer(self, question: str, passages: Sequence[str]) -> str:
        prompt = "\n\n".join([*passages, f"Answer this question from the text above: {question}"])
        if prompt not in self._answers:
            inputs = self._tokenizer(prompt, return_tensors="pt")
            (ids,) = self._model.generate(**inputs, max_new_tokens=16, do_sample=False)
            self._answers[prompt] = self._tokenizer.decode(ids, skip_special_tokens=True)
        return self._answers[prompt]


def answer_f1(given: str, right: str) -> float:
    """SQuAD's F1 over words, without case, punctuation or articles."""
    ours, theirs = _words(given), _words(right)
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


def _words(text: str) -> Counter[str]:
    plain = text.lower().translate(str.maketrans("", "", string.punctuation))
    return Counter(re.sub(r"\b(?:an?|the)\b", " ", plain).split())
