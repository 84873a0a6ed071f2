"""A recipe fitted once and kept on disk, and its cached scores."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import trait_jax as tj
from experiments.cache import SCORING_CODE, cached, digest, fingerprint
from experiments.command import Common
from experiments.data.splits import Part
from experiments.histories import cached_outputs
from trait_jax.arrays import PyTree, count, in_batches
from trait_jax.evaluation.metrics import Rate


class Fitted(NamedTuple):
    """A detector at 1% FRR, and a digest of all that it depends on."""

    detector: tj.Detector
    identity: str
    settings: Common

    def scores(self, x: PyTree) -> np.ndarray:
        cache, detector = self.settings.work / "cache", self.detector

        def compute() -> Any:
            if not count(x):
                return np.zeros(0)
            if hasattr(detector.scorer, "read_outputs") and isinstance(x, np.ndarray):
                read = partial(detector.scorer.read_outputs, detector.history)
                outputs = cached_outputs(detector.history, x, cache)
                return in_batches(read, outputs, fill=True).score
            return in_batches(detector.score, x, fill=True)

        return cached(cache, (self.identity, x), compute)

    def rejected(self, x: PyTree, frr: float = 0.01) -> Rate:
        return Rate.of(self.scores(x) > float(self.detector.with_frr(frr).threshold))


def fitted(history: tj.History, benign: Part, recipe: Any, settings: Common) -> Fitted:
    identity = digest(SCORING_CODE, fingerprint(history), tuple(benign), recipe, settings.seed)
    path = settings.work / "detectors" / identity
    if not (path / "manifest.json").exists():
        labels = benign.y if recipe == "paper" else None
        chosen = tj.FusedRecipe(**recipe) if isinstance(recipe, dict) else recipe
        tj.fit(history, benign.x, key=settings.seed, recipe=chosen, labels=labels).save(path)
    return Fitted(tj.load(path, history.apply), identity, settings)
