"""Runs a job into an output file, from wherever an earlier run stopped."""

import itertools
import logging
from collections.abc import Iterable, Mapping
from contextlib import closing

from jevfilter.cli.commands.jobs import Job
from jevfilter.cli.commands.saved_answers import save_answers
from jevfilter.cli.commands.streaming import batch_results
from jevfilter.cli.io.output_file import OutputFile
from jevfilter.cli.io.progress import ROWS, Progress
from jevfilter.cli.io.rows import Row
from jevfilter.cli.io.writing import Result
from jevfilter.core.answers import UNKNOWN
from jevfilter.core.errors import ConfigError
from jevfilter.policy.guarantees import digest

logger = logging.getLogger("jevfilter")


def write_rest(
    job: Job,
    rows: Iterable[Row],
    output: OutputFile,
    settings: Mapping[str, object],
    progress: Progress,
) -> None:
    """Pauses in the input end no batch here, so every run divides the rows in the same way."""
    journal, known = output.journal, _fingerprints(job)
    output.check_settings(known | {name: digest(value) for name, value in settings.items()})
    batches = output.skip_written(job.batches(rows))
    progress.add_earlier(output.earlier)

    async def run(numbered: tuple[int, list[Row]]) -> list[Result]:
        save_answers(journal, numbered[0])
        return await job.run(numbered[1])

    if first := next(batches, None):
        if output.earlier:
            if absent := (job.judges.keys() - known) & journal.settings().keys():
                raise ConfigError(f"cannot resume while the {min(absent)} is out of reach.")
            logger.info("Resuming after row %s.", f"{output.earlier[ROWS]:,}")
        rest = enumerate(itertools.chain([first], batches), output.batches)
        with closing(batch_results(run, rest, job.judge.describe().capacity)) as stream:
            for results in stream:
                if len(known) < len(job.judges):  # Such as a queue whose worker came later.
                    journal.add_settings(known := _fingerprints(job))
                output.write(results)
                for result in results:
                    progress.count(result)
    output.finish()


def _fingerprints(job: Job) -> dict[str, str]:
    """Of the judges that are within reach. One that abstains shares its inner judge's."""
    infos = {name: judge.describe() for name, judge in job.judges.items()}
    return {
        name: digest([info.fingerprint, info.details.get("abstains")])
        for name, info in infos.items()
        if info.fingerprint != UNKNOWN
    }
