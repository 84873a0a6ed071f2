import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, optimize, stats

import trait_jax as tj
from tests.support import cross_entropy, digit_checkpoints, mlp, mlp_params, train
from trait_jax.arrays import take
from trait_jax.recipes.fused.choice import USEFUL, choose
from trait_jax.recipes.fused.cleaner import NOISES, PatchCleaner
from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.forecast import Forecast, Observed
from trait_jax.recipes.fused.mixture import fit_gaussians, fit_mixtures
from trait_jax.recipes.fused.one_class import OneClass


def caught(detector, attack):
    assert attack.success.sum() >= 30
    return detector(attack.inputs).rejected[attack.success].mean()


def smooth(rng, shape, axes):
    values = ndimage.gaussian_filter(rng.normal(size=shape), 2, axes=axes)
    return (values / values.std() + 0.01 * rng.normal(size=shape)).astype(np.float32)


def test_it_is_the_default_and_catches_attacks(fused, history, x, y):
    model = history.target
    assert caught(fused, tj.attacks.fgsm(model, x, y, 0.1)) > 0.8
    assert caught(fused, tj.attacks.pgd(model, x, y, 0.1, key=0)) > 0.75
    assert caught(fused, tj.attacks.deepfool(model, x, y)) > 0.95
    assert caught(fused, tj.attacks.jsma(model, x, y)) > 0.6


def test_features_name_what_fired(fused, history, x, y):
    attack = tj.attacks.deepfool(history.target, x, y)
    features = fused.features(attack.inputs[attack.success])
    assert np.median(features["margin"]) > 4 > np.quantile(fused.features(x)["margin"], 0.95)
    channels = [values for name, values in features.items() if name.startswith("channel/")]
    assert len(channels) == 4
    assert (fused.score(attack.inputs[attack.success]) >= np.max(channels, axis=0) - 1e-3).all()


def test_the_units_of_the_input_do_not_matter(benign, x, y):
    history = tj.History.from_params(
        lambda p, x: mlp(p, x.astype(float) / 255), digit_checkpoints()
    )
    pixels = np.round(255 * x).astype(np.uint8)
    attack = tj.attacks.fgsm(history.target, pixels, y, 25, bounds=(0, 255), bits=8)
    detector = tj.fit(history, np.round(255 * benign).astype(np.uint8), frr=0.05, key=0)
    assert detector(np.round(attack.inputs).astype(np.uint8)).rejected[attack.success].mean() > 0.8
    assert detector(pixels).rejected.mean() < 0.1


def corner(evidence):
    return jnp.abs(evidence.inputs[:, 0, 0, 0])


def halve(x, sigma):
    return x - sigma * jnp.tanh(x - x.mean(axis=1, keepdims=True))


def test_a_user_adds_a_signal_and_a_cleaner(history, benign, x, tmp_path):
    recipe = tj.FusedRecipe(
        signals=(tj.signals.margin, tj.signals.alignment, corner), context_signals=(), cleaner=halve
    )
    detector = tj.fit(history, benign, frr=0.05, key=0, recipe=recipe)
    marked = x.copy()
    marked[:, 0, 0] = 0.01
    assert detector(marked).rejected.all() and (detector.features(marked)["corner"] > 10).all()

    detector.save(tmp_path)
    with pytest.raises(ValueError, match="your own 'halve'"):
        tj.load(tmp_path, mlp, own=[corner])
    np.testing.assert_array_equal(
        tj.load(tmp_path, mlp, own=[halve, corner]).score(x), detector.score(x)
    )


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_a_table_with_mixed_units_and_a_constant_column(task):
    rng = np.random.default_rng(0)
    standard = rng.normal(size=(2400, 5)) @ rng.normal(size=(5, 20)) + 0.2 * rng.normal(
        size=(2400, 20)
    )
    standard[:, 3] = 1
    units = (10.0 ** rng.integers(-2, 4, 20)).astype(np.float32)
    target = (standard[:, 0] + np.tanh(standard[:, 1])).astype(np.float32)
    labels = target if task == "regression" else (target > 0).astype(np.int32)

    def loss(outputs, y):
        return (
            (outputs[:, 0] - y) ** 2
            if task == "regression"
            else cross_entropy(jnp.pad(outputs, ((0, 0), (1, 0))), y)
        )

    standard = standard.astype(np.float32)
    checkpoints = train(mlp, mlp_params(0, 20, 1), standard[:1000], labels[:1000], loss)
    history = tj.History.from_params(lambda p, x: mlp(p, x / units), checkpoints, task=task)
    detector = tj.fit(history, standard[1000:1800] * units, frr=0.05, key=0)
    assert detector(standard[1800:] * units).rejected.mean() < 0.09

    plain = tj.History.from_params(mlp, checkpoints, task=task)
    attack = tj.attacks.fgsm(
        plain.target, standard[1800:], labels[1800:], 0.4, bounds=None, task=task
    )
    attacked = attack.inputs.at[:, 3].set(1) * units
    assert detector(attacked).rejected[attack.success].mean() > 0.7


def test_one_hot_inputs_use_the_signals_that_need_no_cleaning():
    tokens = np.random.default_rng(0).integers(30, size=(1500, 6), dtype=np.int32)

    def apply(params, tokens):
        return mlp(params, jax.nn.one_hot(tokens, 30).sum(axis=1))

    checkpoints = train(apply, mlp_params(0, 30, 3), tokens[:500], tokens[:500].max(axis=1) % 3)
    detector = tj.fit(tj.History.from_params(apply, checkpoints), tokens[500:1000], frr=0.05, key=0)
    assert {name for name in detector.features(tokens) if "/" not in name} == {
        "margin",
        "confidence",
        "vote",
        "innovation",
        "strangeness",
    }
    assert 0.01 < detector(tokens[1000:]).rejected.mean() < 0.1


