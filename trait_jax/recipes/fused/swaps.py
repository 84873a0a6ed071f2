"""Attacks that the fit makes on its own benign tokens: one swap at a time, along the gradient."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from trait_jax.arrays import PyTree, in_batches, take, with_leaf
from trait_jax.models import Model
from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.vocabulary import Vocabulary
from trait_jax.tasks import Goal
from trait_jax.tokens import embedding_gradient

_POOL = 1024
_AT_ONCE = 8
"""Most inputs need one or two swaps, so later steps run on a few."""


class Swaps(NamedTuple):
    """A kind of probe. It picks from a random share of a pool of tokens, between two bounds.

    Attributes:
        similar: Whether that share is the tokens most like the one that is replaced.
        run: How many neighbouring tokens go together, as when a word is misspelt.
        anywhere: Whether a run falls at random and goes on past success, as a trigger does.
    """

    shares: tuple[float, float]
    steps: int
    attempts: float
    weight: float
    similar: bool = False
    run: int = 1
    anywhere: bool = False


SWAPS = {
    "synonyms": Swaps((0.002, 0.03), 5, 1.2, 3, similar=True),
    "substitutes": Swaps((0.002, 0.3), 4, 0.8, 2),
    "fragments": Swaps((0.001, 0.005), 6, 1.0, 3, run=2),
    "triggers": Swaps((0.1, 1), 3, 0.8, 1.5, run=3, anywhere=True),
}


def swap(
    model: Model,
    table: np.ndarray,
    vocabulary: Vocabulary,
    goal: Goal,
    inputs: PyTree,
    real: np.ndarray,
    kind: Swaps,
    dice: Dice,
) -> PyTree:
    """One attempt on each input of a batch. Some will not fool the model."""
    ids, fixed = jax.tree.leaves(inputs)[vocabulary.leaf].copy(), np.asarray(vocabulary.fixed)
    inputs, free = with_leaf(inputs, vocabulary.leaf, ids), real & ~fixed[ids]
    choices = np.ceil(dice.scale(*kind.shares) * _POOL).astype(int)
    confidence = dice.sometimes(0.2, dice.margin * dice.scale(0.1, 1.5))
    # Attackers use tokens that benign inputs never do, and ordinary ones too.
    seen = np.sqrt(np.asarray(vocabulary.counts[0], float))
    chances = ~fixed * (1 + 0.7 * seen / seen.mean()) + 1e-9
    rows, last = np.arange(len(ids)), np.zeros(len(ids), int)
    gradient, goal = partial(embedding_gradient, model), jax.device_get(goal)
    for step in range(kind.steps):
        if not len(rows := rows[free[rows].any(axis=1)]):
            break
        parts = take((goal, inputs), rows)
        slopes, margins = jax.device_get(in_batches(gradient, *parts, size=_AT_ONCE, fill=True))
        going = (margins > -confidence[rows]) | kind.anywhere
        rows, slopes = rows[going], slopes[going]
        pool = dice.rng.choice(len(fixed), _POOL, p=chances / chances.sum())
        new = table[pool]
        headings = new / (np.linalg.norm(new, axis=1, keepdims=True) + 1e-9)
        for row, slope in zip(rows, slopes, strict=True):
            places = np.flatnonzero(free[row])
            if step % kind.run:
                places = places[[np.abs(places - last[row]).argmin()]]
            elif kind.anywhere:
                places = dice.rng.choice(places, 1)
            old, slope = table[ids[row, places]], slope[places]
            likeness = old @ headings.T if kind.similar else dice.rng.random((len(places), _POOL))
            allowed = likeness >= np.sort(likeness)[:, [-choices[row]]]
            gain = (slope * old).sum(axis=1, keepdims=True) - slope @ new.T
            at, token = divmod(np.where(allowed, gain, -np.inf).argmax(), _POOL)
            last[row], ids[row, places[at]], free[row, places[at]] = places[at], pool[token], False
    return inputs
