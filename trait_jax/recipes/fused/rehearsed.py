"""Small networks that tell the rehearsed probes from benign inputs."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from trait_jax.recipes.descent import dense_weights, minimise

FOLDS = 4
_WIDTH = 64
_JITTER = 0.1
_PROBE_WEIGHT = 0.1

Layers = list[tuple[jax.Array, jax.Array]]


def _network(layers: Layers, z: jax.Array) -> jax.Array:
    hidden = 2 * jnp.arcsinh(z / 2)
    for weights, bias in layers[:-1]:
        hidden = jax.nn.silu(hidden @ weights + bias)
    weights, bias = layers[-1]
    return (hidden @ weights + bias)[:, 0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Rehearsed:
    """One network per fold, stacked. Each left some benign inputs, and their probes, unseen."""

    layers: Layers

    @jax.jit
    def by_fold(self, z: Float[Array, "batch column"]) -> Float[Array, "batch fold"]:
        return jax.vmap(_network, (0, None), 1)(self.layers, z)

    def __call__(self, z: Float[Array, "batch column"]) -> Float[Array, " batch"]:
        return self.by_fold(z).mean(axis=1)


@jax.jit
def fit_rehearsed(
    benign: Float[Array, "fold row column"], probes: Float[Array, "fold row column"], key: jax.Array
) -> Rehearsed:
    def loss(layers: Layers, batch: tuple[jax.Array, jax.Array], key: jax.Array) -> jax.Array:
        noise = _JITTER * jax.random.normal(key, batch[0].shape)
        harmless, hostile = (_network(layers, z + noise) for z in batch)
        return (jax.nn.softplus(harmless) + _PROBE_WEIGHT * jax.nn.softplus(-hostile)).mean()

    def train(fold: tuple[jax.Array, jax.Array, jax.Array]) -> Layers:
        init_key, train_key = jax.random.split(fold[2])
        weights = dense_weights(init_key, (benign.shape[-1], _WIDTH, _WIDTH, 1))
        layers = [(w, jnp.zeros(w.shape[1], w.dtype)) for w in weights]
        return minimise(
            loss,
            layers,
            fold[:2],
            train_key,
            steps=2000,
            batch_size=128,
            learning_rate=5e-3,
            weight_decay=0.5,
        )

    return Rehearsed(jax.lax.map(train, (benign, probes, jax.random.split(key, FOLDS))))
