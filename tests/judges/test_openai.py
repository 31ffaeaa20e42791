"""The OpenAI-compatible judge's faults. It meets a real server in `canvas/test_vllm.py`."""

import pytest

from jevfilter import ConfigError, Request, YesNo, resolve_judge
from support.stub_server import error

REQUEST = Request(text="The parcel was late.", questions={"q": YesNo(text="Was it late?")})


def answer(stub, options=""):
    return resolve_judge(f"openai:{stub.url}/v1?model=m{options}").ask(REQUEST).answers["q"]


def test_a_labels_spellings_add_up(stub):
    assert answer(stub).probabilities == pytest.approx({"yes": 0.75, "no": 0.25})
    assert answer(stub).off_label == pytest.approx(0.2)


def test_a_server_without_probabilities_is_told_of_the_option(stub):
    stub.fault = lambda text, reply, request: reply["choices"][0].pop("logprobs")
    with pytest.raises(ConfigError, match="logprobs=false"):
        answer(stub)
    assert answer(stub, "&logprobs=false").label == "yes"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda reply: error(503), "unavailable"),
        (lambda reply: reply.clear(), "bad_answer"),
        (lambda reply: reply["choices"][0]["message"].update(content="Sorry, I"), "off_label"),
    ],
)
def test_a_failure_is_never_a_score(stub, fault, cause):
    stub.fault = lambda text, reply, request: "parcel" in text and fault(reply)
    assert answer(stub, "&logprobs=false").cause == cause


def test_openais_key_goes_to_nobody_else(stub, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    monkeypatch.setenv("JEVFILTER_OPENAI_KEY", "ours")
    assert answer(stub).judged
    assert {headers["Authorization"] for headers in stub.headers} == {"Bearer ours"}
