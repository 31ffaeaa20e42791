"""`jevfilter distill`, `probe` and `familiar`: each fits a file that a judge then runs from."""

import argparse
import contextlib
import itertools
import logging

from jevfilter._util import sync
from jevfilter.calibration.policy_text import to_toml
from jevfilter.cli.commands import labelled
from jevfilter.cli.commands.status_codes import NOT_JUDGED, OK
from jevfilter.cli.io import sheets
from jevfilter.cli.io.detect import read_rows
from jevfilter.cli.io.progress import notices
from jevfilter.cli.io.rows import InputError, RowError
from jevfilter.cli.io.writing import check_output, save
from jevfilter.core.errors import ConfigError
from jevfilter.judges.fitted.features import Encoder
from jevfilter.judges.fitted.manifests import EMBEDDER
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.judges.resolve import resolve_judge
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.policy import Policy
from jevfilter.text.strings import canonical
from jevfilter.training import familiar, probe, student

logger = logging.getLogger("jevfilter")

MAX_FAMILIAR_TEXTS = 20_000
"""Every new text is compared with each."""


def run_distill(args: argparse.Namespace) -> int:
    check_output(args.output, args.file)
    policy, teacher = Policy.load(args.policy), resolve_judge(args.judge)
    policy.for_moderation()
    with notices(), contextlib.closing(ScoreCache(teacher, args.scores)) as kept:
        texts, bad_rows = _texts(args, labelled.MAX_ROWS)
        limits = {"max_disagreement": args.max_disagreement, "confidence": args.confidence}
        result = sync.run(student.distil(kept, policy, texts, model=args.encoder, **limits))
    save(args.output, result.student.to_bytes())
    manifest, option = (
        result.student.manifest,
        "" if teacher.name == "local" else f"?teacher={teacher.name}",
    )
    print(
        f"Trained on {manifest.rows:,} texts, with {manifest.source.model.partition('@')[0]}.",
        f"{manifest.promise} That is for texts like these, and this policy's thresholds.",
        f"\nOn {result.certifying:,} other texts:",
        f"  the cascade settled {result.settled:.1%} without the teacher, and differed on "
        f"{result.disagreements:,}",
        f"  the student alone agreed on {result.agreement_alone:.1%}",
        f"\nUse --judge cascade:{args.output}{option}, or student:{args.output}.",
        sep="\n",
    )
    return NOT_JUDGED if bad_rows else OK


def run_probe(args: argparse.Namespace) -> int:
    policy_path = args.output.with_name(f"{args.output.stem}.probe.toml")
    for path in (args.output, policy_path):
        check_output(path, args.file)
    policy = probe.policy_for(Policy.load(args.policy))
    with notices():
        rows = labelled.read(args)
        if rows.kind == "filter":
            raise ConfigError("a probe is for texts to moderate, and these rows have a `query`.")
        result = sync.run(probe.fit(args.encoder or DEFAULTS["topics"], policy, rows.examples))
    save(args.output, result.probe.to_bytes())
    save(policy_path, to_toml(policy, f"The question that {args.output.name} answers.").encode())
    print(
        f"Fitted on {result.probe.manifest.rows:,} rows. Across folds, AUROC is {result.auroc:.3f}."
    )
    print(f"Use --judge probe:{args.output} --policy {policy_path}. Calibrate it on other rows.")
    return NOT_JUDGED if rows.bad_rows else OK


def run_familiar(args: argparse.Namespace) -> int:
    check_output(args.output, args.file)
    with notices():
        texts, bad_rows = _texts(args, MAX_FAMILIAR_TEXTS)
        known = sync.run(familiar.fit(Encoder(args.encoder or EMBEDDER), texts, args.abstain))
    save(args.output, known.to_bytes())
    print(
        f"It knows {known.manifest.rows:,} texts, and abstains beyond a distance of "
        f"{known.manifest.limit:.3f}: on about {100 * args.abstain:.6g}% of new texts like these."
    )
    print(f"Use --judge familiar:{args.output}, with ?judge=JUDGE for any but the local one.")
    return NOT_JUDGED if bad_rows else OK


def _texts(args: argparse.Namespace, most: int) -> tuple[list[str], int]:
    """The different texts in a file, and how many of its rows could not be used."""
    texts: dict[str, str] = {}
    bad_rows = 0
    _, rows = sheets.first_good(read_rows(args.file, [args.text_column], args.encoding))
    for row in itertools.islice(rows, most):
        try:
            text = sheets.restored(row, args.text_column).text(args.text_column)
            texts.setdefault(canonical(text), text)
        except RowError as error:
            bad_rows += 1
            logger.warning("Cannot use line %d: %s.", row.line, error)
    if next(rows, None):
        raise InputError(f"the limit is {most:,} rows. Draw fewer with `jevfilter sample`.")
    return list(texts.values()), bad_rows
