import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from scipy.special import log_softmax, softmax

import trait_jax as tj
from tests.support import digit_checkpoints, mlp, mlp_params
from trait_jax.imprints import imprint


def numpy_outputs(checkpoints, x):
    def one(p):
        p = {k: np.asarray(v, np.float64) for k, v in p.items()}
        return np.tanh(x.reshape(len(x), -1) @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]

    return np.stack([one(p) for p in checkpoints], axis=1)


def numpy_cross_entropy(logits, label_logits):
    return -(softmax(label_logits, axis=-1) * log_softmax(logits, axis=-1)).sum(axis=-1)


@pytest.mark.parametrize("target", [-1, 0, 4])
@pytest.mark.parametrize("chunk_size", [None, 3, 100])
def test_outputs_and_synthetic_loss_match_numpy(x, target, chunk_size):
    checkpoints = digit_checkpoints()
    history = tj.History.from_params(mlp, checkpoints, target, chunk_size=chunk_size)
    outputs = numpy_outputs(checkpoints, x)
    loss = numpy_cross_entropy(np.delete(outputs, target, axis=1), outputs[:, [target]])
    np.testing.assert_allclose(history.outputs(x), outputs, atol=1e-4)
    np.testing.assert_allclose(history.target(x), outputs[:, target], atol=1e-4)
    np.testing.assert_allclose(tj.synthetic_loss(history, x), loss, atol=1e-4)


def test_the_other_imprints_match_numpy(history, x):
    outputs, ours = numpy_outputs(digit_checkpoints(), x), history.outputs(x)
    expected = {
        ("neighbours", False): numpy_cross_entropy(outputs[:, :-1], outputs[:, 1:])[..., None],
        ("loss", True): numpy_cross_entropy(outputs[:, -1:], outputs[:, :-1])[..., None],
        ("softmax", False): softmax(outputs, axis=-1),
    }
    for how, values in expected.items():
        np.testing.assert_allclose(imprint(history, ours, *how), values, atol=1e-4)


def test_deployed_weights_come_last(x):
    checkpoints = digit_checkpoints()
    average = jax.tree.map(lambda *leaves: sum(leaves) / 3, *checkpoints[-3:])
    history = tj.History.from_params(mlp, checkpoints, target=average)
    expected = numpy_outputs([*checkpoints, average], x)
    np.testing.assert_allclose(history.outputs(x), expected, atol=1e-4)
    assert tj.synthetic_loss(history, x).shape == (len(x), len(checkpoints))


@pytest.mark.parametrize("squeeze", [False, True])
def test_regression_and_binary_losses(x, squeeze):
    checkpoints = [mlp_params(seed, 64, 1) for seed in range(4)]
    apply = (lambda p, x: mlp(p, x)[:, 0]) if squeeze else mlp
    outputs = numpy_outputs(checkpoints, x)[..., 0]
    regression = tj.History.from_params(apply, checkpoints, task="regression")
    squared = (outputs[:, :-1] - outputs[:, -1:]) ** 2
    np.testing.assert_allclose(tj.synthetic_loss(regression, x), squared, atol=1e-4)

    binary = tj.History.from_params(apply, checkpoints, task="binary")
    p = 1 / (1 + np.exp(-outputs))
    entropy = -p[:, -1:] * np.log(p[:, :-1]) - (1 - p[:, -1:]) * np.log(1 - p[:, :-1])
    np.testing.assert_allclose(tj.synthetic_loss(binary, x), entropy, atol=1e-4)


def test_keep_thins_the_others_and_never_the_target(x):
    history = tj.History.from_params(mlp, digit_checkpoints(), target=3)
    kept = history.keep([0, 3, 7])
    assert kept.steps.tolist() == [0, 3, 4, 8]
    np.testing.assert_allclose(kept.outputs(x), history.outputs(x)[:, [0, 3, 4, 8]], atol=1e-5)
    np.testing.assert_array_equal(kept.target(x), history.target(x))


def test_frozen_weights_are_held_once(x):
    base = mlp_params(0, 64, 10)
    checkpoints = [base | {"w2": mlp_params(seed, 64, 10)["w2"]} for seed in range(5)]
    history = tj.History.from_params(mlp, checkpoints)
    assert [leaf.shape for leaf in jax.tree.leaves(history.stack)] == [(4, 32, 10)]
    np.testing.assert_allclose(history.outputs(x), numpy_outputs(checkpoints, x), atol=1e-4)


