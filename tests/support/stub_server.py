"""An HTTP server that imitates vLLM, Jev and OpenAI, for faults that they will not produce.

Its numbers are fixed: the first label of whatever is asked gets the most.
"""

import asyncio
import json
import math

from aiohttp import web
from tokenizers import Tokenizer

from jevfilter._util.sync import BackgroundLoop
from support.processes import free_port

_loop = BackgroundLoop("stub-server")


def error(status, message="", **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


class StubServer:
    """`fault(text, reply, request)` may change a read's reply in place, or return a response."""

    def __init__(self, folder):
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.models = [
            {"id": "stub", "root": str(folder), "max_model_len": 512, "owned_by": "vllm"}
        ]
        self.canvas_length = 64
        self.template = "<bos><|turn>user\n{}<turn|>\n<|turn>model\n"
        self.build = "vllm-stub-1"
        self.favour = 8  # How much likelier the first label is than each other.
        self.key = None
        self.delay = 0
        self.fault = lambda text, reply, request: None
        self.reads = []
        self.headers = []
        self.starts = self.in_flight = self.most_in_flight = self.abandoned = 0
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, ssl_context=None):
        async def start():
            app = web.Application(client_max_size=2**26)
            app.router.add_route("*", "/{path:.*}", self._handle)
            self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=ssl_context).start()

        _loop.submit(start()).result()
        return self

    def stop(self):
        _loop.submit(self._runner.cleanup()).result()

    def asked(self, piece):
        return [body for text, body in self.reads if piece in text]

    async def _handle(self, request):
        self.headers.append(request.headers)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return error(401)
        if request.path == "/v1/models":
            self.starts += 1
            return web.json_response({"data": self.models})
        body = await request.json()
        if request.path == "/tokenize":
            text = body.get("prompt") or self.template.format(body["messages"][0]["content"])
            return web.json_response({"tokens": self.tokenizer.encode(text).ids})
        if request.path == "/v1/systemone":
            text, reply = body["state"], self._decisions(body)
        elif request.path == "/v1/chat/completions":
            text, reply = body["messages"][0]["content"], self._chat()
        elif request.path != "/v1/completions":
            return error(404)
        elif complaint := self._complaint(body):
            return error(400, complaint)
        else:
            text, reply = self.tokenizer.decode(body["prompt"]), self._completion(body)
        self.reads.append((text, body))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.delay)
        except asyncio.CancelledError:
            self.abandoned += 1
            raise
        finally:
            self.in_flight -= 1
        response = self.fault(text, reply, request)
        return (
            response if isinstance(response, web.Response) else web.Response(text=json.dumps(reply))
        )

    def _complaint(self, body):
        extra = body.get("vllm_xargs") or {}
        seed, size = extra.get("diffusion_seed_canvas"), self.tokenizer.get_vocab_size()
        width = extra.get("diffusion_canvas_length", self.canvas_length)
        if not self.canvas_length or not seed:
            return None
        if max(seed) >= size:
            return f"ids must be in [0, {size})"
        return f"must hold exactly {width} ids" if len(seed) != width else None

    def _completion(self, body):
        extra, labels = body.get("vllm_xargs") or {}, body.get("logprob_token_ids", [])
        count = extra.get("diffusion_canvas_length") if self.canvas_length else body["max_tokens"]
        weights = [
            self.favour if self.tokenizer.decode([n]).strip() in {"yes", "A", "0"} else 1
            for n in labels
        ]
        row = {
            f"token_id:{n}": math.log(0.9 * weight / sum(weights))
            for n, weight in zip(labels, weights, strict=True)
        }
        rows = [dict(row) for _ in range(count)]
        tokens = [f"token_id:{n}" for n in extra.get("diffusion_seed_canvas", [])]
        choice = {"logprobs": {"top_logprobs": rows, "tokens": tokens}}
        return {"system_fingerprint": self.build, "choices": [choice]}

    def _chat(self):
        shares = {"Yes": 0.4, " yes": 0.2, "no": 0.2, "Well": 0.2}
        top = [{"token": token, "logprob": math.log(p)} for token, p in shares.items()]
        choice = {"message": {"content": "Yes."}, "logprobs": {"content": [{"top_logprobs": top}]}}
        return {"model": self.build, "choices": [choice]}

    def _decisions(self, body):
        answers = {}
        for key, question in body["questions"].items():
            kind, criteria = question["type"], question.get("criteria")
            if kind == "noul":
                answers[key] = {"type": kind, "noul": 0.8}
            else:
                labels = (
                    list(criteria) if kind == "choice" else list(map(str, range(len(criteria))))
                )
                rest = dict.fromkeys(labels, 0.2 / (len(labels) - 1))
                answers[key] = {"type": kind, "probabilities": rest | {labels[0]: 0.8}}
        return {"model": self.build, "answers": answers}


def rows_of(reply):
    return reply["choices"][0]["logprobs"]["top_logprobs"]
