"""An adaptive attack on any detector that has a score."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, flat, per_row, select
from trait_jax.attacks._guarded import Guarded, GuardedGoal, Watched
from trait_jax.attacks._norms import INF, TINY, direction, moments
from trait_jax.attacks._problem import Problem, Search, State
from trait_jax.attacks._run import AttackResult, Options, run
from trait_jax.models import Model, as_pytree_function
from trait_jax.tasks import as_objective

METHODS = ("joint", "selective", "orthogonal", "search")
_UNFOOLED = 1e4
"""Ranks every point that fools the model before every point that does not."""


def _cost(problem: Problem, outputs: Watched) -> tuple[jax.Array, jax.Array]:
    """Whether the model is fooled; and its margin until then, the score's excess afterwards."""
    goal: Any = problem.rows.goal
    margin = goal.inner.margins(outputs.prediction).min(axis=1) + problem.rows.slack
    excess = jnp.nan_to_num(goal.excess(outputs), nan=_UNFOOLED)
    return margin < 0, jnp.where(margin < 0, jnp.minimum(excess, _UNFOOLED), _UNFOOLED + margin)


def _keep_best(
    state: State, lowest: jax.Array, candidate: jax.Array, cost: jax.Array, stop_at: float
) -> tuple[State, jax.Array]:
    best, lowest = select(cost < lowest, (candidate, cost), (state.best, lowest))
    # Every input goes on to the next method, whose first step meets this best point again.
    return state._replace(
        best=best, found=jnp.ones_like(state.found), done=lowest < -stop_at
    ), lowest


