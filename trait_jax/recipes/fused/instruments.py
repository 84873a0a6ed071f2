"""What is fitted on the continuous array of the benign inputs, before any signal is read."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, agree, in_batches, take
from trait_jax.history import History
from trait_jax.recipes.fused.cleaner import NOISES, PatchCleaner
from trait_jax.recipes.fused.domain import Domain, shift
from trait_jax.recipes.fused.views import View

Cleaner = Callable[[jax.Array, jax.Array], jax.Array]
"""`cleaner(x, sigma)` removes noise of that standard deviation from a batch."""

_MOST_PATCHES = 60_000
_TOLERATED_SHARE = 0.2
"""Of the outputs' variance: the most that a mirroring or a shift may change them by."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Instruments:
    """The domain, the cleaner and the views.

    Attributes:
        bands: Projects a patch onto its principal axes, from least variance to most.
        leaf: Which array of an input pytree is the continuous one.
        symmetric: The axes that the model does not mind being mirrored.
    """

    domain: Domain
    cleaner: PatchCleaner | None
    bands: jax.Array
    views: View
    own_cleaner: Cleaner | None = field(metadata={"static": True})
    leaf: int = field(metadata={"static": True})
    symmetric: tuple[int, ...] = field(metadata={"static": True})

    def clean(self, x: jax.Array, level: str) -> jax.Array:
        if self.own_cleaner is not None:
            return self.own_cleaner(x, NOISES[level] * self.domain.spread)
        assert self.cleaner is not None
        return self.cleaner(self.domain, x, level)


def with_leaf(inputs: PyTree, index: int, leaf: jax.Array | np.ndarray) -> PyTree:
    """`inputs` with one array replaced, in that array's own float type if it has one."""
    leaves, structure = jax.tree.flatten(inputs)
    if jnp.issubdtype(leaves[index].dtype, jnp.floating):
        leaf = leaf.astype(leaves[index].dtype)
    return jax.tree.unflatten(structure, [*leaves[:index], leaf, *leaves[index + 1 :]])


def _continuous_leaf(history: History, benign: PyTree) -> int | None:
    """The largest array of floats, or of pixels or samples that the model reads as floats."""
    leaves, few = jax.tree.leaves(benign), take(benign, np.s_[:8])

    def is_continuous(index: int) -> bool:
        leaf = leaves[index]
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            is_mask = len(leaves) > 1 and len(np.unique(leaf[:64])) <= 2
            return leaf.ndim > 1 and not is_mask
        if leaf.dtype not in (np.uint8, np.int16) or leaf.ndim < 2:
            return False
        try:
            as_floats = history.target(with_leaf(few, index, leaf[:8].astype(np.float32)))
        except ValueError:
            return False
        return agree(history.target(few), as_floats)

    return max(
        filter(is_continuous, range(len(leaves))), key=lambda i: leaves[i].size, default=None
    )


def _tolerated(
    history: History,
    benign: PyTree,
    leaf: int,
    domain: Domain,
    change: Callable[[np.ndarray, int], np.ndarray],
) -> tuple[int, ...]:
    """The ordered axes along which this change hardly moves the model's outputs."""
    few = take(benign, np.s_[:256])

    def outputs(x: np.ndarray) -> np.ndarray:
        return np.asarray(history.task.vector(in_batches(history.target, with_leaf(few, leaf, x))))

    x = jax.tree.leaves(few)[leaf]
    plain = outputs(x)
    limit = _TOLERATED_SHARE * plain.var(axis=0).mean()
    return tuple(
        a for a in domain.ordered if np.square(outputs(change(x, a + 1)) - plain).mean() < limit
    )


def fit_instruments(
    history: History, benign: PyTree, own_cleaner: Cleaner | None, rng: np.random.Generator
) -> tuple[Instruments | None, PyTree]:
    """The instruments, or None for discrete inputs; and the benign inputs left to rehearse on."""
    if (leaf := _continuous_leaf(history, benign)) is None:
        return None, benign
    x = np.asarray(jax.tree.leaves(benign)[leaf], np.float32)
    domain = Domain.fit(x)
    cut = jax.jit(lambda x: domain.patches(domain.to_units(x)))
    per_input, values = jax.eval_shape(cut, x[:1]).shape[1:]
    if len(x) * per_input < values**2 * 8:
        # A cleaner fitted on so few patches flatters them, so the channels must see others.
        x, benign = x[: len(x) // 2], take(benign, np.s_[len(x) // 2 :])
    patches = np.asarray(cut(x[: 32 + 4 * _MOST_PATCHES // per_input])).reshape(-1, values)
    patches = rng.permutation(patches)[:_MOST_PATCHES]

    cleaner = None if own_cleaner else PatchCleaner.fit(patches)
    bands = jnp.asarray(np.linalg.eigh(patches.T @ patches.astype(float))[1], jnp.float32)
    symmetric = _tolerated(history, benign, leaf, domain, np.flip)
    movable = _tolerated(
        history, benign, leaf, domain, lambda x, a: np.asarray(shift(jnp.asarray(x), a, 1))
    )
    views = View.draw(len(history) - 1, domain, symmetric, movable, rng)
    return Instruments(domain, cleaner, bands, views, own_cleaner, leaf, symmetric), benign
