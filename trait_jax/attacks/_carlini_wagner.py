"""The Carlini-Wagner attacks, in L-inf and L2."""

from dataclasses import dataclass
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, per_row, select
from trait_jax.attacks._deepfool import NEAREST_BOUNDARY
from trait_jax.attacks._norms import INF, TINY, as_norm, dual_length, length, moments
from trait_jax.attacks._problem import Problem, State
from trait_jax.attacks._run import AttackResult, Options, run
from trait_jax.models import Model


class _Work(NamedTuple):
    point: jax.Array
    mean: jax.Array
    variance: jax.Array
    leash: jax.Array
    """L2: the constant that weighs the margin against the distance. L-inf: the bound tau."""
    distance: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _CarliniWagner:
    steps: int
    confidence: float

    def begin(self, problem: Problem) -> _Work:
        zero, none = jnp.zeros_like(problem.x), jnp.zeros(len(problem.x))
        return _Work(problem.rows.start, zero, zero, none, none + jnp.inf)

    def advance(self, problem: Problem, state: State) -> State:
        work: _Work = state.work
        candidate = problem.admit(work.point)
        margin, _, gradient = problem.slope(candidate, smooth=False)
        margin += self.confidence
        distance = length(candidate - problem.x, problem.norm)
        fooled = margin < 0
        better = fooled & (distance < work.distance)
        found, distance = state.found | fooled, jnp.where(better, distance, work.distance)

        cooling = 0.5 * (1 + jnp.cos(jnp.pi * state.step / self.steps))
        change = 0.002 + 0.1 * cooling
        factor = jnp.where(fooled, 1 - change, jnp.where(found, 1 + change, 1.2))
        # The first leash is the one that would be exact on a linear model.
        slope = dual_length(problem.usable(gradient, candidate), problem.norm)
        exact = jnp.maximum(
            length(work.point - problem.x, problem.norm) + margin / (slope + TINY), 0
        )
        exact /= 1 if problem.norm == INF else slope + TINY
        leash = jnp.where(state.step == 0, 1.01 * exact, work.leash * factor)
        move = _adam_within_bound if problem.norm == INF else _penalised_descent
        rate = jnp.where(state.step == 0, 1, 0.03 + 0.5 * cooling)
        work = move(
            problem, work._replace(leash=leash, distance=distance), gradient, rate, state.step
        )

        return state._replace(
            best=select(better, candidate, state.best),
            found=found,
            done=distance <= 1.01 * problem.grid.min(),
            work=work._replace(point=problem.confine(work.point)),
        )


def _penalised_descent(
    problem: Problem, work: _Work, gradient: jax.Array, rate: jax.Array, step: jax.Array
) -> _Work:
    pull = work.point - problem.x + per_row(work.leash, gradient) * gradient
    return work._replace(point=work.point - per_row(rate, pull) * pull)


def _adam_within_bound(
    problem: Problem, work: _Work, gradient: jax.Array, rate: jax.Array, step: jax.Array
) -> _Work:
    mean, variance = moments(work, gradient, step + 1, (0.5, 0.1))
    leash = jnp.maximum(work.leash, problem.grid.min())
    bound = per_row(leash, gradient)
    moved = work.point - 2 * per_row(rate, mean) * bound * mean * jax.lax.rsqrt(variance + TINY)
    point = jnp.clip(moved, problem.x - bound, problem.x + bound)
    return work._replace(point=point, mean=mean, variance=variance, leash=leash)


def carlini_wagner(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    *,
    norm: float | str = INF,
    steps: int = 60,
    confidence: float = 0.0,
    **options: Unpack[Options],
) -> AttackResult:
    """The smallest change that passes the boundary by `confidence` (Carlini and Wagner 2017).

    L2 descends on the squared distance plus a constant times the logit margin. L-inf runs Adam on
    the margin inside a bound. The paper searches for that constant or bound in an outer loop of
    restarts. Here each input adjusts its own after every step, tighter on success and looser on
    failure, and bounds are kept by clipping: as near a result, for far fewer gradients. It starts
    on the nearest linearised boundary, which need not be that of the runner-up class.
    """
    searches = NEAREST_BOUNDARY, _CarliniWagner(steps, confidence)
    return run(searches, model, x, y, options, norm=as_norm(norm))
