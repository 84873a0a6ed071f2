"""Reads the checkpoints in an Orbax directory one at a time, and never writes there."""

import re
from collections.abc import Mapping
from pathlib import Path

from trait_jax.arrays import PyTree
from trait_jax.models import Apply, NNXApply
from trait_jax.storage import read_arrays

_STEP = re.compile(r"(?P<prefix>\D*)(?P<step>\d+)")
_NOT_WEIGHTS = {"step", "epoch", "opt_state", "optimizer", "rng", "key", "metrics", "dynamic_scale"}


def find_steps(directory: Path) -> dict[int, Path]:
    """Each finished step's folder, ordered by number."""
    if not directory.is_dir():
        raise ValueError(f"There is no checkpoint directory at {directory}.")
    names = [_STEP.fullmatch(path.name) for path in directory.iterdir() if path.is_dir()]
    matches = sorted((m for m in names if m), key=lambda m: int(m["step"]))
    if not matches:
        raise ValueError(f"{directory} holds no Orbax steps, which are folders such as 1, 2, 3.")
    if len(prefixes := {m["prefix"] for m in matches}) > 1:
        raise ValueError(f"{directory} mixes runs with the step prefixes {sorted(prefixes)}.")
    return {int(m["step"]): directory / m.string for m in matches}


def read_step(step: int, folder: Path, item: str | None, apply: Apply) -> PyTree:
    """One step's weights. `item` is a path through the step's items and then their keys."""
    keys = item.split("/") if item else []
    try:
        if keys and (folder / keys[0]).is_dir():
            folder /= keys.pop(0)
        elif not (folder / "_METADATA").exists():
            folder = _only_item(folder)
        tree = read_arrays(folder)
        for key in keys:
            if not isinstance(tree, Mapping) or key not in tree:
                choices = sorted(tree) if isinstance(tree, Mapping) else []
                raise ValueError(f"it has no item {key!r}; the choices are {choices}")
            tree = tree[key]
        return apply.pick(tree) if isinstance(apply, NNXApply) else _without_training_state(tree)
    except Exception as error:
        raise ValueError(f"Cannot read the checkpoint of step {step}: {error}") from error


def _only_item(folder: Path) -> Path:
    items = sorted(path.parent.name for path in folder.glob("*/_METADATA"))
    items = [item for item in items if item not in _NOT_WEIGHTS]
    if len(items) != 1:
        problem = f"choose one of {items} with item=" if items else "it holds no saved arrays"
        raise ValueError(problem)
    return folder / items[0]


def _without_training_state(tree: PyTree) -> PyTree:
    if not isinstance(tree, Mapping):
        return tree
    if "params" not in tree:
        inner = [k for k, v in tree.items() if isinstance(v, Mapping) and "params" in v]
        if len(inner) == 1 and tree.keys() - _NOT_WEIGHTS == set(inner):
            return _without_training_state(tree[inner[0]])
        return tree
    if len(choices := [key for key in tree if "params" in key]) > 1:
        raise ValueError(f"it holds several sets of weights; choose one of {choices} with item=")
    return {key: value for key, value in tree.items() if key not in _NOT_WEIGHTS}
