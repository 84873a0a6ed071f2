"""Attacks that follow the gradient inside a ball of radius eps: FGSM, BIM and PGD."""

from dataclasses import dataclass, field
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, per_row, select
from trait_jax.attacks._norms import INF, as_norm, direction
from trait_jax.attacks._problem import Problem, State
from trait_jax.attacks._run import AttackResult, Options, run
from trait_jax.models import Model


@jax.tree_util.register_static
class _OneStep:
    steps = 1

    def begin(self, problem: Problem) -> None:
        return None

    def advance(self, problem: Problem, state: State) -> State:
        assert problem.eps is not None
        gradient = problem.slope(problem.x, smooth=True)[2]
        return state._replace(best=problem.x - problem.eps * direction(gradient, problem.norm))


_ONE_STEP = _OneStep()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Descent:
    moves: int
    step_size: float | None
    stop_at: float
    random_start: bool = field(metadata={"static": True})

    @property
    def steps(self) -> int:
        return self.moves + 1  # The last one only judges the last move.

    def begin(self, problem: Problem) -> tuple[jax.Array, jax.Array]:
        assert problem.eps is not None
        point, shape = problem.x, problem.x.shape[1:]
        if self.random_start:
            keys = problem.keys(jnp.zeros(len(point), jnp.int32))
            noise = jax.vmap(lambda key: jax.random.uniform(key, shape, minval=-1))(keys)
            noise = noise if problem.norm == INF else direction(noise, 2)
            point = problem.confine(point + problem.eps * noise)
        return point, jnp.full(len(point), jnp.inf, point.dtype)

    def advance(self, problem: Problem, state: State) -> State:
        assert problem.eps is not None
        point, lowest = state.work
        candidate = problem.admit(point)
        margin, loss, gradient = problem.slope(candidate, smooth=True)
        fooled, enough = margin < 0, margin < -self.stop_at
        better = enough | jnp.where(fooled == state.found, loss < lowest, fooled)

        # Long steps reach the ball's corners, and short ones then settle.
        remaining = 1 - state.step / self.moves
        decayed = problem.eps * jnp.maximum(0.5, 3 / self.moves) * remaining
        size = decayed if self.step_size is None else jnp.full_like(decayed, self.step_size)
        point = problem.confine(point - per_row(size, point) * direction(gradient, problem.norm))
        return state._replace(
            best=select(better, candidate, state.best),
            found=state.found | fooled,
            done=enough,
            work=(point, jnp.where(better, loss, lowest)),
        )


def fgsm(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    eps: float,
    *,
    norm: float | str = INF,
    **options: Unpack[Options],
) -> AttackResult:
    """One step of length `eps` along the gradient (Goodfellow et al. 2015)."""
    return run([_ONE_STEP], model, x, y, options, norm=as_norm(norm), eps=eps)


def bim(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    eps: float,
    *,
    steps: int = 20,
    step_size: float | None = None,
    stop_at: float = INF,
    norm: float | str = INF,
    **options: Unpack[Options],
) -> AttackResult:
    """The basic iterative method (Kurakin et al. 2017): `pgd` from the clean input."""
    return pgd(
        model,
        x,
        y,
        eps,
        steps=steps,
        step_size=step_size,
        stop_at=stop_at,
        random_start=False,
        norm=norm,
        **options,
    )


def pgd(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    eps: float,
    *,
    steps: int = 40,
    step_size: float | None = None,
    stop_at: float = INF,
    random_start: bool = True,
    norm: float | str = INF,
    **options: Unpack[Options],
) -> AttackResult:
    """Projected gradient descent (Madry et al. 2018). It returns the best point it visits.

    Args:
        step_size: A fixed step. By default the step falls linearly from `eps / 2`.
        stop_at: Finish an input once it is this far past the boundary; 0 stops at the first
            success. By default every step is taken.
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}.")
    search = _Descent(steps, step_size, stop_at, random_start)
    return run([search], model, x, y, options, norm=as_norm(norm), eps=eps)
