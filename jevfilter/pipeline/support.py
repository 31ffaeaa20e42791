"""Weighs the judge's view of each claim with what its words show. Pure."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence

from jevfilter.policy.files import fitted_weights
from jevfilter.policy.guarantees import probability_of
from jevfilter.text.claims import Claim
from jevfilter.text.sources import Sources, figures_of, names_of, pairs_of, terms_of

Features = Mapping[str, float]

MISCITED = 1.0
"""The least log-odds for a claim whose citation is wrong."""
_CONTRADICTED = 0.7
"""The least for one that the judge rejects, where its words show the same."""
_REJECTED = 1.0
_NEGATION = re.compile(r"n['’]t\b|\b(no|not|never|cannot|without|none)\b", re.IGNORECASE)
_SAME_WORDS = 0.75


def features(
    claim: Claim, odds: float, sources: Sources, evidence: Sequence[int], query: str
) -> Features:
    """`odds` are the judge's, against the claim."""
    own, asked = terms_of(claim.text), terms_of(query)
    new = own - sources.terms - asked
    unseen = own - terms_of(sources.text_of(evidence)) - asked
    pairs, closest = pairs_of(claim.text), sources.sentences[evidence[0]]
    new_figure, new_name = (bool(new & find(claim.text)) for find in (figures_of, names_of))
    is_negated = len(own & closest.terms) >= _SAME_WORDS * len(own) and (
        bool(_NEGATION.search(claim.text)) != bool(_NEGATION.search(closest.text))
    )
    is_telling = new_figure or new_name or is_negated or claim.is_short_answer
    return {
        "judge": max(-8.0, min(odds, 10.0)),
        "rejection": probability_of(odds),
        "new_share": len(new) / (len(own) + 1),
        "new_words": math.log1p(len(new)),
        "unseen_words": math.log1p(len(unseen)),
        "new_pairs": len(pairs - sources.pairs - pairs_of(query)) / (len(pairs) + 1),
        "new_figure": float(new_figure),
        "new_name": float(new_name),
        "contradicted": float(is_telling and odds > _REJECTED),
    }


def scores(claims: Sequence[Features], fingerprint: str) -> list[float]:
    """Log-odds for each claim, with even odds at the default threshold.

    A judge without fitted weights is taken at its word, less an allowance for the number of claims.
    """
    length = math.log(len(claims))
    if not (fitted := fitted_weights("support").get(fingerprint)):
        return [claim["judge"] - length for claim in claims]
    return weighed(claims, fitted)


def weighed(claims: Sequence[Features], weights: Mapping[str, float]) -> list[float]:
    """No number of sound claims around it may hide a contradicted one."""
    return [
        max(score, _CONTRADICTED) if claim["contradicted"] else score
        for claim, score in zip(claims, unfloored(claims, weights), strict=True)
    ]


def unfloored(claims: Sequence[Features], weights: Mapping[str, float]) -> list[float]:
    own = [math.fsum(weights[name] * value for name, value in claim.items()) for claim in claims]
    # An answer that strays in many claims is likelier to be wrong in its worst.
    shared = weights["bias"] + weights["others"] * statistics.fmean(own)
    shared += math.log(math.fsum(math.exp(score - max(own)) for score in own))
    return [score + shared + weights["length"] * math.log(len(claims)) for score in own]
