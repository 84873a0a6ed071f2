from dataclasses import replace

import numpy as np
import pytest

import trait_jax as tj
from trait_jax import calibration


def test_another_frr_moves_only_the_threshold(detector, x):
    loose = detector.with_frr(0.2)
    np.testing.assert_array_equal(loose(x).rejected, detector(x).p_value <= 0.2)
    np.testing.assert_array_equal(loose.score(x), detector.score(x))


def test_drift_is_seen_and_recalibration_mends_it(fused, x):
    assert not tj.drift(fused, fused(x).p_value).drifted
    dim = 0.6 * x + 0.2
    assert tj.drift(fused, fused(dim).p_value).drifted
    mended = fused.recalibrate(dim[:200])
    assert mended.preset == 0.05 and mended(dim[200:]).rejected.mean() < 0.12
    assert (
        tj.drift(mended, mended(dim[200:]).p_value).rejected.count
        == mended(dim[200:]).rejected.sum()
    )


def test_long_runs_of_unchanged_traffic_raise_few_alarms(paper):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(200):
        scores = np.sort(rng.random(199, np.float32))
        detector = replace(paper, benign_scores=scores).with_frr(0.05)
        recent = calibration.p_values(scores, rng.random(20_000, np.float32))
        alarms.append(tj.drift(detector, recent, level=0.05).drifted)
    assert np.mean(alarms) == pytest.approx(0.05, abs=0.045)
