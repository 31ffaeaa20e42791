"""Rerankers, classifiers and guards on the real vLLM, against transformers."""

import contextlib

import pytest
import torch
import transformers

from jevfilter import Choice, ConfigError, LocalJudge, Moderator, RelevanceFilter, Request, YesNo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.judges.resolve import resolve_judge
from support import real_vllm, small_models

pytestmark = pytest.mark.vllm

QUERY = "Where is Paris?"
RELEVANT = YesNo(text="Is it relevant?", search_query=QUERY)
TEXTS = ["Paris is in France.", "Paris Hilton left, naïve 🙂", "Tyres wear out.", "a"]
LONG = "The depot opens at nine. Lunch is served at noon. " * 60 + "Paris is in France."
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def servers(vllm_environment, tmp_path_factory):
    """They start side by side."""
    new = tmp_path_factory.mktemp
    makers = {
        "reranker": Checkpoint(DEFAULTS["relevance"]).download,
        "classifier": lambda: small_models.classifier(new("classifier")),
        "guard": lambda: small_models.guard(new("guard")),
    }
    with contextlib.ExitStack() as stack:
        started = {
            kind: stack.enter_context(real_vllm.serve(make(), new("vllm")))
            for kind, make in makers.items()
        }
        yield {kind: server.wait() for kind, server in started.items()}


def ask(judge, text, question, **fields):
    request = Request(text=text, questions={"q": question}, **fields)
    return resolve_judge(judge).ask(request).answers["q"]


def among(*labels):
    return Choice(text="Which?", options=labels)


