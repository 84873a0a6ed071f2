"""A recipe at its defaults, fitted once and kept on disk."""

import trait_jax as tj
from experiments.cache import SCORING_CODE, digest, fingerprint
from experiments.command import Common
from experiments.data.splits import Part


def fitted(
    history: tj.History, benign: Part, recipe: str, settings: Common
) -> tuple[tj.Detector, str]:
    """The detector at 1% FRR, and a digest of all that it depends on."""
    identity = digest(SCORING_CODE, fingerprint(history), tuple(benign), recipe, settings.seed)
    path = settings.work / "detectors" / identity
    if not (path / "manifest.json").exists():
        labels = benign.y if recipe == "paper" else None
        tj.fit(history, benign.x, key=settings.seed, recipe=recipe, labels=labels).save(path)
    return tj.load(path, history.apply), identity
