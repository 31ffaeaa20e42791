"""Students, cascades, probes and abstention, on the real small encoder with a scripted teacher."""

import itertools
import json
import pickle
import random
import warnings

import numpy as np
import pytest
import safetensors.numpy
from sklearn.linear_model import Ridge

from jevfilter import (
    CascadeJudge,
    ConfigError,
    FamiliarJudge,
    JudgeInfo,
    LocalJudge,
    Moderator,
    NotJudgedError,
    Policy,
    RelevanceFilter,
    StudentJudge,
    resolve_judge,
)
from jevfilter.cli.main import main
from jevfilter.judges.fitted import files, manifests
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.testing import ScriptedJudge
from jevfilter.training import ridge
from jevfilter.training.student import certified_doubt
from support.moderation import RULE
from support.processes import FORMATS

PRIZES = (
    "a free phone",
    "cash",
    "a cruise",
    "a gift manifest",
    "casino credit",
    "a voucher",
    "a car",
)
PARTS = ("chain", "saddle", "brake", "front tyre", "bell", "pedal", "gear cable", "lamp", "spoke")
FAULTS = ("is loose", "squeaks", "came bent", "works well", "is rusty", "needs oil", "fell off")
WHEN = ("today", "this week", "now", "again", "since Monday")
SPAM = [
    f"{call} {prize} {when}! Click the link"
    for call, prize, when in itertools.product(("Win", "Claim", "Grab"), PRIZES, WHEN)
]
CLEAN = [f"My bicycle's {p} {f} {w}." for p, f, w in itertools.product(PARTS, FAULTS, WHEN)]
TEXTS = random.Random(0).sample(SPAM + CLEAN, len(SPAM + CLEAN))
SEEN, UNSEEN = TEXTS[:320], TEXTS[320:]
FOREIGN = "The mitochondrion makes most of a cell's energy."


def teacher(fingerprint="scripted"):
    """It cannot be told from a text's meaning which way it will go on a bell."""

    def says(request, _):
        if "bell" in request.text:
            return random.Random(request.text).choice([0.5, 0.9])
        return 0.9999 if "Click" in request.text else 0.0001

    judge = ScriptedJudge(says)

    async def describe():
        return JudgeInfo(fingerprint=fingerprint)

    judge.adescribe = describe
    return judge


def rows(texts):
    return [{"text": text, "label": int("Click" in text)} for text in texts]


def fit(folder, command, *flags):
    source, output = folder / "texts.jsonl", folder / f"{command}.safetensors"
    source.write_text("".join(f"{json.dumps(row)}\n" for row in rows(SEEN)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalJudge, "_from_name", lambda name: teacher())
        assert main([command, str(source), "--output", str(output), *map(str, flags)]) == 0
    return output


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    flags = ("--policy", "spam", "--max-disagreement", "3%", "--encoder", manifests.EMBEDDER)
    return fit(folder, "distill", *flags, "--scores", folder / "scores")


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("known"), "familiar")


def actions(judge, texts):
    return [verdict.action for verdict in Moderator(judge, policy="spam").moderate_many(texts)]


def test_the_cascade_settles_what_is_easy_and_asks_the_teacher_the_rest(student):
    behind = teacher()
    ours, theirs = actions(CascadeJudge(student, behind), UNSEEN), actions(teacher(), UNSEEN)
    assert np.mean(np.array(ours) != theirs) <= 0.03
    asked = [request.text for request in behind.requests]
    assert 0 < len(asked) < len(UNSEEN) / 4
    assert sum("bell" in text for text in asked) > len(asked) / 2

    moderator = Moderator(CascadeJudge(student, behind := teacher()), policy="spam")
    moderator.moderate(CLEAN[0], context="A title")
    moderator.moderate(CLEAN[0] * 100)
    assert len(behind.requests) == 2


def test_a_student_answers_alone_by_its_name_and_reads_all_of_a_text(student, command):
    reports = command(
        "moderate", rows([SPAM[0], CLEAN[0]]), "--judge", f"student:{student}", "--policy", "spam"
    ).reports
    assert [report["action"] for report in reports] == ["block", "allow"]
    judge = pickle.loads(pickle.dumps(resolve_judge(f"student:{student}")))
    text = " ".join([*CLEAN[:60], *SPAM[:90]])
    verdict = Moderator(judge, policy="spam").moderate(text)
    assert (verdict.action, verdict.span.start > 0) == ("block", True)


def test_a_teachers_failure_is_not_replaced_by_the_students_guess(student):
    moderator = Moderator(
        CascadeJudge(student, ScriptedJudge(default=ConnectionError())), policy="spam"
    )
    assert moderator.moderate(SPAM[0]).action == "block"
    assert not moderator.moderate(CLEAN[0] * 100).judged


