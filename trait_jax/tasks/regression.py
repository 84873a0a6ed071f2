"""The task whose outputs are real values."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, flat
from trait_jax.tasks.protocol import Goal


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _ValueGoal:
    clean: jax.Array
    anchor: jax.Array
    tolerance: float = field(metadata={"static": True})
    targeted: bool = field(metadata={"static": True})

    def margins(self, outputs: jax.Array) -> jax.Array:
        if self.targeted:
            before, after = (
                jnp.abs(v - self.anchor).max(axis=1) for v in (self.clean, flat(outputs))
            )
            return (after - jnp.maximum(before - self.tolerance, self.tolerance))[:, None]
        moved = flat(outputs) - self.clean
        return self.tolerance + jnp.concatenate([-moved, moved], axis=1)

    def loss(self, outputs: jax.Array) -> jax.Array:
        error = flat(outputs) - self.anchor
        # An exact prediction has no gradient of its own, so push it upwards.
        distance = jnp.linalg.norm(jnp.where(error == 0, error + 1e-6, error), axis=1)
        return distance if self.targeted else -distance


@dataclass(frozen=True)
class Regression:
    """Outputs are real values, of any shape.

    An attack succeeds when it moves an output by more than `tolerance` from the clean prediction.
    A targeted one must get that much nearer to its target, or come within `tolerance` of it.
    """

    tolerance: float = 0.0

    def validate(self, outputs: PyTree) -> None:
        if not getattr(outputs, "shape", ()):
            raise ValueError(
                "Regression needs one array of outputs with a batch axis, got "
                f"{jax.tree.map(np.shape, outputs)}."
            )

    def loss(self, outputs: jax.Array, reference: jax.Array) -> jax.Array:
        return jnp.square(self.vector(outputs) - self.vector(reference)).mean(axis=1)

    def vector(self, outputs: jax.Array) -> jax.Array:
        return flat(outputs).astype(jnp.promote_types(outputs.dtype, jnp.float32))

    def labels(self, outputs: jax.Array) -> jax.Array:
        return outputs

    def correct(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.ones(len(self._as_values(y, outputs)), bool)

    def goal(self, outputs: jax.Array, y: jax.Array, target: jax.Array | None) -> Goal:
        anchor = self._as_values(y if target is None else target, outputs)
        return _ValueGoal(self.vector(outputs), anchor, self.tolerance, target is not None)

    def _as_values(self, y: jax.Array, outputs: jax.Array) -> jax.Array:
        y = jnp.asarray(y)
        if y.shape[:1] != outputs.shape[:1] or y.size != outputs.size:
            raise ValueError(f"Targets of shape {y.shape} do not fit outputs of {outputs.shape}.")
        return self.vector(y)