def test_softmax_is_refused_and_log_softmax_changes_nothing(history, x):
    def ending_in(f):
        return tj.History.from_params(lambda p, x: f(mlp(p, x)), digit_checkpoints())

    loss = tj.synthetic_loss(ending_in(jax.nn.log_softmax), x)
    np.testing.assert_allclose(loss, tj.synthetic_loss(history, x), atol=1e-4)
    with pytest.raises(ValueError, match="softmax"):
        tj.synthetic_loss(ending_in(jax.nn.softmax), x)
    with pytest.raises(ValueError, match="softmax"):
        tj.fit(ending_in(jax.nn.softmax), x)


def test_huge_logits_give_finite_losses(x):
    history = tj.History.from_params(lambda p, x: 1e4 * mlp(p, x), digit_checkpoints())
    assert np.isfinite(tj.synthetic_loss(history, x)).all()


class Noisy(nnx.Module):
    def __init__(self, seed):
        rngs = nnx.Rngs(seed)
        self.linear, self.norm = (
            nnx.Linear(4, 3, rngs=rngs),
            nnx.BatchNorm(3, momentum=0.5, rngs=rngs),
        )
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))


def test_models_in_training_mode_run_in_inference_mode_and_are_unchanged():
    x = np.random.default_rng(0).random((16, 4), np.float32)
    models = [Noisy(seed) for seed in range(3)]
    for seed, model in enumerate(models):
        model(x + seed)  # Each gets batch statistics of its own.
    means = [np.array(model.norm.mean[...]) for model in models]

    outputs = tj.History.from_models(models).outputs(x)
    labels = outputs[:, -1].argmax(axis=1)
    attacked = tj.attacks.fgsm(models[-1], x, labels, 0.1)
    for index, model in enumerate(models):
        assert not model.dropout.deterministic and not model.norm.use_running_average
        np.testing.assert_array_equal(model.norm.mean[...], means[index])
        model.eval()
        np.testing.assert_allclose(outputs[:, index], model(x), atol=1e-5)
    np.testing.assert_array_equal(
        attacked.inputs, tj.attacks.fgsm(models[-1], x, labels, 0.1).inputs
    )


def test_an_apply_that_normalises_by_its_batch_is_refused(x):
    history = tj.History.from_params(lambda p, x: mlp(p, x - x.mean(axis=0)), digit_checkpoints())
    with pytest.raises(ValueError, match="training mode"):
        tj.fit(history, x)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("wants_wrapped", [False, True])
def test_bare_params_and_whole_variables_both_work(wrapped, wants_wrapped):
    model, x = linen.Dense(3), jnp.ones((2, 4))
    variables = [model.init(jax.random.key(seed), x) for seed in range(3)]
    apply = model.apply if wants_wrapped else lambda p, x: x @ p["kernel"] + p["bias"]
    history = tj.History.from_params(apply, [v if wrapped else v["params"] for v in variables])
    np.testing.assert_allclose(history.outputs(x)[:, 0], model.apply(variables[0], x), atol=1e-6)


@pytest.mark.parametrize("copies", [1, 4])
def test_one_or_identical_checkpoints_say_how_to_keep_more(copies):
    with pytest.raises(ValueError, match="one checkpoint per epoch"):
        tj.History.from_params(mlp, [mlp_params(0, 64, 10)] * copies)


@pytest.mark.parametrize(
    "damage",
    [{"w1": np.zeros((64, 5))}, {"b2": np.full(10, np.nan)}, {"extra": np.zeros(1)}],
)
def test_a_bad_checkpoint_is_named(damage):
    checkpoints = list(digit_checkpoints())
    checkpoints[7] = checkpoints[7] | damage
    with pytest.raises(ValueError, match=f"step 7 .*{next(iter(damage))}"):
        tj.History.from_params(mlp, checkpoints)


def test_memory_of_a_gradient_does_not_grow_with_the_checkpoints():
    def scratch(count):
        checkpoints = [mlp_params(seed, 8, 2, hidden=512) for seed in range(count)]
        history = tj.History.from_params(mlp, checkpoints)
        gradient = jax.jit(jax.grad(lambda x, h: tj.synthetic_loss(h, x).sum()))
        return (
            gradient.lower(jnp.ones((256, 8)), history)
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert scratch(40) < 1.5 * scratch(4)
