"""Chooses the checkpoints that earn their cost."""

import numpy as np

from trait_jax.arrays import PyTree, in_batches, take
from trait_jax.history import History

_MOST_CANDIDATES = 32

Band = tuple[float, float]
"""Shares of the variance in the target's outputs that a checkpoint may leave unexplained."""

USEFUL: Band = 2e-3, 0.18
"""A checkpoint that leaves less is the target over again, which an attacker has. One that leaves
more knows too little, unless most do."""

NEAR: Band = 1e-4, 0.01
"""For waveforms, whose views differ so much that the checkpoints need not."""

FAR: Band = 0.1, 1.0
"""For tokens. Late checkpoints have learned the same quirks of rare words as the target."""


def choose(history: History, benign: PyTree, wanted: int, band: Band, start: float) -> list[int]:
    """Ranks among the other checkpoints: evenly spaced in the band, from `start` spaces in."""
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
    logs, (low, high) = np.log(list(map(unexplained, ranks))), np.log(band)
    outside = np.maximum(0, np.maximum(low - logs, logs - max(high, np.median(logs))))
    useful = ranks[outside <= np.sort(outside)[wanted - 1]]
    back = (np.arange(wanted) + start) * len(useful) / wanted
    return useful[::-1][back.astype(int)].tolist()
