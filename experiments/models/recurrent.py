"""Recurrent layers, and the forecaster. They are plain scans, which input gradients can cross."""

import jax
import jax.numpy as jnp
from flax import nnx

_PRIOR_WEIGHT = 2e-7


class BayesianLSTM(nnx.Module):
    """One LSTM layer whose weights are Gaussians (Blundell et al. 2015), and a linear head."""

    def __init__(self, features: int, rngs: nnx.Rngs, width: int = 64) -> None:
        shape = features + width + 1, 4 * width
        self.mean = nnx.Param(jax.random.normal(rngs.params(), shape) * shape[0] ** -0.5)
        self.log_spread = nnx.Param(jnp.full(shape, -6.0))
        self.head = nnx.Linear(width, 1, rngs=rngs)
        self.rngs = nnx.Rngs(0)

    def penalty(self) -> jax.Array:
        """The divergence from a unit Gaussian prior, up to a constant."""
        mean, log_spread = self.mean[...], self.log_spread[...]
        return _PRIOR_WEIGHT * (0.5 * (mean**2 + jnp.exp(2 * log_spread)) - log_spread).sum()

    def __call__(self, x: jax.Array) -> jax.Array:
        noise = jax.random.normal(self.rngs.default(), self.mean.shape)
        weights = self.mean[...] + jnp.exp(self.log_spread[...]) * noise

        def step(carry: tuple[jax.Array, jax.Array], now: jax.Array) -> tuple[tuple, None]:
            cell, hidden = carry
            gates = jnp.concatenate([now, hidden], axis=1) @ weights[:-1] + weights[-1]
            enter, forget, update, leave = jnp.split(gates, 4, axis=1)
            cell = nnx.sigmoid(forget) * cell + nnx.sigmoid(enter) * jnp.tanh(update)
            return (cell, nnx.sigmoid(leave) * jnp.tanh(cell)), None

        zero = jnp.zeros((len(x), self.head.in_features))
        return self.head(jax.lax.scan(step, (zero, zero), x.swapaxes(0, 1))[0][1])


class BidirectionalGRU(nnx.Module):
    """The sum of both directions. Padded frames leave the state as it is."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.inward = nnx.Linear(width, 6 * width, rngs=rngs)
        shape = 2, width, 3 * width
        self.recurrent = nnx.Param(jax.random.normal(rngs.params(), shape) * width**-0.5)

    def __call__(self, x: jax.Array, real: jax.Array) -> jax.Array:
        def direction(driven: jax.Array, weights: jax.Array, reverse: bool) -> jax.Array:
            def step(state: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple:
                outer, inner = (jnp.split(v, 3, axis=1) for v in (now[0], state @ weights))
                reset, change = (nnx.sigmoid(outer[i] + inner[i]) for i in (0, 1))
                state += now[1][:, None] * change * (jnp.tanh(outer[2] + reset * inner[2]) - state)
                return state, state

            frames = driven.swapaxes(0, 1), real.T
            return jax.lax.scan(step, jnp.zeros_like(x[:, 0]), frames, reverse=reverse)[1]

        ahead, back = jnp.split(self.inward(self.norm(x)), 2, axis=-1)
        both = direction(ahead, self.recurrent[0], False) + direction(back, self.recurrent[1], True)
        return both.swapaxes(0, 1)
