"""`jevfilter prove` on the real vLLM, with plain torch as its reference."""

import re

import pytest

from jevfilter.cli.main import main
from support.real_vllm import CONTEXT_LENGTH

pytestmark = pytest.mark.vllm


def test_vllm_agrees_with_torch_and_is_timed_against_a_bare_client(vllm, tiny, tmp_path, capsys):
    flags = ["--judge", f"vllm:{vllm.url}", "--requests", "2", "--output", str(tmp_path)]
    flags += ["--reference", f"torch:{tiny}?context_length={CONTEXT_LENGTH}"]
    status = main(["prove", *flags, "--tolerance", "0.001"])
    out = capsys.readouterr().out
    assert status == 0, out
    assert re.search(r"^passed +Agreement: 7 answers", out, re.MULTILINE)
    assert re.search(r"^measured +Throughput against a bare client", out, re.MULTILINE)
    assert "new cache salt" in out
