"""Attacks from the literature that are smooth, or follow no gradient of the target.

They guided the fused recipe's probes, so they are no test of the unknown: `held_out_attacks` is.
Each is a short version of its paper's method, and returns 8-bit images.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.fft import idctn

import trait_jax as tj
from experiments.parametric import RandomSearch, SignDescent, search
from trait_jax.arrays import in_batches
from trait_jax.compiling import jit
from trait_jax.models import Model


def simba(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """SimBA-DCT (Guo et al. 2019): steps of 0.2 along the 8x8 lowest frequencies, 600 queries."""
    shape = 8, 8, x.shape[-1]

    def propose(key: jax.Array, kept: jax.Array, _: jax.Array) -> jax.Array:
        which_key, sign_key = jax.random.split(key)
        which = jax.random.randint(which_key, (), 0, kept.size)
        return kept.ravel().at[which].add(0.2 * jax.random.rademacher(sign_key, ())).reshape(shape)

    def render(image: jax.Array, low: jax.Array) -> jax.Array:
        return image + idctn(jnp.zeros_like(image).at[:8, :8].set(low), axes=(0, 1), norm="ortho")

    return search(
        RandomSearch(600, lambda _: jnp.zeros(shape), propose, render), history, x, y, seed
    )


def gabor(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Procedural noise (Co et al. 2019): oriented waves of 12/255, 100 random tries."""

    def draw(key: jax.Array, *_: Any) -> jax.Array:
        return jax.random.uniform(key, (4, 3))

    def render(image: jax.Array, waves: jax.Array) -> jax.Array:
        rows, columns = jnp.indices(image.shape[:2])[..., None]
        angle = jnp.pi * (waves[0, 0] + 0.1 * waves[:, 0])
        along = rows * jnp.cos(angle) + columns * jnp.sin(angle)
        wavelength = 2.5 + 8 * waves[0, 1] + waves[:, 1]
        noise = jnp.sin(2 * jnp.pi * (along / wavelength + waves[:, 2])).sum(axis=-1)
        return image + 12 / 255 * jnp.clip(noise, -1, 1)[..., None]

    return search(RandomSearch(100, draw, draw, render), history, x, y, seed)


def frame(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Adversarial framing (Zajac et al. 2019): only the outermost pixels change, by any amount."""

    def render(image: jax.Array, border: jax.Array) -> jax.Array:
        return (0.5 + border).at[1:-1, 1:-1].set(image[1:-1, 1:-1])

    return search(SignDescent(40, x.shape[1:], 0.5, render), history, x, y, seed)


def fog(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Adversarial fog (Kang et al. 2019): a smooth white veil, up to half opaque."""

    def render(image: jax.Array, density: jax.Array) -> jax.Array:
        veil = 0.25 + jax.image.resize(density, (*image.shape[:2], 1), "linear")
        return image + veil * (1 - image)

    return search(SignDescent(40, (8, 8, 1), 0.25, render), history, x, y, seed)


def transfer(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Momentum and diverse inputs (Dong et al. 2018; Xie et al. 2019), at 8/255.

    It follows a checkpoint from two thirds of the way through the run, and never sees the target.
    """
    source, eps = history.other(2 * (len(history) - 1) // 3), 8 / 255

    @jit
    def slope(model: Model, point: jax.Array, y: jax.Array, offset: jax.Array) -> jax.Array:
        def loss(point: jax.Array) -> jax.Array:
            outputs = model(jnp.roll(point, offset, (1, 2)))
            return history.task.goal(outputs, y, None).loss(outputs).sum()

        gradient = jax.grad(loss)(point)
        return gradient / (jnp.abs(gradient).mean(axis=(1, 2, 3), keepdims=True) + 1e-20)

    point, momentum = x, np.zeros_like(x)
    for offset in np.random.default_rng(seed).integers(-2, 3, (10, 2)):
        momentum += in_batches(partial(slope, source, offset=offset), point, y)
        point = np.clip(np.clip(point - np.sign(momentum) / 255, x - eps, x + eps), 0, 1)
    return np.round(np.asarray(point) * 255) / 255
