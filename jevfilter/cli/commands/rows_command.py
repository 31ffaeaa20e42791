"""Runs `filter`, `moderate` or `ask` over a file's rows."""

import argparse
import io
import itertools
import logging
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from jevfilter.cli.commands.jobs import Job
from jevfilter.cli.commands.resuming import write_rest
from jevfilter.cli.commands.status_codes import (
    BAD_USAGE,
    INTERRUPTED,
    NOT_JUDGED,
    OK,
    status_for,
)
from jevfilter.cli.commands.streaming import results
from jevfilter.cli.io.detect import read_rows
from jevfilter.cli.io.output_file import check_usable, open_output
from jevfilter.cli.io.progress import Progress, notices
from jevfilter.cli.io.rows import Row
from jevfilter.cli.io.writing import Csv, Format, JsonLines, StreamWriter, Writer, discard_output
from jevfilter.core.errors import ConfigError, JevFilterError

logger = logging.getLogger("jevfilter")

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_MAX_ROWS_FOR_COLUMNS = 100


def run(args: argparse.Namespace) -> int:
    prints_rows = sys.stdout.isatty() and not _output_path(args)
    with notices(redraw=sys.stderr.isatty() and not prints_rows) as progress:
        return _run(args, progress)


def _run(args: argparse.Namespace, progress: Progress) -> int:
    try:
        _stream(args, progress)
    except JevFilterError as error:
        progress.say(f"jevfilter: {error}")
        return status_for(error)
    except KeyboardInterrupt:
        progress.say(f"Interrupted after {progress.summary()}")
        return INTERRUPTED
    except BrokenPipeError:
        raise
    except OSError as error:
        discard_output()
        progress.say(f"jevfilter: cannot write the output: {error.strerror}.")
        return BAD_USAGE
    progress.say(progress.summary())
    return NOT_JUDGED if progress.unjudged else OK


def _stream(args: argparse.Namespace, progress: Progress) -> None:
    path = _output_path(args)
    if path:
        check_usable(path, args.file, args.resume)
    elif args.resume:
        raise ConfigError("--resume needs --output FILE.")
    name = _format_name(args.format, path)
    job: Job = args.job(args)
    rows = read_rows(args.file, job.columns, args.encoding)
    form: Format = JsonLines()
    if path or name == "csv":  # Also, an input that cannot be read then leaves no file behind.
        columns, rows = _first_columns(rows)
        if name == "csv":
            form = Csv(columns or job.columns, job.flatten)
    if path:
        settings = {"command": args.command, "format": name, "text column": job.text_column}
        with open_output(path, form, args.resume) as output:
            write_rest(
                job, rows, output, settings | job.settings | {"CSV header": form.header}, progress
            )
        return
    writer = _table(job) if name == "table" else _standard_output(form)
    with closing(results(job, rows, is_live=not Path(args.file).is_file())) as stream:
        for result in stream:
            writer.write(result)
            progress.count(result)
    writer.close()


def _output_path(args: argparse.Namespace) -> Path | None:
    return None if args.output in {None, "-"} else Path(args.output)


def _format_name(given: str | None, path: Path | None) -> str:
    if path is None:
        return given or ("table" if sys.stdout.isatty() else "jsonl")
    if given == "table":
        raise ConfigError("--output takes --format jsonl or csv.")
    if name := given or _SUFFIXES.get(path.suffix.lower()):
        return name
    logger.info("Writing JSON Lines to %s. For CSV, add --format csv.", path)
    return "jsonl"


def _first_columns(rows: Iterator[Row]) -> tuple[list[str], Iterator[Row]]:
    """The columns of the first good row, and all the rows."""
    seen = []
    for row in itertools.islice(rows, _MAX_ROWS_FOR_COLUMNS):
        seen.append(row)
        if not row.problem:
            return list(row.fields), itertools.chain(seen, rows)
    return [], itertools.chain(seen, rows)


def _table(job: Job) -> Writer:
    from jevfilter.cli.io.table import TableWriter  # rich is slow to import

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    return TableWriter(sys.stdout, job.text_column, job.heading_column)


def _standard_output(form: Format) -> Writer:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Whatever the locale. Only a lone surrogate needs the escape, which is also JSON's.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    return StreamWriter(sys.stdout, form)
