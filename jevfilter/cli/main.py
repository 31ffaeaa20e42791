"""The entry point: runs a command, and turns its end into an exit status."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from jevfilter.cli.arguments import build_parser
from jevfilter.cli.status_codes import BAD_USAGE, INTERRUPTED, NOT_JUDGED
from jevfilter.errors import JevFilterError, NotJudgedError


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        return int(args.run(args))
    except JevFilterError as error:
        print(f"jevfilter: {error}", file=sys.stderr)
        return NOT_JUDGED if isinstance(error, NotJudgedError) else BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
