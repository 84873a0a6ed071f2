"""The one training loop. It keeps a checkpoint per epoch and resumes after a kill."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx


@dataclass(frozen=True)
class Schedule:
    """Nesterov SGD with a warm-up and a cosine decay, on randomly shifted and mirrored images."""

    epochs: int
    batch_size: int = 128
    learning_rate: float = 0.15
    weight_decay: float = 5e-4
    shift: int = 2
    mirror: bool = True


def _augment(key: jax.Array, image: jax.Array, schedule: Schedule) -> jax.Array:
    shift_key, mirror_key = jax.random.split(key)
    margin = (schedule.shift, schedule.shift)
    row, column = jax.random.randint(shift_key, (2,), 0, 2 * schedule.shift + 1)
    padded = jnp.pad(image, (margin, margin, (0, 0)), mode="reflect")
    image = jax.lax.dynamic_slice(padded, (row, column, 0), image.shape)
    return jnp.where(schedule.mirror & jax.random.bernoulli(mirror_key), image[:, ::-1], image)


def train(
    model: nnx.Module,
    x: np.ndarray,
    y: np.ndarray,
    schedule: Schedule,
    directory: Path,
    *,
    seed: int,
    on_epoch: Callable[[int, float], None],
) -> Path:
    """Train `model`'s weights afresh or from where `directory` left off.

    An epoch's randomness depends on the seed and the epoch alone, so a resumed run ends with the
    weights of an unbroken one. Returns the Orbax directory that holds every epoch's weights.
    """
    parts: Any = nnx.split(model, nnx.Param, ...)
    graph, params, statistics = parts
    batch_size = min(schedule.batch_size, len(x))
    steps = len(x) // batch_size
    total = steps * schedule.epochs
    rate = optax.warmup_cosine_decay_schedule(0.0, schedule.learning_rate, total // 10, total)
    optimizer = optax.chain(
        optax.add_decayed_weights(schedule.weight_decay),
        optax.sgd(rate, momentum=0.9, nesterov=True),
    )

    def loss(params: Any, statistics: Any, x: jax.Array, y: jax.Array) -> tuple[jax.Array, Any]:
        network: Any = nnx.merge(graph, params, statistics, copy=True)
        value = optax.softmax_cross_entropy_with_integer_labels(network(x), y).mean()
        return value, nnx.state(network, nnx.Not(nnx.Param))

    @jax.jit
    def step(leaves: list[Any], x: jax.Array, y: jax.Array, seeds: jax.Array) -> Any:
        params, statistics, momentum = jax.tree.unflatten(structure, leaves)
        x = jax.vmap(lambda seed, image: _augment(jax.random.key(seed), image, schedule))(seeds, x)
        (value, statistics), grads = jax.value_and_grad(loss, has_aux=True)(
            params, statistics, x, y
        )
        updates, momentum = optimizer.update(grads, momentum, params)
        return jax.tree.leaves((optax.apply_updates(params, updates), statistics, momentum)), value

    leaves, structure = jax.tree.flatten((params, statistics, optimizer.init(params)))
    directory = directory.resolve()
    latest_only = ocp.CheckpointManagerOptions(max_to_keep=1)
    with (
        ocp.CheckpointManager(directory / "epochs") as epochs,
        ocp.CheckpointManager(directory / "resume", options=latest_only) as resume,
    ):
        done = resume.latest_step() or 0
        if done:
            leaves = resume.restore(done, args=ocp.args.StandardRestore(leaves))
        for epoch in range(done + 1, schedule.epochs + 1):
            rng = np.random.default_rng([seed, epoch])
            values = []
            # Steps are driven from Python: on CPU, a convolution's weight gradient inside
            # `lax.scan` is some 40 times slower.
            for rows in rng.permutation(len(x))[: steps * batch_size].reshape(steps, -1):
                seeds = rng.integers(2**31, size=batch_size, dtype=np.int32)
                leaves, value = step(leaves, x[rows], y[rows], seeds)
                values.append(value)
            weights = nnx.to_pure_dict(nnx.merge_state(*jax.tree.unflatten(structure, leaves)[:2]))
            # A kill between the two saves leaves this epoch's weights in place, and the manager
            # then skips the identical ones that the repeated epoch offers.
            epochs.save(epoch, args=ocp.args.StandardSave(weights))
            epochs.wait_until_finished()
            resume.save(epoch, args=ocp.args.StandardSave(leaves))
            on_epoch(epoch, float(np.mean(values)))
    return directory / "epochs"
