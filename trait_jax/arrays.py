"""Helpers for batches: pytrees of arrays that share their first axis."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

PyTree: TypeAlias = Any
Key: TypeAlias = jax.Array | int | None


def as_key(key: Key) -> jax.Array:
    """A JAX key from a key or a seed, or from fresh entropy when there is neither."""
    if key is None:
        return jax.random.fold_in(jax.random.key(secrets.randbits(32)), secrets.randbits(32))
    return jax.random.key(key) if isinstance(key, int | np.integer) else key


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def numpy_rng(key: jax.Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def count(batch: PyTree) -> int:
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(batch)}
    if len(lengths) != 1 or () in lengths:
        shapes = jax.tree.map(np.shape, batch)
        raise ValueError(f"Expected arrays that share a leading batch axis, got shapes {shapes}.")
    return lengths.pop()[0]


def describe(batch: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", batch)


def take(batch: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], batch)


def joined(batches: Sequence[PyTree]) -> PyTree:
    join: Any = jnp.concatenate if is_traced(batches) else np.concatenate
    return jax.tree.map(lambda *leaves: join(leaves), *batches)


def with_leaf(inputs: PyTree, index: int, leaf: jax.Array | np.ndarray) -> PyTree:
    """`inputs` with one array replaced, in that array's own float type if it has one."""
    leaves, structure = jax.tree.flatten(inputs)
    if jnp.issubdtype(leaves[index].dtype, jnp.floating):
        leaf = leaf.astype(leaves[index].dtype)
    return jax.tree.unflatten(structure, [*leaves[:index], leaf, *leaves[index + 1 :]])


def flat(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), int(np.prod(x.shape[1:])))


def per_row(values: Any, like: jax.Array | np.ndarray) -> jax.Array:
    """One value per input, shaped to broadcast against the batch `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def select(condition: jax.Array, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(per_row(condition, a), a, b), chosen, other)


def finite_rows(batch: PyTree) -> jax.Array:
    rows = [flat(jnp.isfinite(leaf)).all(axis=1) for leaf in jax.tree.leaves(batch)]
    return jnp.stack(rows).all(axis=0)


def agree(first: PyTree, second: PyTree) -> bool:
    """Whether two sets of outputs are the same, allowing for another device's arithmetic."""
    ours, theirs = jax.tree.leaves(first), jax.tree.leaves(second)
    if list(map(np.shape, ours)) != list(map(np.shape, theirs)):
        return False
    for pair in zip(ours, theirs, strict=True):
        a, b = (np.nan_to_num(np.asarray(leaf, float)) for leaf in pair)
        tolerance = 3e-3 if pair[0].dtype.itemsize > 2 else 5e-2
        if np.abs(a - b).max() > tolerance * np.abs(a).max():
            return False
    return True


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def check(validate: Callable[..., None], *values: PyTree) -> None:
    """Run a check on values: now, or under `jit` when the compiled program has them."""
    if is_traced(values):
        jax.debug.callback(validate, *values)
    else:
        validate(*values)


def default_batch_size() -> int:
    """Small enough for a CPU's caches, or large enough to fill an accelerator."""
    return 64 if jax.default_backend() == "cpu" else 512


def two_at_a_time(function: Callable[[Any], PyTree], items: Iterable[Any]) -> list[PyTree]:
    """Like `map`. On a CPU, each program then fills the gaps between the other's operations."""
    (first, *rest), wide = items, jnp.result_type(float) == np.float64

    def run(item: Any) -> PyTree:
        with jax.enable_x64(wide):  # A thread does not inherit this.
            return jax.block_until_ready(function(item))

    with ThreadPoolExecutor(2) as pool:
        return [run(first), *pool.map(run, rest)]  # The first runs alone, since it may compile.


def in_batches(
    function: Callable[..., PyTree],
    *batches: PyTree,
    size: int | None = None,
    fill: bool = False,
    each: Callable[..., Iterable[PyTree]] = map,
) -> PyTree:
    """Apply a row-wise function `size` rows at a time, so that memory follows `size`.

    A short last batch is padded, and so compiles nothing anew. With `fill`, so is a lone one.
    """
    total, size = count(batches), size or default_batch_size()
    if total in (0, size) or (total < size and not fill) or is_traced(batches):
        return function(*batches)
    # Slicing on the host compiles nothing, and on CPU copies nothing either.
    on_host = jax.device_get(batches)

    def part(start: int) -> PyTree:
        rows = np.minimum(np.arange(start, start + size), total - 1)
        return jax.block_until_ready(function(*take(on_host, rows)))

    return jax.device_put(take(joined(list(each(part, range(0, total, size)))), np.s_[:total]))
