"""Interleaved timing."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trait_jax.evaluation.metrics import seconds

_MOST_ROUNDS = 15


def interleaved(
    functions: Mapping[str, Callable[[], Any]], patience: float = 4
) -> dict[str, float]:
    """Median seconds of compiled functions, over as many rounds as start within `patience`."""

    def timed(function: Callable[[], Any]) -> float:
        time.sleep(0.01)  # Lets the last contender's threads fall asleep.
        return seconds(function) if (first := seconds(function)) < 0.05 else first

    rounds: list[list[float]] = []
    while len(rounds) < _MOST_ROUNDS and np.sum(rounds) < patience:
        rounds.append(list(map(timed, functions.values())))
    return dict(zip(functions, np.median(rounds, axis=0).tolist(), strict=True))
