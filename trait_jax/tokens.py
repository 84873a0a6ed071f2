"""The token ids of an input, and the gradient at their embeddings."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trait_jax.arrays import PyTree, take
from trait_jax.compiling import jit
from trait_jax.layers import look_inside
from trait_jax.models import Model
from trait_jax.tasks import Goal


def find_tokens(model: Model, x: PyTree) -> tuple[int, np.ndarray] | None:
    """Which array of `x` the model looks up in a table of embeddings, and that table."""
    few = jax.device_get(take(x, np.s_[:8]))
    table, embedded = jax.device_get(_lookup(model, few))
    for leaf, ids in enumerate(jax.tree.leaves(few) if table is not None else ()):
        if ids.dtype.kind in "iu" and np.array_equal(table[ids % len(table)], embedded):
            return leaf, np.asarray(table, np.float32)
    return None


@jit
def _lookup(model: Model, x: PyTree) -> tuple[jax.Array | None, jax.Array | None]:
    return look_inside(model, x)[2:]


@jit
def embedding_gradient(
    model: Model, goal: Goal, x: PyTree
) -> tuple[Float[Array, "batch place width"], Float[Array, " batch"]]:
    """The gradient of the goal's loss, and the margin."""

    def total(nudge: jax.Array) -> tuple[jax.Array, jax.Array]:
        outputs = look_inside(model, x, lambda rows: rows + nudge.astype(rows.dtype)).outputs
        return goal.loss(outputs).sum(), goal.margins(outputs).min(axis=1)

    return jax.grad(total, has_aux=True)(jnp.zeros(jax.eval_shape(_lookup, model, x)[1].shape))
