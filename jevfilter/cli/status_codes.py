"""The commands' exit statuses."""

OK = 0
FAILED = 1
BAD_USAGE = 2
NOT_JUDGED = 3
INTERRUPTED = 130
PIPE_CLOSED = 141