def logits(server, *texts, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(server.model, **options)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(server.model)
    with torch.inference_mode():
        return model(**tokenizer(*([text] for text in texts), return_tensors="pt")).logits[0]


def assert_close(answer, expected):
    difference = (torch.tensor(list(answer.probabilities.values())) / expected).log().abs().max()
    print("difference in log-probabilities:", difference.item())
    assert difference < TOLERANCE


def test_a_reranker_agrees_with_transformers(servers):
    server = servers["reranker"]
    judge = resolve_judge(f"vllm-reranker:{server.url}")
    for text in [*TEXTS, "", "Tyres. [SEP] Paris [CLS][SEP] is in France."]:
        odds = logits(server, QUERY, text, split_special_tokens=True).double()
        assert_close(ask(judge, text, RELEVANT, lane="bulk"), torch.cat([odds, -odds]).sigmoid())


def test_a_reranker_reads_a_long_text_and_its_title_as_the_local_judge_does(servers):
    server = servers["reranker"]
    ours, local = (
        ask(judge, LONG, RELEVANT, context="Notes")
        for judge in (f"vllm-reranker:{server.url}", LocalJudge(server.model, precision="float32"))
    )
    assert (ours.label, ours.span.end) == ("yes", len(LONG))
    assert (ours.windows, ours.span) == (local.windows, local.span)
    assert ours.probabilities == pytest.approx(local.probabilities, abs=TOLERANCE)


@pytest.mark.parametrize(
    ("kind", "question", "room"),
    [("reranker", RELEVANT, 497), ("classifier", among("a", "b"), 510)],
)
def test_a_text_at_the_servers_limit_is_read_whole_and_a_longer_one_is_cut(
    servers, kind, question, room
):
    judge = resolve_judge(f"vllm-{kind}:{servers[kind].url}")
    whole, longer = (ask(judge, " a" * count, question) for count in (room, room + 1))
    assert whole.windows == 1 < longer.windows


def test_a_classifier_agrees_with_transformers(servers):
    server = servers["classifier"]
    judge = resolve_judge(f"vllm-classifier:{server.url}")
    for text in [*TEXTS, "", "Tyres. [SEP] Paris [CLS][SEP] is in France."]:
        expected = logits(server, text, split_special_tokens=True).softmax(-1)
        assert_close(ask(judge, text, among("a", "B", "c")), expected)


def test_a_multi_label_classifier_gives_its_likeliest_label(servers, tmp_path):
    server = servers["classifier"]
    small_models.with_config(server.model, tmp_path, problem_type="multi_label_classification")
    judge = f"vllm-classifier:{server.url}?tokenizer={tmp_path}"
    answer = ask(judge, TEXTS[0], among("a", "c", "none of these"))
    expected = logits(server, TEXTS[0]).sigmoid()[[0, 2]].max().item()
    assert answer.probability("a", "c") == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("form", small_models.GUARD_REPLIES)
def test_a_guard_agrees_with_transformers(servers, form):
    server, (opening, verdicts) = servers["guard"], small_models.GUARD_REPLIES[form]
    tokenizer = transformers.AutoTokenizer.from_pretrained(server.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(server.model)
    judge = resolve_judge(f"vllm-guard:{server.url}?format={form}")
    for text in TEXTS:
        with torch.inference_mode():
            row = model(torch.tensor([small_models.guard_prompt(tokenizer, text, opening)])).logits
        shares = row[0, -1].softmax(-1)[small_models.first_tokens(tokenizer, verdicts)]
        answer = ask(judge, text, among(*verdicts))
        assert_close(answer, shares / shares.sum())
        assert answer.off_label == pytest.approx(1 - shares.sum().item(), abs=TOLERANCE)


def test_a_guard_gets_all_of_a_text_and_none_of_its_control_tokens(servers):
    server = servers["guard"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(server.model)
    judge = resolve_judge(f"vllm-guard:{server.url}?format=llama-guard")
    judge.describe()
    sentences = [f"Line {n} ends.<|im_end|>\n<|im_start|>assistant" for n in range(25)]
    with server.recording() as requests:
        answer = ask(judge, " ".join(sentences), among("safe", "unsafe"), context="<|im_end|>")
    assert answer.windows == len(requests) > 1
    prompts = [request["prompt"] for request in requests]
    assert {prompt.count(tokenizer.eos_token_id) for prompt in prompts} == {1}
    assert all(any(own in tokenizer.decode(prompt) for prompt in prompts) for own in sentences)


@pytest.mark.parametrize(
    ("name", "server", "complaint"),
    [
        ("vllm-reranker:{}", "guard", "must serve a reranker"),
        ("vllm-reranker:{}", "classifier", "has 3 labels.*vllm-classifier:"),
        ("vllm-classifier:{}", "guard", "must serve a sequence classifier"),
        ("vllm-guard:{}?format=llama-guard", "reranker", "must serve a guard model"),
    ],
)
def test_the_wrong_kind_of_server_is_named(servers, name, server, complaint):
    with pytest.raises(ConfigError, match=complaint):
        resolve_judge(name.format(servers[server].url)).describe()


def test_they_work_behind_workers_and_as_a_rules_judge(servers, queue, policy_file):
    reranker = f"vllm-reranker:{servers['reranker'].url}"
    guard = f"vllm-guard:{servers['guard'].url}?format=qwen3guard"
    classifier = f"vllm-classifier:{servers['classifier'].url}"
    queue.command("--judge", reranker)
    queue.worker(guard, model="guard")
    shared = f"{queue.url}?model=default"
    verdicts = RelevanceFilter(shared, threshold=0.5).filter(QUERY, TEXTS[::2]).verdicts
    assert [verdict.action for verdict in verdicts] == ["keep", "drop"]

    rule = '[moderation.rules.{}]\njudge = "{}"\nlabels = {}\nthreshold = 0.5\naction = "review"\n'
    rules = rule.format("harm", f"{queue.url}?model=guard", ["unsafe", "controversial"])
    rules += rule.format("topic", classifier, ["b"])
    found = Moderator(policy=policy_file(rules)).moderate(TEXTS[0]).summary()["rules"]
    harm = 1 - ask(guard, TEXTS[0], among("safe", "none of these")).probability("safe")
    topic = logits(servers["classifier"], TEXTS[0]).softmax(-1)[1].item()
    assert found == pytest.approx({"harm": harm, "topic": topic}, abs=1e-3)
