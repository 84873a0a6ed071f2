"""DeepFool."""

from dataclasses import dataclass, field
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, per_row
from trait_jax.attacks._bisection import Bisection
from trait_jax.attacks._norms import INF, TINY, as_norm, direction, dual_length, length
from trait_jax.attacks._problem import Problem, State
from trait_jax.attacks._run import AttackResult, Options, run
from trait_jax.models import Model
from trait_jax.tasks import FAR

_CANDIDATES = 9


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _DeepFool:
    steps: int
    overshoot: float
    candidates: int = field(metadata={"static": True})

    width = 4  # Each input takes a gradient for each candidate.

    def begin(self, problem: Problem) -> jax.Array:
        return problem.x

    def advance(self, problem: Problem, state: State) -> State:
        point, stuck = self.step(problem, state.work)
        candidate = problem.admit(point)
        fooled = problem.fools(candidate) & ~stuck
        return state._replace(best=candidate, found=fooled, done=fooled | stuck, work=point)

    def step(self, problem: Problem, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The next point, and whether there was no slope to follow."""

        def nearest(point: jax.Array) -> jax.Array:
            margins = problem.margins(problem.model(point))
            return -jax.lax.top_k(-margins, min(self.candidates, margins.shape[1]))[0]

        margins, pull_back = jax.vjp(nearest, problem.admit(point))

        def reach(pick: jax.Array, margin: jax.Array) -> tuple[jax.Array, jax.Array]:
            gradient = pull_back(jnp.broadcast_to(pick, margins.shape))[0]
            gradient = problem.usable(jnp.nan_to_num(gradient, posinf=0, neginf=0), point)
            slope = dual_length(gradient, problem.norm)
            return jnp.where((slope > 0) & (margin < FAR / 2), margin / slope, jnp.inf), gradient

        distances, gradients = jax.vmap(reach)(jnp.eye(margins.shape[1]), margins.T)
        distance = distances.min(axis=0)
        unit = direction(gradients[distances.argmin(axis=0), jnp.arange(len(point))], problem.norm)

        # A step must be long enough to get past rounding, and past float noise at the boundary.
        least = jnp.maximum(
            0.1 * problem.grid.min() / (length(unit, INF) + TINY),
            self.overshoot * length(point - problem.x, problem.norm),
        )
        size = jnp.maximum(distance * (1 + self.overshoot), least)
        return problem.confine(point - per_row(size, unit) * unit), ~jnp.isfinite(distance)


@jax.tree_util.register_static
class NearestBoundary:
    """DeepFool's first step, as a start for another search. It may or may not fool the model."""

    steps = 1

    def begin(self, problem: Problem) -> jax.Array:
        return problem.x

    def advance(self, problem: Problem, state: State) -> State:
        point, stuck = _DeepFool(1, 0.02, _CANDIDATES).step(problem, state.work)
        return state._replace(best=point, found=~stuck)


NEAREST_BOUNDARY = NearestBoundary()


def deepfool(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    *,
    norm: float | str = 2,
    steps: int = 100,
    overshoot: float = 0.02,
    candidates: int = _CANDIDATES,
    **options: Unpack[Options],
) -> AttackResult:
    """Step to the nearest linearised boundary until one is crossed (Moosavi-Dezfooli et al. 2016).

    Each step weighs the `candidates` boundaries with the smallest margins. A bisection at the end
    takes back what the last step overshot.
    """
    searches = _DeepFool(steps, overshoot, candidates), Bisection()
    return run(searches, model, x, y, options, norm=as_norm(norm))
