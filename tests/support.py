"""Small models, trained on scikit-learn's 8x8 digits."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import trait_jax as tj

QUICK_PAPER = tj.PaperRecipe(epochs=3, svdd_steps=50)
BARE_PAPER = tj.PaperRecipe(autoencoder=False, svdd_steps=10)


def mlp(params, x):
    hidden = jnp.tanh(x.reshape(len(x), len(params["w1"])) @ params["w1"] + params["b1"])
    return hidden @ params["w2"] + params["b2"]


def mlp_params(seed, inputs, outputs, hidden=32):
    rng = np.random.default_rng(seed)
    shapes = {"w1": (inputs, hidden), "b1": (hidden,), "w2": (hidden, outputs), "b2": (outputs,)}
    return {k: (rng.normal(size=s) / s[0] ** 0.5).astype(np.float32) for k, s in shapes.items()}


def cross_entropy(logits, y):
    return optax.softmax_cross_entropy_with_integer_labels(logits, y)


def train(apply, params, x, y, loss=cross_entropy, epochs=12, steps=15):
    optimizer = optax.adam(0.01)

    @jax.jit
    def step(params, state):
        grads = jax.grad(lambda p: loss(apply(p, x), y).mean())(params)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), state

    checkpoints, state = [], optimizer.init(params)
    for _ in range(epochs):
        for _ in range(steps):
            params, state = step(params, state)
        checkpoints.append(params)
    return checkpoints


@cache
def digits():
    """Three parts: to train on, benign, and to test on. Values are multiples of 1/255."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x = (np.round(x[order] / 16 * 255) / 255).astype(np.float32).reshape(-1, 8, 8, 1)
    y = y[order].astype(np.int32)
    return [(x[part], y[part]) for part in (np.s_[:600], np.s_[600:1400], np.s_[1400:])]


@cache
def digit_checkpoints():
    return train(mlp, mlp_params(0, 64, 10), *digits()[0])


def linear(weights, bias):
    return lambda x: x @ jnp.asarray(weights, float) + jnp.asarray(bias, float)
