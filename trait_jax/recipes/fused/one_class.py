"""A one-class score that only counts deviations in the suspicious direction."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_SHRINKAGE = 0.2
_STEPS = 40


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OneClass:
    """The largest z-score of any sum of the columns that has no negative weight.

    It is a one-sided Mahalanobis distance. The two-sided one spends most of a small FRR on benign
    inputs that are unusually clean.
    """

    correlation: Float[Array, "column column"]
    step: Float[Array, ""]

    @classmethod
    def fit(cls, z: np.ndarray) -> "OneClass":
        deviations = z - z.mean(axis=0)
        deviations /= np.linalg.norm(deviations, axis=0) + 1e-6
        correlation = (1 - _SHRINKAGE) * deviations.T @ deviations
        np.fill_diagonal(correlation, 1)
        return cls(jnp.asarray(correlation), jnp.asarray(1 / np.linalg.eigvalsh(correlation)[-1]))

    def __call__(self, z: Float[Array, "batch column"]) -> Float[Array, " batch"]:
        def ascend(i: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            weights, ahead = pair
            new = jax.nn.relu(ahead + self.step * (z - ahead @ self.correlation))
            return new, new + i / (i + 3) * (new - weights)

        weights = jax.lax.fori_loop(0, _STEPS, ascend, (jnp.zeros_like(z),) * 2)[0]
        squared = (weights * (2 * z - weights @ self.correlation)).sum(axis=1)
        return jnp.sqrt(jax.nn.relu(squared) + 1e-2)
