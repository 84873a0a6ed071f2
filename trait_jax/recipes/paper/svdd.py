"""Deep SVDD (Ruff et al. 2018): a network that maps benign inputs close to one centre."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from trait_jax.recipes.descent import dense_weights, minimise

_BATCH_SIZE = 256


def _network(layers: list[jax.Array], x: jax.Array) -> jax.Array:
    # No biases and no bounded activation: either would let the network ignore its input.
    for weights in layers[:-1]:
        x = jax.nn.leaky_relu(x @ weights, 0.1)
    return x @ layers[-1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DeepSVDD:
    """Scores by squared distance to the centre. `squared_radius` is the soft boundary's."""

    layers: list[jax.Array]
    centre: jax.Array
    squared_radius: jax.Array | None = None

    def __call__(self, x: Float[Array, "batch feature"]) -> Float[Array, " batch"]:
        return jnp.square(_network(self.layers, x) - self.centre).sum(axis=-1)


@partial(jax.jit, static_argnames=("widths", "steps", "nu"))
def _train(
    x: jax.Array, key: jax.Array, widths: tuple[int, ...], steps: int, nu: float | None
) -> DeepSVDD:
    init_key, train_key = jax.random.split(key)
    layers = dense_weights(init_key, (x.shape[1], *widths))
    mean = _network(layers, x).mean(axis=0)
    # Zero weights would reach a centre at the origin.
    centre = jnp.copysign(jnp.maximum(jnp.abs(mean), 0.1), mean)

    def loss(layers: list[jax.Array], batch: jax.Array, _: jax.Array) -> jax.Array:
        distances = DeepSVDD(layers, centre)(batch)
        if nu is None:
            return distances.mean()
        # For a given network, the best squared radius is this quantile.
        boundary = jax.lax.stop_gradient(jnp.quantile(distances, 1 - nu))
        return boundary + jax.nn.relu(distances - boundary).mean() / nu

    layers = minimise(
        loss,
        layers,
        x,
        train_key,
        steps=steps,
        batch_size=_BATCH_SIZE,
        learning_rate=1e-3,
        weight_decay=1e-3,
    )
    radius = None if nu is None else jnp.quantile(DeepSVDD(layers, centre)(x), 1 - nu)
    return DeepSVDD(layers, centre, radius)


def fit_svdd(
    x: Float[Array, "benign feature"],
    key: jax.Array,
    *,
    widths: tuple[int, ...],
    steps: int,
    nu: float | None,
) -> DeepSVDD:
    """Train the one-class objective, or the soft boundary that leaves a share `nu` outside."""
    svdd = _train(x, key, widths, steps, nu)
    spread = _network(svdd.layers, x).std(axis=0).max()
    if not spread > 1e-5 * jnp.abs(svdd.centre).max():
        raise ValueError(
            "Deep SVDD collapsed: it maps every benign input to one point. Check that the benign "
            "inputs differ, and that the checkpoints' outputs depend on them."
        )
    return svdd
