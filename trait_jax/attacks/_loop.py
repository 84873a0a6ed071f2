"""Runs a search to its end, spending time only on inputs that are not finished."""

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from trait_jax.arrays import PyTree, select, take
from trait_jax.attacks._problem import Problem, Search, State
from trait_jax.compiling import jit

_SHRINK = 4
"""A batch shrinks by this factor at a time, since every size is compiled anew. A search may
name the `fewest` inputs that are worth a compilation, and a `width` that divides the batch size."""


def _kind(search: Search) -> PyTree:
    """JAX can mistake two dataclasses with like fields for one, and reuse the other's program."""
    return jax.tree_util.Partial(type(search))


@jax.jit
def _begin(_: PyTree, search: Search, problem: Problem) -> State:
    no = jnp.zeros(len(problem.x), bool)
    return State(problem.rows.start, no, no, no.astype(jnp.int32), search.begin(problem))


@jit
def _advance(_: PyTree, search: Search, problem: Problem, state: State) -> State:
    new = search.advance(problem, state)
    step = state.step + 1
    return select(
        state.done, state, new._replace(step=step, done=new.done | (step >= search.steps))
    )


def solve_traced(
    search: Search, problem: Problem, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Under the caller's `jit` the batch cannot shrink, so it runs until all of it is done."""
    state = jax.lax.while_loop(
        lambda state: ~state.done.all(),
        lambda state: _advance(_kind(search), search, problem, state),
        _begin(_kind(search), search, problem)._replace(done=~wanted),
    )
    return state.best, state.found


def solve(
    search: Search, problem: Problem, wanted: np.ndarray, batch_size: int, progress: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The best point for each input, and whether it fools the model.

    Waiting inputs take the places of finished ones, and at the end the batch shrinks. Python
    drives the steps: on CPU, a convolution's gradient is three times slower inside an XLA loop.
    """
    best, found = np.array(problem.rows.start), np.zeros(len(wanted), bool)
    waiting = np.flatnonzero(wanted)
    running, carried = waiting[:0], None
    size = min(max(1, batch_size // getattr(search, "width", 1)), len(wanted))
    fewest = getattr(search, "fewest", 1)
    name = type(search).__name__.lstrip("_")
    with tqdm(desc=name, total=len(waiting), delay=3, mininterval=1, disable=not progress) as bar:
        while len(running) or len(waiting):
            kept = len(running)
            running = np.concatenate([running, waiting[: size - kept]])
            waiting = waiting[size - kept :]
            while size // _SHRINK >= max(fewest, len(running)):
                size //= _SHRINK
            part = jax.device_put(problem.take(np.resize(running, size)))
            state = jax.tree.map(np.array, _begin(_kind(search), search, part))
            if kept:
                for new, old in zip(jax.tree.leaves(state), jax.tree.leaves(carried), strict=True):
                    new[:kept] = old
            state.done[len(running) :] = True

            smaller = size // _SHRINK if size // _SHRINK >= fewest else 0
            pause_at = size - max(1, size // 8) if len(waiting) else smaller
            state = jax.device_put(state)
            while (active := ~np.asarray(state.done)).sum() > pause_at:
                ahead = np.sum(1 - np.asarray(state.step)[active] / search.steps)
                bar.update(int(bar.total - len(waiting) - ahead) - bar.n)
                state = _advance(_kind(search), search, part, state)

            state = take(jax.tree.map(np.asarray, state), np.s_[: len(running)])
            best[running], found[running] = state.best, state.found
            running, carried = running[~state.done], take(state, ~state.done)
        bar.update(bar.total - bar.n)
    return best, found
