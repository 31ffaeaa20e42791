"""The entry point: runs a command, and turns its end into an exit status."""

import sys
from collections.abc import Sequence

from jevfilter.cli.arguments import build_parser
from jevfilter.cli.commands.status_codes import INTERRUPTED, PIPE_CLOSED, status_for
from jevfilter.cli.io.writing import discard_output
from jevfilter.core.errors import JevFilterError


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        return int(args.run(args))
    except JevFilterError as error:
        print(f"jevfilter: {error}", file=sys.stderr)
        return status_for(error)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        discard_output()
        return PIPE_CLOSED
