"""The vLLM judge's logic and its handling of faults, against a stub server."""

import asyncio
import copy
import math
import pickle
import ssl
import subprocess
import sys

import pytest
from aiohttp import web

from jevfilter import (
    Choice,
    ConfigError,
    MissingExtraError,
    RelevanceFilter,
    Request,
    VllmJudge,
    YesNo,
    resolve_judge,
)
from jevfilter.cli.main import main
from support.certificates import certificates
from support.processes import wait_for
from support.stub_server import StubServer, error, rows_of


def request(text="fine", count=1, **fields):
    return Request(text=text, questions={str(n): YesNo(text="So?") for n in range(count)}, **fields)


def outcome(judge, *arguments, **fields):
    return judge.ask(request(*arguments, **fields)).answers["0"]


def set_all(value):
    return lambda reply, _: [row.update(dict.fromkeys(row, value)) for row in rows_of(reply)]


FAULTS = {
    "NaN": (set_all(math.nan), "bad_answer"),
    "null": (set_all(None), "bad_answer"),
    "masked": (set_all(-9999.0), "bad_answer"),
    "off the labels": (set_all(-30.0), "off_label"),
    "a missing label": (lambda reply, _: rows_of(reply)[0].popitem(), "bad_answer"),
    "a short reply": (lambda reply, _: rows_of(reply).pop(), "bad_answer"),
    "no choices": (lambda reply, _: reply.pop("choices"), "bad_answer"),
    "not JSON": (lambda *_: web.Response(text="<html>"), "bad_answer"),
    "deep JSON": (lambda *_: web.Response(text="[" * 100_000), "bad_answer"),
    "huge": (lambda *_: web.Response(body=b" " * 2**25), "bad_answer"),
    "400": (lambda *_: error(400, "secret POISON"), "error"),
    "redirect": (lambda *_: error(307, Location="/v1/completions"), "error"),
    "429": (lambda *_: error(429), "overloaded"),
    "500": (lambda *_: error(500, "secret POISON"), "unavailable"),
    "dropped": (lambda _, request: request.transport.abort(), "unavailable"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_costs_only_the_items_concerned(stub, name):
    fault, cause = FAULTS[name]
    stub.fault = lambda text, *rest: fault(*rest) if "POISON" in text else None
    texts = [f"POISON {n}" if n % 7 == 3 else f"fine {n}" for n in range(20)]
    outcomes = [r.answers["0"] for r in VllmJudge(stub.url).ask_many(map(request, texts))]
    assert [o.judged for o in outcomes] == [text.startswith("fine") for text in texts]
    assert {o.cause for o in outcomes if not o.judged} == {cause}
    assert "POISON" not in outcomes[3].message
    assert 1 <= len(stub.asked("POISON 3")) <= 3


def test_a_nan_in_one_slot_spares_the_others_on_its_canvas(stub):
    def fault(text, reply, _):
        if "POISON" in text:
            for row in rows_of(reply)[:4]:
                row.update(dict.fromkeys(row, math.nan))

    stub.fault = fault
    answers = VllmJudge(stub.url).ask(request("POISON", 3)).answers
    assert [answer.judged for answer in answers.values()] == [False, True, True]


@pytest.mark.parametrize("name", ["429", "500", "dropped"])
def test_a_passing_fault_is_retried_with_the_same_read(stub, name):
    stub.fault = lambda _, *rest: FAULTS[name][0](*rest) if len(stub.asked("flaky")) == 1 else None
    assert outcome(VllmJudge(stub.url), "flaky").judged
    first, second = stub.asked("flaky")
    assert first == second


def test_a_long_retry_after_is_not_waited_for_or_ignored(stub):
    stub.fault = lambda text, *_: error(429, **{"Retry-After": "600"}) if "busy" in text else None
    assert outcome(VllmJudge(stub.url), "busy").retryable
    assert len(stub.asked("busy")) == 1


def test_a_text_with_one_unread_window_is_not_judged(stub):
    stub.fault = lambda text, *_: error(500) if "POISON" in text else None
    assert not outcome(VllmJudge(stub.url), "fine. " * 300 + "POISON " + "fine. " * 300).judged


def test_all_of_a_long_text_is_read_and_every_read_fits(stub):
    words = [f"w{n}." for n in range(900)]
    answer = outcome(VllmJudge(stub.url), "  " + " ".join(words), 3, context="Title")
    reads = stub.asked("Title\n\n")
    assert answer.windows == len(reads) > 10
    assert all(stub.asked(word) for word in words)
    assert max(len(read["prompt"]) + read["max_tokens"] for read in reads) <= 512


def test_a_question_that_leaves_no_room_fails_alone_and_is_never_sent(stub):
    questions = {"long": YesNo(text="HUGE " * 100), "short": YesNo(text="So?")}
    answers = VllmJudge(stub.url).ask(Request(text="fine", questions=questions)).answers
    assert "--max-model-len" in answers["long"].message
    assert answers["short"].judged
    assert not stub.asked("HUGE")


def test_more_options_than_letters_are_refused_by_the_limit(stub):
    question = Choice(text="Which?", options=[f"o{n}" for n in range(27)])
    response = VllmJudge(stub.url).ask(Request(text="fine", questions={"q": question}))
    assert "over the limit of 26" in response.answers["q"].message


def test_reads_are_concurrent_up_to_the_limit(stub):
    judge = VllmJudge(stub.url, concurrency=5)
    judge.describe()
    stub.delay = 0.1
    judge.ask_many([request(f"{n} " + "fine. " * 300) for n in range(3)])
    assert stub.most_in_flight == 5


async def test_a_timeout_or_a_cancellation_ends_the_read_on_the_server(stub):
    judge = VllmJudge(stub.url)
    await judge.adescribe()
    stub.delay = 60
    assert (await judge.aask(request(timeout=0.5))).answers["0"].cause == "timeout"
    task = asyncio.create_task(judge.aask(request("second")))
    await asyncio.to_thread(wait_for, lambda: stub.asked("second"))
    task.cancel()
    await asyncio.to_thread(wait_for, lambda: stub.abandoned == 2)


def test_more_draws_are_made_only_when_unsure(stub):
    assert outcome(VllmJudge(stub.url, draws=4, sure=0.7), "sure").draws == 1
    answer = outcome(VllmJudge(stub.url, draws=4, sure=0.9), "doubt")
    assert (answer.draws, answer.disagreement) == (4, 0)
    assert len({tuple(r["vllm_xargs"]["diffusion_seed_canvas"]) for r in stub.asked("doubt")}) == 4


def test_a_server_that_is_down_is_an_outage_and_is_found_when_it_returns(tiny_tokenizer):
    server = StubServer(tiny_tokenizer)
    relevance = RelevanceFilter(f"vllm:{server.url}")
    (verdict,) = relevance.filter("query", ["passage"]).verdicts
    assert (verdict.action, verdict.not_judged.cause) == ("keep", "unavailable")
    assert verdict.fingerprint == "unknown"
    server.start()
    verdict = wait_for(lambda: (v := relevance.filter("query", ["a"]).verdicts[0]).judged and v)
    assert verdict.fingerprint.startswith("canvas-")
    server.stop()
    assert not relevance.filter("query", ["passage"]).verdicts[0].judged


def test_the_start_is_shared_by_threads_and_loops(stub):
    async def from_many_loops():
        asking = (asyncio.to_thread(asyncio.run, judge.aask(request())) for _ in range(6))
        return await asyncio.gather(*asking)

    judge = VllmJudge(stub.url)
    assert all(r.answers["0"].judged for r in asyncio.run(from_many_loops()))
    assert stub.starts == 1


def test_a_restart_with_other_flags_changes_the_fingerprint(stub):
    judge = VllmJudge(stub.url)
    before = judge.ask(request())
    stub.build = "vllm-stub-2"
    after = judge.ask(request())
    assert after.answers["0"].judged
    assert before.fingerprint != after.fingerprint == judge.describe().fingerprint


def test_whatever_shapes_the_numbers_is_in_the_fingerprint(stub):
    options = ["", "draws=2", "steps=2", "joint=false", "window_tokens=99", "draws=2&sure=0.5"]
    prints = [resolve_judge(f"vllm:{stub.url}?{o}").describe().fingerprint for o in options]
    assert len(set(prints)) == len(options)
    assert VllmJudge(stub.url, concurrency=3, retries=0).describe().fingerprint == prints[0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: setattr(s, "canvas_length", None), "", "ordinary model.*read=next-token"),
        (lambda s: None, "read=next-token", "diffusion model. Remove read=next-token"),
        (lambda s: setattr(s, "canvas_length", 8), "", "--diffusion-config"),
        (lambda s: s.models[0].update(max_model_len=128), "", "--max-model-len"),
        (lambda s: s.models[0].pop("max_model_len"), "", "does not look like vLLM"),
        (lambda s: s.models[0].update(root="/on/the/server"), "", "Add tokenizer="),
        (lambda s: s.models.append(s.models[0] | {"id": "b", "root": "b"}), "", "Add model="),
        (lambda s: None, "model=stab", "Did you mean 'stub'"),
        (lambda s: setattr(s, "key", "right"), "", "Set VLLM_API_KEY"),
        (lambda s: setattr(s, "template", "<bos>"), "", "chat template"),
        (lambda s: setattr(s, "fault", lambda _, *r: set_all(4.0)(*r)), "", "--logprobs-mode"),
        (lambda s: setattr(s, "fault", lambda _, r, __: rows_of(r).pop()), "", "max_new_tokens"),
        (lambda s: None, "tokenizer=openai-community/gpt2", "not the one that vLLM uses"),
    ],
)
def test_a_wrong_set_up_is_raised_with_what_to_change(stub, change, options, message):
    change(stub)
    with pytest.raises(ConfigError, match=message):
        resolve_judge(f"vllm:{stub.url}?{options}").ask(request())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vllm", "write vllm:http://HOST:PORT"),
        ("vllm:localhost:8000", "write vllm:http://HOST:PORT"),
        ("http://localhost:8000", "put vllm: or jev: before"),
        ("vllm:ftp://localhost", "http:// or https://"),
        ("vllm:http://localhost:port", "a port that is a number"),
        ("vllm:http://user:hunter2/x@localhost", "Percent-encode"),
        ("vllm:http://localhost?draw=2", "Did you mean 'draws'"),
        ("vllm:http://localhost?draws=0", "draws: must be greater"),
        ("vllm:http://localhost?read=next-token&steps=2", "need a canvas"),
        ("vllm:http://localhost?engine.dtype=half", "flags of `vllm serve`"),
        ("vllm:http://localhost?api_key=hunter2", "no option 'api_key'"),
        ("torch:model?steps=2", "use vllm:"),
        ("torch", "write torch:MODEL"),
        ("jev", "TYPESAFE_API_KEY"),
    ],
)
def test_a_wrong_name_says_how_to_write_it(name, message):
    with pytest.raises(ConfigError, match=message) as raised:
        resolve_judge(name)
    assert "hunter2" not in str(raised.value)


