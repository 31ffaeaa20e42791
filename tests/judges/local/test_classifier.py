"""Sequence classifiers as rules' scorers, against transformers' pipeline."""

import pytest
import torch
import transformers

from jevfilter import ConfigError, Moderator
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.models import DEFAULTS

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = ["A dreadful, rude and slow service.", "The staff were lovely.", "It came on Monday."]


@pytest.fixture
def moderator(policy_file):
    def make(model, *labels):
        rule = f'judge = "classifier:{model}"\nthreshold = 0.5\naction = "review"\nlabels = '
        rules = (f"[moderation.rules.r{n}]\n{rule}{own!r}\n" for n, own in enumerate(labels))
        return Moderator(policy=policy_file("".join(rules)))

    return make


def reference(model, text):
    found = transformers.pipeline(
        "text-classification", model=str(Checkpoint(model).download()), top_k=None
    )(text)[0]
    return {result["label"]: result["score"] for result in found}


def test_a_hub_classifier_with_only_a_vocabulary_scores_a_rule(moderator):
    verdicts = moderator(SENTIMENT, "negative").moderate_many(TEXTS)
    assert [verdict.action for verdict in verdicts[:2]] == ["review", "allow"]
    for text, verdict in zip(TEXTS, verdicts, strict=True):
        assert verdict.confidence == pytest.approx(reference(SENTIMENT, text)["NEGATIVE"], abs=1e-4)


def test_all_of_a_long_text_is_read(moderator):
    text = "The staff were lovely. " * 200 + "A dreadful, rude and slow service. " * 60
    verdict = moderator(SENTIMENT, "NEGATIVE").moderate(text)
    assert (verdict.action, verdict.span.end) == ("review", len(text))


@pytest.mark.parametrize("problem", ["single_label_classification", "multi_label_classification"])
def test_labels_add_up_unless_several_can_hold_at_once(moderator, tmp_path, problem):
    base, labels = Checkpoint(DEFAULTS["relevance"]).download(), dict(enumerate("abc"))
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, id2label=labels, problem_type=problem, ignore_mismatched_sizes=True
    )
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path)
    theirs = reference(str(tmp_path), TEXTS[0])
    verdict = moderator(f"{tmp_path}?precision=float32", ["a", "c"], "b").moderate(TEXTS[0])
    both = (max if problem.startswith("multi") else sum)([theirs["a"], theirs["c"]])
    assert verdict.summary()["rules"] == pytest.approx({"r0": both, "r1": theirs["b"]}, abs=1e-3)


def test_a_mistake_names_its_fix(moderator):
    with pytest.raises(ConfigError, match=r"no label 'toxic'.*NEGATIVE, POSITIVE"):
        moderator(SENTIMENT, "toxic").moderate("a")
    with pytest.raises(ConfigError, match="Set `labels`"):
        Moderator(f"classifier:{SENTIMENT}").moderate("a")
    with pytest.raises(ConfigError, match="name a classifier as classifier:"):
        Moderator(f"local:{SENTIMENT}").moderate("a")
