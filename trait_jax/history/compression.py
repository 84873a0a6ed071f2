"""Smaller forms of a checkpoint's weight matrices. The target's are never compressed."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Compressed:
    """`values * scale`, added to the target's weights if `relative`."""

    values: jax.Array | np.ndarray
    scale: jax.Array | np.ndarray
    relative: bool = field(metadata={"static": True})


Leaf = jax.Array | np.ndarray | Compressed | None


def _scale(weights: np.ndarray, top: float) -> np.ndarray:
    """One per output channel."""
    peak = np.abs(weights).max(axis=tuple(range(weights.ndim - 1)), keepdims=True)
    return np.maximum(peak / np.float32(top), np.finfo(np.float32).tiny)


def _half(weights: np.ndarray, _: np.ndarray) -> Compressed:
    scale = _scale(weights, 1)
    return Compressed((weights / scale).astype(np.float16), scale, False)


def _bytes(weights: np.ndarray, origin: np.ndarray | None) -> Compressed:
    weights = weights if origin is None else weights - origin
    scale = _scale(weights, 127)
    return Compressed(np.round(weights / scale).astype(np.int8), scale, origin is not None)


COMPRESSIONS: dict[str, Callable[[np.ndarray, np.ndarray], Compressed]] = {
    "float16": _half,
    "int8": lambda weights, _: _bytes(weights, None),
    "difference": _bytes,
}


def compress(weights: Leaf, target: jax.Array, method: str | None) -> Leaf:
    """Vectors stay whole: they are small, and batch statistics are sensitive."""
    if method is not None and method not in COMPRESSIONS:
        raise ValueError(f"Unknown compression {method!r}: use one of {list(COMPRESSIONS)}.")
    is_matrix = target.ndim > 1 and target.size and jnp.issubdtype(target.dtype, jnp.floating)
    if method is None or weights is None or not is_matrix:
        return weights
    whole = np.asarray(expand(weights, target), np.float32)
    return COMPRESSIONS[method](whole, np.asarray(target, np.float32))


def expand(weights: Leaf, target: jax.Array) -> jax.Array | np.ndarray:
    """None stands for a weight that is the target's own."""
    if not isinstance(weights, Compressed):
        return target if weights is None else weights
    whole = weights.values * weights.scale
    return (whole + target if weights.relative else whole).astype(target.dtype)
