"""Each checkpoint's secret view of the input."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.recipes.fused.domain import Domain, shift

_ROLES = (
    # coarse, heavy, warp, mirrored, shifted, gain
    (1.0, 0.0, 0.0, False, False, 1.0),
    (0.4, 0.0, 0.0, True, True, 1.0),
    (0.0, 1.0, 0.0, False, True, 1.0),
    (0.5, 0.3, 1.0, True, True, 1.0),
)
"""How much of each cleaning and of a warp a view takes, from the newest checkpoint back. Faithful
views foretell the target closely, and harsh ones lose more of an attack. Further checkpoints repeat
the roles."""

_WAVEFORM_ROLES = (
    (1.0, 0.0, 0.0, False, True, 1.0),
    (0.0, 0.0, 0.0, False, True, 1.0),
    (0.0, 1.0, 0.0, False, True, 0.25),
    (0.0, 1.0, 0.45, False, True, 0.6),
)
"""The same for a long sequence. An attack on one depends on where the model's frames fall, and
lives in the quiet parts, which a lower gain takes under the model's floor."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class View:
    """Some cleaning, and then a mirroring, a shift and a wave-like warp on each ordered axis.

    A waveform is also made quieter, by `gain`.
    """

    cleaning: jax.Array
    mirrors: jax.Array
    shifts: jax.Array
    waves: jax.Array
    gain: jax.Array | None = None

    @classmethod
    def draw(
        cls,
        count: int,
        domain: Domain,
        symmetric: tuple[int, ...],
        movable: tuple[int, ...],
        long_shifts: np.ndarray | None,
        rng: np.random.Generator,
    ) -> "View":
        """`count` views, stacked. Only `symmetric` axes are mirrored, `movable` ones shifted."""
        kinds, stride = _ROLES, 1
        if long_shifts is not None:
            kinds, stride = _WAVEFORM_ROLES, np.abs(long_shifts).mean()
        roles = np.resize(np.array(kinds), (count, 6))[::-1]
        shape, moves = (count, len(domain.ordered)), np.isin(domain.ordered, movable)
        height = roles[:, 2:3] * moves * rng.uniform(0.8, 1.5, shape) * stride
        frequency = rng.uniform(0.15, 0.35, shape) / stride
        waves = np.stack([height, frequency, rng.uniform(0, 7, shape)], -1)
        cleaning = roles[:, :2] * rng.uniform(0.8, 1.2, (count, 2))
        shifts, gain = rng.choice([-1, 1], shape) * moves * (roles[:, 4:5] > 0), None
        if long_shifts is not None:
            shifts = long_shifts[:, None]
            gain = jnp.asarray(roles[:, 5] ** rng.uniform(0.8, 1.2, count), jnp.float32)
        return cls(
            cleaning=jnp.asarray(cleaning, jnp.float32),
            mirrors=jnp.asarray((roles[:, 3:4] > 0) & np.isin(domain.ordered, symmetric)),
            shifts=jnp.asarray(shifts),
            waves=jnp.asarray(waves, jnp.float32),
            gain=gain,
        )

    def cleaned(self, x: jax.Array, coarse: jax.Array, heavy: jax.Array) -> jax.Array:
        x = x + self.cleaning[0] * (coarse - x) + self.cleaning[1] * (heavy - x)
        return x if self.gain is None else self.gain * x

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
