"""The parts of an input pytree: the array that says how long it is, and those that are padded."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from trait_jax.arrays import PyTree, agree, is_traced, per_row, take, with_leaf
from trait_jax.models import Model, by_path


def as_mask(marker: Any, length: int) -> Any:
    """True where real, from a mask or from lengths. A NumPy array stays one."""
    return marker != 0 if marker.ndim == 2 else marker[:, None] > np.arange(length)


@dataclass(frozen=True)
class Padding:
    """Arrays are numbered as the leaves of the input. The length is their second axis.

    Attributes:
        marker: A mask of shape `(batch, length)` that is true where real, or the lengths.
        padded: The arrays that it applies to.
        fills: What each of those holds in its padding.
    """

    marker: int
    padded: tuple[int, ...]
    fills: tuple[float, ...]

    def length(self, x: PyTree) -> int:
        return jax.tree.leaves(x)[self.padded[0]].shape[1]

    def real(self, x: PyTree) -> Bool[Array, "batch length"]:
        return as_mask(jax.tree.leaves(x)[self.marker], self.length(x))

    def blank(self, x: PyTree) -> PyTree:
        """With the fills in place of whatever the padding held."""
        (leaves, structure), real = jax.tree.flatten(x), self.real(x)
        for index, fill in zip(self.padded, self.fills, strict=True):
            leaf = leaves[index]
            leaves[index] = jnp.where(per_row(real, leaf), leaf, np.asarray(fill, leaf.dtype))
        return jax.tree.unflatten(structure, leaves)

    def resized(self, x: PyTree, length: int) -> PyTree:
        """Cut or extended with zeros. NumPy arrays stay so, and compile nothing."""
        leaves, structure = jax.tree.flatten(x)
        for index in (*self.padded, self.marker):
            leaf = leaves[index]
            if leaf.ndim > 1 and leaf.shape[1] != length:
                leaf = (leaf if is_traced(leaf) else np.asarray(leaf))[:, :length]
                widths = [(0, 0), (0, length - leaf.shape[1]), *[(0, 0)] * (leaf.ndim - 2)]
                leaves[index] = (jnp if is_traced(leaf) else np).pad(leaf, widths)
        return jax.tree.unflatten(structure, leaves)

    def needed(self, x: PyTree) -> int:
        """The length that holds every real value."""
        marker = jax.tree.leaves(x)[self.marker]
        if is_traced(marker):
            return self.length(x)
        marker = np.asarray(marker)
        ends = np.flatnonzero(marker.any(axis=0)) + 1 if marker.ndim == 2 else marker
        return min(int(ends.max(initial=1)), self.length(x))


def find_padding(x: PyTree, model: Model) -> Padding | None:
    """A mask or lengths count if they are named so, or if the model ignores what they leave out."""
    named = by_path(x)
    leaves = list(named.values())
    longest = max(leaves, key=lambda leaf: leaf.size * (leaf.ndim > 1))
    for marker, (name, leaf) in enumerate(named.items()):
        is_mask = leaf.ndim == 2
        if not is_mask and (leaf.ndim != 1 or not jnp.issubdtype(leaf.dtype, jnp.integer)):
            continue
        shape = (leaf if is_mask else longest).shape[:2]
        padded = tuple(
            i for i, a in enumerate(leaves) if i != marker and a.ndim > 1 and a.shape[:2] == shape
        )
        if not padded:
            continue
        padding = Padding(marker, padded, (0,) * len(padded))
        says_so = name.lower().endswith(("mask", "masks", "length", "lengths", "len", "lens"))
        if is_traced(x):
            if says_so or leaf.dtype == bool:
                return padding
        elif _is_plausible(np.asarray(leaf), shape[1]):
            few = jax.tree.map(np.asarray, take(x, np.argsort(padding.real(x).sum(axis=1))[:8]))
            hidden = ~np.asarray(padding.real(few))
            fills = tuple(jax.tree.leaves(few)[i][hidden].ravel()[:1].sum().item() for i in padded)
            padding = Padding(marker, padded, tuple(np.nan_to_num(fills).tolist()))
            if says_so or _is_ignored(padding, few, model):
                return padding
    return None


def continuous_leaf(x: PyTree, model: Model, padding: Padding | None) -> int | None:
    """The largest array of floats, or of pixels or samples that the model reads as floats."""
    leaves, few = jax.tree.leaves(x), take(x, np.s_[:8])

    def is_continuous(index: int) -> bool:
        leaf = leaves[index]
        if leaf.ndim < 2 or (padding and index == padding.marker):
            return False
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return len(leaves) == 1 or len(np.unique(leaf[:64])) > 2
        if leaf.dtype not in (np.uint8, np.int16):
            return False
        try:
            as_floats = model(with_leaf(few, index, leaf[:8].astype(np.float32)))
        except ValueError:
            return False
        return agree(model(few), as_floats)

    return max(
        filter(is_continuous, range(len(leaves))), key=lambda i: leaves[i].size, default=None
    )


def real_part(x: PyTree, leaf: int, padding: Padding | None) -> Any:
    """Where one array is not padding, if it has any."""
    return padding.real(x) if padding and leaf in padding.padded else None


def _is_plausible(marker: np.ndarray, length: int) -> bool:
    if marker.ndim == 1:
        return bool(((marker >= 1) & (marker <= length)).all())
    marker = marker[:4096]
    one_run = ((marker[:, 1:] != marker[:, :-1]).sum(axis=1) <= 1) & marker.any(axis=1)
    return bool(one_run.all() and np.isin(marker, (0, 1)).all())


def _is_ignored(padding: Padding, x: PyTree, model: Model) -> bool:
    """Or else holds a single value, which no real data does."""
    leaves = jax.tree.leaves(x)
    if all(map(np.array_equal, leaves, jax.tree.leaves(padding.blank(x)))):
        return True
    return agree(model(x), model(padding.blank(x)))
