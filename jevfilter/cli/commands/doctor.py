"""`jevfilter doctor`: prints what a judge is, what the checks found, and what to fix."""

import argparse
from collections import Counter

from jevfilter._util import sync
from jevfilter.cli.commands.status_codes import FAILED, OK
from jevfilter.core.arguments import checked_timeout
from jevfilter.judges.base import Judge
from jevfilter.judges.doctor import Finding, examine, failure
from jevfilter.judges.resolve import resolve_judge


def run(args: argparse.Namespace) -> int:
    return sync.run(_report(resolve_judge(args.judge), checked_timeout(args.timeout)))


async def _report(judge: Judge, timeout: float | None) -> int:
    print(f"{'judge':<12} {judge.name}", flush=True)
    info = await judge.adescribe()
    if info.problem:
        _show(failure("Start", info.problem))
        return FAILED
    for key, value in {**info.details, "fingerprint": info.fingerprint}.items():
        print(f"{key:<12} {value}")
    print(flush=True)
    counts: Counter[str] = Counter()
    async for finding in examine(judge, timeout):
        counts[finding.status] += 1
        _show(finding)
    verdict = "does not work" if counts["failed"] else "works"
    print(f"\nThe judge {verdict}. Failed: {counts['failed']}. Warnings: {counts['warning']}.")
    return FAILED if counts["failed"] else OK


def _show(finding: Finding) -> None:
    print(f"{finding.status:<8} {finding.subject}: {finding.found}.", flush=True)
    if finding.fix:
        print(f"{'':<8} {finding.fix}", flush=True)
