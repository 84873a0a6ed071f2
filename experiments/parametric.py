"""Two searches for an image that is rendered from a few parameters. Both give 8-bit images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import trait_jax as tj
from trait_jax.arrays import select
from trait_jax.attacks import Problem, Search, State

Render = Callable[[jax.Array, Any], jax.Array]


@jax.tree_util.register_static
@dataclass(frozen=True)
class RandomSearch:
    """Keeps a proposal when it lowers the margin, and stops at the first success."""

    steps: int
    first: Callable[[jax.Array], Any]
    propose: Callable[[jax.Array, Any, jax.Array], Any]
    render: Render

    def begin(self, problem: Problem) -> Any:
        keys = problem.keys(jnp.full(len(problem.x), self.steps))
        return jax.vmap(self.first)(keys), jnp.full(len(keys), jnp.inf, float)

    def advance(self, problem: Problem, state: State) -> State:
        kept, lowest = state.work
        proposal = jax.vmap(self.propose)(problem.keys(state.step), kept, state.step / self.steps)
        candidate = problem.admit(jax.vmap(self.render)(problem.x, proposal))
        margin = problem.margins(problem.model(candidate)).min(axis=1)
        work = select(margin < lowest, (proposal, margin), state.work)
        return state._replace(best=candidate, found=margin < 0, done=margin < 0, work=work)


@jax.tree_util.register_static
@dataclass(frozen=True)
class SignDescent:
    """Descends on parameters within `bound`, until the model is 90% sure of a wrong answer."""

    steps: int
    shape: tuple[int, ...]
    bound: float
    render: Render

    def begin(self, problem: Problem) -> jax.Array:
        return jnp.zeros((len(problem.x), *self.shape))

    def advance(self, problem: Problem, state: State) -> State:
        image, pull_back = jax.vjp(lambda p: jax.vmap(self.render)(problem.x, p), state.work)
        candidate = problem.admit(image)
        margin, _, gradient = problem.slope(candidate, smooth=True)
        moved = state.work - 0.1 * self.bound * jnp.sign(pull_back(gradient)[0])
        return state._replace(
            best=select(margin < 0, candidate, state.best),
            found=state.found | (margin < 0),
            done=margin < -np.log(9),
            work=jnp.clip(moved, -self.bound, self.bound),
        )


def search(method: Search, history: tj.History, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    return tj.attacks.run([method], history.target, x, y, {"key": seed, "bits": 8}, norm=2).inputs
