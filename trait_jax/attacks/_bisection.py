"""Pulls an adversarial input straight back towards the clean one, as far as it stays so."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from trait_jax.arrays import per_row, select
from trait_jax.attacks._problem import Problem, State


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bisection:
    steps: int = 10

    def begin(self, problem: Problem) -> jax.Array:
        return jnp.ones(len(problem.x))

    def advance(self, problem: Problem, state: State) -> State:
        share = state.work - 0.5 ** (state.step + 1)
        delta = problem.rows.start - problem.x
        candidate = problem.admit(problem.x + per_row(share, delta) * delta)
        fooled = problem.fools(candidate)
        return state._replace(
            best=select(fooled, candidate, state.best),
            found=jnp.ones_like(fooled),
            work=jnp.where(fooled, share, state.work),
        )
