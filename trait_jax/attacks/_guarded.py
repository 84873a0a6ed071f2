"""The task of fooling a model while keeping a second quantity under a limit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from trait_jax.arrays import PyTree
from trait_jax.tasks import Goal, Objective


class Watched(NamedTuple):
    """A model's outputs, and what a defender sees beside them."""

    prediction: PyTree
    seen: jax.Array


Excess = Callable[[jax.Array, jax.Array], jax.Array]
"""From what is seen now and on the clean input, to a number that must not be positive."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GuardedGoal:
    inner: Goal
    clean: jax.Array
    task: "Guarded" = field(metadata={"static": True})

    def excess(self, outputs: Watched) -> jax.Array:
        return self.task.excess(outputs.seen, self.clean)

    def margins(self, outputs: Watched) -> jax.Array:
        return jnp.maximum(self.inner.margins(outputs.prediction), self.excess(outputs)[:, None])

    def loss(self, outputs: Watched) -> jax.Array:
        # Bounded below, so that a fooled model leaves all the effort to the second term.
        fooling = jax.nn.softplus(self.inner.loss(outputs.prediction))
        return fooling + self.task.weight * self.excess(outputs)


@dataclass(frozen=True)
class Guarded:
    inner: Objective
    excess: Excess
    weight: float = 1.0

    def validate(self, outputs: Watched) -> None:
        self.inner.validate(outputs.prediction)

    def correct(self, outputs: Watched, y: PyTree) -> jax.Array:
        return self.inner.correct(outputs.prediction, y)

    def goal(self, outputs: Watched, y: PyTree, target: PyTree | None) -> Goal:
        return GuardedGoal(self.inner.goal(outputs.prediction, y, target), outputs.seen, self)
