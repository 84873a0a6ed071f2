"""Chooses the checkpoints that earn their cost."""

import numpy as np

from trait_jax.arrays import PyTree, in_batches, take
from trait_jax.history import History

_MOST_CANDIDATES = 32
_UNEXPLAINED = 2e-3, 0.18
"""Of the variance in the target's outputs. A checkpoint that leaves less unexplained is the target
over again, which an attacker has. One that leaves more knows too little, unless most do."""


def choose(history: History, benign: PyTree, wanted: int, rng: np.random.Generator) -> list[int]:
    """Ranks among the other checkpoints: evenly spaced among the useful, from a random start."""
    others = len(history) - 1
    if others <= wanted:
        return list(range(others))
    few, vector = take(benign, np.s_[:128]), history.task.vector
    own = np.asarray(vector(in_batches(history.target, few)))

    def unexplained(rank: int) -> float:
        theirs = np.asarray(vector(in_batches(history.other(rank), few)))
        a, b = ((v - v.mean(axis=0)).ravel().astype(float) for v in (own, theirs))
        return max(1 - max(a @ b, 0) ** 2 / (a @ a * (b @ b) + 1e-30), 1e-12)

    ranks = np.unique(np.linspace(0, others - 1, max(wanted, _MOST_CANDIDATES)).round()).astype(int)
    logs, (low, high) = np.log(list(map(unexplained, ranks))), np.log(_UNEXPLAINED)
    outside = np.maximum(0, np.maximum(low - logs, logs - max(high, np.median(logs))))
    useful = ranks[outside <= np.sort(outside)[wanted - 1]]
    back = (np.arange(wanted) + rng.uniform(0.1, 0.6)) * len(useful) / wanted
    return useful[::-1][back.astype(int)].tolist()
