"""Each checkpoint's secret view of the input."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.recipes.fused.domain import Domain, shift


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class View:
    """A shift and a mirroring for each ordered axis, after some share of cleaning."""

    shifts: jax.Array
    mirrors: jax.Array
    cleaning: jax.Array

    @classmethod
    def draw(
        cls,
        count: int,
        domain: Domain,
        symmetric: tuple[int, ...],
        movable: tuple[int, ...],
        rng: np.random.Generator,
    ) -> "View":
        """`count` views, stacked. Only `symmetric` axes are mirrored, `movable` ones shifted."""
        shape = count, len(domain.ordered)
        halves = rng.permuted(np.indices(shape)[0] % 2 == 0, axis=0)
        mirrors = halves & np.isin(domain.ordered, symmetric)
        shifts = rng.integers(-1, 2, shape) * np.isin(domain.ordered, movable)
        return cls(*map(jnp.asarray, (shifts, mirrors, rng.random(count, np.float32))))

    def __call__(self, domain: Domain, x: jax.Array, cleaned: jax.Array) -> jax.Array:
        x = x + self.cleaning * (cleaned - x)
        for index, axis in enumerate(domain.ordered):
            x = jnp.where(self.mirrors[index], jnp.flip(x, axis + 1), x)
            x = shift(x, axis + 1, self.shifts[index])
        return x
