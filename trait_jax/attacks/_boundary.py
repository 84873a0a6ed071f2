"""The Boundary attack, which sees only the model's decisions."""

from dataclasses import dataclass, field
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, flat, per_row, select
from trait_jax.attacks._bisection import Bisection
from trait_jax.attacks._norms import direction, length
from trait_jax.attacks._problem import Problem, State
from trait_jax.attacks._run import AttackResult, Options, require_bounds, run
from trait_jax.models import Model

_SIDEWAYS_EVERY = 4
_SIDEWAYS_SUCCESS = 0.4
_INWARD_SUCCESS = 0.25
_ADAPTATION = 0.1


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _RandomStart:
    """Tries the given start, and then noise of any offset and strength."""

    steps: int
    given: bool = field(metadata={"static": True})

    def begin(self, problem: Problem) -> None:
        return None

    def advance(self, problem: Problem, state: State) -> State:
        def draw(key: jax.Array) -> jax.Array:
            noise_key, offset_key, strength_key = jax.random.split(key, 3)
            noise = jax.random.uniform(noise_key, problem.x.shape[1:])
            offset = jax.random.uniform(offset_key, problem.x.shape[1:][-1:])
            strength = jnp.minimum(1, 2 * jax.random.uniform(strength_key))
            return offset + strength * (noise - offset)

        shares = jax.vmap(draw)(problem.keys(state.step))
        noise = problem.lower + shares * (problem.upper - problem.lower)
        candidate = problem.admit(select(self.given & (state.step == 0), problem.rows.start, noise))
        fooled = problem.fools(candidate)
        return state._replace(best=candidate, found=fooled, done=fooled)


class _Walker(NamedTuple):
    point: jax.Array
    sideways: jax.Array
    inward: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _BoundaryWalk:
    steps: int

    def begin(self, problem: Problem) -> _Walker:
        size = jnp.full(len(problem.x), 0.01, problem.x.dtype)
        return _Walker(problem.rows.start, size, size)

    def advance(self, problem: Problem, state: State) -> State:
        point, sideways, inward = state.work
        delta = point - problem.x
        radius, outward = length(delta, 2), direction(delta, 2)
        noise = jax.vmap(lambda key: jax.random.normal(key, delta.shape[1:]))(
            problem.keys(state.step)
        )
        noise -= per_row(flat(noise * outward).sum(axis=1), delta) * outward
        around = direction(outward + per_row(sideways, delta) * direction(noise, 2), 2)

        # Some proposals only go round the sphere, to tell which of the two steps is too long.
        only_sideways = state.step % _SIDEWAYS_EVERY == 0
        radius *= jnp.where(only_sideways, 1, 1 - inward)
        proposal = problem.confine(problem.x + per_row(radius, delta) * around)
        candidate = problem.admit(proposal)
        fooled = problem.fools(candidate)

        def adapted(size: jax.Array, turn: jax.Array, rate: float, most: float) -> jax.Array:
            return jnp.clip(size * jnp.exp(_ADAPTATION * turn * (fooled - rate)), 1e-5, most)

        nearer = fooled & (length(candidate - problem.x, 2) < length(state.best - problem.x, 2))
        return state._replace(
            best=select(nearer, candidate, state.best),
            found=jnp.ones_like(fooled),
            work=_Walker(
                select(fooled, proposal, point),
                adapted(sideways, only_sideways, _SIDEWAYS_SUCCESS, 1.0),
                adapted(inward, ~only_sideways, _INWARD_SUCCESS, 0.5),
            ),
        )


def boundary(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    *,
    steps: int = 10_000,
    start: PyTree = None,
    **options: Unpack[Options],
) -> AttackResult:
    """Walk along the decision boundary towards the input (Brendel et al. 2018). Distance is L2.

    Args:
        steps: Queries of the model for each input.
        start: For each input, one that already fools the model; otherwise noise is tried. A
            targeted attack needs these, since noise reaches few classes.
    """
    require_bounds("The Boundary attack", options)
    searches = _RandomStart(200, start is not None), Bisection(), _BoundaryWalk(steps)
    return run(searches, model, x, y, options, norm=2, start=start)