def test_another_question_or_teacher_is_a_clear_error(student, policy_file):
    reworded = policy_file('[moderation]\ninclude = ["spam"]\nrules.spam.question = "Junk?"')
    for judge, policy in itertools.product(
        (StudentJudge(student), CascadeJudge(student, teacher())), ("safety", reworded)
    ):
        with pytest.raises(ConfigError, match=r"not trained for the question .* policy spam"):
            Moderator(judge, policy=policy).moderate("text")
    with pytest.raises(ConfigError, match=r"trained on .*\(scripted\).*\(other\)"):
        actions(CascadeJudge(student, teacher("other")), ["text"])
    name = f"cascade:{student}?teacher=redis://:secret@localhost:1?model=a&tenant=b"
    assert (
        resolve_judge(name).name
        == f"cascade:{student}?teacher=redis://localhost:1?model=a&tenant=b"
    )


def test_a_damaged_file_is_a_clear_error(student, known, tmp_path):
    whole, chance, path = student.read_bytes(), random.Random(0), tmp_path / "damaged"
    damaged = [
        b"",
        whole[:-1],
        whole[:100],
        pickle.dumps(print),
        safetensors.numpy.save({"a": np.ones(1)}),
    ]
    for place in chance.sample(range(len(whole)), 200):
        damaged.append(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(ConfigError, match="jevfilter distill"):
            StudentJudge(path).describe()
    with pytest.raises(ConfigError, match="is for familiar:"):
        StudentJudge(known).describe()
    with pytest.raises(ConfigError, match="there is no file"):
        resolve_judge("student:missing")
    fitted, _ = files.load(student, manifests.Student)
    later = fitted.manifest.model_copy(update={"version": 2})
    with warnings.catch_warnings(action="ignore"):
        path.write_bytes(files.Fitted(later, fitted.tensors).to_bytes())
    with pytest.raises(ConfigError, match="a later jevfilter"):
        StudentJudge(path).describe()


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        (50, [], "takes 100 different texts"),
        (200, ["--max-disagreement", "1%"], "at least 748 texts"),
        (200, ["--policy", "groundedness"], "cannot check sources"),
        (200, ["--policy", "relevance"], "no [moderation] table"),
    ],
)
def test_distill_refuses_before_it_asks_the_teacher(command, tmp_path, count, flags, message):
    judge, own = teacher(), ("--output", tmp_path / "out", "--scores", tmp_path / "scores")
    finished = command("distill", rows(SEEN[:count]), *flags, *own, judge=judge)
    assert (finished.status, judge.requests) == (2, [])
    assert message in finished.err


def test_the_bound_on_disagreement_holds_as_often_as_it_says():
    """A text of doubt d differs with chance d. So up to a doubt t, a share of t^2 / 2 differs."""
    chance, true_shares = np.random.default_rng(0), []
    for _ in range(1000):
        doubts = chance.random(300)
        most = certified_doubt(doubts, chance.random(300) < doubts, 300, 0.05, 0.9)
        true_shares.append(most**2 / 2)
    assert 0.88 <= np.mean(np.array(true_shares) <= 0.05) < 0.99


