"""What every attack is given, and the state that it works on."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from trait_jax.arrays import PyTree, finite_rows, select, take, with_leaf
from trait_jax.attacks._norms import INF, length, project
from trait_jax.models import Model
from trait_jax.tasks import Goal


class Rows(NamedTuple):
    """The part of a problem that has one entry per input.

    Attributes:
        start: Where the previous search ended, or `x`.
        seeds: Key data that depends on the key and the input's position alone.
        slack: How far past the boundary a search goes, so that float noise cannot undo it.
        context: The whole input, where `x` is one array of a pytree.
        real: True outside the padding, if there is any.
    """

    x: jax.Array
    start: jax.Array
    goal: Goal
    seeds: jax.Array
    slack: jax.Array
    context: PyTree
    real: jax.Array | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Problem:
    rows: Rows
    network: Model
    lower: jax.Array
    upper: jax.Array
    eps: jax.Array | None
    norm: float = field(metadata={"static": True})
    levels: int | None = field(metadata={"static": True})
    leaf: int = field(metadata={"static": True})

    @property
    def x(self) -> jax.Array:
        return self.rows.x

    @property
    def grid(self) -> jax.Array:
        """The spacing of the values that an output may take, or zero."""
        return (self.upper - self.lower) / self.levels if self.levels else jnp.zeros(())

    def inputs(self, point: jax.Array) -> PyTree:
        """`point` as the model takes it. The padding stays as it was, and gets no gradient."""
        point, context = self._unpadded(point), self.rows.context
        return point if context is None else with_leaf(context, self.leaf, point)

    def model(self, point: jax.Array) -> PyTree:
        return self.network(self.inputs(point))

    def _unpadded(self, point: jax.Array) -> jax.Array:
        return point if self.rows.real is None else select(self.rows.real, point, self.x)

    def take(self, rows: Any) -> "Problem":
        return replace(self, rows=take(self.rows, rows))

    def keys(self, step: jax.Array) -> jax.Array:
        return jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(self.rows.seeds), step)

    def confine(self, point: jax.Array) -> jax.Array:
        """The nearest point within eps and the bounds."""
        if self.eps is not None:
            point = self.x + project(self._unpadded(point) - self.x, self.eps, self.norm)
        return self._unpadded(jnp.clip(point, self.lower, self.upper))

    def admit(self, point: jax.Array) -> jax.Array:
        """`point` as it may be returned: finite, confined, and on the grid."""
        point = self.confine(select(finite_rows(point), point, self.x))
        if not self.levels:
            return point
        exact = (point - self.x) / self.grid
        moves = jnp.round(exact)
        if self.eps is not None:
            too_far = length(moves * self.grid, self.norm) > self.eps * (1 + 1e-5)
            most = jnp.floor(self.eps / self.grid + 1e-3)
            inward = jnp.clip(moves, -most, most) if self.norm == INF else jnp.trunc(exact)
            moves = select(too_far, inward, moves)
        level = jnp.round((self.x - self.lower) / self.grid) + moves
        on_grid = self.lower + level / self.levels * (self.upper - self.lower)
        return jnp.where(moves == 0, self.x, jnp.clip(on_grid, self.lower, self.upper))

    def margins(self, outputs: PyTree) -> jax.Array:
        return self.rows.goal.margins(outputs) + self.rows.slack[:, None]

    def fools(self, point: jax.Array) -> jax.Array:
        return self.margins(self.model(point)).min(axis=1) < 0

    def slope(self, point: jax.Array, *, smooth: bool) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The margin, an objective, and its gradient with NaN as zero.

        The objective is the goal's loss if `smooth`, and otherwise the margin itself.
        """

        def total(point: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            outputs = self.model(point)
            margin = self.margins(outputs).min(axis=1)
            objective = self.rows.goal.loss(outputs) if smooth else margin
            return objective.sum(), (margin, objective)

        gradient, (margin, objective) = jax.grad(total, has_aux=True)(point)
        return margin, objective, jnp.nan_to_num(gradient, posinf=0, neginf=0)

    def usable(self, gradient: jax.Array, point: jax.Array) -> jax.Array:
        """The gradient without the features that descent would push out of bounds."""
        return jnp.where(
            jnp.where(gradient > 0, point <= self.lower, point >= self.upper), 0, gradient
        )


class State(NamedTuple):
    """A search's progress on each input. `best` is what it would return now."""

    best: jax.Array
    found: jax.Array
    done: jax.Array
    step: jax.Array
    work: PyTree


class Search(Protocol):
    """One stage of an attack: a pytree that advances every input of a batch by one step."""

    @property
    def steps(self) -> int:
        """The most steps that an input may take."""

    def begin(self, problem: Problem) -> PyTree:
        """The first `State.work`. It does not run the model."""

    def advance(self, problem: Problem, state: State) -> State: ...
