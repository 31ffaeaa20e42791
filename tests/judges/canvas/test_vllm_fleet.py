"""Fingerprints over several kinds of card, and cut canvases, against a stub server."""

import hashlib
import itertools
import json
import math

import pytest

from jevfilter import ConfigError, Moderator, Request, VllmJudge, YesNo
from jevfilter.judges import wording
from jevfilter.judges.canvas import agreement
from support import labelled
from support.processes import wait_for
from support.stub_server import StubServer, rows_of

A100, H100 = "vllm-0.35.0-0123abcd", "vllm-0.35.0-tp2-ep-4567cdef"
REQUEST = Request(text="fine", questions={"q": YesNo(text="So?")})


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path / "cache"))


def described(stub, build, favour=8):
    stub.build, stub.favour = build, favour
    return VllmJudge(stub.url).describe()


def test_the_kind_of_card_is_not_in_the_fingerprint(stub):
    assert described(stub, A100).fingerprint == described(stub, H100, favour=8.5).fingerprint


@pytest.mark.parametrize("build", ["vllm-0.35.1-0123abcd", "the-operators-name"])
def test_the_version_is_and_so_is_a_name_that_the_operator_chose(stub, build):
    assert described(stub, A100).fingerprint != described(stub, build).fingerprint


@pytest.mark.parametrize("is_writable", [True, False])
def test_other_numbers_under_one_name_get_another_fingerprint(stub, tmp_path, caplog, is_writable):
    if not is_writable:
        (tmp_path / "cache").write_text("")
    first, other, again, back = (described(stub, A100, n).fingerprint for n in (8, 1, 1.05, 8))
    assert first == back != other == again
    assert "other numbers" in caplog.text


def test_a_damaged_record_of_probes_is_replaced(stub, tmp_path):
    first = described(stub, A100)
    (path,) = (tmp_path / "cache" / "probes").iterdir()
    path.write_bytes(b"\xff nonsense")
    assert described(stub, A100).fingerprint == first.fingerprint


def test_a_calibration_follows_the_probe_to_a_machine_that_knows_nothing(
    stub, monkeypatch, tmp_path
):
    first = described(stub, A100)
    stored = agreement.as_stored(first.fingerprint, first)
    for favour, suits in ((8.5, True), (1, False)):
        monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path / str(favour)))
        info = described(stub, H100, favour)
        assert (agreement.as_stored(info.fingerprint, info, f"{stored};x=2") == stored) is suits


def test_a_released_fingerprint_suits_the_server_that_it_was_made_on_and_no_other(stub):
    before, after = (stub.tokenizer.encode(part).ids for part in stub.template.split("{}"))
    method = {"read": "canvas", "draws": 1, "sure": 0.9, "steps": 1, "joint": True}
    origin = [
        stub.models[0]["root"],
        A100,
        512,
        64,
        before,
        after,
        method | {"window_tokens": 2048},
    ]
    released = f"canvas-{hashlib.sha256(json.dumps([*origin, 1]).encode()).hexdigest()[:16]}"
    for build, suits in ((A100, True), (H100, False)):
        info = described(stub, build)
        assert (agreement.as_stored(info.fingerprint, info, released) == released) is suits


def replicas(stub, change=lambda reply: None):
    builds = itertools.cycle([A100, H100])

    def fault(text, reply, request):
        reply["system_fingerprint"] = build = next(builds)
        if build == H100:
            change(reply)

    stub.fault = fault


def test_replicas_on_two_kinds_of_card_share_a_url(stub):
    replicas(stub)
    responses = VllmJudge(stub.url).ask_many([REQUEST] * 20)
    assert all(response.answers["q"].judged for response in responses)
    assert len({response.fingerprint for response in responses}) == 1


def test_replicas_that_disagree_never_answer_under_one_fingerprint(stub):
    def flatten(reply):
        for row in rows_of(reply):
            row.update(dict.fromkeys(row, math.log(0.9 / len(row))))

    replicas(stub, flatten)
    judge, found = VllmJudge(stub.url), {}
    for response in (judge.ask(REQUEST) for _ in range(8)):
        if (answer := response.answers["q"]).judged:
            found.setdefault(response.fingerprint, set()).add(answer.probability("yes"))
    assert all(len(numbers) == 1 for numbers in found.values())
    assert stub.starts > 2


