"""Tells from recent p-values whether the false-rejection rate still holds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from trait_jax.detector import Detector
from trait_jax.evaluation.metrics import Rate


@dataclass(frozen=True)
class Drift:
    """The outcome of `drift`.

    Attributes:
        rejected: The share of the recent inputs that was rejected.
        p_value: The chance of that many rejections or more, were the traffic unchanged.
        drifted: Whether that chance is under the level asked for.
    """

    rejected: Rate
    p_value: float
    drifted: bool


def drift(detector: Detector, p_values: ArrayLike, level: float = 0.001) -> Drift:
    """Test the `verdict.p_value`s of recent inputs against what calibration promised.

    The true rate under one calibration set is a draw from a beta distribution, so the count of
    rejections is beta-binomial. A plain binomial test would raise false alarms on long runs.
    Attacks among the inputs count too, so look at the rejected ones before you recalibrate.
    """
    from scipy import stats  # Slow to import.

    recent = np.ravel(p_values)
    if not len(recent) or not ((recent > 0) & (recent <= 1)).all():
        raise ValueError("Expected some p-values, as in `verdict.p_value`.")
    scores = np.asarray(detector.benign_scores)
    rank, places = 1 + int((scores > np.asarray(detector.threshold)).sum()), len(scores) + 1
    rejected = Rate.of(np.round(recent * places) <= rank)
    chance = float(stats.betabinom.sf(rejected.count - 1, rejected.total, rank, places - rank))
    return Drift(rejected, chance, chance < level)
