"""Refuses labels that come from only some of a policy's actions.

Reviewers see what was flagged. Their labels say nothing of the violations that were allowed, so
any threshold would seem to catch them all.
"""

from collections.abc import Collection, Sequence

from jevfilter.calibration.examples import Example
from jevfilter.calibration.scoring import Scored
from jevfilter.core.errors import ConfigError
from jevfilter.policy import ModerationPolicy

_HOW = (
    "A guarantee needs a sample of every action. Draw one from all your texts with `jevfilter "
    "sample`, or run the moderation worker with a --sample above 0, review those items "
    "too, and run `jevfilter audit labels` again."
)
_DONE = {"allow": "allowed", "review": "sent to review", "block": "blocked"}


def check_recorded(examples: Sequence[Example], unlabelled: Collection[str]) -> None:
    """`unlabelled` are the actions that the file says were taken, and have no label."""
    actions = {example.action for example in examples}
    missing = set(unlabelled) | ({"allow"} if actions.isdisjoint({None, "allow"}) else set())
    if actions and missing:
        done = " or ".join(words for action, words in _DONE.items() if action in missing)
        raise ConfigError(f"no labelled row is one that was {done}. {_HOW}")


def check_replayed(table: ModerationPolicy, scored: Scored) -> None:
    """Where the file does not say, see what the policy does with its rows."""
    is_recorded = all(example.action for example in scored.examples)
    if (
        not is_recorded
        and "allow" not in scored.replay(table.without_guarantee(scored.fingerprint))[0]
    ):
        raise ConfigError(
            f"the policy allows none of these rows, so they look like a review queue's. {_HOW} "
            "If they are a random sample already, add --random-sample."
        )
