"""Reads a run's checkpoints from its folder one at a time, and never writes there."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flax import serialization, traverse_util

from trait_jax import limits
from trait_jax.arrays import PyTree
from trait_jax.history.weights import NOT_WEIGHTS, find_weights
from trait_jax.models import Apply
from trait_jax.npz import read_numpy
from trait_jax.storage import read_arrays

_NUMBER = re.compile(r"\d+")


def _read_safetensors(path: Path) -> PyTree:
    from safetensors.flax import load_file

    return _nested(load_file(path))


def _nested(flat: dict[str, Any]) -> PyTree:
    separator = "/" if any("/" in name for name in flat) else "."
    return traverse_util.unflatten_dict(flat, separator)


_FILES: dict[str, Callable[[Path], PyTree]] = {
    ".npz": lambda path: _nested(read_numpy(path, limits.CHECKPOINT_BYTES)),
    ".safetensors": _read_safetensors,
    ".msgpack": lambda path: serialization.msgpack_restore(path.read_bytes()),
}
_FILES[""] = _FILES[".msgpack"]  # Flax's legacy saver writes checkpoint_1, checkpoint_2, ...


def _is_checkpoint(path: Path) -> bool:
    if path.name.startswith(".") or "tmp" in path.name or not _NUMBER.search(path.name):
        return False
    return path.is_dir() or path.suffix.lower() in _FILES


def find_steps(directory: Path) -> dict[int, Path]:
    """Each finished step's folder or file, ordered by the first number in which names differ."""
    if not directory.is_dir():
        raise ValueError(f"There is no checkpoint directory at {directory}.")
    paths = sorted(filter(_is_checkpoint, directory.iterdir()))
    if not paths:
        raise ValueError(
            f"{directory} holds no numbered checkpoints: Orbax steps, or .msgpack, .npz or "
            ".safetensors files."
        )
    kinds = {_NUMBER.sub("#", path.name) for path in paths}
    if len(kinds) > 1:
        raise ValueError(f"{directory} mixes several series of names: {sorted(kinds)[:5]}.")
    columns = list(zip(*(map(int, _NUMBER.findall(path.name)) for path in paths), strict=True))
    steps = next((column for column in columns if len(set(column)) > 1), columns[-1])
    if len(set(steps)) < len(steps):
        raise ValueError(f"{directory} mixes several runs: its names repeat a step.")
    return dict(sorted(zip(steps, paths, strict=True)))


def read_step(
    step: int, path: Path, item: str | None, apply: Apply, base: dict[str, PyTree]
) -> PyTree:
    """One step's weights. `item` is a path through the step's items and then their keys."""
    keys = item.split("/") if item else []
    try:
        if not path.is_dir():
            limits.require(path.stat().st_size, limits.CHECKPOINT_BYTES, "it")
            tree = _with_lists(_FILES[path.suffix.lower()](path))
        elif keys and (path / keys[0]).is_dir():
            tree = read_arrays(path / keys.pop(0))
        else:
            tree = read_arrays(path if (path / "_METADATA").exists() else _only_item(path))
        return find_weights(tree, apply, keys, base)
    except Exception as error:
        raise ValueError(f"Cannot read the checkpoint of step {step}: {error}") from error


def _only_item(folder: Path) -> Path:
    items = sorted(path.parent.name for path in folder.glob("*/_METADATA"))
    items = [item for item in items if item not in NOT_WEIGHTS]
    if len(items) != 1:
        problem = f"choose one of {items} with item=" if items else "it holds no saved arrays"
        raise ValueError(problem)
    return folder / items[0]


def _with_lists(tree: PyTree) -> PyTree:
    """These formats store a list as a dictionary with the keys '0', '1', ..."""
    if not isinstance(tree, dict):
        return tree
    if tree and set(tree) == set(map(str, range(len(tree)))):
        return [_with_lists(tree[str(index)]) for index in range(len(tree))]
    return {key: _with_lists(value) for key, value in tree.items()}
