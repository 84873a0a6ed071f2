"""The Jacobian saliency map attack."""

from dataclasses import dataclass
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, flat
from trait_jax.attacks._norms import length
from trait_jax.attacks._problem import Problem, State
from trait_jax.attacks._run import AttackResult, Options, require_bounds, run
from trait_jax.models import Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Saliency:
    steps: int
    theta: float
    gamma: float

    def begin(self, problem: Problem) -> jax.Array:
        return problem.x

    def advance(self, problem: Problem, state: State) -> State:
        point = state.work
        margin, _, gradient = problem.slope(point, smooth=True)
        stride = jnp.maximum(self.theta * (problem.upper - problem.lower), problem.grid)
        moved = problem.admit(point - stride * jnp.sign(gradient))
        # A feature keeps its first direction, so that the search cannot go round in circles.
        onward = (moved - point) * (point - problem.x) >= 0
        saliency = flat(jnp.where(onward, gradient * (point - moved), 0))

        features = jnp.arange(saliency.shape[1])
        first = features == saliency.argmax(axis=1, keepdims=True)
        second = features == jnp.where(first, 0, saliency).argmax(axis=1, keepdims=True)
        chosen = (first | second) & (saliency > 0)
        following = jnp.where(chosen.reshape(point.shape), moved, point)
        over_budget = length(following - problem.x, 0) > self.gamma * len(features)
        fooled = margin < 0
        return state._replace(
            best=point,
            found=fooled,
            done=fooled | over_budget | ~chosen.any(axis=1),
            work=following,
        )


def jsma(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    *,
    theta: float = 1.0,
    gamma: float = 1.0,
    steps: int = 2000,
    **options: Unpack[Options],
) -> AttackResult:
    """Change the two most salient features at a time (Papernot et al. 2016). Distance is L0.

    Saliency is taken on the probabilities, where the other classes' gradient mirrors the goal's,
    so one backward pass gives the whole map. Features may move up or down.

    Args:
        theta: One change, as a share of the range between the bounds.
        gamma: The largest share of features that may change.
    """
    require_bounds("JSMA", options)
    if not (theta > 0 and gamma > 0):
        raise ValueError(f"theta and gamma must be positive, got {theta} and {gamma}.")
    return run([_Saliency(steps, theta, gamma)], model, x, y, options, norm=0)
