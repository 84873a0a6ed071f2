"""A Gaussian mixture with full covariances, fitted by EM."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.optimize import isotonic_regression

from trait_jax.arrays import default_batch_size

_EXACT = jax.lax.Precision.HIGHEST
"""An accelerator's default precision would drown the directions of least variance."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Mixture:
    """Held as precisions, so that one matrix product gives both density and gradient."""

    means: Float[Array, "component value"]
    precisions: Float[Array, "component value value"]
    log_heights: Float[Array, " component"]

    def _map(
        self, function: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array
    ) -> jax.Array:
        """`function` of each row's log-densities and their gradients, in cache-sized blocks."""
        offsets = jnp.einsum("ki,kij->kj", self.means, self.precisions, precision=_EXACT)
        side_by_side = self.precisions.swapaxes(0, 1).reshape(x.shape[1], -1)

        def one(row: jax.Array) -> jax.Array:
            pulls = jnp.matmul(row, side_by_side, precision=_EXACT).reshape(offsets.shape) - offsets
            return function(
                self.log_heights - 0.5 * ((row - self.means) * pulls).sum(axis=-1), pulls
            )

        return jax.lax.map(one, x, batch_size=min(len(x), 16 * default_batch_size()))

    def surprise(self, x: Float[Array, "row value"]) -> Float[Array, " row"]:
        """The negative log-density, up to a constant."""
        return self._map(lambda terms, _: -jax.nn.logsumexp(terms), x)

    def surprise_gradient(self, x: Float[Array, "row value"]) -> Float[Array, "row value"]:
        return self._map(
            lambda terms, pulls: (jax.nn.softmax(terms)[:, None] * pulls).sum(axis=0), x
        )

    def memberships(self, x: Float[Array, "row value"]) -> Float[Array, "row component"]:
        return self._map(lambda terms, _: jax.nn.softmax(terms), x)


@jax.jit
def _mixture(shares: jax.Array, means: jax.Array, covariances: jax.Array, noise: float) -> Mixture:
    variances, axes = jnp.linalg.eigh(covariances)
    variances = jnp.maximum(variances, 0) + noise**2
    precisions = jnp.matmul(axes / variances[:, None], axes.mT, precision=_EXACT)
    return Mixture(means, precisions, jnp.log(shares) - 0.5 * jnp.log(variances).sum(axis=-1))


@jax.jit
def _moments(x: jax.Array, memberships: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each component also gets one row's worth of the whole, so none shrinks onto one row."""
    memberships += 1 / len(x)

    def one(weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        share, weights = weights.mean(), weights / weights.sum()
        mean = jnp.matmul(weights, x, precision=_EXACT)
        scaled = (x - mean) * jnp.sqrt(weights)[:, None]
        return share, mean, jnp.matmul(scaled.T, scaled, precision=_EXACT)

    return jax.lax.map(one, memberships.T)


@jax.jit
def _memberships(x: jax.Array, moments: tuple[jax.Array, ...], noise: float) -> jax.Array:
    shares, means, covariances = moments
    return _mixture(shares, means, covariances, noise).memberships(x)


def fit_mixtures(
    x: Float[Array, "row value"], components: int, noises: tuple[float, ...], steps: int = 20
) -> list[Mixture]:
    """One fit, returned as the density of `x` plus white noise at each level, smallest first."""
    # Components start as shells of rising surprise under one Gaussian: calm rows to busy ones.
    moments = _moments(x, jnp.ones((len(x), 1)))
    if components > 1:
        ranks = _ranks(_mixture(*moments, noises[0]), x)
        moments = _moments(x, jax.nn.one_hot(ranks * components // len(x), components))
        for _ in range(steps):
            moments = _moments(x, _memberships(x, moments, noises[0]))
    return [_mixture(*moments, noise) for noise in noises]


def fit_gaussians(
    x: np.ndarray, fold: np.ndarray, noises: tuple[float, ...]
) -> list[list[Mixture]]:
    """For too few rows: one Gaussian without each fold, and last one on every row.

    A small sample exaggerates how unequal the variances along its principal axes are, so each
    variance is measured on the rows that were left out.
    """
    parts = [fold != index for index in np.unique(fold)]
    means = [x[rows].mean(axis=0) for rows in (*parts, np.s_[:])]
    axes = [np.linalg.eigh(np.atleast_2d(np.cov(x[rows].T)))[1] for rows in (*parts, np.s_[:])]
    held_out = [(x[~rows] - mean) @ a for rows, mean, a in zip(parts, means, axes, strict=False)]
    variances = isotonic_regression(np.square(np.concatenate(held_out)).mean(axis=0)).x
    return [
        [_mixture(jnp.ones(1), mean[None], (a * variances @ a.T)[None], noise) for noise in noises]
        for mean, a in zip(means, axes, strict=True)
    ]


@jax.jit
def _ranks(mixture: Mixture, x: jax.Array) -> jax.Array:
    return mixture.surprise(x).argsort().argsort()
