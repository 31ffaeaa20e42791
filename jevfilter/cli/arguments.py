"""The command line's flags, and the job that they describe."""

import argparse

from pydantic import ValidationError

from jevfilter._util.problems import describe
from jevfilter.cli.commands import (
    admin_flags,
    doctor,
    flags,
    label_flags,
    prove_flags,
    rows_command,
    serve,
    status,
    workers,
)
from jevfilter.cli.commands.jobs import AskJob, FilterJob, Job, ModerateJob
from jevfilter.cli.commands.saved_answers import SavingFilter, SavingModerator
from jevfilter.core.arguments import checked_timeout
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Choice, Question, Score, YesNo
from jevfilter.core.version import __version__
from jevfilter.judges.resolve import resolve_judge

_EXIT_STATUS = (
    "Exit status: 0 when every row was judged, 2 for bad usage or an unreadable file, "
    "3 when some row was not judged."
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jevfilter",
        description="Filter passages, moderate texts, and ask questions about them.",
        epilog=_EXIT_STATUS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"jevfilter {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def bare(name: str, summary: str, epilog: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )

    def command(name: str, summary: str, text_column: str) -> argparse.ArgumentParser:
        sub = bare(name, summary, _EXIT_STATUS)
        _add_common(sub, text_column)
        sub.set_defaults(run=rows_command.run)
        return sub

    sub = command("filter", "keep or drop each row's `document` for its `query`", "document")
    flags.add_policy(sub, "relevance")
    sub.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="keep from this relevance up (default: decide by each query's set)",
    )
    flags.add_filtering(sub, "limits, for each run of adjacent rows with the same query")
    for flag, meaning in (
        ("--compress", "cut each kept document to the sentences that help"),
        ("--sufficiency", "say how likely each query's kept documents are to answer it"),
    ):
        sub.add_argument(flag, action="store_true", default=None, help=meaning)
    sub.set_defaults(job=_filter_job)

    sub = command("moderate", "allow, review or block each row's `text`", "text")
    flags.add_policy(sub, "safety")
    sub.set_defaults(job=_moderate_job)

    sub = command("ask", "answer a question about each row's `text`", "text")
    group = sub.add_argument_group("the question; {column} is filled from the row")
    kinds = group.add_mutually_exclusive_group(required=True)
    kinds.add_argument("--yes-no", metavar="Q", help="a yes/no question")
    kinds.add_argument("--choice", metavar="Q", help="a question with --options")
    kinds.add_argument("--score", metavar="Q", help="a question with --levels")
    group.add_argument("--options", metavar="a,b,c", help='put "quotes" around one with a comma')
    group.add_argument("--levels", metavar="low,mid,high", help="lowest first")
    sub.set_defaults(job=_ask_job)

    epilog = "Exit status: 0, 2 for bad usage or an unreadable file, 3 when some row was unusable."
    label_flags.add_sample(bare("sample", "draw rows at random, to label in a spreadsheet", epilog))
    epilog = f"{_EXIT_STATUS} 1 when the rows cannot show the targets."
    label_flags.add_calibrate(bare("calibrate", "choose thresholds with a guarantee", epilog))
    epilog = f"{_EXIT_STATUS} 1 when a metric misses --min or --max."
    label_flags.add_eval(bare("eval", "measure a policy on rows with a `label`", epilog))

    for name, summary, add_flags in (
        ("distill", "train a small student on a judge's answers", label_flags.add_distill),
        ("probe", "fit a linear probe to rows with a `label`", label_flags.add_probe),
        ("familiar", "learn what texts are usual, to abstain on others", label_flags.add_familiar),
    ):
        add_flags(bare(name, summary, _EXIT_STATUS))

    summary = "check a judge with questions whose answers are known"
    epilog = "Exit status: 0 when it works, 1 when a check failed, 2 when it is wrongly set up."
    sub = bare("doctor", summary, epilog)
    flags.add_judge(sub)
    sub.add_argument("--timeout", type=float, metavar="SECONDS", help="for each request")
    sub.set_defaults(run=doctor.run)

    summary = "check, measure and calibrate a judge, and write one report"
    prove_flags.add_flags(bare("prove", summary, prove_flags.EXIT_STATUS))

    epilog = "Exit status: 0 after SIGTERM or Ctrl-C, 2 when it is wrongly set up."
    workers.add_inference(bare("worker", "serve a judge to every client of a Redis", epilog))
    summary = "give every item on the moderation queue a verdict"
    workers.add_moderation(bare("moderation-worker", summary, epilog))
    serve.add_flags(bare("serve", "serve the HTTP APIs and the console", epilog))

    epilog = "Exit status: 0 when every model has a ready worker, 1 when not, 2 for bad usage."
    sub = bare("status", "show the workers and queues on a Redis", epilog)
    flags.add_redis(sub)
    sub.add_argument("--model", metavar="NAME", help="show only this one")
    sub.add_argument("--format", choices=["text", "json"], default="text")
    sub.set_defaults(run=status.run)

    for name, summary, add_flags in (
        ("audit", "export, sum up or erase the moderation records", admin_flags.add_audit),
        ("replay", "show which past verdicts a policy would change", admin_flags.add_replay),
        ("dead-letters", "list, replay or drop refused items", admin_flags.add_dead_letters),
        ("reviewers", "manage logins to the console", admin_flags.add_reviewers),
        ("keys", "manage the server's API keys", admin_flags.add_keys),
    ):
        add_flags(bare(name, summary, "Exit status: 0, 2 for bad usage, 3 when it is incomplete."))
    return parser


def _add_common(parser: argparse.ArgumentParser, text_column: str) -> None:
    add = parser.add_argument
    flags.add_judge(parser)
    flags.add_file(parser, text_column)
    default = "default: table, or jsonl when piped; with --output, csv for a .csv and else jsonl"
    add("--format", choices=["table", "jsonl", "csv"], help=default)
    add("--output", metavar="FILE", help="write there, and the run's progress to FILE.resume")
    add("--resume", action="store_true", help="continue --output where it stopped, or start it")
    add("--timeout", type=float, metavar="SECONDS", help="for each row")


def _filter_job(args: argparse.Namespace) -> Job:
    shown = flags.listed(args.metadata)
    relevance = SavingFilter(
        args.judge,
        policy=args.policy,
        threshold=args.threshold,
        top_k=args.top_k,
        min_keep=args.min_keep,
        token_budget=args.token_budget,
        screen_injection=args.screen_injection,
        metadata_keys=shown,
        timeout=args.timeout,
        compress=args.compress,
        sufficiency=args.sufficiency,
        dedupe=args.dedupe,
    )
    return FilterJob(relevance, args.text_column, shown)


def _moderate_job(args: argparse.Namespace) -> Job:
    moderator = SavingModerator(args.judge, policy=args.policy, timeout=args.timeout)
    return ModerateJob(moderator, args.text_column)


def _ask_job(args: argparse.Namespace) -> Job:
    for kind, labels in (("choice", "options"), ("score", "levels")):
        if (getattr(args, kind) is None) != (getattr(args, labels) is None):
            raise ConfigError(f"--{kind} and --{labels} go together.")
    question: Question
    try:
        if args.choice is not None:
            question = Choice(text=args.choice, options=flags.listed(args.options))
        elif args.score is not None:
            question = Score(text=args.score, levels=flags.listed(args.levels))
        else:
            question = YesNo(text=args.yes_no)
    except ValidationError as error:
        raise ConfigError(describe(error, YesNo)) from None
    timeout = checked_timeout(args.timeout)
    return AskJob(resolve_judge(args.judge), question, args.text_column, timeout)
