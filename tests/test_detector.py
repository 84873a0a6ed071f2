"""What holds for every recipe."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trait_jax as tj
from tests.support import QUICK_PAPER, digit_checkpoints, mlp
from trait_jax.recipes import Reading


def close(a, b):
    np.testing.assert_allclose(a, b, rtol=2e-3, atol=2e-3 * np.median(np.abs(b)))


def test_a_verdict_explains_itself(detector, x):
    verdict = detector(x)
    np.testing.assert_allclose(verdict.prediction, mlp(digit_checkpoints()[-1], x), atol=1e-4)
    np.testing.assert_array_equal(verdict.score, detector.score(x))
    np.testing.assert_array_equal(verdict.rejected, verdict.score > verdict.threshold)
    np.testing.assert_array_equal(verdict.rejected, verdict.p_value <= 0.05)
    assert 0.01 < verdict.rejected.mean() < 0.1


def test_a_higher_score_is_more_suspicious(detector, history, x, y):
    attack = tj.attacks.pgd(history.target, x, y, 0.15, key=0)
    assert np.median(detector.score(attack.inputs[attack.success])) > np.median(detector.score(x))


def test_a_score_does_not_depend_on_its_batch(detector, x):
    crowd = np.resize(x, (1000, *x.shape[1:]))
    crowd[7::3] *= 1e3
    jitted = jax.jit(lambda d, x: d(x))
    verdicts = [detector(x[:1]), detector(x[:7]), detector(crowd), jitted(detector, crowd)]
    for verdict in verdicts:
        close(verdict.score[:1], verdicts[1].score[:1])
        close(verdict.score[:7], verdicts[1].score[: len(verdict.score)])
        np.testing.assert_array_equal(
            verdict.rejected[:7], verdicts[1].rejected[: len(verdict.score)]
        )


def test_under_jit_the_weights_are_arguments(detector, x):
    chex.clear_trace_counter()
    judge = jax.jit(chex.assert_max_traces(lambda d, x: d(x), n=1))
    strict, loose = judge(detector, x), judge(detector.with_frr(0.3), x)
    assert loose.rejected.sum() > strict.rejected.sum()
    constants = jax.make_jaxpr(lambda d, x: d(x))(detector, x).consts
    assert sum(np.size(c) for c in constants) < 64 * 32


def test_a_verdict_never_calls_back_to_python(detector, history, benign, x):
    rivals = [tj.fit(history, benign, recipe=name) for name in ("margin", "disagreement")]
    for one in (detector, *rivals):
        assert "callback" not in jax.jit(tj.Detector.__call__).lower(one, x[:4]).as_text().lower()


def test_vmap_over_a_stack_of_batches(detector, x):
    stacked = jax.vmap(lambda d, x: d(x), (None, 0))(detector, x[:12].reshape(3, 4, 8, 8, 1))
    close(stacked.score.ravel(), detector.score(x[:12]))


def test_the_gradient_matches_finite_differences(detector, x):
    point = x[:32] + np.random.default_rng(0).normal(0, 0.02, x[:32].shape).astype(np.float32)
    gradient = jax.jit(jax.grad(lambda x, d: d.score(x).sum()))(point, detector)
    slope = np.linalg.norm(gradient.reshape(32, -1), axis=1)
    step = 1e-3 * gradient / slope[:, None, None, None]
    measured = (detector.score(point + step) - detector.score(point - step)) / 2e-3
    assert np.median(np.abs(measured / slope - 1)) < 0.02


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 1e38])
def test_a_non_finite_input_is_rejected_alone(fused, paper, x, poison):
    bad = x[:7].copy()
    bad[2, 3, 3] = poison
    for detector in (fused, paper) if poison != 1e38 else (fused,):
        for verdict in (detector(bad), jax.jit(tj.Detector.__call__)(detector, bad)):
            assert verdict.rejected[2] and verdict.p_value[2] < 0.01
            close(np.delete(verdict.score, 2), np.delete(detector.score(x[:7]), 2))


def test_an_empty_batch_gives_an_empty_verdict(detector, x):
    verdict = detector(x[:0])
    assert verdict.rejected.shape == verdict.p_value.shape == (0,)
    assert verdict.prediction.shape == (0, 10)


def test_float64_and_lists_are_cast(detector, x):
    for other in (x[:7].astype(np.float64), x[:7].tolist()):
        np.testing.assert_array_equal(detector.score(other), detector.score(x[:7]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: (255 * x).astype(np.uint8), TypeError, "float32.*uint8"),
        (lambda x: x.transpose(0, 3, 1, 2), ValueError, r"\(batch, 8, 8, 1\)"),
        (lambda x: x[0], ValueError, "batch axis"),
        (lambda x: {"image": x}, ValueError, "one array"),
        (lambda x: "digits.npy", TypeError, "numbers"),
    ],
)
def test_a_wrong_input_names_what_was_expected(paper, x, change, error, message):
    with pytest.raises(error, match=message):
        paper(change(x))


def test_too_few_benign_inputs_say_how_many_are_needed(history, benign, paper):
    with pytest.raises(ValueError, match="1998 benign inputs"):
        tj.fit(history, benign[:200], frr=0.001)
    with pytest.raises(ValueError, match="999 benign inputs"):
        paper.with_frr(0.001)


def test_non_finite_benign_inputs_are_refused(history, benign):
    bad = benign.copy()
    bad[5] = np.nan
    with pytest.raises(ValueError, match="row 5"):
        tj.fit(history, bad)


def test_a_key_repeats_a_fit_and_none_does_not(history, benign, paper, x):
    def scores(key):
        return tj.fit(history, benign, frr=0.05, key=key, recipe=QUICK_PAPER).score(x)

    np.testing.assert_array_equal(scores(jax.random.key(0)), paper.score(x))
    np.testing.assert_array_equal(scores(jax.random.PRNGKey(0)), paper.score(x))
    assert not np.allclose(scores(None), scores(None))


@jax.tree_util.register_static
class Brightness:
    """A recipe of a user's own, which remembers what it was shown."""

    def fit(self, history, benign, key, padding):
        self.seen = benign
        return history, self

    def __call__(self, history, x):
        return Reading(
            history.target(x), jnp.sin(x * jnp.arange(64).reshape(8, 8, 1)).sum((1, 2, 3)), {}
        )


