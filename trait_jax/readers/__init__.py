"""Reads a batch of inputs from the files that users bring."""

from pathlib import Path

import numpy as np

from trait_jax import limits
from trait_jax.npz import read_numpy
from trait_jax.readers.loaded import Expected, Loaded
from trait_jax.readers.media import read_folder
from trait_jax.readers.table import read_table

__all__ = ["Expected", "Loaded", "read_inputs"]

_PAIRS = (
    ("x", "y"),
    ("inputs", "labels"),
    ("images", "labels"),
    ("x_test", "y_test"),
    ("arr_0", "arr_1"),
)


def read_inputs(path: Path, expected: Expected) -> Loaded:
    """From `.npy`, `.npz`, CSV, or a folder of images or WAV files."""
    if not path.exists():
        raise ValueError(f"There is no file or folder at {path}.")
    if path.is_dir():
        return read_folder(path, expected)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path, expected)
    if path.suffix.lower() in (".npy", ".npz"):
        return _read_arrays(path, expected)
    raise ValueError(
        f"Cannot read {path}: use .npy, .npz, CSV, or a folder of images or WAV files."
    )


def _read_arrays(path: Path, expected: Expected) -> Loaded:
    arrays = read_numpy(path, limits.INPUT_BYTES)
    names = {name.lower(): name for name in arrays}
    pairs = [(names[x], names.get(y)) for x, y in _PAIRS if x in names]

    def labels(name: str | None) -> np.ndarray | None:
        if (name := expected.label or name) is not None and name not in arrays:
            raise ValueError(f"{path} has no labels {name!r}; it holds {list(arrays)}.")
        return None if name is None else arrays[name]

    fitted = [name for name in expected.arrays if name]
    if fitted or "," in (expected.array or ""):
        wanted = fitted or str(expected.array).split(",")
        if missing := [name for name in wanted if name not in arrays]:
            raise ValueError(f"{path} lacks the inputs {missing}; it holds {list(arrays)}.")
        parts = {name: arrays[name] for name in wanted}
        x = expected.arranged(list(parts.values())) if fitted else parts
        return Loaded(x, labels(names.get("y", names.get("labels"))))
    if expected.array:
        pairs = [(expected.array, next((y for x, y in pairs if x == expected.array), None))]
    elif len(rest := [name for name in arrays if name != expected.label]) == 1:
        pairs = [(rest[0], None)]
    elif "x_train" in names:  # A whole data set, of which any part might be meant.
        pairs = []
    if len(pairs) != 1 or pairs[0][0] not in arrays:
        raise ValueError(f"{path} holds the arrays {list(arrays)}: choose the inputs with --array.")
    return Loaded(arrays[pairs[0][0]], labels(pairs[0][1]))
