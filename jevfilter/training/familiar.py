"""Records what some texts are like, and how far from them is too far."""

import math
from collections.abc import Sequence

import numpy as np

from jevfilter.core.errors import ConfigError
from jevfilter.judges.fitted import readouts
from jevfilter.judges.fitted.features import Encoder, unit
from jevfilter.judges.fitted.files import Fitted
from jevfilter.judges.fitted.manifests import Familiarity
from jevfilter.training.reading import vectors_of

_ROWS_AT_ONCE = 500


async def fit(encoder: Encoder, texts: Sequence[str], share: float) -> Fitted[Familiarity]:
    """Of new texts like these, about `share` will lie beyond the limit.

    Each text's distance to the others stands for a new one's, as in conformal prediction.
    """
    read = await vectors_of(encoder, texts, only_short=False)
    found = [unit(own.mean(axis=0)) for own in read if own is not None]
    rank = math.ceil((len(found) + 1) * (1 - share))
    if rank > len(found) or len(found) < 2:
        raise ConfigError(
            f"abstaining on {share:.1%} takes at least {max(2, math.ceil(1 / share) - 1):,} "
            f"different texts, and there are {len(found):,}."
        )
    stored = np.array(found, np.float16)
    known, apart = stored.astype(np.float32), []
    for start in range(0, len(known), _ROWS_AT_ONCE):
        similarities = known[start : start + _ROWS_AT_ONCE] @ known.T
        np.fill_diagonal(similarities[:, start:], -1)
        apart += readouts.distances(similarities).tolist()
    manifest = Familiarity(source=encoder.source, rows=len(known), limit=sorted(apart)[rank - 1])
    return Fitted(manifest, {"texts": stored})