def test_the_frr_holds_over_many_fits(history, benign, x):
    pool, rng, recipe = np.concatenate([benign, x]), np.random.default_rng(0), Brightness()
    rates = []
    for seed in range(60):
        held, fresh = np.split(rng.permutation(pool), [198])
        rates.append(
            tj.fit(history, held, frr=0.05, key=seed, recipe=recipe)(fresh).rejected.mean()
        )
    assert np.mean(rates) == pytest.approx(0.05, abs=3 * float(np.std(rates)) / 60**0.5)


def test_labels_filter_the_fit_and_not_the_calibration(history, x, y):
    recipe, wrong = Brightness(), (y + (np.arange(len(y)) % 2)) % 10
    detector = tj.fit(history, x, frr=0.05, key=0, recipe=recipe, labels=wrong)
    right = {row.tobytes() for row in x[history.target(x).argmax(axis=1) == wrong]}
    assert all(row.tobytes() in right for row in recipe.seen)
    assert len(detector.benign_scores) == len(x) - len(x) // 2


@pytest.mark.parametrize("recipe", ["fused", QUICK_PAPER])
def test_duplicates_keep_the_frr(history, benign, recipe):
    traffic = np.repeat(benign[:20], 40, axis=0)
    detector = tj.fit(history, traffic, frr=0.05, key=0, recipe=recipe)
    assert detector(traffic).rejected.mean() <= 0.05
    assert np.mean([detector(row[None]).rejected for row in benign[:20]]) <= 0.05
