"""Models that return several arrays, or sequences of variable length."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import trait_jax as tj
from tests.support import BARE_PAPER, digit_checkpoints, mlp, mlp_params, train
from trait_jax.tasks import Regression


def test_the_logits_are_found_by_name(history, benign, x, y):
    def apply(params, x):
        return {"extra": x.mean(axis=(1, 2)), "logits": mlp(params, x)}

    named = tj.History.from_params(apply, digit_checkpoints())
    ours, plain = (tj.fit(h, benign, key=0, recipe=BARE_PAPER) for h in (named, history))
    np.testing.assert_allclose(ours.score(x), plain.score(x), rtol=1e-3)
    assert ours(x).prediction.keys() == {"extra", "logits"}
    ours, plain = (tj.attacks.fgsm(h.target, x, y, 0.1).inputs for h in (named, history))
    np.testing.assert_array_equal(ours, plain)
    pair = tj.History.from_params(lambda p, x: (mlp(p, x),) * 2, digit_checkpoints())
    with pytest.raises(ValueError, match="name them `logits`"):
        tj.fit(pair, benign)


@pytest.mark.parametrize("as_mask", [False, True])
def test_a_regressions_padding_counts_for_nothing(as_mask):
    rng, task = np.random.default_rng(0), Regression(tolerance=0.5)
    (first, second), lengths = rng.normal(size=(2, 6, 9, 2)), rng.integers(1, 9, 6)
    mask = np.arange(9) < lengths[:, None]
    a, b = (
        (np.where(mask[..., None], values, np.nan), mask if as_mask else lengths)
        for values in (first, second)
    )
    task.validate(a)
    gaps = [u[:n] - v[:n] for u, v, n in zip(first, second, lengths, strict=True)]
    np.testing.assert_allclose(task.loss(a, b), [np.square(gap).mean() for gap in gaps], 1e-5)
    margins = task.goal(a, a, None).margins(b).min(axis=1)
    np.testing.assert_allclose(margins, [0.5 - np.abs(gap).max() for gap in gaps], 1e-5)
    np.testing.assert_allclose(task.vector((first[:, :8], lengths)), task.vector(a), 1e-5)
    with pytest.raises(ValueError, match="at most one mask"):
        task.validate((first, mask, lengths))


def apply(params, x):
    windows = jnp.stack([jnp.pad(x["series"], ((0, 0), (i, 0)))[:, : -i or None] for i in range(4)])
    steps = mlp(params, windows.reshape(4, -1).T).reshape(*x["series"].shape, 2)
    return {"level": steps[..., 0], "trend": steps[..., 1], "mask": x["mask"]}


def series(rows, seed):
    rng = np.random.default_rng(seed)
    values = 4 * ndimage.gaussian_filter1d(rng.normal(size=(rows, 40)), 3)
    mask = np.arange(40) < rng.integers(20, 41, (rows, 1))
    return {"series": (values * mask).astype(np.float32), "mask": mask}


def test_a_regression_of_variable_length_is_attacked_and_guarded():
    def loss(outputs, y):
        return (outputs["level"] - y) ** 2 + (outputs["trend"] - jnp.gradient(y, axis=1)) ** 2

    task, x = Regression(tolerance=0.3), series(64, 2)
    run = train(apply, mlp_params(0, 4, 2), own := series(100, 0), own["series"], loss, epochs=6)
    history = tj.History.from_params(apply, run, task=task)
    clean = history.target(x)
    attack = tj.attacks.pgd(history.target, x, clean, 0.3, bounds=None, task=task, key=0)
    moved = np.abs(task.values(history.target(attack.inputs)) - task.values(clean)).max(axis=1)
    np.testing.assert_array_equal(attack.success, moved > 0.3)
    assert attack.success_rate > 0.9
    longer = {name: np.pad(array, ((0, 0), (0, 30))) for name, array in x.items()}
    longer["mask"][0] = True
    fused, paper = (
        tj.fit(history, series(200, 1), 0.05, 0, recipe=r) for r in ("fused", BARE_PAPER)
    )
    assert fused(attack.inputs).rejected[attack.success].mean() > 0.9
    for detector in (fused, paper):
        assert detector(x).rejected.mean() < 0.2
        scores = np.asarray(detector.score(longer))[1:], np.asarray(detector.score(x))[1:]
        np.testing.assert_allclose(*scores, rtol=0.01, atol=0.02)
