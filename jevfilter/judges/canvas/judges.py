"""The public judges that read canvases: their settings and names."""

import inspect
import json
import os
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field

from jevfilter._util.model import Model
from jevfilter.core.errors import ConfigError, require_extra
from jevfilter.core.names import check_known, join_name, split_name, validated
from jevfilter.judges.canvas import sight
from jevfilter.judges.canvas.baselines import ClassifierSession, LikelihoodSession
from jevfilter.judges.canvas.engine import Engine
from jevfilter.judges.canvas.session import CanvasSession, Method, Way
from jevfilter.judges.canvas.vllm_process import MAX_DEFAULT_CONTEXT, ProcessEngine
from jevfilter.judges.canvas.vllm_server import ServerEngine
from jevfilter.judges.http import Server
from jevfilter.judges.startup import StartingJudge

_SESSIONS: dict[Way, type[CanvasSession]] = {
    "canvas": CanvasSession,
    "classifier": ClassifierSession,
    "next-token": CanvasSession,
    "likelihood": LikelihoodSession,
}
_ENGINE_PREFIX = "engine."
_PRIVATE = re.compile("token$|key|secret|password")


class _VllmOptions(Model):
    model: str | None = None
    tokenizer: str | None = None
    concurrency: int = Field(default=64, ge=1, le=4096)
    retries: int = Field(default=2, ge=0, le=10)


