"""Attacks that the fit makes on its own benign tokens: one swap at a time, along the gradient."""

from typing import NamedTuple

import jax
import numpy as np

from trait_jax.arrays import PyTree, with_leaf
from trait_jax.models import Model
from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.vocabulary import Vocabulary
from trait_jax.tasks import Goal
from trait_jax.tokens import embedding_gradient

_POOL = 256


class Swaps(NamedTuple):
    """A kind of probe. It picks from a random share of a pool of tokens, between two bounds.

    Attributes:
        similar: Whether that share is the tokens most like the one that is replaced.
    """

    shares: tuple[float, float]
    similar: bool
    steps: int
    attempts: float
    weight: float


SWAPS = {
    "synonyms": Swaps((0.01, 0.1), True, 6, 1.2, 3),
    "substitutes": Swaps((0.005, 1), False, 5, 1.2, 3),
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
    chances = ~fixed * (1 + 0.7 * seen / (seen.mean() + 1e-9)) + 1e-9
    for _ in range(kind.steps):
        gradient, margin = jax.device_get(embedding_gradient(model, goal, inputs))
        pool = dice.rng.choice(len(fixed), _POOL, p=chances / chances.sum())
        new = table[pool]
        for row in np.flatnonzero((margin > -confidence) & free.any(axis=1)):
            places = np.flatnonzero(free[row])
            old, slope = table[ids[row, places]], gradient[row, places]
            likeness = dice.rng.random((len(places), _POOL))
            if kind.similar:
                likeness = old @ new.T / (np.linalg.norm(new, axis=1) + 1e-9)
            allowed = likeness >= np.sort(likeness)[:, [-choices[row]]]
            gain = (slope * old).sum(axis=1, keepdims=True) - slope @ new.T
            at, token = divmod(np.where(allowed, gain, -np.inf).argmax(), _POOL)
            ids[row, places[at]], free[row, places[at]] = pool[token], False
    return inputs