class _Descender(NamedTuple):
    point: jax.Array
    mean: jax.Array
    variance: jax.Array
    weight: jax.Array
    lowest: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _EvadeByDescent:
    """Adam on two gradients. No schedule depends on `steps`, so more steps can only help."""

    steps: int
    method: int
    restart: int
    stop_at: float
    fewest = 16

    def begin(self, problem: Problem) -> _Descender:
        zero, one = jnp.zeros_like(problem.x), jnp.ones(len(problem.x))
        return _Descender(problem.rows.start, zero, zero, one, one * jnp.inf)

    def advance(self, problem: Problem, state: State) -> State:
        goal, work = problem.rows.goal, state.work
        assert isinstance(goal, GuardedGoal) and problem.eps is not None
        candidate = problem.admit(work.point)

        def suspicion(x: jax.Array) -> tuple[jax.Array, Watched]:
            outputs = problem.model(x)
            return goal.excess(outputs).sum(), outputs

        hide, outputs = jax.grad(suspicion, has_aux=True)(candidate)
        fool = jax.grad(lambda x: goal.inner.loss(problem.model(x).prediction).sum())(candidate)
        hide, fool = (direction(jnp.nan_to_num(g, posinf=0, neginf=0), 2) for g in (hide, fool))
        fooled, cost = _cost(problem, outputs)
        state, lowest = _keep_best(state, work.lowest, candidate, cost, self.stop_at)

        weight = jnp.clip(work.weight * jnp.where(fooled, 0.8, 1.5), 0.01, 100)
        active, idle = select(fooled, (hide, fool), (fool, hide))
        orthogonal = active - per_row(flat(active * idle).sum(axis=1), idle) * idle
        joint = hide + per_row(weight, fool) * fool
        gradient = direction(jnp.stack([joint, active, orthogonal])[self.method], 2)

        mean, variance = moments(work, gradient, jnp.maximum(state.step, 1), (0.2, 0.02))
        rate = per_row(problem.eps * (0.01 + 0.15 * 0.96**state.step), gradient)
        point = work.point - rate * mean * jax.lax.rsqrt(variance + TINY)

        # Step 0 only judged the best point so far. The descent starts afresh after it.
        keys = problem.keys(jnp.full_like(state.step, self.restart * len(METHODS) + self.method))
        noise = jax.vmap(lambda key: jax.random.uniform(key, point.shape[1:], minval=-1))(keys)
        point = select(
            state.step == 0, problem.x + 0.25 * (self.restart > 0) * problem.eps * noise, point
        )
        return state._replace(
            work=_Descender(problem.confine(point), mean, variance, weight, lowest)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _EvadeBySearch:
    """Moves a random block of the best point by a random amount. It needs no gradient."""

    steps: int
    stop_at: float
    fewest = 16

    def begin(self, problem: Problem) -> jax.Array:
        return jnp.full(len(problem.x), jnp.inf, float)

    def advance(self, problem: Problem, state: State) -> State:
        assert problem.eps is not None
        shape = problem.x.shape[1:]

        def block(key: jax.Array) -> jax.Array:
            draws = jax.random.uniform(key, (2 * len(shape) + 1,))
            inside = jnp.ones(shape, bool)
            for axis, (index, n) in enumerate(
                zip(jnp.indices(shape, sparse=True), shape, strict=True)
            ):
                centre, reach = jnp.floor(draws[2 * axis] * n), n ** draws[2 * axis + 1] / 2
                inside &= jnp.abs(index - centre) < reach
            return inside * (2 * draws[-1] - 1)

        move = (
            per_row(state.step > 0, problem.x)
            * problem.eps
            * jax.vmap(block)(problem.keys(state.step))
        )
        candidate = problem.admit(state.best + move)
        cost = _cost(problem, problem.model(candidate))[1]
        state, lowest = _keep_best(state, state.work, candidate, cost, self.stop_at)
        return state._replace(work=lowest)


def _own_score(seen: jax.Array, clean: jax.Array) -> jax.Array:
    return seen


def _watch(model: Model, score: Model, threshold: jax.Array, x: PyTree) -> Watched:
    # A little under the threshold, so that float noise cannot undo a success.
    return Watched(model(x), score(x) - threshold + 1e-4 * jnp.abs(threshold))


def _score_of(detector: Any, x: jax.Array) -> jax.Array:
    return detector.score(x)


def evade(
    detector: Any,
    x: PyTree,
    y: ArrayLike,
    eps: float,
    *,
    model: Model | None = None,
    steps: int = 100,
    restarts: int = 2,
    queries: int = 200,
    methods: tuple[str, ...] = METHODS,
    stop_at: float = 0.0,
    **options: Unpack[Options],
) -> AttackResult:
    """Fool the model and be accepted by the detector, within `eps` in L-inf.

    It tries a joint loss, Selective and Orthogonal PGD (Bryniarski et al. 2021) and a search
    without gradients, each on the inputs that are left, and keeps every input's best point.

    Args:
        detector: Anything with `score(x)` and `threshold`. If it is callable, its own verdict's
            `rejected` has the last word on success.
        model: The guarded model. By default `detector.history.target`.
        steps: For each gradient method and restart.
        queries: For the search.
        stop_at: Finish an input once its score is this far under the threshold. Raise it when
            `detector` is a surrogate for the real one.
    """
    history = getattr(detector, "history", None)
    if not (hasattr(detector, "score") and hasattr(detector, "threshold")):
        raise TypeError("evade needs a detector with `score(x)` and `threshold`.")
    if model is None and history is None:
        raise TypeError("This detector has no `history`, so pass the guarded model as `model=`.")
    if not methods or not set(methods) <= set(METHODS) or restarts < 1:
        raise ValueError(f"Choose methods among {METHODS}, and at least one restart.")

    is_pytree = not jax.tree_util.all_leaves([detector])
    score = jax.tree_util.Partial(*((_score_of, detector) if is_pytree else (detector.score,)))
    guarded = as_pytree_function(detector.history.target if model is None else model)
    watch = jax.tree_util.Partial(_watch, guarded, score, jnp.asarray(detector.threshold, float))
    task = options.get("task", getattr(history, "task", "classification"))
    options["task"] = Guarded(as_objective(task), _own_score)

    searches: list[Search] = [
        _EvadeByDescent(steps + 2, METHODS.index(method), restart, stop_at)
        for restart in range(restarts)
        for method in methods
        if method != "search"
    ]
    if "search" in methods:
        searches.append(_EvadeBySearch(queries + 1, stop_at))
    result = run(searches, watch, x, y, options, norm=INF, eps=eps)
    if callable(detector):
        return replace(result, success=result.success & ~detector(result.inputs).rejected)
    return result
