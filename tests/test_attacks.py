from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import cross_entropy, linear, mlp, mlp_params
from trait_jax import COMPILER_OPTIONS, attacks
from trait_jax.attacks._loop import _kind
from trait_jax.tasks import Regression

EPS = 20 / 255
ATTACKS = {
    "fgsm": (partial(attacks.fgsm, eps=EPS), np.inf, EPS),
    "bim": (partial(attacks.bim, eps=EPS), np.inf, EPS),
    "pgd": (partial(attacks.pgd, eps=EPS), np.inf, EPS),
    "pgd-l2": (partial(attacks.pgd, eps=0.5, norm=2), 2, 0.5),
    "cw": (attacks.carlini_wagner, np.inf, None),
    "cw-l2": (partial(attacks.carlini_wagner, norm=2), 2, None),
    "deepfool": (attacks.deepfool, 2, None),
    "jsma": (attacks.jsma, 0, None),
    "boundary": (partial(attacks.boundary, steps=300), 2, None),
}
every_attack = pytest.mark.parametrize("name", ATTACKS)


@every_attack
@pytest.mark.parametrize("bits", [None, 8])
def test_results_are_in_bounds_and_truly_reported(history, x, y, name, bits):
    attack, norm, eps = ATTACKS[name]
    x, y = x[:60], np.where(np.arange(60) < 3, (y[:60] + 1) % 10, y[:60])
    result = attack(history.target, x, y, key=0, bits=bits)
    inputs = np.asarray(result.inputs)
    if bits:
        stored = np.round(inputs * 255).astype(np.uint8) / np.float32(255)
        np.testing.assert_allclose(stored, inputs, atol=1e-6)
        inputs = stored
    wrong_before = history.target(x).argmax(axis=1) != y
    np.testing.assert_array_equal(result.skipped, wrong_before)
    np.testing.assert_array_equal(result.inputs[wrong_before], x[wrong_before])
    np.testing.assert_array_equal(
        result.success, (history.target(inputs).argmax(axis=1) != y) & ~wrong_before
    )
    distance = np.linalg.norm((result.inputs - x).reshape(60, -1), norm, axis=1)
    np.testing.assert_allclose(result.distance, distance, rtol=1e-5)
    assert inputs.min() >= 0 and inputs.max() <= 1
    assert distance.max() <= (eps or np.inf) * (1 + 1e-5)
    assert result.success_rate > (0.3 if eps else 0.97)


@every_attack
def test_an_input_fares_the_same_alone_in_a_batch_and_under_jit(history, x, y, name):
    attack = partial(ATTACKS[name][0], key=jax.random.key(1))
    batch = attack(history.target, x[:20], y[:20])
    compiled = jax.jit(lambda h, x, y: attack(h.target, x, y), compiler_options=COMPILER_OPTIONS)
    jitted = compiled(history, x[:20], y[:20])
    for other in (
        attack(history.target, x[:1], y[:1]),
        attack(history.target, x[:20], y[:20], batch_size=8),
        jitted,
    ):
        n = len(other.inputs)
        np.testing.assert_array_equal(other.success, batch.success[:n])
        # A long walk can turn on the last digit of a logit, so allow the odd input to stray.
        gaps = np.abs(other.inputs - batch.inputs[:n]).reshape(n, -1).max(axis=1)
        assert np.mean(gaps < 1e-3) >= 0.9


@every_attack
def test_targeted_attacks_reach_their_target(history, x, y, name):
    attack, _, eps = ATTACKS[name]
    target, predicted = (y[:40] + 3) % 10, np.asarray(history.target(x).argmax(axis=1))
    extra = {"eps": 5 * eps} if eps else {}
    if name == "boundary":
        extra["start"] = x[[np.argmax(predicted == label) for label in target]]
    result = attack(history.target, x[:40], y[:40], target=target, key=0, **extra)
    reached = history.target(result.inputs).argmax(axis=1) == target
    np.testing.assert_array_equal(result.success, reached & ~result.skipped)
    assert result.success_rate > (0.5 if name == "fgsm" else 0.95)


def test_fgsm_is_the_sign_of_the_cross_entropy_gradient(history, x, y):
    result = attacks.fgsm(history.target, x, y, EPS)
    gradient = jax.grad(lambda x: cross_entropy(history.target(x), y).sum())(x)
    same = np.isclose(result.inputs, np.clip(x + EPS * np.sign(gradient), 0, 1), atol=1e-6)
    assert same[~result.skipped].mean() > 0.999


@pytest.mark.parametrize(
    ("attack", "norm"),
    [
        *((f, n) for f in (attacks.carlini_wagner, attacks.deepfool) for n in (2, np.inf)),
        (attacks.boundary, 2),
    ],
)
def test_minimal_attacks_find_the_exact_distance_on_a_linear_model(attack, norm):
    rng = np.random.default_rng(0)
    weights, x = rng.normal(size=(30, 5)), rng.normal(size=(40, 30)).astype(np.float32)
    logits = x @ weights
    y = logits.argmax(axis=1)
    slopes = np.linalg.norm(weights.T[y][:, None] - weights.T, 2 if norm == 2 else 1, axis=2)
    exact = np.where(
        slopes > 0, (logits.max(axis=1, keepdims=True) - logits) / (slopes + 1e-30), np.inf
    ).min(axis=1)
    walks = attack is attacks.boundary
    settings = {"steps": 3000} if walks else {"norm": norm}
    result = attack(linear(weights, 0), x, y, bounds=(-20, 20), key=0, **settings)
    ratio = result.distance / exact
    assert result.success.all() and ratio.min() > 0.999
    # A walk may settle on another class's boundary than the nearest.
    assert (np.quantile(ratio, 0.25) if walks else ratio.max()) < 1.05


