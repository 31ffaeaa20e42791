"""How a question is put to a language model that answers with the label's own words."""

from jevfilter.core.questions import Choice, Question, YesNo


def spoken(label: str) -> str:
    """Write a label such as `credit_card` as words."""
    return label.replace("_", " ").strip() or label


def whole_label_wording(question: Question) -> tuple[str, str]:
    """What goes before and after the text."""
    text = question.text.strip()
    if text[-1].isalnum():
        text += "?"
    if isinstance(question, YesNo):
        return "", f"\n\nQuestion: {text}\n\nAnswer yes or no."
    meanings = question.descriptions if isinstance(question, Choice) else {}
    options = "".join(
        f"\n- {spoken(label)}" + (f" ({meanings[label]})" if label in meanings else "")
        for label in question.labels
    )
    return f"{text}\n\nText: ", f"\n\nOPTIONS:{options}"