@pytest.mark.parametrize(
    ("shape", "axes", "window"),
    [
        ((18, 18, 3), (1, 2), (4, 4, 3)),
        ((3, 18, 18), (2, 3), (3, 4, 4)),
        ((500,), (1,), (48,)),
        ((30,), (1,), (30,)),
    ],
)
def test_the_cleaner_finds_the_layout_and_removes_noise(shape, axes, window):
    rng = np.random.default_rng(0)
    x = 100 * smooth(rng, (300, *shape), axes) + 7
    domain = Domain.fit(x)
    assert (domain.window, domain.ordered) == (window, tuple(a - 1 for a in axes))
    patches = np.asarray(domain.patches(domain.to_units(x[50:])))
    cleaner = PatchCleaner.fit(
        patches.reshape(-1, patches.shape[-1])[:4000], np.arange(min(4000, patches[..., 0].size))
    )
    noise = 100 * NOISES["coarse"] * rng.normal(size=x[:50].shape).astype(np.float32)
    found = cleaner.pooled().noise(domain, domain.to_units(x[:50] + noise), "coarse", None)
    assert np.std(noise - found * domain.spread) < 0.85 * noise.std()


def test_the_mixture_matches_scipy_and_its_own_gradient():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 3)) + 2).astype(np.float32)
    single = fit_mixtures(x, 1, (0.5,))[0]
    reference = stats.multivariate_normal(x.mean(axis=0), np.cov(x.T, bias=True) + 0.25 * np.eye(3))
    np.testing.assert_allclose(
        single.surprise(x), -reference.logpdf(x) - 1.5 * np.log(2 * np.pi), atol=1e-3
    )
    several = fit_mixtures(x, 3, (0.5,))[0]
    expected = jax.grad(lambda x: several.surprise(x).sum())(x[:9])
    np.testing.assert_allclose(several.surprise_gradient(x[:9]), expected, atol=1e-3)


def test_the_one_class_score_matches_non_negative_least_squares():
    rng = np.random.default_rng(0)
    z = (rng.normal(size=(500, 6)) @ rng.normal(size=(6, 6))).astype(np.float32)
    head = OneClass.fit(z)
    root = np.linalg.cholesky(np.asarray(head.correlation, float))
    weights = np.array([optimize.nnls(root.T, np.linalg.solve(root, row))[0] for row in z[:40]])
    np.testing.assert_allclose(
        head(z[:40]) ** 2 - 0.01, np.square(weights @ root).sum(axis=1), rtol=0.01, atol=1e-4
    )


def test_few_rows_give_variances_near_the_truth():
    x = np.random.default_rng(0).normal(size=(120, 40)).astype(np.float32)
    precision = fit_gaussians(x, np.arange(120) % 4, (1e-3,))[-1][0].precisions[0]
    assert np.linalg.cond(precision) < 2 and np.linalg.cond(np.cov(x.T)) > 8


def test_the_forecast_reads_a_fitted_row_as_it_would_a_new_one():
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(600, 100)).astype(np.float32)
    outputs = predictors[:, :2] + rng.normal(size=(600, 2)).astype(np.float32)
    seen = Observed(outputs, outputs, np.zeros((600, 2, 1), np.float32), predictors)
    old, new = take(seen, np.s_[:300]), take(seen, np.s_[300:])
    forecast, nowhere = Forecast.fit(old, np.arange(300)), np.zeros(300, int)
    fresh = float(forecast.pooled().errors(new, nowhere)[0].var())
    assert float(forecast.errors(old, np.arange(300) % 4)[0].var()) == pytest.approx(fresh, rel=0.2)
    assert forecast.pooled().errors(old, nowhere)[0].var() < 0.8 * fresh


def test_few_fitted_rows_are_no_less_strange_than_new_ones():
    rng = np.random.default_rng(0)
    old, new = (
        Observed(*(rng.normal(size=(300, *s)).astype("f") for s in ((2,), (128,), (2, 1), (8,))))
        for _ in range(2)
    )
    forecast = Forecast.fit(old, np.arange(300))
    fitted = forecast.errors(old, np.arange(300) % 4)[1]
    fresh = forecast.pooled().errors(new, np.zeros(300, int))[1]
    assert abs(fitted.mean() - fresh.mean()) < 0.3 * fresh.std()


def test_the_choice_skips_useless_checkpoints_and_copies_of_the_target(benign):
    real = digit_checkpoints()
    run = [mlp_params(seed, 64, 10) for seed in range(1, 6)] + real[:-1] + [real[-1]] * 9
    history = tj.History.from_params(mlp, run)
    for start in (0.1, 0.3, 0.6):
        ranks = choose(history, benign, 3, USEFUL, start)
        assert len(set(ranks)) == 3 and all(5 <= rank < 5 + len(real) - 1 for rank in ranks)


def test_a_budget_bounds_the_work_of_a_verdict(fused, history, benign, x):
    lean = tj.fit(history, benign, frr=0.05, key=0, budget=2)
    assert (len(lean.history), len(fused.history)) == (2, 5)
    assert {"alignment", "transfer"} <= fused.features(x).keys() - lean.features(x).keys()
    assert lean(x).rejected.mean() < 0.1
    with pytest.raises(ValueError, match="at least 2"):
        tj.fit(history, benign, budget=1)
    with pytest.raises(ValueError, match="Only the fused"):
        tj.fit(history, benign, recipe="paper", budget=4)


def test_a_second_detector_compiles_nothing(fused, history, benign, x, compilations):
    second = tj.fit(history, benign, frr=0.05, key=1)
    fused(x[:200])
    compilations.clear()
    assert not np.array_equal(second(x[:131]).score, fused(x[:131]).score)
    assert compilations == []
