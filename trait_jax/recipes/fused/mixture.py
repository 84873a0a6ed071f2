"""A Gaussian mixture with full covariances, fitted by EM."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_EXACT = jax.lax.Precision.HIGHEST
"""An accelerator's default precision would drown the directions of least variance."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Mixture:
    """Held as precisions, so that one matrix product gives both density and gradient."""

    means: Float[Array, "component value"]
    precisions: Float[Array, "component value value"]
    log_heights: Float[Array, " component"]

    def _terms(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        pulls = jnp.einsum("ni,kij->nkj", x, self.precisions, precision=_EXACT)
        pulls -= jnp.einsum("ki,kij->kj", self.means, self.precisions, precision=_EXACT)
        return self.log_heights - 0.5 * ((x[:, None] - self.means) * pulls).sum(axis=-1), pulls

    def surprise(self, x: Float[Array, "row value"]) -> Float[Array, " row"]:
        """The negative log-density, up to a constant."""
        return -jax.nn.logsumexp(self._terms(x)[0], axis=-1)

    def surprise_gradient(self, x: Float[Array, "row value"]) -> Float[Array, "row value"]:
        terms, pulls = self._terms(x)
        return (jax.nn.softmax(terms)[..., None] * pulls).sum(axis=1)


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
    mixture = _mixture(shares, means, covariances, noise)
    terms = jax.lax.map(lambda row: mixture._terms(row[None])[0][0], x, batch_size=512)
    return jax.nn.softmax(terms)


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


@jax.jit
def _ranks(mixture: Mixture, x: jax.Array) -> jax.Array:
    return mixture.surprise(x).argsort().argsort()
