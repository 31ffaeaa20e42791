"""The commands' exit statuses."""

from jevfilter.core.errors import JevFilterError, NotJudgedError

OK = 0
FAILED = 1
BAD_USAGE = 2
NOT_JUDGED = 3
INTERRUPTED = 130
PIPE_CLOSED = 141


def status_for(error: JevFilterError) -> int:
    return NOT_JUDGED if isinstance(error, NotJudgedError) else BAD_USAGE
