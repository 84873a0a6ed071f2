"""The one training loop. It keeps a checkpoint per epoch and resumes after a kill."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx

from trait_jax.arrays import PyTree, count, take
from trait_jax.compiling import jit

_LOSSES: dict[str, Callable[[PyTree, jax.Array], jax.Array]] = {
    "classification": optax.softmax_cross_entropy_with_integer_labels,
    "regression": lambda outputs, y: optax.huber_loss(outputs.reshape(y.shape), y),
    "ctc": lambda outputs, y: optax.ctc_loss(
        outputs[0], jnp.arange(outputs[0].shape[1]) >= outputs[1][:, None], y, y == 0
    ),
}
_SORTED_BATCHES = 32


@dataclass(frozen=True)
class Schedule:
    """A warm-up and a cosine decay. `shift` and `mirror` augment images.

    Attributes:
        every: Keep a checkpoint after each run of this many epochs.
    """

    epochs: int
    batch_size: int = 128
    learning_rate: float = 0.15
    weight_decay: float = 5e-4
    shift: int = 2
    mirror: bool = True
    optimizer: Literal["sgd", "adamw"] = "sgd"
    task: str = "classification"
    every: int = 1

    def transformation(self, steps: int) -> optax.GradientTransformation:
        rate = optax.warmup_cosine_decay_schedule(0.0, self.learning_rate, steps // 10, steps)
        if self.optimizer == "adamw":
            adamw = optax.adamw(rate, weight_decay=self.weight_decay)
            return optax.chain(optax.clip_by_global_norm(1.0), adamw)
        sgd = optax.sgd(rate, momentum=0.9, nesterov=True)
        return optax.chain(optax.add_decayed_weights(self.weight_decay), sgd)


def adamw(
    epochs: int, learning_rate: float, task: str = "classification", every: int = 1
) -> Schedule:
    return Schedule(epochs, 32, learning_rate, 0.01, 0, False, "adamw", task, every)


def _augment(key: jax.Array, image: jax.Array, schedule: Schedule) -> jax.Array:
    shift_key, mirror_key = jax.random.split(key)
    margin = (schedule.shift, schedule.shift)
    row, column = jax.random.randint(shift_key, (2,), 0, 2 * schedule.shift + 1)
    padded = jnp.pad(image, (margin, margin, (0, 0)), mode="reflect")
    image = jax.lax.dynamic_slice(padded, (row, column, 0), image.shape)
    return jnp.where(schedule.mirror & jax.random.bernoulli(mirror_key), image[:, ::-1], image)


def _batches(
    x: PyTree, y: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[tuple[PyTree, np.ndarray]]:
    """Inputs with a mask are batched with others of a like length, and lose spare padding."""
    order = rng.permutation(len(y))[: len(y) // size * size]
    if not isinstance(x, dict):
        yield from (take((x, y), rows) for rows in order.reshape(-1, size))
        return
    lengths, quarter = x["mask"].sum(axis=1), -(-x["mask"].shape[1] // 4)
    order = order[np.lexsort((lengths[order], np.arange(len(order)) // (size * _SORTED_BATCHES)))]
    for rows in rng.permutation(order.reshape(-1, size)):
        yield take(x, np.s_[rows, : -(-lengths[rows].max() // quarter) * quarter]), y[rows]


def train(
    model: nnx.Module,
    x: PyTree,
    y: np.ndarray,
    schedule: Schedule,
    directory: Path,
    *,
    seed: int,
    on_epoch: Callable[[int, float], None],
) -> Path:
    """Train `model`, or only its LoRA adapters, afresh or from where `directory` left off.

    A model may bring its own `loss(outputs, y)`, and a `penalty()` on its weights.
    An epoch's randomness depends on the seed and the epoch alone, so a resumed run ends with the
    weights of an unbroken one. Returns the Orbax directory that holds the checkpoints.
    """
    trainable = nnx.LoRAParam if nnx.state(model, nnx.LoRAParam) else nnx.Param
    parts: Any = nnx.split(model, trainable, nnx.Param, nnx.RngState, ...)
    graph, params, frozen, streams, statistics = parts
    batch_size = min(schedule.batch_size, count(x))
    optimizer = schedule.transformation(count(x) // batch_size * schedule.epochs)

    def loss(params: Any, rest: Any, x: PyTree, y: jax.Array, seed: jax.Array) -> Any:
        network: Any = nnx.merge(graph, params, streams, *rest, copy=True)
        nnx.reseed(network, default=jax.random.key(seed))
        value = getattr(network, "loss", _LOSSES[schedule.task])(network(x), y).mean()
        value += getattr(network, "penalty", float)()
        return value, nnx.state(network, nnx.Not(nnx.Any(nnx.Param, nnx.RngState)))

    @jit
    def step(leaves: list[Any], frozen: Any, x: PyTree, y: Any, seeds: Any) -> Any:
        params, statistics, momentum = jax.tree.unflatten(structure, leaves)
        if schedule.shift or schedule.mirror:
            x = jax.vmap(lambda s, image: _augment(jax.random.key(s), image, schedule))(seeds, x)
        (value, statistics), grads = jax.value_and_grad(loss, has_aux=True)(
            params, (frozen, statistics), x, y, seeds[0]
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
            for batch in _batches(x, y, batch_size, rng):
                seeds = rng.integers(2**31, size=batch_size, dtype=np.int32)
                leaves, value = step(leaves, frozen, *batch, seeds)
                values.append(value)
            if epoch % schedule.every and epoch < schedule.epochs:
                continue
            weights = nnx.to_pure_dict(nnx.merge_state(*jax.tree.unflatten(structure, leaves)[:2]))
            # A kill between the two saves leaves this epoch's weights in place, and the manager
            # then skips the identical ones that the repeated epoch offers.
            epochs.save(epoch, args=ocp.args.StandardSave(weights))
            epochs.wait_until_finished()
            resume.save(epoch, args=ocp.args.StandardSave(leaves))
            on_epoch(epoch, float(np.mean(values)))
    return directory / "epochs"
