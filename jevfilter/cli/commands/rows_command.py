"""Runs `filter`, `moderate` or `ask` over a file's rows."""

import argparse
import io
import sys
from contextlib import closing
from pathlib import Path

from jevfilter.cli.commands.jobs import Job
from jevfilter.cli.commands.status_codes import (
    BAD_USAGE,
    INTERRUPTED,
    NOT_JUDGED,
    OK,
    status_for,
)
from jevfilter.cli.commands.streaming import results
from jevfilter.cli.io.detect import read_rows
from jevfilter.cli.io.progress import Progress, notices
from jevfilter.cli.io.writing import CsvWriter, JsonLinesWriter, Writer, discard_output
from jevfilter.core.errors import JevFilterError


def run(args: argparse.Namespace) -> int:
    with notices(redraw=sys.stderr.isatty() and not sys.stdout.isatty()) as progress:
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
    job: Job = args.job(args)
    writer = _writer(args.format or ("table" if sys.stdout.isatty() else "jsonl"), job)
    rows = read_rows(args.file, job.columns, args.encoding)
    with closing(results(job, rows, is_live=not Path(args.file).is_file())) as stream:
        for result in stream:
            writer.write(result)
            progress.count(result)
    writer.close()


def _writer(output_format: str, job: Job) -> Writer:
    out = sys.stdout
    if output_format == "table":
        from jevfilter.cli.io.table import TableWriter  # rich is slow to import

        if isinstance(out, io.TextIOWrapper):
            out.reconfigure(errors="replace")
        return TableWriter(out, job.text_column, job.heading_column)
    if isinstance(out, io.TextIOWrapper):
        # Whatever the locale. Only a lone surrogate needs the escape, which is also JSON's.
        out.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    if output_format == "csv":
        return CsvWriter(out, job.flatten, job.columns)
    return JsonLinesWriter(out)
