"""Attacks that choose token ids by the gradient at their embeddings."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from trait_jax.arrays import Key, PyTree, as_key, in_batches, numpy_rng, take, with_leaf
from trait_jax.attacks.text._result import Judge, TextResult
from trait_jax.inputs import as_arrays
from trait_jax.models import Model
from trait_jax.padding import find_padding
from trait_jax.tasks import Task
from trait_jax.tokens import embedding_gradient, find_tokens


class _Tokens:
    """A batch of token ids, and what may be done to them."""

    def __init__(self, judge: Judge, x: PyTree, y: ArrayLike, reserved: Sequence[int]) -> None:
        self.judge, self.x = judge, jax.device_get(as_arrays(x))
        self.skipped, self.y = judge.skipped(self.x, y), np.ravel(y).astype(np.int32)
        if (found := find_tokens(judge.model, self.x)) is None:
            raise ValueError("This attack needs a model that looks token ids up in a table.")
        self.leaf, self.table = found
        self.padding, self.ids = (
            find_padding(self.x, judge.model),
            jax.tree.leaves(self.x)[self.leaf],
        )
        self.real = self.padding.real(self.x) if self.padding else np.ones(self.ids.shape, bool)
        self.barred = np.isin(np.arange(len(self.table)), reserved)

    def gradient(self, x: PyTree, y: np.ndarray) -> np.ndarray:
        def one(x: PyTree, y: jax.Array) -> jax.Array:
            goal = self.judge.task.goal(jax.tree.map(jnp.zeros_like, shapes), y, None)
            return embedding_gradient(self.judge.model, goal, x)[0]

        shapes = jax.eval_shape(self.judge.model, take(self.x, np.zeros(32, int)))
        return np.asarray(in_batches(one, x, y, size=32, fill=True))


def hotflip(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    *,
    reserved: Sequence[int] = (),
    neighbours: int = 50,
    most_changed: float = 0.5,
    task: str | Task = "classification",
    key: Key = None,
) -> TextResult:
    """HotFlip on tokens (Ebrahimi et al. 2018): the swap that is best to first order, repeatedly.

    Args:
        reserved: Ids that are neither replaced nor put in, such as the special tokens.
        neighbours: A token may become one of this many that have the most similar embeddings.
        most_changed: The largest share of an input's tokens; at least one may change.
    """
    tokens = _Tokens(Judge(model, task), x, y, reserved)
    ids, table = tokens.ids.copy(), tokens.table
    unit = table - table.mean(axis=0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-12
    present, index = np.unique(ids % len(table), return_inverse=True)
    wanted, nearest = min(neighbours, int((~tokens.barred).sum()) - 1), []
    for block in np.array_split(present, len(present) // 256 + 1):
        likeness = np.where(tokens.barred, -np.inf, unit[block] @ unit.T)
        likeness[np.arange(len(block)), block] = -np.inf
        nearest.append(np.argpartition(-likeness, wanted, axis=1)[:, :wanted])
    options = np.concatenate(nearest)[index.reshape(ids.shape)]

    free = tokens.real & ~tokens.barred[ids % len(table)]
    total, changed = free.sum(axis=1), np.zeros(len(ids))
    rows = np.flatnonzero(~tokens.skipped & (total > 0))
    current = partial(with_leaf, tokens.x, tokens.leaf, ids)
    while len(rows):
        for row, slope in zip(
            rows, tokens.gradient(take(current(), rows), tokens.y[rows]), strict=True
        ):
            places = np.flatnonzero(free[row])
            steps = table[options[row, places]] - table[ids[row, places], None]
            change = np.einsum("pow,pw->po", steps, slope[places])
            at, option = np.unravel_index(change.argmin(), change.shape)
            ids[row, places[at]], free[row, places[at]] = options[row, places[at], option], False
        changed[rows] += 1
        fooled = tokens.judge(take(current(), rows), tokens.y[rows])[1]
        rows = rows[~fooled & (changed[rows] + 1 <= min(most_changed, 1) * total[rows])]
    return tokens.judge.result(current(), tokens.y, changed / np.maximum(total, 1), tokens.skipped)


def universal_triggers(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    *,
    reserved: Sequence[int] = (),
    length: int = 3,
    rounds: int = 4,
    candidates: int = 8,
    task: str | Task = "classification",
    key: Key = None,
) -> TextResult:
    """One run of tokens for each label, put before every input (Wallace et al. 2019).

    It goes after a first token that is reserved. The padding makes room for it; where there is
    too little, an input loses its last tokens, but not a reserved one that ends it.

    Args:
        rounds: Passes over the trigger, each on another sample of 32 inputs.
        candidates: Tokens that are tried at each place, of those that the gradient favours.
    """
    tokens, rng = _Tokens(Judge(model, task), x, y, reserved), numpy_rng(as_key(key))
    width, rows = tokens.ids.shape[1], np.arange(len(tokens.ids))
    if not tokens.real[:, 0].all() or not 0 < length < width - 1:
        raise ValueError("A trigger needs inputs that are padded at the end, and longer than it.")
    start, before = int(tokens.barred[tokens.ids[:, 0]].all()), tokens.real.sum(axis=1)
    after = np.where(tokens.skipped, before, np.minimum(before + length, width))
    ids = np.insert(
        tokens.ids, [start] * length, rng.choice(np.flatnonzero(~tokens.barred)), axis=1
    )
    ids, last = ids[:, :width].copy(), tokens.ids[rows, before - 1]
    ids[rows, after - 1] = np.where(tokens.barred[last], last, ids[rows, after - 1])
    ids[tokens.skipped] = tokens.ids[tokens.skipped]
    x = with_leaf(tokens.x, tokens.leaf, ids)
    if tokens.padding is not None:
        marker = jax.tree.leaves(x)[tokens.padding.marker]
        longer = after if marker.ndim == 1 else np.arange(width) < after[:, None]
        x = with_leaf(x, tokens.padding.marker, longer.astype(marker.dtype))

    for label in np.unique(tokens.y[~tokens.skipped]):
        own = np.flatnonzero((tokens.y == label) & ~tokens.skipped)
        for place in np.tile(start + np.arange(length), rounds):
            sample = rng.choice(own, 32)
            slope = tokens.gradient(take(x, sample), tokens.y[sample])[:, place].sum(axis=0)
            favoured = np.where(tokens.barred, np.inf, tokens.table @ slope).argsort()[:candidates]
            odds = {}
            for token in (ids[own[0], place], *favoured[~tokens.barred[favoured]]):
                ids[own, place] = token
                odds[token] = tokens.judge(take(x, sample), tokens.y[sample])[0].mean()
            ids[own, place] = min(odds, key=odds.__getitem__)
    return tokens.judge.result(x, tokens.y, ~tokens.skipped * length / before, tokens.skipped)
