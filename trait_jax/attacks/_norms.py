"""The geometry of each norm, for batches of perturbations."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from trait_jax.arrays import flat, per_row

INF = math.inf
TINY = 1e-30
_NAMES = {"inf": INF, "linf": INF, "2": 2.0, "2.0": 2.0, "l2": 2.0}


def as_norm(norm: float | str) -> float:
    if (name := str(norm).lower()) not in _NAMES:
        raise ValueError(f"norm must be 2 or 'inf', got {norm!r}.")
    return _NAMES[name]


def length(delta: jax.Array, norm: float) -> jax.Array:
    return jnp.linalg.norm(flat(delta), ord=norm, axis=1)


def dual_length(gradient: jax.Array, norm: float) -> jax.Array:
    """How fast a step of unit length can change a function with this gradient."""
    return length(gradient, 1 if norm == INF else 2)


def direction(gradient: jax.Array, norm: float) -> jax.Array:
    """The steepest step of unit length."""
    if norm == INF:
        return jnp.sign(gradient)
    gradient = gradient / per_row(length(gradient, INF) + TINY, gradient)
    return gradient / per_row(length(gradient, 2) + TINY, gradient)


def project(delta: jax.Array, eps: jax.Array | float, norm: float) -> jax.Array:
    if norm == INF:
        return jnp.clip(delta, -eps, eps)
    return delta * per_row(jnp.minimum(1, eps / (length(delta, 2) + TINY)), delta)


def moments(
    work: Any, gradient: jax.Array, seen: jax.Array, rates: tuple[float, float]
) -> tuple[jax.Array, jax.Array]:
    """Adam's `work.mean` and `work.variance`, after the gradient that is number `seen`."""
    first, second = (per_row(jnp.maximum(1 / seen, rate), gradient) for rate in rates)
    mean = work.mean + first * (gradient - work.mean)
    return mean, work.variance + second * (gradient**2 - work.variance)
