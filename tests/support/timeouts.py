"""Keeps the machine's speed out of the tests that ask a real model."""

import contextlib
from unittest import mock

from jevfilter import Judge, LocalJudge
from jevfilter.judges.startup import StartingJudge


@contextlib.contextmanager
def for_real_models():
    """Give a request that names no timeout ten times the usual.

    Three vLLM engines, another file's tests and mypy may share two cores, and a batch that takes
    seconds alone then takes over the usual minute.
    """

    def default_timeout(self, request):
        return 10 * Judge.default_timeout(self, request)

    with (
        mock.patch.object(LocalJudge, "default_timeout", default_timeout),
        mock.patch.object(StartingJudge, "default_timeout", default_timeout),
    ):
        yield
