"""Checks checkpoints against the deployed weights and stacks them."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, is_key
from trait_jax.history.compression import Leaf, compress
from trait_jax.models import by_path, path_name

KEEP_EVERY_EPOCH = (
    "Keep one checkpoint per epoch: give Orbax's CheckpointManager max_to_keep=None, or append "
    "a copy of the weights to a list after each epoch (nnx.clone(model) for an NNX model)."
)


def as_weights(checkpoint: PyTree, name: str) -> PyTree:
    """A checkpoint as finite NumPy arrays, and any random keys."""

    def convert(path: Any, leaf: Any) -> Any:
        if is_key(leaf):
            return leaf
        array = np.asarray(leaf)
        if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
            raise TypeError(f"{name} holds {leaf!r} at {path_name(path)}, which is not an array.")
        if not np.isfinite(array).all():
            raise ValueError(f"{name} has NaN or infinite weights in {path_name(path)}.")
        return array

    return jax.tree.map_with_path(convert, checkpoint)


def changes(deployed: PyTree, checkpoint: PyTree, step: int) -> list[Leaf]:
    """A checkpoint's leaves in the order of `deployed`, with None where the two are the same.

    Every checkpoint uses the target's random keys, so a stochastic model gives one fixed draw.
    """
    name, reference = f"The checkpoint of step {step}", by_path(deployed)
    leaves = by_path(as_weights(checkpoint, name))
    if odd := sorted(leaves.keys() ^ reference.keys()):
        raise ValueError(f"{name} and the target differ in which weights they hold: {odd[:5]}.")
    for path, own in reference.items():
        if leaves[path].shape != own.shape:
            raise ValueError(
                f"{name} has shape {leaves[path].shape} in {path}, "
                f"where the target has {own.shape}."
            )
    return [
        None if is_key(own) or np.array_equal(leaves[path], own) else leaves[path]
        for path, own in reference.items()
    ]


def stack(
    deployed: PyTree, checkpoints: Iterable[list[Leaf]], compression: str | None = None
) -> list[Leaf]:
    """One stacked entry per leaf of `deployed`, or None where no checkpoint differs from it."""
    targets = jax.tree.leaves(deployed)
    columns: list[list[Leaf]] = [[] for _ in targets]
    for leaves in checkpoints:
        for column, leaf, own in zip(columns, leaves, targets, strict=True):
            column.append(compress(leaf, own, compression))

    stacked: list[Leaf] = []
    for own in targets:
        column = columns.pop(0)
        if all(leaf is None for leaf in column):
            stacked.append(None)
        else:
            filled = [compress(own, own, compression) if c is None else c for c in column]
            stacked.append(jax.tree.map(lambda *parts: jnp.asarray(np.stack(parts)), *filled))
    return stacked


def require_change(stacked: list[Leaf]) -> None:
    if not any(jnp.issubdtype(leaf.dtype, jnp.inexact) for leaf in jax.tree.leaves(stacked)):
        raise ValueError(f"All the checkpoints are identical. {KEEP_EVERY_EPOCH}")
