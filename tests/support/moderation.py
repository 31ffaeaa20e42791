"""The moderation service and the server, on threads, around a real Redis and a real database."""

import contextlib
import functools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

from jevfilter import ModerationClient, ModerationWorker, Policy
from jevfilter.cli.arguments import build_parser
from jevfilter.cli.commands.serve import backend_for
from jevfilter.cli.main import main
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.database import Database
from jevfilter.testing import ScriptedJudge
from support.processes import wait_for
from support.redis_server import RedisServer

RULE = '[moderation.rules.rude]\nquestion = "Is it rude?"\naction = "block"\n'
POLICY = Policy.model_validate(
    {
        "name": "rude",
        "moderation": {
            "rules": {
                "rude": {"question": "Is it rude?", "action": "block"}
                | {"threshold": 0.9, "review_threshold": 0.5}
            }
        },
    }
)
PASSWORD = "a long enough password"


def stated(request, name=None):
    """The first number in the text, such as 0.7, is the probability of yes."""
    return float(match[0]) if (match := re.search(r"0\.\d+", request.text)) else 0.01


@contextlib.contextmanager
def served(judge, *flags):
    """Run what `jevfilter serve` would on a free port. Give its URL and its backend."""
    from jevfilter.services.server.serving import listen, server_for

    args = build_parser().parse_args(["serve", "--port", "0", *map(str, flags)])
    backend = backend_for(args, judge)
    server, listener = server_for(backend), listen("127.0.0.1", args.port, may_be_public=False)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        wait_for(lambda: server.started, what="the server")
        yield url, backend
    finally:
        server.should_exit = True
        thread.join()
        backend.database.close()


class Service(contextlib.ExitStack):
    def __init__(self, folder, place, capsys=None):
        super().__init__()
        self.folder, self.place, self._capsys = folder, str(place), capsys
        self.redis = self.enter_context(RedisServer(folder))
        self.url = self.redis.url

    @functools.cached_property
    def database(self):
        return self.enter_context(contextlib.closing(Database(self.place)))

    def worker(self, judge=None, **options):
        options = {"policy": POLICY, "sample": 0, "database": self.place} | options
        worker = ModerationWorker(judge or ScriptedJudge(stated), self.url, **options)
        worker.finished = self.enter_context(ThreadPoolExecutor(1)).submit(worker.run)
        for action in (lambda: worker.finished.result(30), worker.stop, worker.stop):
            self.callback(action)
        return worker

    def server(self, judge=None, *flags):
        own = ("--database", self.place, "--redis", self.url)
        url, self.backend = self.enter_context(served(judge or ScriptedJudge(stated), *own, *flags))
        return url

    def client(self, tenant="default"):
        return ModerationClient(self.url, tenant=tenant)

    def reviewer(self, name, *tenants, role=None):
        Accounts(self.database).set_reviewer(name, PASSWORD, tenants or ["default"], role)

    def add(self, tenant="default", /, **fields):
        """A bare XADD."""
        return self.redis.client.xadd(f"jevfilter:moderation:{tenant}:in", fields)

    def stream(self, name, tenant="default"):
        entries = self.redis.client.xrange(f"jevfilter:moderation:{tenant}:{name}")
        return [
            {key.decode(): value.decode(errors="replace") for key, value in fields.items()}
            for _, fields in entries
        ]

    def out(self, count, tenant="default"):
        """Wait for so many events."""
        wait_for(lambda: len(self.stream("out", tenant)) >= count, what=f"{count} events")
        return self.stream("out", tenant)

    def settle(self, tenant="default"):
        wait_for(lambda: not self.stream("in", tenant), what="an empty input")

    def run(self, *arguments, status=0):
        """Run a command on this database or Redis, and give what it printed."""
        words = list(map(str, arguments))
        if words[0] != "dead-letters":
            words += ["--database", self.place]
        if words[0] == "dead-letters" or "erase" in words:
            words += ["--redis", self.url]
        self._capsys.readouterr()
        assert main(words) == status
        out, self.said = self._capsys.readouterr()
        return out

    def rows(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, **options).splitlines()]
