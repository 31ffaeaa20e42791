"""`jevfilter prove`: checks its flags and files, runs a proof, and writes the report."""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from jevfilter._util import sync
from jevfilter._util.problems import suggestion
from jevfilter.calibration import measures
from jevfilter.calibration.proof import agreement, quality, report, throughput
from jevfilter.calibration.proof.checks import Bound, Check, verdict
from jevfilter.calibration.proof.run import Plan, Proof
from jevfilter.cli.commands import labelled
from jevfilter.cli.commands.status_codes import FAILED, NOT_JUDGED, OK
from jevfilter.cli.io.progress import notices
from jevfilter.cli.io.writing import save
from jevfilter.core.arguments import checked_timeout
from jevfilter.core.errors import ConfigError, JevFilterError
from jevfilter.judges.resolve import resolve_judge
from jevfilter.policy import FilterPolicy, Policy


def run(args: argparse.Namespace) -> int:
    with notices():
        proof = Proof(_plan(args), _show)
        _prepare(args.output, [report.policy_file(split.policy) for split in proof.plan.splits])
        sync.run(proof.run())
    files = report.files_of(proof)
    for name, text in files.items():
        save(args.output / name, text.encode())
    print(f"\n{verdict(proof.checks)}")
    print(f"Wrote {', '.join(str(args.output / name) for name in files)}.")
    if any(check.status == "failed" for check in proof.checks):
        return FAILED
    return NOT_JUDGED if any(check.is_missing for check in proof.checks) else OK


def _plan(args: argparse.Namespace) -> Plan:
    judge = resolve_judge(args.judge)
    name = args.reference or agreement.default_reference(judge)
    reference, behind = (resolve_judge(n) if n else None for n in (name, args.behind))
    for flag, other in (("--reference", reference), ("--behind", behind)):
        if other and other.name == judge.name:
            raise ConfigError(f"{flag} is the judge itself, which would prove nothing.")
    if args.requests < 1:
        raise ConfigError("--requests must be at least 1.")
    has_peer = behind or throughput.is_over_http(judge)
    if not has_peer and "throughput" in dict(args.min + args.max):
        raise ConfigError(
            "a bound on throughput needs a bare client, and this judge has none. "
            "For a queue, add --behind."
        )
    policies = [file.policy for file in args.labelled]
    if len(set(policies)) < len(policies):
        raise ConfigError("give one --labelled for each policy. Join its files into one.")
    splits = list(map(_split, args.labelled))
    return Plan(
        judge=judge,
        reference=reference,
        behind=behind,
        splits=splits,
        bounds=list(_bounds(args, splits)),
        tolerance=args.tolerance,
        requests=args.requests,
        timeout=checked_timeout(args.timeout),
    )


def _split(file: argparse.Namespace) -> quality.Split:
    policy = Policy.load(file.policy)
    if policy.moderation:  # `injection` has both tables, and its labels are about texts.
        policy = policy.model_copy(update={"filter": None})
    try:
        rows = labelled.read(file, policy)
        to_fit, held_out = quality.halves(rows.examples)
    except JevFilterError as error:
        raise ConfigError(f"--labelled {file.policy}: {error}") from None
    source = "standard input" if file.file == "-" else Path(file.file).name
    return quality.Split(file.policy, source, rows.table, to_fit, held_out, rows.bad_rows)


def _bounds(args: argparse.Namespace, splits: Sequence[quality.Split]) -> Iterator[Bound]:
    """A metric that names no policy is about each one that has it."""
    meant = {"throughput": ["throughput"]}
    for split in splits:
        known = measures.FILTER if isinstance(split.table, FilterPolicy) else measures.MODERATION
        for metric in filter(known.__contains__, quality.METRICS):
            meant[f"{split.policy}.{metric}"] = [f"{split.policy}.{metric}"]
            meant.setdefault(metric, []).append(f"{split.policy}.{metric}")
    for given, is_lowest in ((args.min, True), (args.max, False)):
        for name, value in given:
            if name not in meant:
                hint = suggestion(name, meant) if splits else "It needs --labelled."
                raise ConfigError(f"this run has no metric {name!r}. {hint}")
            for full in meant[name]:
                yield Bound(full, "at least" if is_lowest else "at most", value)


def _prepare(folder: Path, policies: Sequence[str]) -> None:
    """Replace nothing: a policy there may be in use, and an old one must not pass for new."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot make the folder {folder}: {error.strerror}.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot write in {folder}. Name another folder in --output.")
    for name in (report.PAGE, *policies):
        if (folder / name).exists():
            raise ConfigError(f"{folder / name} exists. Delete it, or name another --output.")


def _show(check: Check) -> None:
    print(f"{check.status:<13} {check.subject}: {check.found.rstrip('.')}.", flush=True)
    if check.advice:
        print(f"{'':<13} {check.advice}", flush=True)
