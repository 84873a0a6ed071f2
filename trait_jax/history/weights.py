"""Finds a model's weights in a checkpoint that holds more, such as a `TrainState`."""

import dataclasses
from collections.abc import Mapping

import jax

from trait_jax.arrays import PyTree
from trait_jax.models import Apply, NNXApply

NOT_WEIGHTS = {"step", "epoch", "opt_state", "optimizer", "rng", "key", "metrics", "dynamic_scale"}


def find_weights(
    checkpoint: PyTree, apply: Apply, item: list[str], base: dict[str, PyTree]
) -> PyTree:
    """The weights under the keys `item`. Where they are ambiguous, the error lists the choices."""
    if dataclasses.is_dataclass(checkpoint) and hasattr(checkpoint, "opt_state"):
        fields = [
            f.name for f in dataclasses.fields(checkpoint) if f.metadata.get("pytree_node", True)
        ]
        checkpoint = {name: getattr(checkpoint, name) for name in fields}
    for key in item:
        if not isinstance(checkpoint, Mapping) or key not in checkpoint:
            choices = sorted(checkpoint) if isinstance(checkpoint, Mapping) else []
            raise ValueError(f"it has no item {key!r}; the choices are {choices}")
        chosen = checkpoint[key]
        if "params" in key and "batch_stats" in checkpoint:
            chosen = {"params": chosen, "batch_stats": checkpoint["batch_stats"]}
        checkpoint = chosen
    if isinstance(apply, NNXApply):
        return apply.pick(checkpoint, base)
    return _without_training_state(checkpoint)


def _without_training_state(tree: PyTree) -> PyTree:
    if not isinstance(tree, Mapping):
        return tree
    if "params" not in tree:
        rest = [value for key, value in tree.items() if key not in NOT_WEIGHTS]
        if len(rest) == 1 and isinstance(rest[0], Mapping) and "opt_state" in {*tree, *rest[0]}:
            return _without_training_state(rest[0])
        return tree
    if len(choices := [key for key in tree if "params" in str(key)]) > 1:
        raise ValueError(f"it holds several sets of weights; choose one of {choices} with item=")
    if not NOT_WEIGHTS & tree.keys():
        return tree
    return {
        key: value for key, value in tree.items() if key == "params" or _is_collection(key, value)
    }


def _is_collection(name: str, value: PyTree) -> bool:
    """Whether this is more of the model's variables, such as batch statistics."""
    arrays = all(hasattr(leaf, "shape") for leaf in jax.tree.leaves(value))
    return name not in NOT_WEIGHTS and isinstance(value, Mapping) and arrays
