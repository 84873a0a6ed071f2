"""Attacks from the literature that the fused recipe neither rehearses nor was tuned on.

Each is a short version of its paper's method, and returns 8-bit images.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.fft import idctn

import trait_jax as tj
from experiments.parametric import RandomSearch, SignDescent, search

_FROM_YCC = np.array([[1, 1, 1], [0, -0.344, 1.772], [1.402, -0.714, 0]], np.float32)


def sign_hunter(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """SignHunter (Al-Dujaili and O'Reilly 2020): flips ever shorter runs of signs, at 8/255."""
    steps, size = 511, x[0].size

    def propose(_: jax.Array, signs: jax.Array, progress: jax.Array) -> jax.Array:
        node = jnp.round(progress * steps) + 1
        runs = 2 ** jnp.floor(jnp.log2(node + 0.5))
        return jnp.where(jnp.arange(size) * runs // size == node - runs, -signs, signs)

    def render(image: jax.Array, signs: jax.Array) -> jax.Array:
        return image + 8 / 255 * signs.reshape(-1, *image.shape[:2]).transpose(1, 2, 0)

    return search(
        RandomSearch(steps, lambda _: jnp.ones(size), propose, render), history, x, y, seed
    )


def jpeg(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """The JPEG attack (Kang et al. 2019): bounded changes to the block DCT of luma and chroma."""
    height, width, channels = x.shape[1:]
    coarseness = 1 + np.add.outer(np.arange(8), np.arange(8))[:, None, :, None] / 4

    def render(image: jax.Array, change: jax.Array) -> jax.Array:
        planes = idctn(change * coarseness, axes=(1, 3), norm="ortho").reshape(image.shape)
        return image + planes @ _FROM_YCC

    shape = height // 8, 8, width // 8, 8, channels
    return search(SignDescent(40, shape, 2 / 255, render), history, x, y, seed)


def snow(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Adversarial snow (Kang et al. 2019): short bright streaks, each of a chosen strength."""
    flakes = np.random.default_rng(seed).random((*x.shape[1:3], 1)) < 0.06

    def render(image: jax.Array, strengths: jax.Array) -> jax.Array:
        heads = flakes * (0.2 + strengths)
        return image + sum(jnp.roll(heads, (i, i), (0, 1)) for i in range(3)) * (1 - image)

    return search(SignDescent(40, flakes.shape, 0.2, render), history, x, y, seed)


def _walk(shape: tuple[int, ...]) -> tuple[Any, Any]:
    """A start in the unit cube, and proposals that come nearer as the search goes on."""

    def propose(key: jax.Array, kept: jax.Array, progress: jax.Array) -> jax.Array:
        return jnp.clip(kept + (0.4 - 0.35 * progress) * jax.random.normal(key, shape), 0, 1)

    return lambda key: jax.random.uniform(key, shape), propose


def scratches(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Scratches (Jere et al. 2019): one thin curve of any colour, 200 queries."""
    along = np.linspace(0, 1, 64)[:, None]
    bezier = np.hstack([(1 - along) ** 2, 2 * along * (1 - along), along**2])

    def render(image: jax.Array, curve: jax.Array) -> jax.Array:
        places = bezier @ curve[:, :2] * (np.array(image.shape[:2]) - 1)
        return image.at[*places.round().astype(int).T].set(curve[:, 2])

    return search(RandomSearch(200, *_walk((3, 3)), render), history, x, y, seed)


def shadow(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Shadows (Zhong et al. 2022): a triangle at 43% of the light, 200 queries."""

    def render(image: jax.Array, corners: jax.Array) -> jax.Array:
        places = jnp.indices(image.shape[:2]).transpose(1, 2, 0) / np.array(image.shape[:2])
        offsets, edges = places[:, :, None] - corners, jnp.roll(corners, 1, axis=0) - corners
        sides = offsets[..., 0] * edges[:, 1] > offsets[..., 1] * edges[:, 0]
        return jnp.where((sides.sum(axis=-1, keepdims=True) % 3) == 0, 0.43 * image, image)

    return search(RandomSearch(200, *_walk((3, 2)), render), history, x, y, seed)


def hue(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Semantic examples (Hosseini and Poovendran 2018): any hue and saturation, 100 queries."""

    def render(image: jax.Array, colour: jax.Array) -> jax.Array:
        grey, angle = image.mean(axis=-1, keepdims=True), 2 * jnp.pi * colour[0]
        across = jnp.cross(np.full(3, 3**-0.5), image - grey)
        return grey + 2 * colour[1] * (jnp.cos(angle) * (image - grey) + jnp.sin(angle) * across)

    return search(RandomSearch(100, *_walk((2,)), render), history, x, y, seed)
