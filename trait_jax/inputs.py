"""The shape and type of input that a detector was fitted on."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, count
from trait_jax.models import path_name


def _is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def as_arrays(x: PyTree) -> PyTree:
    """A batch whose leaves are arrays. A list of numbers, or of such lists, is one array."""

    def is_array(node: Any) -> bool:
        return isinstance(node, list) and all(map(np.isscalar, jax.tree.leaves(node)))

    x = jax.tree.map(
        lambda v: v if isinstance(v, jax.Array) else np.asarray(v), x, is_leaf=is_array
    )
    for leaf in jax.tree.leaves(x):
        if not (jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == bool):
            raise TypeError(f"Inputs must be arrays of numbers, got dtype {leaf.dtype}.")
    return x


@dataclass(frozen=True)
class InputSpec:
    """The path, the shape without the batch axis, and the dtype of each array of an input.

    `columns` names a table's columns, when the detector was fitted on a file that named them.
    """

    leaves: tuple[tuple[str, tuple[int, ...], str], ...]
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, x: PyTree) -> "InputSpec":
        return cls(
            tuple(
                (path_name(path), leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype).name)
                for path, leaf in jax.tree.leaves_with_path(x)
            )
        )

    def conform(self, x: PyTree) -> PyTree:
        """`x` in the fitted types, or an error that says what was expected."""
        found, structure = jax.tree.flatten_with_path(as_arrays(x))
        paths, expected = [path_name(path) for path, _ in found], [path for path, *_ in self.leaves]
        if paths != expected:
            wanted = "one array" if expected == [""] else f"the arrays {expected}"
            raise ValueError(
                f"The detector was fitted on {wanted}, and got the arrays {paths[:5]}."
            )
        leaves = []
        for (path, shape, dtype), (_, leaf) in zip(self.leaves, found, strict=True):
            name = f"input {path!r}" if path else "inputs"
            if leaf.shape[1:] != shape or not leaf.ndim:
                axes = ", ".join(map(str, ("batch", *shape)))
                hint = " Add a batch axis with x[None]." if leaf.shape == shape else ""
                raise ValueError(f"Expected {name} of shape ({axes}), got {leaf.shape}.{hint}")
            if _is_float(leaf.dtype) != _is_float(dtype):
                raise TypeError(
                    f"Expected {name} of type {dtype}, scaled as the benign inputs were, "
                    f"got {leaf.dtype}."
                )
            # Integers keep their own width, so that none wraps around.
            leaves.append(leaf.astype(dtype) if _is_float(dtype) and leaf.dtype != dtype else leaf)
        count(leaves)
        return jax.tree.unflatten(structure, leaves)


def made_up(x: PyTree, rng: np.random.Generator, rows: int = 4) -> PyTree:
    """Random inputs that span the range of `x` and tell nothing else about it."""

    def draw(leaf: np.ndarray) -> jax.Array:
        values = rng.uniform(float(leaf.min()), float(leaf.max()), (rows, *leaf.shape[1:]))
        return jnp.asarray((values if _is_float(leaf.dtype) else values.round()).astype(leaf.dtype))

    return jax.tree.map(draw, x)
