"""Standardisation by benign statistics."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Scaling:
    mean: jax.Array
    spread: jax.Array

    @classmethod
    def fit(cls, values: jax.Array, *, centre: bool = True) -> "Scaling":
        """Per column. A column that never varies is not blown up to its rounding noise."""
        mean, spread = values.mean(axis=0), values.std(axis=0)
        spread = jnp.where(spread > 1e-5 * jnp.abs(mean), spread, jnp.maximum(jnp.abs(mean), 1))
        return cls(mean * centre, spread)

    def __call__(self, values: jax.Array) -> jax.Array:
        return (values - self.mean) / self.spread