def test_the_engine_in_process_names_its_extra():
    with pytest.raises(MissingExtraError, match="'vllm' extra"):
        resolve_judge("vllm:google/diffusiongemma-26B-A4B-it")


def test_a_name_leads_back_to_its_judge_and_holds_no_secret(stub, monkeypatch):
    judge = resolve_judge(f"vllm://me:hunter2@127.0.0.1:{stub.port}/v1/?draws=4&joint=false")
    assert judge.name == f"vllm:{stub.url}?draws=4&joint=false" == resolve_judge(judge.name).name
    assert outcome(judge).judged
    assert stub.headers[-1]["Authorization"].startswith("Basic ")
    stub.key = "hunter2"
    monkeypatch.setenv("VLLM_API_KEY", "hunter2")
    assert outcome(judge := VllmJudge(stub.url)).judged
    assert "hunter2" not in repr(judge)


def test_a_judge_in_use_can_be_copied(stub):
    judge = VllmJudge(stub.url)
    first = judge.ask(request())
    assert pickle.loads(pickle.dumps(judge)).ask(request()) == first
    assert copy.deepcopy(judge).ask(request()) == first


def test_a_forked_child_neither_uses_nor_closes_its_parents_connections(stub):
    program = """if True:
        import asyncio, os, sys
        from jevfilter import Request, VllmJudge, YesNo
        judge = VllmJudge(sys.argv[1], retries=0)
        request = Request(text="fine", questions={"q": YesNo(text="So?")}, timeout=20)
        assert judge.ask(request).answers["q"].judged
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        assert judge.ask(request).answers["q"].judged
        assert asyncio.run(judge.aask(request)).answers["q"].judged
    """
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", program, stub.url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_untrusted_certificate_is_refused(tiny_tokenizer, tmp_path):
    files = certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.certificate, files.key)
    server = StubServer(tiny_tokenizer).start(context)
    name = f"vllm:https://127.0.0.1:{server.port}"
    with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
        resolve_judge(name).describe()
    program = f"import jevfilter; print(jevfilter.resolve_judge({name!r}).describe().fingerprint)"
    trusting = {"SSL_CERT_FILE": str(files.authority)}
    assert subprocess.check_output([sys.executable, "-c", program], env=trusting).startswith(b"can")
    server.stop()


def test_the_doctor_fails_a_judge_that_answers_wrongly(stub, capsys):
    assert main(["doctor", "--judge", f"vllm:{stub.url}"]) == 1
    out = capsys.readouterr().out
    assert "canvas       64 positions" in out
    assert "failed   Known answers, choice: 1 of 4 right." in out


def test_the_doctor_tells_an_outage_from_a_wrong_set_up(stub, tiny_tokenizer, capsys):
    assert main(["doctor", "--judge", f"vllm:{StubServer(tiny_tokenizer).url}"]) == 1
    assert "failed   Start: cannot connect" in capsys.readouterr().out
    stub.canvas_length = None
    assert main(["doctor", "--judge", f"vllm:{stub.url}"]) == 2
    assert "read=next-token" in capsys.readouterr().err
