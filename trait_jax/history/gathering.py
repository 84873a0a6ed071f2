"""Chooses the steps and the target of a run, and reads as much of it as fits in memory."""

import logging
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from trait_jax import limits
from trait_jax.arrays import PyTree
from trait_jax.history import stacking
from trait_jax.history.compression import Leaf
from trait_jax.history.weights import find_weights
from trait_jax.models import Apply, split_model
from trait_jax.tasks import Task, as_task

_log = logging.getLogger("trait_jax")


def gather(
    apply: Apply,
    read: Callable[[int], PyTree],
    available: Sequence[int],
    steps: Sequence[int] | None,
    target: int | PyTree,
    task: str | Task,
    chunk_size: int | None,
) -> dict[str, Any]:
    """The fields of a `History`."""
    task = as_task(task)
    chosen = list(available) if steps is None else sorted({int(step) for step in steps})
    if missing := sorted(set(chosen) - set(available)):
        raise ValueError(f"There are no steps {missing}. The steps are {list(available)}.")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, got {chunk_size}.")
    among = isinstance(target, int | np.integer)
    if len(chosen) < 1 + among:
        raise ValueError(f"A history needs at least two checkpoints. {stacking.KEEP_EVERY_EPOCH}")

    if among:
        if not -len(chosen) <= target < len(chosen):
            raise ValueError(f"target={target} is no position among {len(chosen)} checkpoints.")
        position = int(target) % len(chosen)
        name = f"The checkpoint of step {chosen[position]}"
        deployed = stacking.as_weights(read(chosen[position]), name)
    else:
        position = len(chosen)
        chosen.append(chosen[-1] + 1)
        weights = split_model(target)[1] if isinstance(target, nnx.Module) else target
        deployed = stacking.as_weights(find_weights(weights, apply, [], {}), "The target")

    others = [step for step in chosen if step != chosen[position]]
    deployed = jax.tree.map(jnp.array, deployed)

    def entry(rank: int) -> list[Leaf]:
        return stacking.changes(deployed, read(others[rank]), others[rank])

    oldest = entry(0)
    fits = len(others) * sum(a.nbytes for a in jax.tree.leaves(oldest)) <= limits.RESIDENT_BYTES
    stack = []
    if fits:
        stack = stacking.stack(deployed, chain([oldest], map(entry, range(1, len(others)))))
        stacking.require_change(stack)
    first, last = chosen[0], chosen[-1]
    _log.info(
        "%d checkpoints, steps %d to %d; target: step %d; task: %s",
        len(chosen),
        first,
        last,
        chosen[position],
        task,
    )
    return {
        "deployed": deployed,
        "stack": stack,
        "steps": jnp.asarray(chosen),
        "apply": apply,
        "task": task,
        "position": position,
        "chunk_size": chunk_size,
        "shelf": None if fits else entry,
    }
