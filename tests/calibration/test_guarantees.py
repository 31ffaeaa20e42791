"""The statistics: bounds, the search for a threshold, and the map. The true risks are known."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import norm

from calibration import exact_binomial
from jevfilter.calibration import bounds, fitting, search
from jevfilter.calibration.certify import _keep_scores
from jevfilter.calibration.examples import Example
from jevfilter.calibration.scoring import Scored
from jevfilter.calibration.search import CONTESTED, Sample
from jevfilter.policy import FilterPolicy
from jevfilter.policy.guarantees import Calibration, Target, log_odds, probability_of

DRAWS = 1000
MEASURES = ("recall", "precision", "false_positive_rate")


def target(measure, value):
    return Target(measure=measure, value=value, action="keep")


def by_row(scores, labels, **more):
    return Sample(np.array(scores, float), np.array(labels), np.arange(len(labels)), **more)


def test_worked_values():
    assert bounds.cases_needed(0.05, 0.05) == 59
    assert bounds.cases_needed(0.01, 0.05) == 299
    errors, cases = np.array([0.0, 1.0, 2.5]), np.array([59.0, 93.0, 100.0])
    assert bounds.binomial(errors[:2], cases[:2], 0.05) == pytest.approx(
        [0.0485, 0.04998], abs=1e-4
    )
    # Hoeffding's term is the smaller with no errors, and Bentkus's, e * 0.00784, with these.
    found = bounds.hoeffding_bentkus(errors, cases, 0.1)
    assert found[[0, 2]] == pytest.approx([0.9**59, 0.01314], rel=0.01)
    assert bounds.hoeffding_bentkus(np.array([30.0]), np.array([600.0]), 0.1) == pytest.approx(
        math.e * bounds.binomial(np.array([30.0]), np.array([600.0]), 0.1)
    )


@pytest.mark.parametrize("rows_for_a_unit", [1, 3])
def test_59_cases_are_enough_and_58_are_not(rows_for_a_unit):
    def sample(count):
        units = np.repeat(np.arange(count), rows_for_a_unit)
        return Sample(units + 1.0, np.ones(len(units), int), units)

    assert search.threshold(sample(59), [target("recall", 0.95)], 0.05) == pytest.approx(1, 1e-4)
    assert search.threshold(sample(58), [target("recall", 0.95)], 0.05) is None
    assert search.best_possible(sample(30), target("recall", 0.95), 0.05).value == 0.904


rows = st.lists(
    st.tuples(
        st.sampled_from([-math.inf, 0.0, 1.0, 2.0, 3.0, math.inf]),
        st.sampled_from([0, 1, CONTESTED]),
        st.integers(0, 4),
    ),
    min_size=1,
    max_size=25,
)


@given(rows, st.sampled_from(MEASURES))
def test_the_curve_is_the_plain_count_at_every_threshold(rows, measure):
    scores, labels, units = map(np.array, zip(*rows, strict=True))
    sample = Sample(scores, labels, units, weights=units + 1.0)
    for step, (errors, cases) in enumerate(zip(*sample.curve(measure), strict=True)):
        acted = scores >= [*sample.edges, 99][step]
        wrong = ~acted & (labels != 0) if measure == "recall" else acted & (labels != 1)
        among = acted if measure == "precision" else wrong | (labels == (measure == "recall"))
        counted = set(units[among])
        rates = [(u + 1) * wrong[among & (units == u)].mean() for u in counted]
        assert (errors, cases) == pytest.approx((sum(rates), sum(u + 1 for u in counted)), abs=1e-9)


def two_normals(rng, size=800):
    labels = (rng.random(size) < 0.3).astype(int)
    return by_row(rng.normal(3 * labels), labels)


def true_rate(measure, threshold):
    good, bad = norm.sf(threshold, 3), norm.sf(threshold)
    rates = {"recall": good, "false_positive_rate": bad}
    return rates.get(measure) or 0.3 * good / (0.3 * good + 0.7 * bad)


def holds(promise, rate):
    return (
        rate <= promise.value if promise.measure == "false_positive_rate" else rate >= promise.value
    )


@pytest.mark.parametrize(
    "promise",
    [target("recall", 0.9), target("precision", 0.85), target("false_positive_rate", 0.05)],
)
def test_the_promise_holds_where_the_naive_threshold_fails_half_the_time(promise):
    rng = np.random.default_rng(0)
    samples = [two_normals(rng) for _ in range(DRAWS)]
    ours, naive = ([search.threshold(s, [promise], risk) for s in samples] for risk in (0.05, None))
    assert ours.count(None) <= 10
    held = [t is None or holds(promise, true_rate(promise.measure, t)) for t in ours]
    assert np.mean(held) >= 0.935
    assert np.mean([holds(promise, true_rate(promise.measure, t)) for t in naive]) < 0.65
    if promise.measure == "precision":  # It is not met by acting on next to nothing.
        assert np.mean([true_rate("recall", t) for t in ours if t]) > 0.85
    else:
        assert ours == pytest.approx([exact_binomial(s, promise) for s in samples], abs=1e-4)


def test_passages_of_one_query_rise_and_fall_together_and_count_as_one():
    rng, promise = np.random.default_rng(1), target("recall", 0.85)
    held = {"query": [], "row": []}
    for _ in range(DRAWS):
        units = np.repeat(np.arange(80), rng.integers(1, 12, 80))
        scores = rng.normal(size=80)[units] * 0.96 + rng.normal(size=len(units)) * 0.28
        for way, own in (("query", units), ("row", np.arange(len(units)))):
            found = search.threshold(Sample(scores, np.ones(len(units), int), own), [promise], 0.05)
            held[way].append(norm.sf(found) >= 0.85)
    assert np.mean(held["query"]) >= 0.935
    assert np.mean(held["row"]) < 0.85


def test_precision_that_dips_at_the_top_and_hovers_at_the_target():
    """The surest rows are wrong, and every threshold misses 0.9 by a little."""
    rng, found = np.random.default_rng(2), []
    for _ in range(DRAWS):
        scores = rng.random(600)
        labels = rng.random(600) < np.where(scores > 0.98, 0.5, 0.905)
        found.append(
            search.threshold(by_row(scores, labels.astype(int)), [target("precision", 0.9)], 0.05)
        )
    assert found.count(None) >= 0.935 * DRAWS
    labels = rng.random(5000) < np.where((scores := rng.random(5000)) > 0.98, 0.5, scores > 0.5)
    threshold = search.threshold(
        by_row(scores, labels.astype(int)), [target("precision", 0.9)], 0.05
    )
    assert 0.44 < threshold < 0.5


def test_each_stratum_gets_its_own_bound():
    scores, strata = [*range(100, 200), *range(100)], np.repeat([0, 1], 100)
    pooled, each = (by_row(scores, [1] * 200, strata=s) for s in (None, strata))
    found = [search.threshold(sample, [target("recall", 0.9)], 0.05) for sample in (pooled, each)]
    assert found == pytest.approx([12, 4], abs=1e-3)


@given(rows.filter(lambda r: any(math.isfinite(s) for s, _, _ in r)), st.sampled_from(MEASURES))
def test_no_small_sample_yields_a_strict_promise(rows, measure):
    sample = Sample(*map(np.array, zip(*rows, strict=True)))
    value = 0.1 if measure == "false_positive_rate" else 0.9
    assert search.threshold(sample, [target(measure, value)], 0.05) is None


confidence = st.sampled_from([0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0])


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(1, 9), confidence, confidence), min_size=1
    ),
    st.none() | st.integers(0, 4),
    st.none() | st.integers(0, 20),
    st.integers(0, 3),
    st.sampled_from(["keep", "drop"]),
    st.sampled_from([0.05, 0.3, 0.6, 1.0]),
)
def test_one_score_predicts_the_filters_final_action_under_any_limits(
    passages, top_k, token_budget, min_keep, other_action, threshold
):
    rules = {
        "r": {"question": "R?", "threshold": threshold, "action": "keep"},
        "s": {"question": "S?", "threshold": 0.5, "action": other_action},
    }
    min_keep *= other_action == "drop"
    table = FilterPolicy(rules=rules, top_k=top_k, token_budget=token_budget, min_keep=min_keep)
    examples = [Example(0, "word" * size, 1, query) for query, size, _, _ in passages]
    scored = Scored(examples, [{"r": r, "s": s} for _, _, r, s in passages], "")
    predicted = _keep_scores(table, scored) >= log_odds(threshold)
    assert list(predicted) == [action == "keep" for action in scored.replay(table)[0]]


def mapped(raw, truth, weights=None):
    points = fitting.fit(np.array(raw, float), np.array(truth, float), weights)
    return Calibration(fingerprint="", wording="", log_odds=points)


@given(st.lists(st.tuples(st.floats(0, 1) | confidence, st.sampled_from([0, 0.5, 1])), min_size=1))
def test_any_scores_give_a_rising_map_that_can_be_undone(pairs):
    calibration = mapped(*zip(*pairs, strict=True))
    raw = [0, 1e-9, 0.01, 0.3, 0.31, 0.9, 0.999]
    found = [calibration.apply(p) for p in raw]
    assert found == sorted(set(found))
    assert [calibration.invert(p) for p in found] == pytest.approx(raw, abs=1e-3)


def test_the_map_recovers_a_bent_truth_and_heeds_weights():
    rng = np.random.default_rng(3)
    x = rng.normal(0, 5, 20_000)

    def truth(x):
        return expit(np.where(x > 0, 0.2 * x, 0.8 * x) + 0.5)

    labels = rng.random(len(x)) < truth(x)
    drawn = labels | (rng.random(len(x)) < 0.2)
    marks = np.array([-6, -3, 0, 3, 8])
    for calibration in (
        mapped(expit(x), labels),
        mapped(expit(x[drawn]), labels[drawn], np.where(labels[drawn], 1.0, 5.0)),
    ):
        found = [calibration.apply(probability_of(mark)) for mark in marks]
        assert found == pytest.approx(truth(marks), abs=0.06)


def test_cross_fitting_never_lets_a_unit_see_its_own_labels():
    rng = np.random.default_rng(4)
    raw, truth, units = rng.random(200), (rng.random(200) < 0.5) * 1.0, np.arange(200) // 10
    flipped = np.where(units == 0, 1 - truth, truth)
    one, other = (fitting.cross_fitted(raw, labels, units) for labels in (truth, flipped))
    assert list(one[:10]) == list(other[:10])
    assert list(one) != list(other)
