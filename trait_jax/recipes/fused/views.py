"""Each checkpoint's secret view of the input."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.recipes.fused.domain import Domain, shift

_ROLES = (
    # coarse, heavy, warp, mirrored, shifted
    (1.0, 0.0, 0.0, False, False),
    (0.4, 0.0, 0.0, True, True),
    (0.0, 1.0, 0.0, False, True),
    (0.5, 0.3, 1.0, True, True),
)
"""How much of each cleaning and of a warp a view takes, from the newest checkpoint back. Faithful
views foretell the target closely, and harsh ones lose more of an attack. Further checkpoints repeat
the roles."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class View:
    """Some cleaning, and then a mirroring, a shift and a wave-like warp on each ordered axis."""

    cleaning: jax.Array
    mirrors: jax.Array
    shifts: jax.Array
    waves: jax.Array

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
        roles, shape = np.resize(np.array(_ROLES), (count, 5))[::-1], (count, len(domain.ordered))
        moves = np.isin(domain.ordered, movable)
        height = roles[:, 2:3] * moves * rng.uniform(0.8, 1.5, shape)
        waves = np.stack([height, rng.uniform(0.15, 0.35, shape), rng.uniform(0, 7, shape)], -1)
        return cls(
            cleaning=jnp.asarray(roles[:, :2] * rng.uniform(0.8, 1.2, (count, 2)), jnp.float32),
            mirrors=jnp.asarray((roles[:, 3:4] > 0) & np.isin(domain.ordered, symmetric)),
            shifts=jnp.asarray(rng.choice([-1, 1], shape) * moves * (roles[:, 4:] > 0)),
            waves=jnp.asarray(waves, jnp.float32),
        )

    def cleaned(self, x: jax.Array, coarse: jax.Array, heavy: jax.Array) -> jax.Array:
        return x + self.cleaning[0] * (coarse - x) + self.cleaning[1] * (heavy - x)

    def moved(self, domain: Domain, x: jax.Array) -> jax.Array:
        for index, axis in enumerate(domain.ordered):
            n, (height, frequency, phase) = x.shape[axis + 1], self.waves[index]
            places = jnp.arange(n)
            by = self.shifts[index] + height * jnp.sin(frequency * places + phase)
            by = jnp.where(self.mirrors[index], 2 * places - (n - 1) - by, by)
            if domain.ragged and not axis:  # The last place has a zero after it, padded or not.
                x, by = jnp.concatenate([x, jnp.zeros_like(x[:, :1])], axis=1), jnp.append(by, 0)
            whole = jnp.floor(by).astype(jnp.int32)
            part = (by - whole).reshape(-1, *[1] * (x.ndim - axis - 2))
            x = (1 - part) * shift(x, axis + 1, whole) + part * shift(x, axis + 1, whole + 1)
            x = jax.lax.slice_in_dim(x, 0, n, axis=axis + 1)
        return x