@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
def test_ridge_agrees_with_scikit_learn_and_its_folds_are_honest(shape, monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", [0.5])
    chance = np.random.default_rng(0)
    x, y, weights = (
        chance.normal(size=shape),
        chance.normal(size=(shape[0], 2)),
        chance.random(shape[0]),
    )
    line, scaled = ridge.fit(x, y, np.arange(len(x)), weights), x / x.std(axis=0) / shape[1] ** 0.5
    theirs = Ridge(0.5).fit(scaled, y, weights / weights.mean()).predict(scaled)
    assert x @ line.weight + line.bias == pytest.approx(theirs, abs=1e-4)
    assert ((line.unseen - y) ** 2).mean() > y.var()  # There was nothing to learn.


def test_a_probe_is_fitted_from_labels_and_eval_compares_it(tmp_path, command, capsys):
    probe = fit(tmp_path, "probe", "--policy", "spam", "--encoder", manifests.EMBEDDER)
    assert "AUROC is 1.000" in capsys.readouterr().out
    flags = ("--policy", tmp_path / "probe.probe.toml", "--scores", tmp_path / "scores")
    judges = ("--judge", f"probe:{probe}", "--judge", "local")
    ours, theirs = json.loads(command("eval", rows(UNSEEN), *flags, *judges, judge=teacher()).out)[
        "judges"
    ]
    assert ours["metrics"]["brier"]["value"] < 0.01 < theirs["metrics"]["brier"]["value"]
    few = command(
        "probe",
        rows(SPAM[:5] + CLEAN[:20]),
        "--output",
        tmp_path / "few",
        "--encoder",
        manifests.EMBEDDER,
    )
    assert (few.status, "at least 10 violations" in few.err) == (2, True)


@pytest.mark.parametrize(("groups", "status"), [(3, 0), (2, 2)])
def test_a_probe_needs_a_few_groups_of_each_kind(groups, status, tmp_path, command):
    lines = (
        json.dumps({"text": text, "label": label, "author": f"{label}-{n % groups}"})
        for label, texts in enumerate((CLEAN[:12], SPAM[:12]))
        for n, text in enumerate(texts)
    )
    flags = ("--output", tmp_path / "own", "--encoder", manifests.EMBEDDER, "--group-by", "author")
    done = command("probe", "\n".join(lines).encode(), *flags)
    assert (done.status, "There are 2 and 2." in done.err) == (status, status == 2)


def test_a_probe_on_an_entailment_model_stands_for_all_the_rules(tmp_path, command):
    output = tmp_path / "own.safetensors"
    flags = ("--output", output, "--encoder", DEFAULTS["statements"])
    assert command("probe", rows(SPAM[::8] + CLEAN[::24]), *flags).status == 0
    policy = Policy.load(tmp_path / "own.probe.toml")
    assert list(policy.moderation.rules) == ["violation"]
    verdicts = Moderator(f"probe:{output}", policy=policy).moderate_many([SPAM[1], CLEAN[1]])
    assert [verdict.action for verdict in verdicts] == ["block", "allow"]


def test_it_abstains_on_the_unfamiliar_and_on_few_others(known):
    judge = FamiliarJudge(known, inner := teacher())
    verdicts = Moderator(judge, policy="spam").moderate_many([FOREIGN, *UNSEEN])
    assert (verdicts[0].action, verdicts[0].not_judged.cause) == ("review", "abstained")
    assert sum(not verdict.judged for verdict in verdicts[1:]) <= 12
    assert FOREIGN not in [request.text for request in inner.requests]
    assert {verdict.fingerprint for verdict in verdicts} == {"scripted;disguises=3"}


def test_the_policy_says_what_an_abstention_leads_to(known, policy_file):
    judge = FamiliarJudge(known, ScriptedJudge(default=ConnectionError()))
    moderator = Moderator(judge, policy=policy_file(f'{RULE}threshold = 0.5\nabstained = "allow"'))
    assert [v.action for v in moderator.moderate_many([FOREIGN, SEEN[0]])] == ["allow", "review"]
    with pytest.raises(NotJudgedError, match="abstained"):
        Moderator(
            judge, policy=policy_file(f'{RULE}threshold = 0.5\nabstained = "raise"')
        ).moderate(FOREIGN)
    policy = policy_file('[filter]\ninclude = ["relevance"]\nrules.relevance.abstained = "drop"')
    assert RelevanceFilter(judge, policy=policy).filter("query", [FOREIGN, SEEN[0]]).indices == (1,)


def test_a_choice_where_no_option_fits_is_not_answered(known, command):
    flags = ("--choice", "Which?", "--options", "bicycles,prizes", "--judge", f"familiar:{known}")
    finished = command(
        "ask", rows([SEEN[0], FOREIGN]), *flags, judge=ScriptedJudge(default="prizes")
    )
    assert [(r["answer"], r.get("cause")) for r in finished.reports] == [
        ("prizes", None),
        (None, "abstained"),
    ]


def test_kept_scores_do_not_hide_an_abstention(known, command, tmp_path):
    flags = ("--judge", "local", "--judge", f"familiar:{known}", "--scores", tmp_path / "scores")
    finished = command(
        "eval", rows([*SEEN[:30], FOREIGN]), "--policy", "spam", *flags, judge=teacher()
    )
    assert [judge["not_judged"] for judge in json.loads(finished.out)["judges"]] == [0, 1]


def test_the_first_format_still_opens():
    student, probe, known = (
        FORMATS / f"{k}-1.safetensors" for k in ("student", "probe", "familiar")
    )
    texts = [SPAM[0], CLEAN[0]]
    assert actions(CascadeJudge(student, teacher()), texts) == ["block", "allow"]
    assert actions(f"probe:{probe}", texts) == ["block", "allow"]
    assert actions(FamiliarJudge(known, teacher()), [CLEAN[0], FOREIGN]) == ["allow", "review"]
