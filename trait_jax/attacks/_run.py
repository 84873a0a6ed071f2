"""What all attacks share: checking the request, and judging the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from trait_jax.arrays import (
    Key,
    PyTree,
    as_key,
    check,
    count,
    default_batch_size,
    finite_rows,
    flat,
    in_batches,
    is_traced,
    per_row,
    select,
)
from trait_jax.attacks._loop import solve, solve_traced
from trait_jax.attacks._norms import length
from trait_jax.attacks._problem import Problem, Rows, Search
from trait_jax.compiling import jit
from trait_jax.inputs import as_arrays
from trait_jax.models import Model, as_pytree_function, forward
from trait_jax.padding import find_padding, real_part
from trait_jax.tasks import Objective, as_objective

_SLACK = 2e-5


class Options(TypedDict, total=False):
    """The keywords that every attack accepts.

    Attributes:
        bounds: The lowest and highest value of an input, as numbers or per feature. `(0, 1)` by
            default; None for none.
        key: A JAX key or a seed. None, the default, draws fresh entropy.
        task: `"classification"` by default.
        target: Labels or values to reach. Without it the attack is untargeted.
        bits: Return inputs of this bit depth, such as 8. Success is judged after rounding.
        batch_size: How many inputs the model sees at once.
        progress: Whether a slow attack shows a progress bar. It does by default.
    """

    bounds: tuple[ArrayLike, ArrayLike] | None
    key: Key
    task: str | Objective
    target: ArrayLike | None
    bits: int | None
    batch_size: int
    progress: bool


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class AttackResult:
    """An attack's outcome for each input.

    Attributes:
        inputs: Within eps and the bounds. Where a minimal attack fails, the clean input.
        success: Whether `inputs` fool the model.
        distance: From the clean input, in the attack's norm.
        skipped: Inputs that the model already gets wrong. They are returned unchanged, and count
            as neither a success nor a failure.
    """

    inputs: PyTree
    success: Bool[Array, " batch"]
    distance: Float[Array, " batch"]
    skipped: Bool[Array, " batch"]

    @property
    def success_rate(self) -> Float[Array, ""]:
        """Among the inputs that were not skipped."""
        return self.success.sum() / jnp.maximum(1, (~self.skipped).sum())


def run(
    searches: Sequence[Search],
    model: Model,
    x: PyTree,
    y: ArrayLike,
    options: Options,
    *,
    norm: float,
    eps: float | None = None,
    start: PyTree = None,
) -> AttackResult:
    """Run each search on the inputs that the one before it found adversarial.

    Of a pytree, the largest array of floats is attacked, and never in its padding.
    """
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"Unknown keywords {unknown}. See trait_jax.attacks.Options.")
    batch_size = options.get("batch_size", default_batch_size())
    if batch_size < 1 or any(search.steps < 1 for search in searches):
        raise ValueError("batch_size and the number of steps must be at least 1.")
    if not count(x := as_arrays(x)):
        none = jnp.zeros(0, bool)
        return AttackResult(jax.device_put(x), none, jnp.zeros(0), none)

    problem, skipped = _pose(model, x, y, options, norm, eps, start, batch_size)
    traced = is_traced((problem, searches))
    wanted: Any = ~skipped
    if not traced:
        problem = replace(problem, rows=jax.tree.map(np.asarray, problem.rows))
    best: Any
    for search in searches:
        if traced:
            best, wanted = solve_traced(search, problem, wanted)
        else:
            progress = options.get("progress", True)
            best, wanted = solve(search, problem, np.asarray(wanted), batch_size, progress)
        problem = replace(problem, rows=problem.rows._replace(start=best))

    def judge(rows: Rows, withdrawn: jax.Array, skipped: jax.Array) -> AttackResult:
        return _judge(replace(problem, rows=rows), withdrawn, skipped)

    withdrawn = ~wanted if eps is None else skipped
    return in_batches(judge, problem.rows, withdrawn, skipped, size=batch_size)


@jit
def _judge(problem: Problem, withdrawn: jax.Array, skipped: jax.Array) -> AttackResult:
    inputs = select(withdrawn, problem.x, problem.admit(problem.rows.start))
    outputs = problem.model(inputs)
    fooled = (problem.rows.goal.margins(outputs).min(axis=1) < 0) & finite_rows(outputs)
    distance = length(inputs - problem.x, problem.norm)
    return AttackResult(problem.inputs(inputs), fooled & ~withdrawn, distance, skipped)


def _pose(
    model: Model,
    x: Any,
    y: ArrayLike,
    options: Options,
    norm: float,
    eps: float | None,
    start: PyTree,
    batch_size: int,
) -> tuple[Problem, jax.Array]:
    model, task = as_pytree_function(model), as_objective(options.get("task", "classification"))
    whole, leaf, real = _parts(x, model)
    x = jnp.asarray(jax.tree.leaves(x)[leaf], float)
    bounds = options.get("bounds", (0, 1))
    lower, upper = (
        jnp.asarray(b, float) for b in ((-np.inf, np.inf) if bounds is None else bounds)
    )
    levels = None if (bits := options.get("bits")) is None else 2**bits - 1
    check(partial(_validate, levels=levels), x, real, lower, upper, eps)
    start = x if start is None else jnp.asarray(jax.tree.leaves(as_arrays(start))[leaf], float)
    if start.shape != x.shape:
        raise ValueError(f"Expected one start per input, shape {x.shape}, got {start.shape}.")

    outputs = in_batches(partial(forward, model), x if whole is None else whole, size=batch_size)
    task.validate(outputs)
    goal = task.goal(outputs, y, options.get("target"))
    skipped = ~task.correct(outputs, y) | (goal.margins(outputs).min(axis=1) < 0)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(as_key(options.get("key")), jnp.arange(len(x)))
    answer = jax.tree.leaves(getattr(outputs, "prediction", outputs))
    slack = _SLACK * jnp.abs(flat(max(answer, key=jnp.size))).max(axis=1).astype(float)
    rows = Rows(x, start, goal, jax.random.key_data(keys), slack, whole, real)
    radius = None if eps is None else jnp.asarray(eps, float)
    return Problem(rows, model, lower, upper, radius, norm, levels, leaf), skipped


def _parts(x: PyTree, model: Model) -> tuple[PyTree, int, jax.Array | None]:
    """The pytree, unless `x` is one array; the array to attack; and where that is not padding."""
    if jax.tree_util.all_leaves([x]):
        return None, 0, None
    padding, leaves = find_padding(x, model), jax.tree.leaves(x)
    floats = [i for i, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    if not (floats := [i for i in floats if padding is None or i != padding.marker]):
        raise ValueError("These inputs hold no floats to change. For tokens, use attacks.text.")
    leaf = max(floats, key=lambda index: leaves[index].size)
    return x, leaf, real_part(x, leaf, padding)


def _validate(x: Any, real: Any, lower: Any, upper: Any, eps: Any, levels: int | None) -> None:
    x, lower, upper = map(np.asarray, (x, lower, upper))
    if not np.isfinite(x).all():
        raise ValueError("The inputs to attack hold NaN or infinity.")
    if real is not None:
        x = np.where(per_row(np.asarray(real), x), x, np.where(np.isfinite(lower), lower, upper))
        x = np.nan_to_num(x)
    if (x < lower).any() or (x > upper).any():
        raise ValueError(
            f"The inputs range over {x.min():g}..{x.max():g}, outside the bounds "
            f"{lower.min():g}..{upper.max():g}. Pass bounds=(lowest, highest), or None."
        )
    if eps is not None and (np.ndim(eps) or not 0 <= eps < np.inf):
        raise ValueError(f"eps must be one finite number, at least 0; got {eps}.")
    if levels is not None:
        if levels < 1 or not np.isfinite(upper - lower).all():
            raise ValueError("`bits` must be at least 1, and needs finite bounds.")
        level = (x - lower) / (upper - lower) * levels
        if np.abs(level - level.round()).max() > 0.05:
            raise ValueError(f"With `bits`, the inputs must be on its grid of {levels + 1} values.")


def require_bounds(name: str, options: Options) -> None:
    def validate(bounds: Any) -> None:
        if bounds is None or not all(np.isfinite(bound).all() for bound in bounds):
            raise ValueError(f"{name} needs finite bounds.")

    check(validate, options.get("bounds", (0, 1)))