@every_attack
@pytest.mark.parametrize("fault", ["zero", "nan"])
def test_a_useless_gradient_is_a_failure_without_nan(name, fault):
    def model(x):
        dead = jnp.sqrt(x[:, :1] - x[:, :1]) if fault == "nan" else 0 * x[:, :1]
        return dead + jnp.array([1e4, -1e4])

    result = ATTACKS[name][0](model, np.full((3, 4), 0.4, np.float32), np.zeros(3, int), key=0)
    assert not result.success.any() and not result.skipped.any()
    assert np.isfinite(result.inputs).all() and np.isfinite(result.distance).all()


@pytest.mark.parametrize("name", ["fgsm", "pgd", "cw", "deepfool"])
def test_huge_logits_do_not_hide_the_gradient(history, x, y, name):
    attack = partial(ATTACKS[name][0], x=x[:60], y=y[:60], key=0)
    assert (
        attack(lambda x: 1e4 * history.target(x)).success_rate
        >= attack(history.target).success_rate - 0.1
    )


def test_regression_targets_never_broadcast(x):
    params, x = mlp_params(0, 64, 1), x[:30]

    def model(x):
        return mlp(params, x)[:, 0]

    y, task = np.asarray(model(x)) + np.tile([-0.01, 0.01], 15), Regression(tolerance=0.3)
    flat, column = (attacks.bim(model, x, labels, 0.05, task=task) for labels in (y, y[:, None]))
    np.testing.assert_array_equal(flat.inputs, column.inputs)
    moved = model(flat.inputs) - model(x)
    np.testing.assert_array_equal(np.sign(moved), np.tile([1, -1], 15))
    np.testing.assert_array_equal(flat.success, np.abs(moved) > 0.3)

    minimal = attacks.deepfool(model, x, y, task=task)
    np.testing.assert_allclose(np.abs(model(minimal.inputs) - model(x)), 0.3, rtol=0.02)
    assert attacks.carlini_wagner(model, x, y, task=task).success.all()
    aimed = attacks.bim(model, x, y, 0.2, task=task, target=y + 0.5)
    assert aimed.success.all() and np.abs(model(aimed.inputs) - y - 0.5).max() < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"x": 255 * x}, r"0\.\.255"),
        (lambda x, y: {"x": (x - 0.5) / 0.25}, r"-2\.\.2"),
        (lambda x, y: {"x": x * np.nan}, "NaN"),
        (lambda x, y: {"x": x * 0.77, "bits": 8}, "grid"),
        (lambda x, y: {"y": y + 10}, r"0\.\.9"),
        (lambda x, y: {"y": np.eye(10)[y]}, "one class index"),
        (lambda x, y: {"eps": -1}, "eps"),
        (lambda x, y: {"norm": 3}, "norm"),
        (lambda x, y: {"model": lambda x: jax.nn.softmax(x.reshape(-1, 64)[:, :10])}, "softmax"),
    ],
)
def test_mistakes_are_named(history, x, y, change, message):
    with pytest.raises(ValueError, match=message):
        attacks.pgd(**{"model": history.target, "x": x, "y": y, "eps": EPS} | change(x, y))


def test_the_model_never_sees_more_than_the_batch_size():
    sizes, model = set(), linear(np.eye(4), 0)

    def watched(x):
        sizes.add(len(x))
        return model(x)

    x = np.random.default_rng(0).random((10_000, 4), np.float32)
    assert attacks.fgsm(watched, x, x.argmax(axis=1), 0.5, batch_size=8).success_rate > 0.99
    assert max(sizes) == 8


def test_finished_inputs_stop_costing_time():
    rows, model = [], linear(np.eye(2), 0)

    def counted(x):
        jax.debug.callback(lambda: rows.append(len(x)))
        return model(x)

    x = np.tile(np.float32([0.501, 0.5]), (64, 1))
    x[0] = 0.9, 0.1
    result = attacks.bim(counted, x, np.zeros(64, int), 0.5, steps=500, step_size=0.001, stop_at=0)
    assert result.success.all() and result.distance[1:].max() < 0.003
    assert sum(rows) < 1000  # Against 64 * 400 if all ran to the end.


def test_an_empty_batch(history, x, y):
    assert attacks.deepfool(history.target, x[:0], y[:0]).inputs.shape == (0, 8, 8, 1)


def test_searches_with_like_fields_never_share_a_program():
    def reaching(value):
        @jax.tree_util.register_dataclass
        @dataclass(frozen=True, eq=False)
        class Reach:
            steps: int

            def begin(self, problem):
                return None

            def advance(self, problem, state):
                return state._replace(best=state.best + value, found=~state.found)

        return Reach(1)

    signatures = [jax.tree.structure(_kind(reaching(value))) for value in (0.1, 0.2)]
    assert signatures[0] != signatures[1]
    model, x = linear([[0, 1]], [2, 0]), np.zeros((1, 1), np.float32)
    for value in (0.1, 0.2):
        result = attacks.run([reaching(value)], model, x, [0], {}, norm=2)
        assert float(result.inputs[0, 0]) == pytest.approx(value)
