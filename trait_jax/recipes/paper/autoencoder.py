"""The two-layer bidirectional LSTM autoencoder that denoises a trajectory."""

import math
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from trait_jax.models import NNXApply, split_model
from trait_jax.recipes.descent import minimise

_BATCH_SIZE = 64


class _BiLSTM(nnx.Module):
    """Time-major. `nnx.Bidirectional` cannot be differentiated in its input, hence the scan."""

    def __init__(self, inputs: int, hidden: int, rngs: nnx.Rngs) -> None:
        self.forward = nnx.OptimizedLSTMCell(inputs, hidden, rngs=rngs)
        self.backward = nnx.OptimizedLSTMCell(inputs, hidden, rngs=rngs)

    def __call__(self, sequence: jax.Array) -> jax.Array:
        zero = jnp.zeros((sequence.shape[1], self.forward.hidden_features), sequence.dtype)
        ahead = jax.lax.scan(lambda c, x: self.forward(c, x), (zero, zero), sequence)[1]
        back = jax.lax.scan(lambda c, x: self.backward(c, x), (zero, zero), sequence, reverse=True)
        return jnp.concatenate([ahead, back[1]], axis=-1)


class _Stack(nnx.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.first = _BiLSTM(inputs, hidden, rngs)
        self.second = _BiLSTM(2 * hidden, hidden, rngs)
        self.head = nnx.Linear(2 * hidden, outputs, rngs=rngs)

    def states(self, sequence: jax.Array, mask: jax.Array | float) -> jax.Array:
        return self.second(self.first(sequence) * mask)


class _Encoder(_Stack):
    def __call__(self, trajectory: jax.Array, mask: jax.Array | float = 1.0) -> jax.Array:
        ahead, back = jnp.split(self.states(trajectory.swapaxes(0, 1), mask), 2, axis=-1)
        return self.head(jnp.concatenate([ahead[-1], back[0]], axis=-1))


class _Decoder(_Stack):
    def __call__(self, embedding: jax.Array, mask: jax.Array) -> jax.Array:
        repeated = jnp.broadcast_to(embedding, (len(mask), *embedding.shape))
        return self.head(self.states(repeated, mask)).swapaxes(0, 1)


@cache
def _encoder_function(channels: int, hidden: int, embedding: int) -> NNXApply:
    return split_model(nnx.eval_shape(lambda: _Encoder(channels, hidden, embedding, nnx.Rngs(0))))[
        0
    ]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TrajectoryEncoder:
    """The trained encoder. The decoder is not needed once training ends."""

    weights: dict[str, jax.Array]
    hidden: int = field(metadata={"static": True})
    embedding: int = field(metadata={"static": True})

    def __call__(
        self, trajectory: Float[Array, "batch time channel"]
    ) -> Float[Array, "batch embedding"]:
        encode = _encoder_function(trajectory.shape[-1], self.hidden, self.embedding)
        return encode(self.weights, trajectory)


@partial(jax.jit, static_argnames=("hidden", "embedding", "dropout", "epochs"))
def fit_encoder(
    trajectories: Float[Array, "benign time channel"],
    key: jax.Array,
    *,
    hidden: int,
    embedding: int,
    dropout: float,
    epochs: int,
) -> TrajectoryEncoder:
    """Train the pair to rebuild benign trajectories, with dropout between the layers of each."""
    total, length, channels = trajectories.shape
    init_key, train_key = jax.random.split(key)
    rngs = nnx.Rngs(init_key)
    pair = _Encoder(channels, hidden, embedding, rngs), _Decoder(embedding, hidden, channels, rngs)
    graph, params = nnx.split(pair)

    def loss(params: Any, batch: jax.Array, key: jax.Array) -> jax.Array:
        encoder, decoder = nnx.merge(graph, params)
        shape = (2, length, len(batch), 2 * hidden)
        masks = jax.random.bernoulli(key, 1 - dropout, shape) / (1 - dropout)
        return jnp.square(decoder(encoder(batch, masks[0]), masks[1]) - batch).mean()

    steps = epochs * math.ceil(total / _BATCH_SIZE)
    params = minimise(
        loss,
        params,
        trajectories,
        train_key,
        steps=steps,
        batch_size=_BATCH_SIZE,
        learning_rate=5e-3,
    )
    return TrajectoryEncoder(split_model(nnx.merge(graph, params)[0])[1], hidden, embedding)