def test_a_restart_on_another_card_with_a_shorter_context_is_noticed(stub):
    stub.build = A100
    judge = VllmJudge(stub.url)
    before = judge.ask(REQUEST).fingerprint
    stub.build, stub.models[0]["max_model_len"] = H100, 400
    assert judge.ask(REQUEST).fingerprint != before


def test_a_template_with_its_own_spelling_of_the_thought_gets_no_second_one(stub):
    stub.template += f"{wording.THOUGHT}\n"
    VllmJudge(stub.url).ask(REQUEST)
    prompt = stub.tokenizer.decode(stub.asked("fine")[0]["prompt"], skip_special_tokens=False)
    assert prompt.endswith(f"model\n{wording.THOUGHT}")


def cut(stub, times, *, is_timed):
    def fault(text, reply, request):
        is_cut = "fine" in text and len(stub.asked("fine")) <= times
        if is_timed:
            reply["metrics"] = {"generation_time_ms": 25.0 * is_cut}
        elif is_cut:
            reply["choices"][0]["logprobs"]["tokens"][8] = "token_id:42"

    stub.fault = fault


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_cut_canvas_is_read_again(stub, is_timed):
    cut(stub, 1, is_timed=is_timed)
    assert VllmJudge(stub.url).ask(REQUEST).answers["q"].judged
    assert len(stub.asked("fine")) == 2


def test_one_that_is_always_cut_is_not_judged(stub):
    cut(stub, math.inf, is_timed=True)
    outcome = VllmJudge(stub.url).ask(REQUEST).answers["q"]
    assert outcome.retryable
    assert "--max-num-batched-tokens" in outcome.message


def test_a_model_that_never_repeats_the_template_costs_one_more_read_in_all(stub):
    cut(stub, math.inf, is_timed=False)
    assert all(r.answers["q"].judged for r in VllmJudge(stub.url).ask_many([REQUEST] * 20))
    assert len(stub.asked("fine")) == 21


def test_a_pool_has_one_probe_and_every_former_fingerprint_unless_its_workers_disagree(stub):
    old, new, odd = (described(stub, *own).roles for own in ((A100, 8), (H100, 8.5), (H100, 1)))
    roles = agreement.pooled([old, new])
    assert roles["probed"] == old["probed"]
    assert set(roles["former"].split()) == {old["former"], new["former"]}
    assert agreement.pooled([old, odd]) is None


@pytest.mark.parametrize("is_released", [False, True])
def test_a_stored_guarantee_holds_where_it_should(stub, command, tmp_path, is_released):
    info, path = described(stub, A100), tmp_path / "policy.toml"
    stored = info.roles["former" if is_released else "probed"]
    flags = ["--policy", "spam", "--recall", 0.8, "--output", path]
    judge = labelled.StatedJudge(stored)
    assert command("calibrate", labelled.texts(), *flags, judge=judge).status == 0

    def verdict(build, favour):
        stub.build, stub.favour = build, favour
        return Moderator(judge=VllmJudge(stub.url), policy=path).moderate("fine")

    assert verdict(A100 if is_released else H100, 8.5).fingerprint.startswith(stored)
    with pytest.raises(ConfigError, match="guarantee is for the judge"):
        verdict(H100, 1)


def test_workers_on_two_kinds_of_card_are_one_pool_until_one_disagrees(
    stub, tiny_tokenizer, queue, tmp_path, monkeypatch
):
    stub.build = A100
    queue.worker(VllmJudge(stub.url))
    for favour in (8.5, 1):
        monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path / str(favour)))
        other = StubServer(tiny_tokenizer).start()
        other.build, other.favour = H100, favour
        queue.worker(VllmJudge(other.url))
        if favour == 1:
            assert (
                "different numbers" in wait_for(lambda: queue.client().describe().problem).message
            )
        else:
            assert queue.client().describe().details["workers"] == "2"
        other.stop()
