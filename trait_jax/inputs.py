"""The shape and type of input that a detector was fitted on."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, count, with_leaf
from trait_jax.models import path_name
from trait_jax.padding import Padding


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
    With `padding`, inputs may be of any length.
    """

    leaves: tuple[tuple[str, tuple[int, ...], str], ...]
    columns: tuple[str, ...] = ()
    padding: Padding | None = None

    @classmethod
    def of(cls, x: PyTree, padding: Padding | None = None) -> "InputSpec":
        return cls(
            tuple(
                (path_name(path), leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype).name)
                for path, leaf in jax.tree.leaves_with_path(x)
            ),
            padding=padding,
        )

    def conform(self, x: PyTree) -> PyTree:
        """`x` in the fitted types, or an error that says what was expected."""
        return self.cast(self.check(x))

    def cast(self, x: PyTree) -> PyTree:
        """Integers keep their own width, so that none wraps around."""
        leaves, structure = jax.tree.flatten(x)
        for index, (_, _, dtype) in enumerate(self.leaves):
            if leaves[index].dtype != dtype and (_is_float(dtype) or self._is_marker(index)):
                leaves[index] = leaves[index].astype(dtype)
        return jax.tree.unflatten(structure, leaves)

    def lengths(self, x: PyTree) -> tuple[int, int]:
        """The length that `x` needs, and that rounded up to the fitted one times a power of two."""
        assert self.padding is not None
        fitted = self.leaves[self.padding.padded[0]][1][0]
        needed = fitted if self.padding.length(x) <= fitted else max(fitted, self.padding.needed(x))
        return needed, fitted * 2 ** math.ceil(math.log2(needed / fitted))

    def _is_marker(self, index: int) -> bool:
        return self.padding is not None and index == self.padding.marker

    def check(self, x: PyTree) -> PyTree:
        """`x` as arrays, uncopied, or an error that says what was expected."""
        found, structure = jax.tree.flatten_with_path(as_arrays(x))
        paths, expected = [path_name(path) for path, _ in found], [path for path, *_ in self.leaves]
        if paths != expected:
            wanted = "one array" if expected == [""] else f"the arrays {expected}"
            raise ValueError(
                f"The detector was fitted on {wanted}, and got the arrays {paths[:5]}."
            )
        leaves = [leaf for _, leaf in found]
        ragged = (*self.padding.padded, self.padding.marker) if self.padding else ()
        for index, ((path, shape, dtype), leaf) in enumerate(zip(self.leaves, leaves, strict=True)):
            name = f"input {path!r}" if path else "inputs"
            if index in ragged and shape:
                shape = (*(leaves[ragged[0]].shape[1:2] or shape[:1]), *shape[1:])
            if leaf.shape[1:] != shape or not leaf.ndim:
                axes = ", ".join(map(str, ("batch", *shape)))
                hint = " Add a batch axis with x[None]." if leaf.shape == shape else ""
                raise ValueError(f"Expected {name} of shape ({axes}), got {leaf.shape}.{hint}")
            if _is_float(leaf.dtype) != _is_float(dtype) and not self._is_marker(index):
                raise TypeError(
                    f"Expected {name} of type {dtype}, scaled as the benign inputs were, "
                    f"got {leaf.dtype}."
                )
        count(leaves)
        return jax.tree.unflatten(structure, leaves)


def made_up(x: PyTree, padding: Padding | None, rng: np.random.Generator, rows: int = 4) -> PyTree:
    """Random inputs that span the range of `x` and tell nothing else about it."""

    def draw(leaf: np.ndarray) -> jax.Array:
        values = rng.uniform(float(leaf.min()), float(leaf.max()), (rows, *leaf.shape[1:]))
        return jnp.asarray((values if _is_float(leaf.dtype) else values.round()).astype(leaf.dtype))

    drawn = jax.tree.map(draw, x)
    if padding is None:
        return drawn
    return with_leaf(drawn, padding.marker, jnp.asarray(jax.tree.leaves(x)[padding.marker][:rows]))
