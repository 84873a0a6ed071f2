"""Keeps each stage's result on disk, under a digest of everything that it depends on."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from trait_jax import (
    calibration,
    detector,
    fitting,
    history,
    imprints,
    layers,
    padding,
    recipes,
    tasks,
)

SCORING_CODE = (calibration, detector, fitting, history, imprints, layers, padding, recipes, tasks)
"""The source that a fitted detector depends on."""


def digest(*parts: Any) -> str:
    """Of arrays by their bytes, of modules and packages by their source, of the rest by `repr`."""
    state = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(parts):
        state.update(jax.tree_util.keystr(path).encode())
        if isinstance(leaf, np.ndarray | jax.Array):
            state.update(f"{leaf.dtype}{leaf.shape}".encode() + np.asarray(leaf).tobytes())
        elif isinstance(leaf, ModuleType):
            file = Path(str(leaf.__file__))
            for source in sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]:
                state.update(source.read_bytes())
        else:
            state.update(repr(leaf).encode())
    return state.hexdigest()[:20]


@lru_cache(maxsize=4)
def fingerprint(checkpoints: history.History) -> str:
    """A history's digest, remembered because it can cover gigabytes."""
    return digest(checkpoints)


def cached(directory: Path, depends_on: Any, compute: Callable[[], Any]) -> Any:
    """An array, or a dictionary of them."""
    path = directory / f"{digest(depends_on)}.npy"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        draft, value = path.with_suffix(".partial"), compute()
        with draft.open("wb") as file:
            np.savez(file, **value) if isinstance(value, dict) else np.save(file, value)
        draft.replace(path)
    stored = np.load(path)
    return stored if isinstance(stored, np.ndarray) else dict(stored)
