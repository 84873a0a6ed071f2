"""The minibatch loop that trains the recipes' small networks, and their dense layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
import optax

from trait_jax.arrays import PyTree, count, take


def dense_weights(key: jax.Array, widths: Sequence[int]) -> list[jax.Array]:
    shapes = list(pairwise(widths))
    keys = jax.random.split(key, len(shapes))
    return [jax.random.normal(k, s) * s[0] ** -0.5 for k, s in zip(keys, shapes, strict=True)]


def minimise(
    loss: Callable[[PyTree, PyTree, jax.Array], jax.Array],
    params: PyTree,
    data: PyTree,
    key: jax.Array,
    *,
    steps: int,
    batch_size: int,
    learning_rate: float,
    weight_decay: float = 0.0,
) -> PyTree:
    """Lower `loss(params, batch, key)` with AdamW and a cosine decay. Call it under `jit`."""
    rate = optax.cosine_decay_schedule(learning_rate, steps)
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=weight_decay)
    )

    def step(carry: PyTree, key: jax.Array) -> tuple[PyTree, None]:
        params, state = carry
        rows_key, loss_key = jax.random.split(key)
        batch = take(data, jax.random.randint(rows_key, (batch_size,), 0, count(data)))
        updates, state = optimizer.update(jax.grad(loss)(params, batch, loss_key), state, params)
        return (optax.apply_updates(params, updates), state), None

    start = params, optimizer.init(params)
    return jax.lax.scan(step, start, jax.random.split(key, steps))[0][0]
