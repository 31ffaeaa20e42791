"""The torch judge on the tiny checkpoint. `test_vllm.py` holds it to vLLM's numbers."""

import random

import pytest
import torch

import parcels
from jevfilter import ConfigError, Request, TorchJudge
from jevfilter.cli.main import main


def requests():
    rng = random.Random(2)
    cases = [parcels.case(rng, held_out=True, mention=1) for _ in range(10)]
    questions = {name: parcels.QUESTIONS[name] for name in ("late", "city", "weight")}
    return [Request(text=case.text, questions=questions) for case in cases]


def test_the_doctor_passes_it(tiny, capsys):
    assert main(["doctor", "--judge", f"torch:{tiny}?context_length=512"]) == 0
    assert "torch in float32" in capsys.readouterr().out


def test_another_kind_of_model_is_sent_to_the_local_judge():
    with pytest.raises(ConfigError, match="local:MODEL"):
        TorchJudge("google/flan-t5-small").describe()


def test_a_device_that_is_not_there_is_an_error(tiny):
    with pytest.raises(ConfigError, match=r"CUDA|could not load"):
        TorchJudge(tiny, device="cuda:99").describe()


@pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [
        ("cpu", "bfloat16", 0.15),
        pytest.param(
            "cuda",
            "float32",
            0.001,
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
        ),
    ],
)
def test_other_devices_and_types_agree_with_float32_on_a_cpu(tiny, device, dtype, tolerance):
    exact = TorchJudge(tiny, device="cpu").ask_many(requests())
    other = TorchJudge(tiny, device=device, dtype=dtype).ask_many(requests())
    for one, two in zip(exact, other, strict=True):
        for name, answer in one.answers.items():
            expected = pytest.approx(answer.probabilities, abs=tolerance)
            assert two.answers[name].probabilities == expected