class VllmJudge(StartingJudge):
    """Reads answers off DiffusionGemma's canvas, or off any chat model's next token, on vLLM.

    Args:
        target: The URL of `vllm serve`, or else a model to start an engine with in this process.
        read: `canvas` or `classifier` for DiffusionGemma, and `next-token` or `likelihood` for an
            ordinary chat model. The second of each takes many reads to a question.
        levels: For the classifier, how many levels of noise it tries each label at.
        draws: How many draws of noise to average when the first is unsure.
        sure: The probability from which the first draw stands alone.
        steps: Denoising steps before the read. With more than one, answers do not repeat exactly.
        joint: Whether a request's questions share canvases. If not, none can sway another.
        window_tokens: The most of a text in one prompt.
        concurrency: The most reads at once.
        retries: How often a call to a server that is busy or failing is repeated.
        model: Which of a server's models to use.
        tokenizer: A Hugging Face name or a folder. By default, what the server says it loaded.
        api_key: The server's key. By default `$VLLM_API_KEY`.
        engine_args: For an engine in this process, arguments of vLLM's `AsyncEngineArgs`.
    """

    def __init__(
        self,
        target: str | os.PathLike[str],
        *,
        read: Way = "canvas",
        draws: int = 1,
        sure: float = 0.9,
        steps: int = 1,
        levels: int = 8,
        joint: bool = True,
        window_tokens: int = 2048,
        concurrency: int = 64,
        retries: int = 2,
        model: str | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
        api_key: str | None = None,
        engine_args: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._method = validated(Method, locals())
        self._options = validated(
            _VllmOptions, locals(), tokenizer=tokenizer and os.fspath(tokenizer)
        )
        self._engine_args = dict(engine_args or {})
        self._target = os.fspath(target)
        self._server = None
        if "://" in self._target:
            require_extra(
                "A vLLM server", "vllm-client", "aiohttp", "huggingface_hub", "tokenizers"
            )
            if engine_args:
                raise ConfigError("a server takes its engine's arguments as flags of `vllm serve`.")
            self._server = Server(
                self._target,
                api_key=api_key or os.environ.get("VLLM_API_KEY"),
                key_variable="VLLM_API_KEY",
                retries=self._options.retries,
            )
            self._target = self._server.name
        elif not self._target or re.search(r":\d+(/|$)", self._target):
            raise ConfigError("write vllm:http://HOST:PORT for a server, or else vllm:MODEL.")
        elif model or tokenizer or api_key:
            raise ConfigError("`model`, `tokenizer` and `api_key` are for a server's URL.")
        else:
            require_extra("vLLM in this process", "vllm", "vllm")

    @classmethod
    def _from_name(cls, name: str) -> Self:
        """Read `vllm:URL` or `vllm:MODEL`, with options such as `?draws=4&engine.dtype=half`."""
        target, options = split_name(name)
        engine_args = {
            key.removeprefix(_ENGINE_PREFIX): _typed(options.pop(key))
            for key in list(options)
            if key.startswith(_ENGINE_PREFIX)
        }
        check_known(options, [*Method.model_fields, *_VllmOptions.model_fields])
        target = f"http:{target}" if target.startswith("//") else target
        return cls(target, engine_args=engine_args, **options)

    @property
    def name(self) -> str:
        engine_args = {
            _ENGINE_PREFIX + key: v if isinstance(v, str) else json.dumps(v, default=str)
            for key, v in self._engine_args.items()
            if not _PRIVATE.search(key)
        }
        options = _changed(self._method) | _changed(self._options) | engine_args
        return join_name(f"vllm:{self._target}", options)

    async def _start(self) -> CanvasSession:
        options = self._options
        engine: Engine
        if self._server:
            engine = await ServerEngine.connect(self._server, options.model, options.tokenizer)
        else:
            engine = ProcessEngine.shared(self._target, self._engine_args)
        return await _session(engine, self._method, options.concurrency)


class _TorchOptions(Model):
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    canvas_length: int = Field(default=64, ge=16)
    context_length: int = Field(default=MAX_DEFAULT_CONTEXT, ge=256)


class TorchJudge(StartingJudge):
    """Reads DiffusionGemma's canvas in plain torch: the same numbers as vLLM, one read at a time.

    Args:
        model: A Hugging Face name, with an optional `@revision`, or a folder.
        device: `cpu`, `cuda`, `cuda:1` or `auto`. By default CUDA if there is one.
        dtype: By default `float32` on a CPU, and otherwise `bfloat16`.
        canvas_length: The widest canvas, as in vLLM's `--diffusion-config`.
        context_length: The longest prompt with its canvas, as in vLLM's `--max-model-len`.

    The other arguments are those of `VllmJudge`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        device: str | None = None,
        dtype: Literal["float32", "bfloat16", "float16"] | None = None,
        canvas_length: int = 64,
        context_length: int = MAX_DEFAULT_CONTEXT,
        read: Literal["canvas", "classifier"] = "canvas",
        levels: int = 8,
        draws: int = 1,
        sure: float = 0.9,
        joint: bool = True,
        window_tokens: int = 2048,
    ) -> None:
        super().__init__()
        require_extra("The torch judge", "torch", "accelerate", "torch", "transformers")
        self._model = os.fspath(model)
        if not self._model:
            raise ConfigError("write torch:MODEL, with a Hugging Face name or a folder.")
        self._method = validated(Method, locals())
        self._options = validated(_TorchOptions, locals())

    @classmethod
    def _from_name(cls, name: str) -> Self:
        """Read `torch:MODEL`, with options such as `?device=cuda&draws=4`."""
        model, options = split_name(name)
        if "steps" in options or options.get("read") in {"next-token", "likelihood"}:
            raise ConfigError("the torch judge denoises one step at a time. For that, use vllm:.")
        check_known(options, list(inspect.signature(cls).parameters)[1:])
        return cls(model, **options)

    @property
    def name(self) -> str:
        return join_name(f"torch:{self._model}", _changed(self._method) | _changed(self._options))

    async def _start(self) -> CanvasSession:
        from jevfilter.judges.canvas.torch_engine import TorchEngine

        options = self._options
        engine = TorchEngine(
            self._model,
            options.device,
            options.dtype,
            options.canvas_length,
            options.context_length,
        )
        return await _session(engine, self._method, concurrency=2)


async def _session(engine: Engine, method: Method, concurrency: int) -> CanvasSession:
    session = _SESSIONS[method.read](engine, method, concurrency)
    if method.read == "canvas":
        session.set_sight(await sight.check(engine))
    return session


def _changed(options: Model) -> dict[str, Any]:
    return options.model_dump(exclude_defaults=True)


def _typed(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:
        return value
