import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from trait_jax import calibration
from trait_jax.evaluation.metrics import Rate, auc


@pytest.mark.parametrize(
    ("n", "per_mille"), [(99, 10), (100, 10), (99, 70), (2000, 10), (999, 1), (19, 50), (199, 550)]
)
def test_the_threshold_is_the_exact_conformal_rank(n, per_mille):
    scores = np.random.default_rng(n).permutation(n).astype(np.float32) + 1
    rank = -(-(n + 1) * (1000 - per_mille) // 1000)
    assert calibration.threshold(scores, per_mille / 1000) == rank


@pytest.mark.parametrize("levels", [None, 5, 60])
@pytest.mark.parametrize("frr", [0.01, 0.05])
def test_the_frr_holds_over_many_random_splits(frr, levels):
    rng = np.random.default_rng(0)
    pool = (rng.lognormal(size=2000) if levels is None else rng.integers(levels, size=2000)).astype(
        np.float32
    )
    rates = []
    for _ in range(400):
        held, fresh = np.split(rng.permutation(pool), [299])
        rates.append(
            np.mean(fresh > float(calibration.threshold(calibration.lift_ties(held), frr)))
        )
    error = 3 * np.std(rates) / 20
    assert np.mean(rates) <= frr + error
    assert levels or np.mean(rates) >= frr - error


def test_rejection_is_a_p_value_at_most_the_frr():
    rng = np.random.default_rng(1)
    held, fresh = np.sort(rng.integers(300, size=199)) * 1.0, rng.integers(-5, 305, size=3000) * 1.0
    p = np.asarray(calibration.p_values(held, fresh))
    np.testing.assert_allclose(p, (1 + (held >= fresh[:, None]).sum(axis=1)) / 200, rtol=1e-6)
    np.testing.assert_array_equal(fresh > calibration.threshold(held, 0.05), p <= 0.05 + 1e-7)


def test_a_recurring_input_is_not_rejected_for_float_noise():
    scores = calibration.lift_ties(np.array([*range(50), *[50.0] * 50], np.float32))
    assert 50 * (1 + 1e-5) < calibration.threshold(scores, 0.05) < 50.01


def test_copies_of_an_input_stay_on_one_side_of_the_split():
    rng = np.random.default_rng(0)
    rows = np.concatenate([np.repeat(np.arange(1.0, 201), 4), np.zeros(200)])[:, None]
    to_fit, to_calibrate = calibration.split(rows, rng, len(rows))
    assert sorted([*to_fit, *to_calibrate]) == list(range(1000))
    assert 500 <= len(to_calibrate) < 504
    assert set(rows[to_fit, 0]) & set(rows[to_calibrate, 0]) == {0.0}


@pytest.mark.parametrize("frr", [0, 1, 5, -0.1, float("nan")])
def test_a_rate_outside_0_to_1_is_refused(frr):
    with pytest.raises(ValueError, match="between 0 and 1"):
        calibration.threshold(np.arange(100.0), frr)


@pytest.mark.parametrize(("count", "total"), [(0, 20), (7, 50), (1000, 1000)])
def test_intervals_match_scipy(count, total):
    np.testing.assert_allclose(
        Rate(count, total).interval, stats.binomtest(count, total).proportion_ci(), atol=1e-9
    )


def test_auc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    benign, adversarial = rng.integers(10, size=200), rng.integers(4, 14, size=100)
    expected = roc_auc_score([0] * 200 + [1] * 100, [*benign, *adversarial])
    assert auc(benign, adversarial) == pytest.approx(expected)
