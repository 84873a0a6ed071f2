"""The trace that an input leaves across the checkpoints.

An imprint maps `history.outputs(x)` to a sequence, `(batch, time, channel)`.
"""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float

from trait_jax.arrays import PyTree, take
from trait_jax.history import History
from trait_jax.tasks import Classification


def _losses(
    history: History, outputs: PyTree, earlier: np.ndarray, later: np.ndarray, reverse: bool
) -> jax.Array:
    pair = take(outputs, np.s_[:, earlier]), take(outputs, np.s_[:, later])
    return jax.vmap(history.task.loss, 1, 1)(*(pair[::-1] if reverse else pair))[..., None]


def target_loss(history: History, outputs: PyTree, reverse: bool = False) -> jax.Array:
    """Each other checkpoint's loss, with the target's output as its label."""
    others = np.delete(np.arange(len(history)), history.position)
    return _losses(history, outputs, others, np.full_like(others, history.position), reverse)


def neighbour_loss(history: History, outputs: PyTree, reverse: bool = False) -> jax.Array:
    """Each checkpoint's loss, with the next one's output as its label."""
    earlier = np.arange(len(history) - 1)
    return _losses(history, outputs, earlier, earlier + 1, reverse)


def softmax(history: History, outputs: PyTree, reverse: bool = False) -> jax.Array:
    """Every checkpoint's class probabilities."""
    if not isinstance(history.task, Classification):
        raise ValueError(f"The softmax imprint needs a classifier, not {history.task}.")
    return jax.nn.softmax(jax.vmap(history.task.logits, 1, 1)(outputs))


IMPRINTS: dict[str, Callable[[History, PyTree, bool], jax.Array]] = {
    "loss": target_loss,
    "neighbours": neighbour_loss,
    "softmax": softmax,
}


@partial(jax.jit, static_argnames=("name", "reverse"))
def imprint(
    history: History, outputs: PyTree, name: str = "loss", reverse: bool = False
) -> Float[Array, "batch time channel"]:
    """The named imprint. `reverse` swaps which side of a loss is the label."""
    return IMPRINTS[name](history, outputs, reverse)


def synthetic_loss(history: History, x: PyTree) -> Float[Array, "batch checkpoints-1"]:
    """The paper's trajectory: each other checkpoint's loss against the target's output."""
    outputs = history.outputs(x)
    history.task.validate(take(outputs, np.s_[:, history.position]))
    return imprint(history, outputs)[..., 0]
