"""Attacks from the literature that look nothing like the paper's seven.

They guided the fused recipe's probes, so they are no test of the unknown: `held_out_attacks` is.
Each is a short version of its paper's method, and returns 8-bit images.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

import trait_jax as tj
from experiments.parametric import RandomSearch, SignDescent, search

_EPS = 8 / 255


def _warp(image: jax.Array, coordinates: jax.Array) -> jax.Array:
    def sample(plane: jax.Array) -> jax.Array:
        return map_coordinates(plane, list(coordinates), order=1, mode="nearest")

    return jax.vmap(sample, 2, 2)(image)


def square(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Square Attack (Andriushchenko et al. 2020): 1,000 queries at 8/255."""
    height, width, channels = x.shape[1:]

    def stripes(key: jax.Array) -> jax.Array:
        return jnp.broadcast_to(jax.random.rademacher(key, (width, channels), float), x.shape[1:])

    def propose(key: jax.Array, signs: jax.Array, progress: jax.Array) -> jax.Array:
        place_key, colour_key = jax.random.split(key)
        side = jnp.ceil(jnp.sqrt(0.3 / (1 + 200 * progress) * height * width))
        corner = jax.random.uniform(place_key, (2,)) * (jnp.array([height, width]) - side + 1)
        offset = jnp.indices((height, width)) - jnp.floor(corner)[:, None, None]
        inside = ((offset >= 0) & (offset < side)).all(axis=0)[..., None]
        return jnp.where(inside, jax.random.rademacher(colour_key, (channels,), float), signs)

    squares = RandomSearch(1000, stripes, propose, lambda image, signs: image + _EPS * signs)
    return search(squares, history, x, y, seed)


def few_pixels(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Sparse-RS (Croce et al. 2022): 5 pixels set to corners of the colour cube, 500 queries."""
    pixels, channels = 5, x.shape[-1]

    def draw(key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (pixels, 2 + channels))

    def propose(key: jax.Array, kept: jax.Array, _: jax.Array) -> jax.Array:
        which_key, draw_key = jax.random.split(key)
        return kept.at[jax.random.randint(which_key, (), 0, pixels)].set(draw(draw_key)[0])

    def render(image: jax.Array, spots: jax.Array) -> jax.Array:
        rows, columns = (spots[:, :2] * jnp.array(image.shape[:2])).astype(int).T
        return image.at[rows, columns].set(spots[:, 2:].round())

    return search(RandomSearch(500, draw, propose, render), history, x, y, seed)


def rotation(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Engstrom et al. (2019): up to 30 degrees and 3 pixels, 100 random tries."""

    def draw(key: jax.Array, *_: Any) -> jax.Array:
        return jax.random.uniform(key, (3,), minval=-1) * jnp.array([np.pi / 6, 3, 3])

    def render(image: jax.Array, pose: jax.Array) -> jax.Array:
        cos, sin = jnp.cos(pose[0]), jnp.sin(pose[0])
        middle = (jnp.array(image.shape[:2])[:, None, None] - 1) / 2
        offsets = jnp.indices(image.shape[:2]) - middle
        turned = jnp.tensordot(jnp.array([[cos, -sin], [sin, cos]]), offsets, 1)
        return _warp(image, turned + middle + pose[1:, None, None])

    return search(RandomSearch(100, draw, draw, render), history, x, y, seed)


def flow(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """stAdv (Xiao et al. 2018): a flow of up to one pixel, kept smooth by a 16x16 grid."""

    def render(image: jax.Array, field: jax.Array) -> jax.Array:
        dense = jax.image.resize(field, (2, *image.shape[:2]), "linear")
        return _warp(image, jnp.indices(image.shape[:2]) + dense)

    return search(SignDescent(40, (2, 16, 16), 1.0, render), history, x, y, seed)


def recolour(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """ReColorAdv (Laidlaw and Feizi 2019): one map of colours for a whole image, within 0.06."""
    knots, channels = 16, x.shape[-1]

    def render(image: jax.Array, table: jax.Array) -> jax.Array:
        places = list(jnp.moveaxis(image, -1, 0) * (knots - 1))
        return image + jax.vmap(lambda t: map_coordinates(t, places, 1, "nearest"), 0, 2)(table)

    return search(
        SignDescent(40, (channels, *[knots] * channels), 0.06, render), history, x, y, seed
    )


def patch(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """LaVAN (Karmon et al. 2018): a visible 6x6 patch near a corner."""

    def render(image: jax.Array, values: jax.Array) -> jax.Array:
        return image.at[4:10, 4:10].set(0.5 + values)

    return search(SignDescent(60, (6, 6, x.shape[-1]), 0.5, render), history, x, y, seed)


def universal(history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """One perturbation of 8/255 for every input, by minibatch descent (Shafahi et al. 2020)."""

    @jax.jit
    def step(history: tj.History, delta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        def loss(delta: jax.Array) -> jax.Array:
            outputs = history.target(jnp.clip(x + delta, 0, 1))
            return jax.nn.softplus(history.task.goal(outputs, y, None).loss(outputs) + 2).sum()

        return jnp.clip(delta - jnp.sign(jax.grad(loss)(delta)) / 255, -_EPS, _EPS)

    delta = jnp.zeros(x.shape[1:])
    for rows in np.random.default_rng(seed).integers(len(x), size=(150, 64)):
        delta = step(history, delta, x[rows], y[rows])
    return np.round(np.clip(x + np.asarray(delta), 0, 1) * 255) / 255
