"""The task whose outputs are real values."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from trait_jax.arrays import PyTree, flat, per_row
from trait_jax.inputs import as_arrays
from trait_jax.padding import as_mask
from trait_jax.tasks.protocol import Goal


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _ValueGoal:
    clean: jax.Array
    anchor: jax.Array
    task: "Regression" = field(metadata={"static": True})
    targeted: bool = field(metadata={"static": True})

    def margins(self, outputs: PyTree) -> jax.Array:
        values, tolerance = self.task.values(outputs), self.task.tolerance
        if self.targeted:
            before, after = (jnp.abs(v - self.anchor).max(axis=1) for v in (self.clean, values))
            return (after - jnp.maximum(before - tolerance, tolerance))[:, None]
        moved = values - self.clean
        return tolerance + jnp.concatenate([-moved, moved], axis=1)

    def loss(self, outputs: PyTree) -> jax.Array:
        error = self.task.values(outputs) - self.anchor
        # An exact prediction has no gradient of its own, so push it upwards.
        distance = jnp.linalg.norm(jnp.where(error == 0, error + 1e-6, error), axis=1)
        return distance if self.targeted else -distance


def _parts(outputs: PyTree) -> tuple[list[jax.Array], list[jax.Array]]:
    """The arrays of values; and any others, which can only be a mask or lengths."""
    leaves = list(map(jnp.asarray, jax.tree.leaves(outputs)))
    floats = [leaf for leaf in leaves if jnp.issubdtype(leaf.dtype, jnp.floating)] or leaves
    markers = [leaf for leaf in leaves if not any(leaf is other for other in floats)]
    return [leaf.astype(jnp.promote_types(leaf.dtype, jnp.float32)) for leaf in floats], markers


def _real(values: jax.Array, markers: list[jax.Array]) -> jax.Array:
    real = as_mask(markers[0], values.shape[1]) if markers else jnp.ones(len(values), bool)
    return jnp.broadcast_to(per_row(real, values), values.shape)


def _side_by_side(arrays: list[jax.Array]) -> jax.Array:
    return jnp.concatenate(list(map(flat, arrays)), axis=1)


@dataclass(frozen=True)
class Regression:
    """Outputs are real values: an array of any shape, or a pytree of them.

    Outputs of variable length have that on their second axis, and come with a boolean mask that is
    true where they are real, or with integer lengths.

    An attack succeeds when it moves an output by more than `tolerance` from the clean prediction.
    A targeted one must get that much nearer to its target, or come within `tolerance` of it.
    """

    tolerance: float = 0.0

    def validate(self, outputs: PyTree) -> None:
        arrays, markers = _parts(outputs)
        fits = all(
            array.ndim > len(markers)
            and all(m.ndim <= 2 and array.shape[: m.ndim] == m.shape for m in markers)
            for array in arrays
        )
        if not (arrays and fits and len(markers) <= 1):
            raise ValueError(
                "Regression needs arrays of outputs with a batch axis, and at most one mask or "
                f"array of lengths for their second axis; got {jax.tree.map(np.shape, outputs)}."
            )

    def real(self, outputs: PyTree) -> Bool[Array, "batch value"]:
        """Which of `values` are not padding."""
        arrays, markers = _parts(outputs)
        return _side_by_side([_real(array, markers) for array in arrays])

    def values(self, outputs: PyTree) -> Float[Array, "batch value"]:
        """Every output, with zero for the padding."""
        return jnp.where(self.real(outputs), _side_by_side(_parts(outputs)[0]), 0)

    def loss(self, outputs: PyTree, reference: PyTree) -> jax.Array:
        errors = jnp.square(self.values(outputs) - self.values(reference))
        return errors.sum(axis=1) / jnp.maximum(self.real(reference).sum(axis=1), 1)

    def vector(self, outputs: PyTree) -> jax.Array:
        """The values; or, where their number varies, each channel's mean and root mean square."""
        arrays, markers = _parts(outputs)
        if not markers:
            return _side_by_side(arrays)
        summaries = []
        for array in arrays:
            real = _real(array, markers)
            kept, count = jnp.where(real, array, 0), jnp.maximum(real.sum(axis=1), 1)
            summaries += [kept.sum(axis=1) / count, jnp.sqrt((kept**2).sum(axis=1) / count + 1e-20)]
        return _side_by_side(summaries)

    def labels(self, outputs: PyTree) -> PyTree:
        return outputs

    def correct(self, outputs: PyTree, y: PyTree) -> jax.Array:
        return jnp.ones(len(self._as_values(y, outputs)), bool)

    def goal(self, outputs: PyTree, y: PyTree, target: PyTree | None) -> Goal:
        anchor = self._as_values(y if target is None else target, outputs)
        return _ValueGoal(self.values(outputs), anchor, self, target is not None)

    def _as_values(self, y: PyTree, outputs: PyTree) -> jax.Array:
        """From a pytree like the outputs, or from one array of all their values."""
        real, arrays = self.real(outputs), _parts(as_arrays(y))[0]
        rows = {array.shape[:1] for array in arrays}
        if rows != {real.shape[:1]} or sum(array.size for array in arrays) != real.size:
            wanted, given = [array.shape for array in _parts(outputs)[0]], [a.shape for a in arrays]
            raise ValueError(f"Targets of shapes {given} do not fit outputs of {wanted}.")
        return jnp.where(real, _side_by_side(arrays), 0)
