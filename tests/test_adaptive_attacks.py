import jax.numpy as jnp
import numpy as np
import pytest

import trait_jax as tj
from trait_jax import attacks

N = 48


def evade(detector, x, y, eps, **settings):
    return attacks.evade(detector, x[:N], y[:N], eps, key=0, **{"restarts": 1} | settings)


def test_success_means_fooled_and_accepted_after_rounding(detector, x, y):
    result = evade(detector, x, y, 0.3, bits=8)
    verdict = detector(np.round(np.asarray(result.inputs) * 255) / 255)
    passed = (verdict.prediction.argmax(axis=1) != y[:N]) & ~verdict.rejected
    np.testing.assert_array_equal(result.success, passed & ~result.skipped)
    assert result.distance.max() <= 0.3 + 1e-6
    plain = attacks.pgd(detector.history.target, x[:N], y[:N], 0.3, key=0)
    assert result.success.sum() >= (plain.success & ~detector(plain.inputs).rejected).sum()


def test_with_no_bound_it_always_wins(detector, x, y):
    assert evade(detector, x, y, 1.0, bits=8, steps=300, restarts=3).success_rate == 1


def test_success_never_falls_with_eps_or_steps(paper, x, y):
    by_eps = [evade(paper, x, y, eps).success_rate for eps in (0.03, 0.1, 0.3)]
    assert by_eps == sorted(by_eps) and by_eps[0] < by_eps[-1]
    few, many = (
        evade(paper, x, y, 0.15, steps=steps, methods=("joint",)).success for steps in (5, 60)
    )
    assert (many >= few).all() and many.sum() > few.sum()


def test_the_search_does_not_beat_the_gradients(detector, x, y):
    blind = evade(detector, x, y, 0.3, bits=8, methods=("search",), queries=300)
    sighted = evade(detector, x, y, 0.3, bits=8, methods=("joint", "selective", "orthogonal"))
    assert sighted.success_rate >= blind.success_rate


class InkDetector:
    threshold = 20.0

    def score(self, x):
        return jnp.sum(x, axis=(1, 2, 3))


def test_a_users_own_detector(history, x, y):
    with pytest.raises(TypeError, match="model="):
        evade(InkDetector(), x, y, 0.3)
    result = evade(InkDetector(), x, y, 0.3, model=history.target)
    assert result.success_rate > 0.95
    assert (InkDetector().score(result.inputs)[result.success] <= 20).all()


def test_trajectory_matching_stays_nearer_than_pgd_whatever_the_batch(history, x, y):
    def distance(result):
        gap = tj.synthetic_loss(history, result.inputs) - tj.synthetic_loss(history, x[:N])
        return np.square(gap).sum(axis=1) / 10

    settings = {"threshold": 0.5, "distance_range": (0.0, 10.0), "key": 0}
    matched = attacks.trajectory_matching(history, x[:N], y[:N], 0.2, **settings)
    plain = attacks.pgd(history.target, x[:N], y[:N], 0.2, key=0)
    assert matched.success_rate > 0.5 and distance(matched)[matched.success].max() < 0.5
    assert np.median(distance(matched)) < np.median(distance(plain)) / 2
    alone = attacks.trajectory_matching(history, x[:1], y[:1], 0.2, **settings)
    np.testing.assert_allclose(alone.inputs[0], matched.inputs[0], atol=1e-4)
    one_step = attacks.trajectory_matching(history, x[:N], y[:N], 0.2, steps=1, **settings)
    assert one_step.success_rate < matched.success_rate
