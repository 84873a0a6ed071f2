"""Rates with their intervals, and ROC curves."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special


@dataclass(frozen=True)
class Rate:
    """`count` out of `total`."""

    count: int
    total: int

    @classmethod
    def of(cls, flags: ArrayLike) -> "Rate":
        return cls(int(np.sum(np.asarray(flags))), int(np.size(flags)))

    @property
    def value(self) -> float:
        return self.count / self.total if self.total else float("nan")

    @property
    def interval(self) -> tuple[float, float]:
        """The exact (Clopper-Pearson) 95% interval."""
        hits, misses = self.count, self.total - self.count
        low = special.betaincinv(hits, misses + 1, 0.025) if hits else 0.0
        high = special.betaincinv(hits + 1, misses, 0.975) if misses else 1.0
        return float(low), float(high)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{100 * self.value:.1f} ({100 * low:.1f}-{100 * high:.1f})" if self.total else "-"


def roc(benign: ArrayLike, adversarial: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """False-rejection and detection rates, at every threshold from the highest down."""
    benign, adversarial = np.sort(benign), np.sort(adversarial)
    thresholds = np.unique(np.concatenate([benign, adversarial]))[::-1]
    rejected, detected = (
        np.append(0, 1 - np.searchsorted(scores, thresholds) / len(scores))
        for scores in (benign, adversarial)
    )
    return rejected, detected


def auc(benign: ArrayLike, adversarial: ArrayLike) -> float:
    rejected, detected = roc(benign, adversarial)
    return float(np.trapezoid(detected, rejected))


def seconds(function: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - started
