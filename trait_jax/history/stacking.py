"""Checks checkpoints against the deployed weights and stacks them."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, is_key
from trait_jax.models import path_name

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


def stack(deployed: PyTree, checkpoints: Iterable[tuple[int, PyTree]]) -> list[jax.Array | None]:
    """One stacked array per leaf of `deployed`, or None where no checkpoint differs from it.

    Every checkpoint uses the target's random keys, so a stochastic model gives one fixed draw.
    """
    reference = {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(deployed)}
    columns: dict[str, list[np.ndarray]] = {path: [] for path in reference}
    for step, checkpoint in checkpoints:
        name = f"The checkpoint of step {step}"
        weights = as_weights(checkpoint, name)
        leaves = {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(weights)}
        if odd := sorted(leaves.keys() ^ reference.keys()):
            raise ValueError(f"{name} and the target differ in which weights they hold: {odd[:5]}.")
        for path, leaf in leaves.items():
            own = reference[path]
            if leaf.shape != own.shape:
                raise ValueError(
                    f"{name} has shape {leaf.shape} in {path}, where the target has {own.shape}."
                )
            columns[path].append(own if is_key(own) or np.array_equal(leaf, own) else leaf)

    stacked: list[jax.Array | None] = []
    for path, own in reference.items():
        column = columns.pop(path)
        stacked.append(None if all(c is own for c in column) else jnp.asarray(np.stack(column)))
    if not any(leaf is not None and jnp.issubdtype(leaf.dtype, jnp.inexact) for leaf in stacked):
        raise ValueError(f"All the checkpoints are identical. {KEEP_EVERY_EPOCH}")
    return stacked
