"""The real vLLM on a CPU, from the environment that scripts/install-vllm-cpu builds."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from jevfilter.judges.checkpoint import Checkpoint
from support.processes import ROOT, free_port, running, wait_for

BIN = ROOT / ".venv-vllm" / "bin"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
CONTEXT_LENGTH = 512
ENGINE = {
    "dtype": "float32",
    "enforce_eager": True,
    "max_model_len": CONTEXT_LENGTH,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 512,
    "kv_cache_memory_bytes": 2**27,
}


def environment():
    return os.environ | {
        "VLLM_TARGET_DEVICE": "cpu",
        "TRITON_INTERPRET": "1",
        "CUDA_VISIBLE_DEVICES": "",  # Unless it is empty, vLLM asks for triton-cpu.
        "TORCHDYNAMO_DISABLE": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
    }


def chat_folder():
    return Checkpoint(CHAT_MODEL).download()


def tiny_checkpoint():
    """Train it, unless that was done with the same recipe and layout."""
    canvas = ROOT / "jevfilter" / "judges" / "canvas"
    sources = [ROOT / "scripts" / name for name in ("tiny_checkpoint.py", "parcels.py")]
    sources += [canvas.parent / "wording.py"]
    sources += [canvas / f"{name}.py" for name in ("template", "compiler", "reference")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = ROOT / "build" / f"tiny-{digest[:12]}"
    with FileLock(ROOT / "build" / "tiny.lock"):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            # Beside other tests, two threads spend most of their time waiting for each other.
            variables = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run([sys.executable, sources[0], partial], check=True, env=variables)
            partial.rename(folder)
    return folder


@dataclass
class Vllm:
    url: str
    model: str
    folder: Path
    process: subprocess.Popen

    def call(self, path, body=None):
        """Speak to it without any of our code, and give the status and the text."""
        data = body and json.dumps({"model": self.model} | body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            with urllib.request.urlopen(request) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name):
        lines = self.call("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))

    @contextlib.contextmanager
    def recording(self):
        """Collect what reaches the engine during a block."""
        path = self.folder / "requests.jsonl"
        path.write_text("")
        requests = []
        yield requests
        requests += map(json.loads, path.read_text().splitlines())

    def wait(self):
        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-4000:]
            with contextlib.suppress(OSError):
                return self.call("/health")[0] == 200

        wait_for(is_up, 600, "vLLM")
        return self


@contextlib.contextmanager
def serve(model, folder, *flags, engine=None):
    port = free_port()
    command = [BIN / "vllm", "serve", model, "--host", "127.0.0.1", "--port", port, *flags]
    for key, value in (ENGINE | (engine or {})).items():
        value = json.dumps(value) if isinstance(value, dict) else value
        command += [f"--{key.replace('_', '-')}", *[value] * (value is not True)]
    command += ["--middleware", "support.vllm_recorder.Unchanged"]
    variables = environment() | {"RECORD_TO": str(folder / "requests.jsonl")}
    with running(command, folder / "log", env=variables, cwd=folder) as process:
        yield Vllm(f"http://127.0.0.1:{port}", str(model), folder, process)
